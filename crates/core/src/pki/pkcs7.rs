//! PKCS#7 (`.p7b`): certificates in no order, in the envelope of a signed message.

use asn1_rs::{Any, Class, Tag};
use x509_cert::der::oid::ObjectIdentifier;

use super::path::leaf_first;
use super::{Cert, ber};
use crate::Problem;

pub const LABEL: &str = "PKCS7";
pub(super) const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
const SIGNED_DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.2");

pub fn is_pkcs7(bytes: &[u8]) -> bool {
    let kind: Option<Any<'_>> = ber::first(bytes).and_then(|whole| ber::descend(whole, &[0]));
    kind.is_some_and(|kind| kind.data == SIGNED_DATA.as_bytes())
}

/// There is at least one.
pub(super) fn certificates(bytes: &[u8]) -> Result<Vec<Cert>, Problem> {
    let encodings: Vec<&[u8]> = encodings(bytes).unwrap_or_default();
    if encodings.is_empty() {
        return Err(Problem::new(
            "the PKCS#7 holds no certificate, or is damaged",
            "copy the file again from its origin",
        ));
    }
    let found: Result<Vec<Cert>, Problem> = encodings.into_iter().map(Cert::from_der).collect();
    found.map(leaf_first)
}

fn encodings(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let signed_data: Any<'_> = ber::descend(ber::first(bytes)?, &[1, 0])?;
    let is_list =
        |field: &Any<'_>| field.class() == Class::ContextSpecific && field.tag() == Tag(0);
    let fields: Vec<(Any<'_>, &[u8])> = ber::members(&signed_data)?;
    let (list, _) = fields.iter().find(|(field, _)| is_list(field))?;
    let members = ber::members(list)?.into_iter();
    Some(members.map(|(_, encoding)| encoding).collect())
}

/// In DER, as `openssl crl2pkcs7 -nocrl` writes it.
pub fn encode(certificates: &[Cert]) -> Vec<u8> {
    let encodings: Vec<&[u8]> = certificates.iter().map(Cert::der).collect();
    let nobody: Vec<u8> = ber::encode(Tag::Set, &[]);
    let signed_data: Vec<u8> = ber::sequence(&[
        &ber::encode(Tag::Integer, &[1]),
        &nobody,
        &ber::sequence(&[&ber::encode(Tag::Oid, DATA.as_bytes())]),
        &ber::tagged(&encodings.concat()),
        &nobody,
    ]);
    ber::sequence(&[
        &ber::encode(Tag::Oid, SIGNED_DATA.as_bytes()),
        &ber::tagged(&signed_data),
    ])
}
