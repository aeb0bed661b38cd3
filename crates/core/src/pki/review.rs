//! What is wrong with a chain or a bundle as it stands, for people to read.

use super::{Cert, PrivateKey, Rejection, order_chain, validate};
use crate::Problem;
use crate::text::{printable, quote};
use crate::time::{Timestamp, relative};

pub struct Case<'a> {
    /// In the order found.
    pub certificates: &'a [Cert],
    pub key: Option<&'a PrivateKey>,
    /// The roots that the chain must lead to, if any are known.
    pub roots: Option<&'a [Cert]>,
    pub system_roots: &'a [Cert],
    /// The name that a client dials.
    pub host: Option<&'a str>,
}

/// Notes, and faults.
pub fn review(case: &Case<'_>, now: Timestamp) -> (Vec<String>, Vec<Problem>) {
    let mut notes: Vec<String> = Vec::new();
    let mut faults: Vec<Problem> = Vec::new();
    let all = case.certificates;
    let keyed = case
        .key
        .and_then(|key| all.iter().find(|cert| cert.matches(key)));
    match (case.key, keyed) {
        (Some(_), None) if all.is_empty() => {
            return (
                vec!["It holds a private key, unencrypted and usable.".into()],
                faults,
            );
        }
        (Some(_), None) => faults.push(Problem::new(
            "the private key does not match the certificate",
            "use the key that it was issued for",
        )),
        (Some(_), Some(_)) => notes.push("The private key matches.".into()),
        (None, _) => {}
    }
    let Some(leaf) = keyed.or_else(|| likely_leaf(case)) else {
        notes.push(format!(
            "It holds {} CA certificate(s) and no leaf.",
            all.len()
        ));
        faults.extend(all.iter().filter_map(|cert| own_fault(cert, now)));
        return (notes, faults);
    };
    let chain = order_chain(leaf, all);
    let trusted = validate(&chain, case.roots.unwrap_or(case.system_roots), now);
    // What a trusted chain does not need, such as a bridge, may have ended.
    faults.extend(
        chain
            .iter()
            .take(if trusted.is_ok() { 1 } else { chain.len() })
            .filter_map(|cert| own_fault(cert, now)),
    );
    if let Some(fault) = order_fault(leaf, &chain, all) {
        faults.push(fault);
    }
    review_as_server(case, leaf, &mut notes, &mut faults);
    review_trust(case, &chain, trusted, &mut notes, &mut faults);
    (notes, faults)
}

/// For when no key says which certificate is the leaf.
fn likely_leaf<'a>(case: &Case<'a>) -> Option<&'a Cert> {
    let all: &[Cert] = case.certificates;
    let served: Option<&Cert> = all.first().filter(|_| case.host.is_some());
    all.iter()
        .find(|cert| !cert.is_ca() && (all.len() == 1 || !cert.is_self_signed()))
        .or(served)
}

fn order_fault(leaf: &Cert, chain: &[Cert], all: &[Cert]) -> Option<Problem> {
    if let Some(stranger) = all.iter().find(|cert| !chain.contains(cert)) {
        Some(Problem::new(
            format!(
                "{} is not part of the chain of {}",
                stranger.title(),
                leaf.title()
            ),
            "take it out, or add the issuer that links them",
        ))
    } else if chain != all {
        Some(Problem::new(
            "the chain is out of order, or repeats a certificate",
            "put the leaf first, and then each issuer once",
        ))
    } else {
        None
    }
}

fn review_as_server(
    case: &Case<'_>,
    leaf: &Cert,
    notes: &mut Vec<String>,
    faults: &mut Vec<Problem>,
) {
    if case.host.is_some() && !leaf.usages().server {
        faults.push(Problem::new(
            "it is not good for a server: the extended key usage lacks serverAuth",
            "have it issued again with that usage",
        ));
    }
    match case.host {
        Some(host) if !leaf.names().iter().any(|name| name.covers(host)) => {
            faults.push(Problem::new(
                format!("its names do not cover {}", quote(host)),
                "add that name, or give the one that clients use with --server-name",
            ));
        }
        None if leaf.names().is_empty() && leaf.usages().server && !leaf.is_ca() => {
            notes.push(
                "It has no alternative names, so most clients refuse it from a server.".into(),
            );
        }
        _ => {}
    }
}

/// Comes last, because it reports bad dates only if nothing else is at fault.
fn review_trust(
    case: &Case<'_>,
    chain: &[Cert],
    trusted: Result<(), Rejection>,
    notes: &mut Vec<String>,
    faults: &mut Vec<Problem>,
) {
    let top_issuer = printable(&chain[chain.len() - 1].issuer().to_string());
    match trusted {
        Ok(()) if case.roots.is_some() => {
            notes.push("The chain leads to a root in the CA bundle.".into())
        }
        Ok(()) => notes.push("The chain leads to a root that this system trusts.".into()),
        Err(Rejection::Untrusted) if case.roots.is_none() => {
            notes.push(format!("This system does not trust {top_issuer}: it is a private CA, or an intermediate is missing. Check with --ca."));
        }
        Err(Rejection::Untrusted) => {
            faults.push(Problem::new(
                format!("the chain does not lead to the CA bundle: {top_issuer} is not in it"),
                "add the missing intermediate, or use the right bundle",
            ));
        }
        Err(Rejection::Expired | Rejection::NotYetValid) if !faults.is_empty() => {}
        Err(rejection) => faults.push(Problem::new(
            format!("strict clients refuse it: {rejection}"),
            "have it issued again",
        )),
    }
}

fn own_fault(cert: &Cert, now: Timestamp) -> Option<Problem> {
    let bits: Option<u32> = cert
        .key_kind()
        .strip_prefix("rsa-")
        .and_then(|bits| bits.parse().ok());
    let (cause, fix) = if now >= cert.not_after() {
        (
            format!("expired {}", relative(cert.not_after(), now)),
            "renew it",
        )
    } else if now < cert.not_before() {
        (
            format!("becomes valid only {}", relative(cert.not_before(), now)),
            "wait, or correct the clock",
        )
    } else {
        (
            format!(
                "has an RSA key of only {} bits",
                bits.filter(|bits| *bits < 2048)?
            ),
            "issue it again with a key of at least 2048 bits",
        )
    };
    Some(Problem::new(format!("{} {cause}", cert.title()), fix))
}
