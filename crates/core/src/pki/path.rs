//! Finding the way from a leaf up to a root.

use x509_cert::ext::pkix::AuthorityKeyIdentifier;
use x509_cert::ext::pkix::name::GeneralName;

use super::{Cert, distinguished};
use crate::time::Timestamp;

pub(super) const MAX_CHAIN: usize = 16;

/// `leaf`, then its issuer from `pool`, and so on up, as far as it goes.
pub fn order_chain(leaf: &Cert, pool: &[Cert]) -> Vec<Cert> {
    let mut chain: Vec<Cert> = vec![leaf.clone()];
    while let Some(top) = chain
        .last()
        .filter(|top| chain.len() < MAX_CHAIN && !top.is_self_signed())
    {
        let issuers = pool
            .iter()
            .filter(|cert| !chain.contains(cert) && top.is_issued_by(cert));
        // A cross-signed issuer reaches more clients than its self-signed twin.
        let Some(issuer) = issuers.max_by_key(|cert| (!cert.is_self_signed(), cert.not_after()))
        else {
            break;
        };
        chain.push(issuer.clone());
    }
    chain
}

/// For a container that keeps no order. Without exactly one leaf it stays as it is.
pub(super) fn leaf_first(all: Vec<Cert>) -> Vec<Cert> {
    let is_leaf = |cert: &&Cert| !cert.may_sign();
    let [leaf] = all.iter().filter(is_leaf).collect::<Vec<&Cert>>()[..] else {
        return all;
    };
    let mut ordered: Vec<Cert> = order_chain(leaf, &all);
    let others: Vec<Cert> = all.into_iter().filter(|it| !ordered.contains(it)).collect();
    ordered.extend(others);
    ordered
}

/// The path that OpenSSL takes from `leaf` to the last of `roots` that it reaches.
///
/// A trusted issuer comes before one that was sent, so a cross-signed copy of a root is passed
/// over. Like OpenSSL it never turns back: a client that does would accept more, not less.
pub fn find_path(leaf: &Cert, sent: &[Cert], roots: &[Cert], now: Timestamp) -> Option<Vec<Cert>> {
    let mut path: Vec<Cert> = vec![leaf.clone()];
    let mut is_trusted: bool = false;
    while path.len() <= MAX_CHAIN && !(is_trusted && is_self_issued(&path[path.len() - 1])) {
        if let Some(root) = next_issuer(&path, roots, true, now) {
            path.push(root.clone());
            is_trusted = true;
        } else if is_trusted || path[path.len() - 1].is_self_signed() {
            break;
        } else {
            path.push(next_issuer(&path, sent, false, now)?.clone());
        }
    }
    is_trusted.then_some(path)
}

/// The first that is valid now, or else the one that ended last.
fn next_issuer<'a>(
    path: &[Cert],
    pool: &'a [Cert],
    is_trusted: bool,
    now: Timestamp,
) -> Option<&'a Cert> {
    let top: &Cert = path.last()?;
    let is_issuer = |cert: &&Cert| {
        !path.contains(cert) && top.is_issued_by(cert) && is_the_one_named(top, cert)
    };
    let mut issuers: Vec<&Cert> = pool.iter().filter(is_issuer).collect();
    if is_trusted {
        // A trust store has no order.
        issuers.sort_by_key(|cert| !is_self_issued(cert));
    }
    let valid = issuers.iter().find(|cert| cert.is_valid_at(now));
    let latest = || issuers.iter().max_by_key(|cert| cert.not_after());
    valid.or_else(latest).copied()
}

/// Cheaper than [`Cert::is_self_signed`], and nobody checks a root's own signature.
fn is_self_issued(cert: &Cert) -> bool {
    let own_key: Option<Vec<u8>> = cert.key_id().map(|id| id.0.as_bytes().into());
    let has_other_key: bool = own_key
        .zip(cert.issuer_key_id())
        .is_some_and(|(a, b)| a != b);
    cert.names_itself_as_issuer() && !has_other_key
}

/// A certificate may name its issuer's very certificate, and then no twin of that will do.
fn is_the_one_named(cert: &Cert, issuer: &Cert) -> bool {
    let Some(id) = cert.extension::<AuthorityKeyIdentifier>() else {
        return true;
    };
    let has_serial: bool = id
        .authority_cert_serial_number
        .is_none_or(|serial| serial.as_bytes() == issuer.serial_bytes());
    let fits = |name: &GeneralName| match name {
        GeneralName::DirectoryName(name) => distinguished::is_same(name, &issuer.issuer().0),
        _ => true,
    };
    has_serial && id.authority_cert_issuer.iter().flatten().all(fits)
}
