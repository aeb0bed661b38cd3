//! The keys of each kind.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::authority::Policy;
use certwheel_core::text::quote;
use certwheel_core::time::{SECOND, SignedDuration};
use hyper::Method;

use super::description::{Home, ReloadKind, SourceKind, StoreKind, TrustKind};
use super::reader::{Fields, Setting};
use super::{objects, outside};
use crate::cluster::Kind;
use crate::net::http::parse_url;
use crate::os::command::{DEFAULT_TIMEOUT, Paths, Program};
use crate::os::signal::Signal;
use crate::reload::http::Http;
use crate::reload::signal::{Signaller, Target, parse_pid};
use crate::store::files::Folder;
use crate::store::{Contents, FileNames, Password};

/// With its `settle`. `kubeconfig` is the store of that kind, which the source shares.
pub fn source(
    setting: Setting<'_>,
    kubeconfig: Option<Setting<'_>>,
) -> Option<(SourceKind, Option<SignedDuration>)> {
    let kind = setting.kind(&[
        "ca",
        "files",
        "secret",
        "exec",
        "etcd",
        "csr",
        "certManager",
        "stepCa",
    ])?;
    let fields = kind.fields(match kind.key() {
        "ca" => &[
            "lifetime", "settle", "bridge", "secret", "cert", "key", "ca",
        ],
        "secret" => &["namespace", "name", "settle", "touchPods"],
        "files" => &["cert", "key", "ca", "settle"],
        "etcd" => &[
            "endpoints",
            "api",
            "cert",
            "key",
            "ca",
            "tls",
            "username",
            "passwordFile",
            "settle",
        ],
        "csr" => &[
            "signerName",
            "approve",
            "timeout",
            "ca",
            "profile",
            "bootstrap",
            "fallback",
            "settle",
        ],
        "certManager" => &["namespace", "issuerRef", "settle"],
        "stepCa" => &[
            "url",
            "fingerprint",
            "provisioner",
            "passwordFile",
            "passwordSecret",
            "tokenFile",
            "settle",
        ],
        _ => &["command", "timeout", "settle"],
    });
    let settle = fields
        .get("settle")
        .and_then(|settle| settle.duration(SignedDuration::ZERO));
    let source = match kind.key() {
        "ca" if ["cert", "key", "ca"]
            .iter()
            .any(|key| fields.get(key).is_some()) =>
        {
            fields.forbid(
                &["lifetime", "bridge", "secret"],
                "it is a setting of the built-in CA, and `cert` names your own",
            );
            SourceKind::OwnCa(paths(&fields)?)
        }
        "ca" => SourceKind::BuiltIn {
            policy: Policy {
                lifetime: fields
                    .get("lifetime")
                    .and_then(|lifetime| lifetime.duration(SECOND * 15)),
                settle,
            },
            bridge: fields
                .get("bridge")
                .and_then(Setting::boolean)
                .unwrap_or(true),
            home: match fields.get("secret") {
                Some(secret) => Home::in_secret(objects::named(
                    &secret.fields(&["namespace", "name"]),
                    &Kind::SECRET,
                )?),
                None => Home::StateFolder,
            },
        },
        "secret" => SourceKind::Secret {
            touch_pods: objects::touch_pods(&fields),
            secret: objects::named(&fields, &Kind::SECRET)?,
        },
        "files" => SourceKind::Files(paths(&fields)?),
        "etcd" => outside::etcd(&fields)?,
        "csr" => outside::csr(&fields, kubeconfig)?,
        "certManager" => outside::cert_manager(&fields)?,
        "stepCa" => outside::step_ca(&fields)?,
        _ => command(&fields).map(|(program, timeout)| SourceKind::Exec(program, timeout))?,
    };
    Some((source, settle))
}

pub fn trust(setting: Setting<'_>) -> Option<TrustKind> {
    let kind = setting.kind(&["file", "caBundle", "configMap"])?;
    match kind.key() {
        "file" => kind
            .fields(&["path"])
            .require("path", "clients/ca.crt")?
            .path()
            .map(TrustKind::File),
        "caBundle" => objects::ca_bundle(kind),
        _ => objects::config_map(kind),
    }
}

pub fn store(setting: Setting<'_>) -> Option<StoreKind> {
    let kind = setting.kind(&["files", "secret", "kubeconfig"])?;
    match kind.key() {
        "secret" => return objects::secret_store(kind),
        "kubeconfig" => {
            return kind.refuse(
                "it must be the only store, and needs source `csr`",
                "write `source: {csr: {}}`",
            );
        }
        _ => {}
    }
    let fields = kind.fields(&["dir", "owner", "mode", "fileNames", "formats"]);
    let owner = fields
        .get("owner")
        .and_then(Setting::parse)
        .unwrap_or_default();
    let mode = fields
        .get("mode")
        .and_then(|mode| mode.with(parse_mode))
        .unwrap_or(0o600);
    let contents = contents(&fields);
    Some(StoreKind::Files(Arc::new(Folder {
        path: fields.require("dir", "tls")?.path()?,
        owner,
        mode,
        contents,
        renewal_request: None,
    })))
}

