//! Showing and comparing distinguished names, whatever types of string they use.

use std::borrow::Cow;

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::{Any, Tag, Tagged};
use x509_cert::name::{Name, RelativeDistinguishedName};

/// Attributes that OpenSSL has a name for, and the library has not.
const NAMES: [(ObjectIdentifier, &str); 4] = [
    (oid("2.5.4.97"), "organizationIdentifier"),
    (oid("1.3.6.1.4.1.311.60.2.1.1"), "jurisdictionL"),
    (oid("1.3.6.1.4.1.311.60.2.1.2"), "jurisdictionST"),
    (oid("1.3.6.1.4.1.311.60.2.1.3"), "jurisdictionC"),
];

const fn oid(text: &str) -> ObjectIdentifier {
    ObjectIdentifier::new_unwrap(text)
}

/// `None` if it is no string.
pub(super) fn text_of(value: &Any) -> Option<Cow<'_, str>> {
    let bytes: &[u8] = value.value();
    Some(match value.tag() {
        Tag::Utf8String => String::from_utf8_lossy(bytes),
        Tag::BmpString => encoding_rs::UTF_16BE.decode_without_bom_handling(bytes).0,
        // As OpenSSL reads a TeletexString. The others are ASCII.
        Tag::TeletexString
        | Tag::PrintableString
        | Tag::Ia5String
        | Tag::VisibleString
        | Tag::NumericString => encoding_rs::mem::decode_latin1(bytes),
        _ => return None,
    })
}

/// As RFC 4514 has it, the last part first.
pub(super) fn show(name: &Name) -> String {
    let show_part = |part: &RelativeDistinguishedName| {
        let attributes: Vec<String> = part.iter().map(show_attribute).collect();
        attributes.join("+")
    };
    let mut parts: Vec<String> = name.iter_rdn().map(show_part).collect();
    parts.reverse();
    parts.join(",")
}

fn show_attribute(attribute: &AttributeTypeAndValue) -> String {
    let as_utf8 = |text: Cow<'_, str>| Any::new(Tag::Utf8String, text.as_bytes()).ok();
    let Some(value) = text_of(&attribute.value).and_then(as_utf8) else {
        return attribute.to_string();
    };
    let with_kind = |oid: ObjectIdentifier| {
        let value: Any = value.clone();
        AttributeTypeAndValue { oid, value }.to_string()
    };
    let shown: String = with_kind(attribute.oid);
    let known = NAMES.iter().find(|(oid, _)| *oid == attribute.oid);
    if known.is_none() && !shown.starts_with(|c: char| c.is_ascii_digit()) {
        return shown;
    }
    // The library escapes a value only under a name that it knows.
    let common_name: String = with_kind(x509_cert::der::oid::db::rfc4519::CN);
    let kind: String = known.map_or(attribute.oid.to_string(), |(_, name)| (*name).into());
    common_name.replacen("CN", &kind, 1)
}

/// As OpenSSL compares them: the type of string, ASCII case and runs of spaces do not count.
pub(super) fn is_same(one: &Name, other: &Name) -> bool {
    one == other || (one.len() == other.len() && is_within(one, other))
}

/// Whether `name` starts with all parts of `base`.
pub(super) fn is_within(name: &Name, base: &Name) -> bool {
    let mut parts = name.iter_rdn();
    base.iter_rdn()
        .all(|wanted| parts.next().is_some_and(|it| is_same_part(it, wanted)))
}

fn is_same_part(one: &RelativeDistinguishedName, other: &RelativeDistinguishedName) -> bool {
    let is_in = |part: &RelativeDistinguishedName, own: &AttributeTypeAndValue| {
        part.iter()
            .any(|it| it.oid == own.oid && is_same_value(&it.value, &own.value))
    };
    one.iter().all(|own| is_in(other, own)) && other.iter().all(|own| is_in(one, own))
}

fn is_same_value(one: &Any, other: &Any) -> bool {
    let (Some(one), Some(other)) = (text_of(one), text_of(other)) else {
        return one == other;
    };
    let mut others = other.split_ascii_whitespace();
    let mut words = one.split_ascii_whitespace();
    words.all(|word| {
        others
            .next()
            .is_some_and(|it| it.eq_ignore_ascii_case(word))
    }) && others.next().is_none()
}
