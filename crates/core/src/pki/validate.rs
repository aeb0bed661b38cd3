//! Judging a chain as an OpenSSL client does at security level 2, the default of distributions.
//!
//! webpki is no judge of that: it refuses much that OpenSSL takes, and does not look at roots.

use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc5280, rfc6960};
use x509_cert::ext::pkix::{
    BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName,
};

use super::signature::MIN_RSA_BITS;
use super::{Cert, constraints, find_path};
use crate::time::Timestamp;

const NETSCAPE_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.113730.1.1");
/// A client may meet these as critical. It looks at policies only when it is told to.
const UNDERSTOOD: [ObjectIdentifier; 12] = [
    rfc5280::ID_CE_BASIC_CONSTRAINTS,
    rfc5280::ID_CE_CERTIFICATE_POLICIES,
    rfc5280::ID_CE_CRL_DISTRIBUTION_POINTS,
    rfc5280::ID_CE_EXT_KEY_USAGE,
    rfc5280::ID_CE_INHIBIT_ANY_POLICY,
    rfc5280::ID_CE_KEY_USAGE,
    rfc5280::ID_CE_NAME_CONSTRAINTS,
    rfc5280::ID_CE_POLICY_CONSTRAINTS,
    rfc5280::ID_CE_POLICY_MAPPINGS,
    rfc5280::ID_CE_SUBJECT_ALT_NAME,
    rfc6960::ID_PKIX_OCSP_NOCHECK,
    NETSCAPE_TYPE,
];
/// OpenSSL has rules for these, critical or not: address blocks, AS numbers and proxy certificates.
const NOT_APPLIED: [ObjectIdentifier; 3] = [
    ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.1.7"),
    ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.1.8"),
    ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.1.14"),
];
/// OpenSSL takes these for `serverAuth`.
const SERVER_GATED: [ObjectIdentifier; 2] = [
    ObjectIdentifier::new_unwrap("2.16.840.1.113730.4.1"),
    ObjectIdentifier::new_unwrap("1.3.6.1.4.1.311.10.3.3"),
];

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
    /// No fault was found, but something could not be checked.
    #[error("{0}")]
    Unchecked(String),
    #[error("{0}")]
    Other(String),
}

/// Whether a peer that trusts `roots` accepts `chain`, which starts with the leaf.
///
/// `roots` may also pin an intermediate, or the leaf itself.
pub fn validate(chain: &[Cert], roots: &[Cert], now: Timestamp) -> Result<(), Rejection> {
    let (leaf, sent) = chain.split_first().ok_or(Rejection::Untrusted)?;
    check_dates(leaf, now)?;
    let path: Vec<Cert> = if roots.contains(leaf) {
        vec![leaf.clone()]
    } else {
        find_path(leaf, sent, roots, now).ok_or(Rejection::Untrusted)?
    };
    let mut unchecked: Option<Rejection> = None;
    for (depth, cert) in path.iter().enumerate() {
        let (below, above) = (&path[..depth], path.get(depth + 1));
        let verdicts = [
            check_dates(cert, now),
            check_extensions(cert),
            check_role(cert, below, above.is_none()),
            check_purpose(cert, leaf),
            check_constraints(cert, below),
            check_key(cert),
            above.map_or(Ok(()), |issuer| check_signature(cert, issuer)),
        ];
        for rejection in verdicts.into_iter().filter_map(Result::err) {
            match rejection {
                Rejection::Unchecked(_) => unchecked = unchecked.or(Some(rejection)),
                fault => return Err(fault),
            }
        }
    }
    unchecked.map_or(Ok(()), Err)
}

fn check_dates(cert: &Cert, now: Timestamp) -> Result<(), Rejection> {
    if now > cert.not_after() {
        Err(Rejection::Expired)
    } else if now < cert.not_before() {
        Err(Rejection::NotYetValid)
    } else {
        Ok(())
    }
}

fn check_extensions(cert: &Cert) -> Result<(), Rejection> {
    let mut ids = cert.extensions().iter().map(|it| it.extn_id);
    if let Some(id) = ids.find(|id| NOT_APPLIED.contains(id)) {
        let cause: String = format!(
            "certwheel cannot apply the extension {id} of {}",
            cert.title()
        );
        return Err(Rejection::Unchecked(cause));
    }
    let mut extensions = cert.extensions().iter();
    if let Some(unknown) = extensions.find(|it| it.critical && !UNDERSTOOD.contains(&it.extn_id)) {
        let id: ObjectIdentifier = unknown.extn_id;
        return Err(fault(
            cert,
            &format!("has the unknown critical extension {id}"),
        ));
    }
    let readable: [(&str, bool); 5] = [
        ("basic constraints", cert.can_read::<BasicConstraints>()),
        ("key usage", cert.can_read::<KeyUsage>()),
        ("extended key usage", cert.can_read::<ExtendedKeyUsage>()),
        ("name constraints", cert.can_read::<NameConstraints>()),
        ("alternative names", cert.can_read::<SubjectAltName>()),
    ];
    match readable.iter().find(|(_, is_readable)| !is_readable) {
        Some((name, _)) => Err(Rejection::Unchecked(format!(
            "certwheel cannot read the {name} of {}",
            cert.title()
        ))),
        None => Ok(()),
    }
}

