//! The keys that say which files a store has: `formats` and `fileNames`.

use std::borrow::Cow;

use certwheel_core::Problem;
use certwheel_core::text::quote;

use super::{Contents, FileNames, Password, Pkcs12};
use crate::settings::common::secret_key;
use crate::settings::{Fields, Needs, Setting};

impl Contents {
    pub(super) fn needs(&self) -> Needs {
        match self.pkcs12.as_ref().map(|it| &it.password) {
            None | Some(Password::Default) => Needs::default(),
            Some(Password::File(path)) => Needs::reading(vec![path.clone()]),
            Some(Password::Secret(secret, _)) => Needs::rights(secret.rights(&["get", "watch"])),
        }
    }
}

pub fn contents(fields: &Fields<'_>) -> Contents {
    let mut contents = Contents::default();
    if let Some(formats) = fields
        .get("formats")
        .map(|formats| formats.fields(&["combined", "split", "pkcs12"]))
    {
        let has = |format: &str| formats.get(format).map(|it| it.fields(&[])).is_some();
        contents.combined = has("combined");
        contents.split = has("split");
        contents.pkcs12 = formats.get("pkcs12").and_then(pkcs12);
    }
    let Some(given) = fields.get("fileNames").map(|names| {
        names.fields(&[
            "cert",
            "key",
            "ca",
            "combined",
            "leaf",
            "chain",
            "keystore",
            "truststore",
        ])
    }) else {
        return contents;
    };
    let FileNames {
        cert,
        key,
        ca,
        combined,
        leaf,
        chain,
        keystore,
        truststore,
    } = &mut contents.names;
    for (role, name) in [
        ("cert", cert),
        ("key", key),
        ("ca", ca),
        ("combined", combined),
        ("leaf", leaf),
        ("chain", chain),
        ("keystore", keystore),
        ("truststore", truststore),
    ] {
        if let Some(chosen) = given
            .get(role)
            .and_then(|setting| setting.with(parse_file_name))
        {
            *name = chosen;
        }
    }
    let names: Vec<&str> = contents.files().map(|(name, _)| name).collect();
    if let Some(twice) = names
        .iter()
        .find(|name| names.iter().filter(|other| other == name).count() > 1)
    {
        given.whole.refuse::<()>(
            format!("two files are named {}", quote(twice)),
            "rename one; for key and chain in one file use the format `combined`",
        );
    }
    contents
}

fn pkcs12(setting: Setting<'_>) -> Option<Pkcs12> {
    let fields: Fields<'_> = setting.fields(&["passwordFile", "passwordSecret", "alias", "legacy"]);
    Some(Pkcs12 {
        alias: fields.get("alias").and_then(|it| it.with(parse_alias)),
        is_legacy: fields.get("legacy").and_then(Setting::boolean) == Some(true),
        password: password(&fields)?,
    })
}

pub fn parse_alias(text: &str) -> Result<String, Problem> {
    if (1..=255).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Ok(text.into());
    }
    Err(Problem::new(
        format!("{} is not an alias", quote(text)),
        "write up to 255 printable ASCII characters",
    ))
}

fn password(fields: &Fields<'_>) -> Option<Password> {
    match (fields.get("passwordFile"), fields.get("passwordSecret")) {
        (Some(_), Some(second)) => second.refuse("`passwordFile` is given too", "keep one of them"),
        (Some(file), None) => file.path().map(Password::File),
        (None, Some(secret)) => {
            secret_key(secret, "password").map(|(object, key)| Password::Secret(object, key))
        }
        (None, None) => Some(Password::Default),
    }
}

fn parse_file_name(text: &str) -> Result<Cow<'static, str>, Problem> {
    if text.is_empty()
        || text.len() > 200
        || text.starts_with('.')
        || text.contains(|c: char| c == '/' || c.is_control())
    {
        return Err(Problem::new(
            format!("{} is not a plain file name", quote(text)),
            "give a name with no slash and no leading dot",
        ));
    }
    Ok(text.to_owned().into())
}
