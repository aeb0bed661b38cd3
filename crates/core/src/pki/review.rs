//! What is wrong with a chain or a bundle as it stands, for people to read.

use super::signature::MIN_RSA_BITS;
use super::{Cert, PrivateKey, Rejection, find_path, order_chain, validate};
use crate::Problem;
use crate::text::{printable, quote};
use crate::time::{Timestamp, relative};

/// rustls takes no larger handshake message.
pub const MAX_CHAIN_BYTES: usize = 64 * 1024;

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

#[derive(Default)]
pub struct Review {
    pub notes: Vec<String>,
    pub faults: Vec<Problem>,
    /// What is neither valid nor faulty.
    pub unchecked: Vec<String>,
}

pub fn review(case: &Case<'_>, now: Timestamp) -> Review {
    let mut review = Review::default();
    let Review { notes, faults, .. } = &mut review;
    let all = case.certificates;
    let keyed = case
        .key
        .and_then(|key| all.iter().find(|cert| cert.matches(key)));
    match (case.key, keyed) {
        (Some(_), None) if all.is_empty() => {
            notes.push("It holds a private key that can be used.".into());
            return review;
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
        let needs_path = |cert: &Cert| {
            !cert.is_self_signed() && case.roots.is_some_and(|roots| !roots.contains(cert))
        };
        if all.iter().any(needs_path) {
            let cause: &str = "whether these CAs lead to the roots; if one is a leaf, give --key";
            review.unchecked.push(cause.into());
        }
        return review;
    };
    let roots: &[Cert] = case.roots.unwrap_or(case.system_roots);
    let chain: Vec<Cert> = order_chain(leaf, all);
    let path: Option<Vec<Cert>> = find_path(leaf, all, roots, now);
    let trusted = validate(&[std::slice::from_ref(leaf), all].concat(), roots, now);
    // What a client does not need, such as a bridge or a cross-signed root, may have ended.
    let needed: &[Cert] = path.as_ref().unwrap_or(&chain);
    faults.extend(needed.iter().filter_map(|cert| own_fault(cert, now)));
    faults.extend(order_fault(leaf, &chain, all));
    if chain.iter().map(|cert| cert.der().len()).sum::<usize>() > MAX_CHAIN_BYTES {
        faults.push(Problem::new(
            "the chain is larger than the 64 KiB that many clients take",
            "split its names over several certificates",
        ));
    }
    review_as_server(case, leaf, notes, faults);
    if trusted.is_ok() {
        notes.extend(path.as_deref().and_then(note_for_other_clients));
    }
    review_trust(case, &chain, trusted, &mut review);
    review
}

/// OpenSSL and Java take these, and a client in Go or Rust may not.
fn note_for_other_clients(path: &[Cert]) -> Option<String> {
    let oddity = |pair: &[Cert]| {
        let (cert, issuer) = (&pair[0], &pair[1]);
        if cert.issuer() != issuer.subject() {
            Some(format!(
                "{} spells its issuer's name in another way",
                cert.title()
            ))
        } else if !cert.has_common_signature(issuer) {
            Some(format!(
                "{} has an unusual {} signature",
                cert.title(),
                cert.signature_kind()
            ))
        } else {
            None
        }
    };
    let oddity: String = path.windows(2).find_map(oddity)?;
    Some(format!(
        "{oddity}. OpenSSL accepts that, and clients in Go or Rust do not."
    ))
}

/// For when no key says which certificate is the leaf.
fn likely_leaf<'a>(case: &Case<'a>) -> Option<&'a Cert> {
    let all: &[Cert] = case.certificates;
    // `openssl req -x509` marks whatever it makes as a CA.
    let is_marked_by_mistake = |cert: &&Cert| !cert.is_self_signed() && !cert.names().is_empty();
    let served: Option<&Cert> = all.first().filter(|_| case.host.is_some());
    all.iter()
        .find(|cert| !cert.is_ca() && (all.len() == 1 || !cert.is_self_signed()))
        .or(served)
        .or_else(|| all.iter().find(is_marked_by_mistake))
}

/// A second certificate for one of the CAs, as a cross-signed root is, may stand anywhere.
fn order_fault(leaf: &Cert, chain: &[Cert], all: &[Cert]) -> Option<Problem> {
    let mut related: Vec<&Cert> = chain.iter().collect();
    let mut checked: usize = 0;
    while let Some(cert) = related.get(checked).copied() {
        let issuers = all
            .iter()
            .filter(|it| !related.contains(it) && cert.is_issued_by(it));
        related.extend(issuers.collect::<Vec<&Cert>>());
        checked += 1;
    }
    if let Some(stranger) = all.iter().find(|cert| !related.contains(cert)) {
        Some(Problem::new(
            format!(
                "{} is not part of the chain of {}",
                stranger.title(),
                leaf.title()
            ),
            "take it out, or add the issuer that links them",
        ))
    } else if !all.iter().filter(|cert| chain.contains(cert)).eq(chain) {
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
        Some(host) if !leaf.is_for(host) => {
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

/// Comes last, so that it repeats no fault.
fn review_trust(
    case: &Case<'_>,
    chain: &[Cert],
    trusted: Result<(), Rejection>,
    review: &mut Review,
) {
    let Review { notes, faults, .. } = review;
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
        Err(Rejection::Unchecked(cause)) => review.unchecked.push(cause),
        Err(Rejection::Other(cause)) if faults.iter().any(|fault| fault.cause == cause) => {}
        Err(rejection) => faults.push(Problem::new(
            format!("strict clients refuse it: {rejection}"),
            "have it issued again",
        )),
    }
}

fn own_fault(cert: &Cert, now: Timestamp) -> Option<Problem> {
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
    } else if let Some(hash) = cert
        .broken_hash()
        .filter(|_| !cert.names_itself_as_issuer())
    {
        (
            format!("is signed with {hash}"),
            "issue it again with SHA-256",
        )
    } else {
        (
            format!(
                "has an RSA key of only {} bits",
                cert.rsa_bits().filter(|bits| *bits < MIN_RSA_BITS)?
            ),
            "issue it again with a key of at least 2048 bits",
        )
    };
    Some(Problem::new(format!("{} {cause}", cert.title()), fix))
}
