//! One of certbot's certificates, as the keys of a config.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, KeyType, Name, Pair, PrivateKey, pem, validate};
use certwheel_core::text::{decode, quote};
use certwheel_core::time::Timestamp;
use serde_json::{Map, Value, json};

use super::hooks;
use super::ini::RenewalFile;
use crate::issuer::acme::LETS_ENCRYPT;
use crate::net;
use crate::os::files::{self, problem, read_pem, shown};

const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Entry {
    pub keys: Vec<(&'static str, Value)>,
    /// What does not carry over.
    pub notes: Vec<String>,
    /// Why certwheel could not renew it as it is.
    pub obstacle: Option<Problem>,
}

impl Entry {
    pub fn left_out(obstacle: Problem) -> Self {
        Self {
            obstacle: Some(obstacle),
            ..Self::default()
        }
    }
}

pub fn read(folder: &Path, name: &str) -> Result<Entry, Problem> {
    let file: RenewalFile = read_file(&folder.join("renewal").join(format!("{name}.conf")))?;
    let live: PathBuf = folder.join("live").join(name);
    let key: PrivateKey = read_pem(&live.join("privkey.pem"), pem::private_key)?;
    let chain: Vec<Cert> = read_pem(&live.join("fullchain.pem"), pem::certificates)?;
    let pair: Pair = Pair::assemble(key, &chain).map_err(|it| it.at(shown(&live)))?;
    let names: Vec<String> = pair.leaf().names().iter().map(Name::to_string).collect();

    let mut entry = Entry::default();
    entry.keys.push(("names", json!(names)));
    add_key_type(&mut entry, pair.leaf());
    add_schedule(&mut entry, &file);
    let source: Value = source(&mut entry, folder, &file, &names);
    entry.keys.push(("source", json!({"acme": source})));
    entry
        .keys
        .push(("store", json!([{"files": store(folder, &live)}])));
    let reloads: Vec<Value> = hooks::reloads(&mut entry.notes, folder, &file, &live, &names);
    if !reloads.is_empty() {
        entry.keys.push(("reload", reloads.into()));
    }
    if has_acl(&live.join("privkey.pem")) || has_acl(&folder.join("archive")) {
        entry.notes.push(
            "ACLs do not carry over; set `owner` and `mode` so that its server can read the key"
                .into(),
        );
    }
    add_notes(&mut entry, &file, &pair, &live);
    Ok(entry)
}

fn read_file(path: &Path) -> Result<RenewalFile, Problem> {
    let bytes: Vec<u8> = files::read(path, MAX_BYTES).map_err(|it| problem("read", path, &it))?;
    let parsed: Result<RenewalFile, Problem> = match bytes.len() {
        0..=MAX_BYTES => RenewalFile::parse(&decode(&bytes)),
        _ => Err(Problem::new(
            "it is larger than the limit of 1 MiB",
            "check that it is certbot's",
        )),
    };
    parsed.map_err(|it| it.at(shown(path)))
}

fn add_key_type(entry: &mut Entry, leaf: &Cert) {
    match leaf.key_kind().parse::<KeyType>() {
        Ok(KeyType::EcdsaP256) => {}
        Ok(other) => entry.keys.push(("keyType", other.name().into())),
        Err(_) => entry.notes.push(format!(
            "certwheel makes no {} key, so it orders an ecdsa-p256 certificate at once",
            leaf.key_kind()
        )),
    }
}

fn add_schedule(entry: &mut Entry, file: &RenewalFile) {
    let Some(margin) = file.get("renew_before_expiry") else {
        return;
    };
    let mut words = margin.split_whitespace();
    let count: Option<u32> = words.next().and_then(|it| it.parse().ok());
    let unit: &str = words.next().unwrap_or("day").trim_end_matches('s');
    let text: String = match (count, unit, words.next()) {
        (Some(count @ 1..), "hour", None) => format!("{count}h"),
        (Some(count @ 1..), "day", None) => format!("{count}d"),
        (Some(count @ 1..), "week", None) => format!("{}d", count.saturating_mul(7)),
        _ => {
            return entry.notes.push(format!(
                "renew_before_expiry {} does not carry over; write `renewBefore`",
                quote(margin)
            ));
        }
    };
    entry.keys.push(("renewBefore", text.into()));
}

fn source(entry: &mut Entry, folder: &Path, file: &RenewalFile, names: &[String]) -> Value {
    let server: &str = file.get("server").unwrap_or(LETS_ENCRYPT);
    // certbot gets no account without that agreement.
    let mut source: Value = json!({"directory": server, "agreeToTerms": true});
    match account_key(folder, server, file) {
        Some(key) => source["accountKeyFile"] = key.to_string_lossy().into(),
        None => entry
            .notes
            .push("its account was not found, so certwheel makes a new one".into()),
    }
    if let Some(chain) = file.get("preferred_chain") {
        source["preferredChain"] = chain.into();
    }
    if let Some(profile) = file
        .get("required_profile")
        .or(file.get("preferred_profile"))
    {
        source["profile"] = profile.into();
    }
    source["solver"] = solver(folder, file, names).unwrap_or_else(|obstacle| {
        entry.obstacle = Some(obstacle);
        "TO BE FILLED IN".into()
    });
    source
}

fn account_key(folder: &Path, server: &str, file: &RenewalFile) -> Option<PathBuf> {
    let (_, place): (&str, &str) = server.split_once("://")?;
    let account: PathBuf = folder
        .join("accounts")
        .join(place)
        .join(file.get("account")?);
    Some(account.join("private_key.json")).filter(|key| key.is_file())
}

fn solver(folder: &Path, file: &RenewalFile, names: &[String]) -> Result<Value, Problem> {
    let authenticator: &str = file.get("authenticator").unwrap_or_default();
    let way: &str = match authenticator {
        "webroot" => return Ok(json!({"http": {"webroot": webroot(file, names)?}})),
        "standalone" if hooks::has_pre_hook(folder, file) => {
            return Err(Problem::new(
                "it is renewed standalone after a pre hook, which usually stops a server, and certwheel stops none",
                "have that server serve /.well-known/acme-challenge/ from a folder, and finish its entry with `solver: {http: {webroot: FOLDER}}`",
            ));
        }
        "standalone" => {
            let address: &str = file.get("http01_address").unwrap_or_default();
            let address: String = if address.contains(':') {
                format!("[{address}]")
            } else {
                address.into()
            };
            let port: &str = file.get("http01_port").unwrap_or("80");
            return Ok(json!({"http": {"listen": format!("{address}:{port}")}}));
        }
        "nginx" | "apache" => {
            "`solver: {http: {webroot: FOLDER}}`, once the server serves /.well-known/acme-challenge/ from there"
        }
        "dns-cloudflare" => {
            "`solver: {dns: {cloudflare: {tokenFile: FILE}}}`, where the file has the token alone"
        }
        "dns-rfc2136" => {
            "`solver: {dns: {rfc2136: {server: HOST, keyFile: FILE}}}`, where the file has BIND's `key` statement"
        }
        _ => "a `solver`, such as `{dns: {exec: {command: PROGRAM}}}`",
    };
    Err(Problem::new(
        format!(
            "certbot's authenticator {} does not carry over",
            quote(authenticator)
        ),
        format!("its entry is printed as a comment; finish it with {way}"),
    ))
}

/// certbot maps only the names that it had to validate, and takes the last path for the others.
fn webroot(file: &RenewalFile, names: &[String]) -> Result<Value, Problem> {
    let mut map: Map<String, Value> = Map::new();
    for name in names {
        let mapped: Option<&str> = file.webroots.get(name).map(String::as_str);
        let folder: &str = mapped.or(file.last("webroot_path")).ok_or_else(|| {
            Problem::new(
                format!("certbot has no webroot for {name}"),
                "its entry is printed as a comment; finish it with `solver: {http: {webroot: FOLDER}}`",
            )
        })?;
        map.insert(name.clone(), folder.into());
    }
    match map.values().next() {
        Some(first) if map.values().all(|other| other == first) => Ok(first.clone()),
        _ => Ok(map.into()),
    }
}

/// With the key's owner and mode, since a server may read it by those.
fn store(folder: &Path, live: &Path) -> Value {
    let mut store: Value = json!({
        "dir": live.to_string_lossy(),
        "formats": {"split": {}},
        "fileNames": {"cert": "fullchain.pem", "key": "privkey.pem", "leaf": "cert.pem", "chain": "chain.pem"},
    });
    let Ok(key) = live.join("privkey.pem").metadata() else {
        return store;
    };
    let (mode, group): (u32, u32) = match folder.join("archive").metadata() {
        Ok(archive) => readers(&key, &archive),
        Err(_) => (0o600, key.gid()),
    };
    if mode != 0o600 {
        store["mode"] = format!("{mode:04o}").into();
    }
    if (key.uid(), group) != (0, 0) {
        store["owner"] = format!("{}:{group}", key.uid()).into();
    }
    store
}

/// The mode and group that let the same users read the key once it is no longer behind `archive`.
fn readers(key: &Metadata, archive: &Metadata) -> (u32, u32) {
    let is_open_to_group: bool = archive.mode() & 0o010 != 0;
    let is_open_to_all: bool = archive.mode() & 0o001 != 0;
    if is_open_to_all {
        (0o600 | (key.mode() & 0o044), key.gid())
    } else if is_open_to_group && key.mode() & 0o004 != 0 {
        (0o640, archive.gid())
    } else if is_open_to_group {
        (0o600 | (key.mode() & 0o040), key.gid())
    } else {
        (0o600, key.gid())
    }
}

fn has_acl(path: &Path) -> bool {
    rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0_u8; 0]).is_ok()
}

fn add_notes(entry: &mut Entry, file: &RenewalFile, pair: &Pair, live: &Path) {
    if file.is("autorenew", false) {
        entry.obstacle = Some(Problem::new(
            "certbot is told not to renew it",
            "its entry is printed as a comment, in case you want it",
        ));
    }
    let mut note = |text: String| entry.notes.push(text);
    if file.is("reuse_key", true) {
        note("reuse_key does not carry over: each renewal has a new key, so a pin of the key or a TLSA record for it would break".into());
    }
    if file.is("must_staple", true) {
        note("must_staple does not carry over".into());
    }
    if let Some(path) = file
        .get("fullchain")
        .filter(|it| Path::new(it).parent().map(files::resolve) != Some(files::resolve(live)))
    {
        note(format!(
            "certbot has it at {path}, and this config keeps it in {}",
            shown(live)
        ));
    }
    if let Err(rejection) = validate(pair.chain(), &net::system_roots(), Timestamp::now()) {
        note(format!(
            "this system does not take its present certificate ({rejection}), so a new one is ordered at once. For a private CA, first add `ca` and `roots` to its source"
        ));
    }
}
