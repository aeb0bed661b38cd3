//! Why a strict client refuses the chain that a server presents.

use super::{Cert, Rejection, find_path, validate};
use crate::text::{printable, quote};
use crate::time::Timestamp;
use crate::{Problem, ProblemKind};

/// The roots that a client has.
#[derive(Clone, Copy)]
pub enum Anchors<'a> {
    Stored(&'a [Cert]),
    /// No root is stored with the certificate.
    System(&'a [Cert]),
}

/// `name` is the host that the client asked for, if it can be held against the leaf.
pub fn check_served(
    chain: &[Cert],
    anchors: Anchors<'_>,
    name: Option<&str>,
    now: Timestamp,
) -> Result<(), Problem> {
    let Some(leaf) = chain.first() else {
        return Err(Problem::internal("a served chain is empty"));
    };
    check_leaf(leaf, name)?;
    let (Anchors::Stored(roots) | Anchors::System(roots)) = anchors;
    match validate(chain, roots, now) {
        // OpenSSL takes it, and rustls does not.
        Ok(()) if leaf.is_ca() && !roots.contains(leaf) => Err(Problem::new(
            "its chain is not valid: its leaf is marked as a CA",
            "have the certificate issued again",
        )),
        Ok(()) => Ok(()),
        Err(Rejection::Unchecked(cause)) => Err(Problem::new(
            format!("its chain is unchecked: {cause}"),
            "have it issued with RSA, ECDSA or Ed25519 and SHA-2",
        )
        .of_kind(ProblemKind::Unchecked)),
        Err(Rejection::Untrusted) => Err(untrusted(chain, anchors)),
        Err(rejection @ (Rejection::Expired | Rejection::NotYetValid)) => {
            let path: Vec<Cert> = find_path(leaf, chain, roots, now).unwrap_or_default();
            let culprit: &Cert = path.iter().find(|it| !it.is_valid_at(now)).unwrap_or(leaf);
            Err(Problem::new(
                format!("its chain has {}, and {rejection}", culprit.title()),
                "have it serve a chain that is valid now, or correct this machine's clock",
            ))
        }
        Err(rejection) => Err(Problem::new(
            format!("its chain is not valid: {rejection}"),
            "have the certificate issued again",
        )),
    }
}

fn check_leaf(leaf: &Cert, name: Option<&str>) -> Result<(), Problem> {
    if !leaf.usages().server {
        return Err(Problem::new(
            "its certificate is not good for a server: the extended key usage lacks serverAuth",
            "have it issued with `usages: [server]`, or take this target out of `verify`",
        ));
    }
    if leaf.names().is_empty() {
        return Err(Problem::new(
            "its certificate has no subject alternative name",
            "have it issued with the names that clients use",
        ));
    }
    match name {
        Some(name) if !leaf.is_for(name) => Err(Problem::new(
            format!("its certificate lacks the name {}", quote(name)),
            "add that name to the certificate, or correct `serverName`",
        )),
        _ => Ok(()),
    }
}

fn untrusted(chain: &[Cert], anchors: Anchors<'_>) -> Problem {
    let send_stored = "have it serve the whole stored chain, leaf and intermediates";
    let is_linked = |cert: &Cert| chain[1..].iter().any(|issuer| cert.is_issued_by(issuer));
    if chain.len() > 1 && !is_linked(&chain[0]) {
        let cause: String = format!(
            "its chain is broken: the intermediate {} did not sign the leaf",
            chain[1].title()
        );
        return Problem::new(cause, send_stored);
    }
    let top: &Cert = &chain[chain.len() - 1];
    let issuer: String = printable(&top.issuer().to_string());
    match anchors {
        Anchors::Stored(_) => Problem::new(
            format!("its chain ends at {issuer}, which is not a stored root"),
            send_stored,
        ),
        Anchors::System(_) => Problem::new(
            format!("its chain ends at {issuer}, which this system does not trust"),
            format!(
                "give the source its root (its `ca`, its ca.crt, or for `acme` its `roots`), or {send_stored}"
            ),
        ),
    }
}