pub fn reload(setting: Setting<'_>) -> Option<ReloadKind> {
    let kind = setting.kind(&["signal", "exec", "http", "restart"])?;
    match kind.key() {
        "restart" => objects::restart(kind),
        "signal" => {
            signal(&kind.fields(&["signal", "process", "pidFile", "pid"])).map(ReloadKind::Signal)
        }
        "exec" => command(&kind.fields(&["command", "timeout"]))
            .map(|(program, timeout)| ReloadKind::Exec(program, timeout)),
        _ => http(&kind.fields(&["url", "method", "timeout"])).map(ReloadKind::Http),
    }
}

fn paths(fields: &Fields<'_>) -> Option<Paths> {
    let [cert, key] = [("cert", "cert.pem"), ("key", "key.pem")]
        .map(|(key, example)| fields.require(key, example).and_then(Setting::path));
    let ca = fields.get("ca").and_then(Setting::path);
    Some(Paths {
        cert: cert?,
        key: key?,
        ca,
    })
}

pub fn contents(fields: &Fields<'_>) -> Contents {
    let mut contents = Contents::default();
    if let Some(formats) = fields
        .get("formats")
        .map(|formats| formats.fields(&["combined", "pkcs12"]))
    {
        contents.combined = formats
            .get("combined")
            .map(|combined| combined.fields(&[]))
            .is_some();
        contents.pkcs12 = formats.get("pkcs12").and_then(password);
    }
    let Some(given) = fields
        .get("fileNames")
        .map(|names| names.fields(&["cert", "key", "ca", "combined", "keystore", "truststore"]))
    else {
        return contents;
    };
    let FileNames {
        cert,
        key,
        ca,
        combined,
        keystore,
        truststore,
    } = &mut contents.names;
    for (role, name) in [
        ("cert", cert),
        ("key", key),
        ("ca", ca),
        ("combined", combined),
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

fn password(setting: Setting<'_>) -> Option<Password> {
    let fields = setting.fields(&["passwordFile", "passwordSecret"]);
    match (fields.get("passwordFile"), fields.get("passwordSecret")) {
        (Some(_), Some(second)) => second.refuse("`passwordFile` is given too", "keep one of them"),
        (Some(file), None) => file.path().map(Password::File),
        (None, Some(secret)) => {
            objects::secret_key(secret).map(|(object, key)| Password::Secret(object, key))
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

pub fn parse_mode(text: &str) -> Result<u32, Problem> {
    let digits = text.trim().trim_start_matches("0o");
    // This also refuses the decimal modes of Kubernetes manifests, such as 420, if they let others write.
    let is_sound = |mode: &u32| {
        *mode <= 0o777
            && mode & 0o400 != 0
            && mode & 0o002 == 0
            && (mode & 0o020 == 0 || mode & 0o040 != 0)
    };
    let mode = u32::from_str_radix(digits, 8).ok().filter(is_sound);
    mode.ok_or_else(|| {
        Problem::new(
            format!("{} is not a mode for a key", quote(text)),
            "write it in octal, such as 0600 or 0640: its owner must read it, and others must not write it",
        )
    })
}

fn signal(fields: &Fields<'_>) -> Option<Signaller> {
    let signal = fields
        .get("signal")
        .and_then(Setting::parse)
        .unwrap_or(Signal::HUP);
    let target = match ["process", "pidFile", "pid"].map(|key| fields.get(key)) {
        [Some(name), None, None] => Target::Process(
            name.text()
                .filter(|name| !name.trim().is_empty())
                .or_else(|| name.refuse("the name is empty", "give one"))?
                .into(),
        ),
        [None, Some(path), None] => Target::PidFile(path.path()?),
        [None, None, Some(pid)] => Target::Pid(pid.with(parse_pid)?),
        [None, None, None] => {
            return fields
                .require("process", "nginx` (or `pidFile`, or `pid")
                .and(None);
        }
        _ => {
            return fields.whole.refuse(
                "it names several targets",
                "keep one of `process`, `pidFile` and `pid`",
            );
        }
    };
    Some(Signaller { signal, target })
}

pub fn command(fields: &Fields<'_>) -> Option<(Program, Duration)> {
    let timeout = timeout(fields).unwrap_or(DEFAULT_TIMEOUT);
    let setting = fields.require("command", "nginx -s reload")?;
    let mut words: Vec<String> = setting
        .items()
        .into_iter()
        .map(|word| word.text().map(str::to_owned))
        .collect::<Option<_>>()?;
    if words.first().is_none_or(|first| first.trim().is_empty()) {
        return setting.refuse("the command is empty", "give one");
    }
    Some((
        if setting.is_list() {
            Program::Direct(words)
        } else {
            Program::Shell(words.remove(0))
        },
        timeout,
    ))
}

fn http(fields: &Fields<'_>) -> Option<Http> {
    let method = fields
        .get("method")
        .and_then(|method| method.one_of(&Http::METHODS.map(|method| (method.as_str(), method))))
        .unwrap_or(&Method::POST)
        .clone();
    let timeout = timeout(fields).unwrap_or(Http::TIMEOUT);
    Some(Http {
        url: fields
            .require("url", "http://127.0.0.1:9090/-/reload")?
            .with(parse_url)?,
        method,
        timeout,
    })
}

fn timeout(fields: &Fields<'_>) -> Option<Duration> {
    fields
        .get("timeout")?
        .duration(SECOND / 10)
        .map(SignedDuration::unsigned_abs)
}