/// `below` starts with the leaf.
fn check_role(cert: &Cert, below: &[Cert], is_root: bool) -> Result<(), Rejection> {
    let Some((_, intermediates)) = below.split_first() else {
        return Ok(());
    };
    let may_sign: bool = cert.is_ca() || (is_root && cert.may_sign());
    if !may_sign && cert.can_read::<BasicConstraints>() {
        return Err(fault(cert, "has signed a certificate, and is no CA"));
    }
    // A CA's certificates for its own next key do not count.
    let counted = intermediates
        .iter()
        .filter(|it| !it.names_itself_as_issuer());
    match cert.path_length() {
        Some(most) if counted.count() > usize::from(most) => Err(Rejection::Constrained),
        _ => Ok(()),
    }
}

/// As a server's if the leaf may be one, and else as a client's. A CA's usages limit what it signs.
fn check_purpose(cert: &Cert, leaf: &Cert) -> Result<(), Rejection> {
    let is_server: bool = leaf.usages().server;
    let stated: Option<ExtendedKeyUsage> = cert.extension();
    let is_gated: bool = stated.is_some_and(|it| it.0.iter().any(|id| SERVER_GATED.contains(id)));
    let (role, mut is_fit) = if is_server {
        ("server", cert.usages().server || is_gated)
    } else {
        ("client", cert.usages().client)
    };
    if cert == leaf {
        let allows_tls = |usage: KeyUsage| {
            usage.digital_signature()
                || usage.key_agreement()
                || (is_server && usage.key_encipherment())
        };
        is_fit &= cert.extension().is_none_or(allows_tls);
        is_fit &= netscape_types(cert) & if is_server { 0x40 } else { 0x80 } != 0;
    }
    if is_fit {
        return Ok(());
    }
    Err(fault(
        cert,
        &format!("has usages that rule out a TLS {role}"),
    ))
}

/// The bits of an extension that old `openssl.cnf` files set. Without it, all are set.
fn netscape_types(cert: &Cert) -> u8 {
    let stated = cert
        .extensions()
        .iter()
        .find(|it| it.extn_id == NETSCAPE_TYPE);
    // They follow a bit string's tag, its length, and its count of unused bits.
    stated.map_or(u8::MAX, |it| {
        it.extn_value.as_bytes().get(3).copied().unwrap_or(0)
    })
}

fn check_constraints(ca: &Cert, below: &[Cert]) -> Result<(), Rejection> {
    let Some(limits) = ca.extension::<NameConstraints>() else {
        return Ok(());
    };
    for (depth, cert) in below.iter().enumerate() {
        if depth > 0 && cert.names_itself_as_issuer() {
            continue;
        }
        match constraints::allow(&limits, cert, depth == 0) {
            Some(true) => {}
            Some(false) => return Err(Rejection::Constrained),
            None => {
                return Err(Rejection::Unchecked(format!(
                    "certwheel cannot apply the name constraints of {}",
                    ca.title()
                )));
            }
        }
    }
    Ok(())
}

fn check_key(cert: &Cert) -> Result<(), Rejection> {
    match cert.rsa_bits() {
        Some(bits) if bits < MIN_RSA_BITS => {
            Err(fault(cert, &format!("has an RSA key of only {bits} bits")))
        }
        _ if !cert.has_known_key() => Err(Rejection::Unchecked(format!(
            "certwheel cannot judge the {} key of {}",
            cert.key_kind(),
            cert.title()
        ))),
        _ => Ok(()),
    }
}

fn check_signature(cert: &Cert, issuer: &Cert) -> Result<(), Rejection> {
    if let Some(hash) = cert.broken_hash() {
        return Err(fault(cert, &format!("is signed with {hash}")));
    }
    match cert.is_signed_with_key_of(issuer) {
        Some(true) => Ok(()),
        Some(false) => Err(Rejection::Untrusted),
        None => Err(Rejection::Unchecked(format!(
            "certwheel cannot check the {} signature on {}",
            cert.signature_kind(),
            cert.title()
        ))),
    }
}

fn fault(cert: &Cert, what: &str) -> Rejection {
    Rejection::Other(format!("{} {what}", cert.title()))
}
