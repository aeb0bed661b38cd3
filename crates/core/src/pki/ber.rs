//! Rewriting what OpenSSL reads and the DER parsers do not.
//!
//! Bouncy Castle, NSS and streaming CAs write BER, with open lengths and strings in pieces.

use asn1_rs::{Any, Class, FromBer, Header, Length, Tag, ToDer, UniversalString};

/// Far deeper than any certificate or container.
const MAX_DEPTH: usize = 32;
pub(super) const SEQUENCE: u8 = 0x30;

/// The first value in `ber`, with definite lengths and whole strings.
pub(super) fn to_der(ber: &[u8]) -> Option<Vec<u8>> {
    rewrite(&first(ber)?, 0, &|_| None)
}

/// A copy of a certificate for reading its fields. Its signature no longer holds.
///
/// The parser knows no UniversalString, and no date before 1970.
pub(super) fn simplified(certificate: &[u8]) -> Option<Vec<u8>> {
    let simplify = |value: &Any<'_>| match value.tag() {
        Tag::UniversalString => {
            let text: String = UniversalString::try_from(value.clone()).ok()?.string();
            Some(encode(Tag::Utf8String, text.as_bytes()))
        }
        Tag::UtcTime if matches!(value.data, [b'5' | b'6', ..]) => Some(epoch()),
        Tag::GeneralizedTime if value.data < b"1970".as_slice() => Some(epoch()),
        _ => None,
    };
    rewrite(&first(certificate)?, 0, &simplify)
}

pub(super) fn first(ber: &[u8]) -> Option<Any<'_>> {
    Any::from_ber(ber).ok().map(|(_, value)| value)
}

/// Each value in a constructed one, with its whole encoding.
pub(super) fn members<'a>(value: &Any<'a>) -> Option<Vec<(Any<'a>, &'a [u8])>> {
    let mut members: Vec<(Any<'a>, &'a [u8])> = Vec::new();
    let mut rest: &'a [u8] = value.data;
    while !rest.is_empty() {
        let (after, member) = Any::from_ber(rest).ok()?;
        members.push((member, &rest[..rest.len() - after.len()]));
        rest = after;
    }
    Some(members)
}

/// The member at each of `indexes` in turn.
pub(super) fn descend<'a>(value: Any<'a>, indexes: &[usize]) -> Option<Any<'a>> {
    indexes.iter().try_fold(value, |value, index| {
        Some(members(&value)?.into_iter().nth(*index)?.0)
    })
}

/// A value of the universal class.
pub(super) fn encode(tag: Tag, content: &[u8]) -> Vec<u8> {
    let is_constructed: bool = [Tag::Sequence, Tag::Set].contains(&tag);
    with_header(Class::Universal, is_constructed, tag, content)
}

pub(super) fn sequence(members: &[&[u8]]) -> Vec<u8> {
    encode(Tag::Sequence, &members.concat())
}

/// `content` under the tag `[0]`.
pub(super) fn tagged(content: &[u8]) -> Vec<u8> {
    with_header(Class::ContextSpecific, true, Tag(0), content)
}

/// The bytes of an octet string, which may be in pieces.
pub(super) fn octets(value: &Any<'_>) -> Option<Vec<u8>> {
    if !value.header.is_constructed() {
        return Some(value.data.into());
    }
    let mut whole: Vec<u8> = Vec::new();
    for (piece, _) in members(value)? {
        if piece.tag() != Tag::OctetString || piece.header.is_constructed() {
            return None;
        }
        whole.extend(piece.data);
    }
    Some(whole)
}

/// `replace` may give another encoding for a primitive value of the universal class.
fn rewrite(
    value: &Any<'_>,
    depth: usize,
    replace: &dyn Fn(&Any<'_>) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let is_universal: bool = value.class() == Class::Universal;
    if depth > MAX_DEPTH {
        return None;
    }
    if is_universal && value.tag() == Tag::OctetString {
        return Some(encode(Tag::OctetString, &octets(value)?));
    }
    if !value.header.is_constructed() {
        let replaced: Option<Vec<u8>> = replace(value).filter(|_| is_universal);
        let as_it_is = || with_header(value.class(), false, value.tag(), value.data);
        return Some(replaced.unwrap_or_else(as_it_is));
    }
    let members: Vec<(Any<'_>, &[u8])> = members(value)?;
    let mut content: Vec<u8> = Vec::new();
    for (index, (member, _)) in members.iter().enumerate() {
        // Encrypted content follows its type and algorithm, and is a string under another tag.
        let may_be_encrypted: bool = index == 2
            && members[0].0.tag() == Tag::Oid
            && member.class() == Class::ContextSpecific;
        match octets(member).filter(|_| may_be_encrypted) {
            Some(bytes) => content.extend(with_header(member.class(), false, member.tag(), &bytes)),
            None => content.extend(rewrite(member, depth + 1, replace)?),
        }
    }
    Some(with_header(value.class(), true, value.tag(), &content))
}

fn with_header(class: Class, is_constructed: bool, tag: Tag, content: &[u8]) -> Vec<u8> {
    let header = Header::new(class, is_constructed, tag, Length::Definite(content.len()));
    let mut whole: Vec<u8> = header.to_der_vec().unwrap_or_default();
    whole.extend(content);
    whole
}

fn epoch() -> Vec<u8> {
    encode(Tag::UtcTime, b"700101000000Z")
}
