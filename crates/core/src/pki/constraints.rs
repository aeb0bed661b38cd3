//! Name constraints (RFC 5280, 4.2.1.10), as OpenSSL applies them.

use std::mem::discriminant;

use x509_cert::der::asn1::Ia5String;
use x509_cert::der::oid::db::{rfc3280, rfc4519};
use x509_cert::ext::pkix::constraints::name::GeneralSubtree;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{NameConstraints, SubjectAltName};

use super::{Cert, distinguished};

/// Names times constraints. OpenSSL refuses more too.
const MAX_COMPARISONS: usize = 1 << 20;

/// Whether `cert` keeps to them. `None` if that cannot be told.
pub(super) fn allow(constraints: &NameConstraints, cert: &Cert, is_leaf: bool) -> Option<bool> {
    let permitted: &[GeneralSubtree] = constraints.permitted_subtrees.as_deref().unwrap_or(&[]);
    let excluded: &[GeneralSubtree] = constraints.excluded_subtrees.as_deref().unwrap_or(&[]);
    let names: Vec<GeneralName> = names_of(cert, is_leaf);
    if names.len() * (permitted.len() + excluded.len()) > MAX_COMPARISONS {
        return None;
    }
    for name in &names {
        let permits: Vec<bool> = matches(name, permitted)?;
        let is_permitted: bool = permits.is_empty() || permits.contains(&true);
        if !is_permitted || matches(name, excluded)?.contains(&true) {
            return Some(false);
        }
    }
    Some(true)
}

fn names_of(cert: &Cert, is_leaf: bool) -> Vec<GeneralName> {
    let alternative: Option<SubjectAltName> = cert.extension();
    let mut names: Vec<GeneralName> = alternative.map(|names| names.0).unwrap_or_default();
    let has_dns_name: bool = names.iter().any(|it| matches!(it, GeneralName::DnsName(_)));
    let subject = cert.subject().0;
    for attribute in subject.iter() {
        let text: String = distinguished::text_of(&attribute.value)
            .unwrap_or_default()
            .into();
        let Ok(value) = Ia5String::new(&text) else {
            continue;
        };
        match attribute.oid {
            rfc3280::EMAIL_ADDRESS => names.push(GeneralName::Rfc822Name(value)),
            // Some clients still take it for the host's name.
            rfc4519::CN if is_leaf && !has_dns_name && looks_like_host(&text) => {
                names.push(GeneralName::DnsName(value));
            }
            _ => {}
        }
    }
    if !subject.is_empty() {
        names.push(GeneralName::DirectoryName(subject));
    }
    names
}

fn looks_like_host(text: &str) -> bool {
    let is_label = |label: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        !label.is_empty() && label.chars().all(is_allowed) && label.trim_matches('-') == label
    };
    text.contains('.') && text.split('.').all(is_label)
}

/// One answer for each subtree of the name's own kind.
fn matches(name: &GeneralName, subtrees: &[GeneralSubtree]) -> Option<Vec<bool>> {
    subtrees
        .iter()
        .filter(|subtree| discriminant(&subtree.base) == discriminant(name))
        .map(|subtree| is_within(name, subtree))
        .collect()
}

fn is_within(name: &GeneralName, subtree: &GeneralSubtree) -> Option<bool> {
    use GeneralName::{DirectoryName, DnsName, IpAddress, Rfc822Name, UniformResourceIdentifier};
    if subtree.minimum != 0 || subtree.maximum.is_some() {
        return None;
    }
    Some(match (name, &subtree.base) {
        (DirectoryName(name), DirectoryName(base)) => distinguished::is_within(name, base),
        (DnsName(name), DnsName(base)) => {
            let (name, base) = (name.as_str(), base.as_str());
            base.is_empty() || is_host(name, base) || is_host(name, &format!(".{base}"))
        }
        (Rfc822Name(name), Rfc822Name(base)) => {
            let (user, host) = name.as_str().rsplit_once('@')?;
            let (base_user, base_host) = base
                .as_str()
                .rsplit_once('@')
                .unwrap_or(("", base.as_str()));
            (base_user.is_empty() || base_user == user) && is_host(host, base_host)
        }
        (UniformResourceIdentifier(name), UniformResourceIdentifier(base)) => {
            let (_, rest) = name.as_str().split_once("://")?;
            is_host(rest.split([':', '/']).next()?, base.as_str())
        }
        (IpAddress(address), IpAddress(range)) => is_in_range(address.as_bytes(), range.as_bytes()),
        _ => return None,
    })
}

/// A `base` with a leading dot stands for every host below it.
fn is_host(host: &str, base: &str) -> bool {
    let (host, base) = (host.to_ascii_lowercase(), base.to_ascii_lowercase());
    host == base || (base.starts_with('.') && host.ends_with(&base))
}

/// `range` is an address and then its mask.
fn is_in_range(address: &[u8], range: &[u8]) -> bool {
    let (base, mask) = range.split_at(range.len() / 2);
    base.len() == address.len()
        && (0..base.len()).all(|at| address[at] & mask[at] == base[at] & mask[at])
}
