//! The keys that several kinds have.

use std::path::{Path, PathBuf};
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::text::quote;
use certwheel_core::time::{SECOND, SignedDuration};

use super::{Fields, Setting};
use crate::cluster::{Kind, Object, parse_name};
use crate::os::command::{DEFAULT_TIMEOUT, Paths, Program};

/// What can own a Secret, or have Events.
pub const SUBJECTS: [&Kind; 7] = [
    &Kind::DEPLOYMENT,
    &Kind::STATEFUL_SET,
    &Kind::DAEMON_SET,
    &Kind::SERVICE,
    &Kind::POD,
    &Kind::SECRET,
    &Kind::CONFIG_MAP,
];

/// A user's command.
#[derive(Clone)]
pub struct Command {
    pub program: Program,
    pub timeout: Duration,
}

/// From the keys `command` and `timeout`.
pub fn command(fields: &Fields<'_>) -> Option<Command> {
    let timeout: Duration = timeout(fields).unwrap_or(DEFAULT_TIMEOUT);
    let setting: Setting<'_> = fields.require("command", "nginx -s reload")?;
    let mut words: Vec<String> = Vec::new();
    for word in setting.items() {
        words.push(word.text()?.into());
    }
    if words.first().is_none_or(|first| first.trim().is_empty()) {
        return setting.refuse("the command is empty", "give one");
    }
    let program: Program = if setting.is_list() {
        Program::Direct(words)
    } else {
        Program::Shell(words.remove(0))
    };
    Some(Command { program, timeout })
}

/// A Secret and a key in it, which is `default` unless it is given.
pub fn secret_key(setting: Setting<'_>, default: &str) -> Option<(Object, String)> {
    let fields: Fields<'_> = setting.fields(&["namespace", "name", "key"]);
    let key: Option<String> = fields.get("key").and_then(|key| key.with(parse_key));
    Some((
        named(&fields, &Kind::SECRET)?,
        key.unwrap_or_else(|| default.into()),
    ))
}

pub const PATH_KEYS: [&str; 4] = ["cert", "key", "ca", "passwordFile"];

/// A PKCS#12 file holds its key, so it needs no `key`.
pub fn paths(fields: &Fields<'_>) -> Option<Paths> {
    let path = |key: &str| fields.get(key).and_then(Setting::path);
    let cert: Option<PathBuf> = fields.require("cert", "cert.pem").and_then(Setting::path);
    let ending: String = match cert.as_deref().and_then(Path::extension) {
        Some(ending) => ending.to_string_lossy().to_lowercase(),
        None => String::new(),
    };
    let key: Option<PathBuf> = match fields.get("key") {
        None if ["pfx", "p12"].contains(&ending.as_str()) => cert.clone(),
        _ => fields.require("key", "key.pem").and_then(Setting::path),
    };
    let ca: Option<PathBuf> = path("ca");
    let password: Option<PathBuf> = path("passwordFile");
    Some(Paths {
        cert: cert?,
        key: key?,
        ca,
        password,
    })
}

pub fn timeout(fields: &Fields<'_>) -> Option<Duration> {
    fields
        .get("timeout")?
        .duration(SECOND / 10)
        .map(SignedDuration::unsigned_abs)
}

/// From the keys `namespace` and `name`.
pub fn named(fields: &Fields<'_>, kind: &'static Kind) -> Option<Object> {
    let namespace = namespace(fields);
    Some(Object {
        kind,
        name: name(fields)?,
        namespace: if *kind == Kind::SEED {
            String::new()
        } else {
            namespace?
        },
    })
}

pub fn namespace(fields: &Fields<'_>) -> Option<String> {
    fields.get("namespace").map_or_else(
        || Some(fields.whole.cluster().default_namespace().into()),
        |namespace| namespace.with(parse_name),
    )
}

pub fn touch_pods(fields: &Fields<'_>) -> bool {
    fields
        .get("touchPods")
        .and_then(Setting::boolean)
        .unwrap_or(true)
}

pub fn name(fields: &Fields<'_>) -> Option<String> {
    fields.require("name", "web")?.with(parse_name)
}

pub fn kind(fields: &Fields<'_>, kinds: &[&'static Kind]) -> Option<&'static Kind> {
    fields.require("kind", kinds[0].name)?.one_of(
        &kinds
            .iter()
            .map(|kind| (kind.name, *kind))
            .collect::<Vec<_>>(),
    )
}

pub fn parse_key(text: &str) -> Result<String, Problem> {
    if (1..=253).contains(&text.len())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    {
        return Ok(text.into());
    }
    Err(Problem::new(
        format!("Kubernetes does not take {} here", quote(text)),
        "use up to 253 letters, digits, hyphens, underscores and dots",
    ))
}
