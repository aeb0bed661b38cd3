//! Reading a pair that someone else made.

use std::path::Path;

use certwheel_core::Problem;
use certwheel_core::ProblemKind::KeyMismatch;
use certwheel_core::pki::{Cert, CertSet, PrivateKey, pem};
use certwheel_core::time::Timestamp;

use crate::cluster::Object;
use crate::cluster::secret::Secret;
use crate::net;
use crate::os::command::Paths;
use crate::os::files::{blocking, read_unlocked, read_word, shown};

pub async fn load(paths: &Paths, now: Timestamp) -> Result<CertSet, Problem> {
    let owned = paths.clone();
    // The files are read one by one, and a swap between two reads is no fault.
    blocking(&paths.cert, move || {
        read(&owned, now).or_else(|_| read(&owned, now))
    })
    .await
}

pub fn read(paths: &Paths, now: Timestamp) -> Result<CertSet, Problem> {
    let password: Option<String> = paths.password.as_deref().map(read_word).transpose()?;
    let password: Option<&str> = password.as_deref();
    let certificates = |path: &Path| read_unlocked(path, password, pem::certificates);
    let (chain, key): (Vec<Cert>, PrivateKey) = if paths.cert == paths.key {
        let both = |bytes: &[u8]| Ok((pem::certificates(bytes)?, pem::private_key(bytes)?));
        read_unlocked(&paths.cert, password, both)?
    } else {
        let chain: Vec<Cert> = certificates(&paths.cert)?;
        (
            chain,
            read_unlocked(&paths.key, password, pem::private_key)?,
        )
    };
    let bundle: Option<Vec<Cert>> = paths.ca.as_deref().map(certificates).transpose()?;
    assemble(key, &chain, bundle, now).map_err(|problem| match problem.kind {
        KeyMismatch => problem.at(format!("{} and {}", shown(&paths.cert), shown(&paths.key))),
        _ => problem.at(shown(&paths.cert)),
    })
}

/// From `tls.crt`, `tls.key` and, if it is there, `ca.crt`.
pub fn pair_in_secret(
    secret: &Object,
    content: Option<&Secret>,
    now: Timestamp,
) -> Result<CertSet, Problem> {
    let content: &Secret = content.ok_or_else(|| secret.missing())?;
    let bytes = |key: &str| content.value(key).unwrap_or_default();
    let certificates = |key: &str| pem::certificates(bytes(key)).map_err(|it| it.at(key));
    let read = || {
        let chain: Vec<Cert> = certificates("tls.crt")?;
        let key = pem::private_key(bytes("tls.key")).map_err(|it| it.at("tls.key"))?;
        // Some issuers leave the key there, but empty.
        let has_roots: bool = !bytes("ca.crt").is_empty();
        let bundle: Option<Vec<Cert>> = has_roots.then(|| certificates("ca.crt")).transpose()?;
        assemble(key, &chain, bundle, now)
    };
    read().map_err(|problem: Problem| problem.at(secret))
}

/// With no `bundle`, the system's roots say how much of the chain is needed.
pub fn assemble(
    key: PrivateKey,
    chain: &[Cert],
    bundle: Option<Vec<Cert>>,
    now: Timestamp,
) -> Result<CertSet, Problem> {
    CertSet::assemble(key, chain, bundle, net::system_roots, now)
}
