//! Judging a chain the way a client does.

use std::time::Duration;

use rustls_pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, Error, KeyUsage};

use super::Cert;
use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("it has expired")]
    Expired,
    #[error("it is not valid yet")]
    NotYetValid,
    #[error("its chain leads to no trusted root")]
    Untrusted,
    #[error("a CA in its chain may not sign for these names or at this depth")]
    Constrained,
    #[error("{0}")]
    Other(String),
}

/// Whether a peer that trusts `roots` accepts `chain`, which starts with the leaf.
pub fn validate(chain: &[Cert], roots: &[Cert], now: Timestamp) -> Result<(), Rejection> {
    let (leaf, issuers) = chain.split_first().ok_or(Rejection::Untrusted)?;
    if now > leaf.not_after() {
        return Err(Rejection::Expired);
    } else if now < leaf.not_before() {
        return Err(Rejection::NotYetValid);
    } else if roots.contains(leaf) {
        // webpki refuses a pinned CA:TRUE leaf, which OpenSSL, Go and Java all take.
        return Ok(());
    }
    let der = |cert: &Cert| CertificateDer::from(cert.der().to_vec());
    let roots: Vec<CertificateDer<'_>> = roots
        .iter()
        .filter(|root| now <= root.not_after())
        .map(der)
        .collect();
    let anchors: Vec<_> = roots
        .iter()
        .filter_map(|root| webpki::anchor_from_trusted_cert(root).ok())
        .collect();
    let issuers: Vec<CertificateDer<'_>> = issuers.iter().map(der).collect();
    let usage = if leaf.usages().server {
        KeyUsage::server_auth()
    } else {
        KeyUsage::client_auth()
    };
    let time =
        UnixTime::since_unix_epoch(Duration::from_secs(now.as_second().max(0).cast_unsigned()));
    let verdict = EndEntityCert::try_from(&der(leaf)).and_then(|leaf| {
        leaf.verify_for_usage(
            webpki::ALL_VERIFICATION_ALGS,
            &anchors,
            &issuers,
            time,
            usage,
            None,
            None,
        )
        .map(drop)
    });
    verdict.map_err(|error| match error {
        Error::CertExpired { .. } => Rejection::Expired,
        Error::CertNotValidYet { .. } => Rejection::NotYetValid,
        Error::CaUsedAsEndEntity if !leaf.is_self_signed() => {
            Rejection::Other("its leaf is marked as a CA".into())
        }
        Error::UnknownIssuer | Error::CaUsedAsEndEntity | Error::InvalidSignatureForPublicKey => {
            Rejection::Untrusted
        }
        Error::NameConstraintViolation | Error::PathLenConstraintViolated => Rejection::Constrained,
        other => Rejection::Other(other.to_string()),
    })
}
