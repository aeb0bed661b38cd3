//! Reading PKCS#12, and PKCS#8 keys that are encrypted in the same ways.

use asn1_rs::{Any, Tag};
use p12_keystore::Pkcs12Archive;
use p12_keystore::error::Error;
use x509_cert::der::Decode;
use x509_cert::der::oid::ObjectIdentifier;

use crate::Problem;
use crate::pki::pkcs7::DATA;
use crate::pki::{ber, locked};

const VERSION: [u8; 1] = [3];
const ENCRYPTED_KEY_BAG: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.2");
/// From the file to the string that holds its parts.
const TO_PARTS: [usize; 3] = [1, 1, 0];

pub fn is_pkcs12(bytes: &[u8]) -> bool {
    let member = |indexes: &[usize]| ber::descend(ber::first(bytes)?, indexes);
    member(&[0]).is_some_and(|version| version.data == VERSION)
        && member(&[1, 0]).is_some_and(|kind| kind.tag() == Tag::Oid)
}

/// An encrypted key is its algorithm, and then a string.
pub fn is_encrypted_key(bytes: &[u8]) -> bool {
    let member = |indexes: &[usize]| ber::descend(ber::first(bytes)?, indexes);
    member(&[0, 0]).is_some_and(|algorithm| algorithm.tag() == Tag::Oid)
        && member(&[1]).is_some_and(|key| key.tag() == Tag::OctetString)
}

/// A file with an empty password opens whatever `password` is.
pub fn open(bytes: &[u8], password: Option<&str>) -> Result<Pkcs12Archive, Problem> {
    const WHAT: &str = "the PKCS#12 file";
    let file: Vec<u8> = ber::to_der(bytes).ok_or_else(|| damaged(WHAT))?;
    let error: Error = match open_with(&file, password.unwrap_or_default()) {
        Ok(archive) => return Ok(archive),
        Err(error) => error,
    };
    if password.is_some()
        && let Ok(archive) = open_with(&file, "")
    {
        return Ok(archive);
    }
    let has_mac: bool = ber::first(&file).is_some_and(|it| ber::descend(it, &[2]).is_some());
    Err(match error {
        Error::MacError(_) => locked::refusal(WHAT, password),
        other if is_unsupported(&other) => unsupported(
            WHAT,
            "export it again with AES or 3DES and an ordinary MAC, as `openssl pkcs12 -export` does",
        ),
        // With no MAC, a wrong password shows only in what it decrypts.
        _ if !has_mac => locked::refusal(WHAT, password),
        Error::Pkcs5Error(_) | Error::UnpadError => Problem::new(
            "a part of the PKCS#12 file has another password than the file",
            "export it again with one password for both the store and the key",
        ),
        _ => damaged(WHAT),
    })
}

fn open_with(file: &[u8], password: &str) -> Result<Pkcs12Archive, Error> {
    match Pkcs12Archive::from_pkcs12(file, password) {
        // The MAC is checked first. It covers the parts as they are, so only now can BER go.
        Err(error @ Error::DerError(_)) if is_mac_readable(file) => {
            let parts: Vec<u8> = parts_in_der(file).ok_or(error)?;
            Pkcs12Archive::from_pkcs12(&without_mac(&parts), password)
        }
        outcome => outcome,
    }
}

/// Else the library failed before it had checked the MAC.
fn is_mac_readable(file: &[u8]) -> bool {
    ::pkcs12::pfx::Pfx::from_der(file).is_ok()
}

fn parts_in_der(file: &[u8]) -> Option<Vec<u8>> {
    let parts: Vec<u8> = ber::to_der(ber::descend(ber::first(file)?, &TO_PARTS)?.data)?;
    let mut rewritten: Vec<u8> = Vec::new();
    for (part, encoding) in ber::members(&ber::first(&parts)?)? {
        let content: Any<'_> = ber::descend(part, &[1, 0])?;
        if content.tag() == Tag::OctetString {
            rewritten.extend(plain_part(&ber::to_der(content.data)?));
        } else {
            rewritten.extend(encoding);
        }
    }
    Some(ber::sequence(&[&rewritten]))
}

/// As the only key of a PKCS#12 file, so that one library knows the ciphers and limits the work.
pub fn decrypt_key(encrypted: &[u8], password: &str) -> Result<Vec<u8>, Problem> {
    let bag: Vec<u8> = ber::sequence(&[
        &ber::encode(Tag::Oid, ENCRYPTED_KEY_BAG.as_bytes()),
        &ber::tagged(&ber::to_der(encrypted).ok_or_else(|| damaged(locked::KEY))?),
    ]);
    let parts: Vec<u8> = ber::sequence(&[&plain_part(&ber::sequence(&[&bag]))]);
    match Pkcs12Archive::from_pkcs12(&without_mac(&parts), password) {
        Ok(archive) => {
            let key = archive.keys.first().ok_or_else(|| damaged(locked::KEY))?;
            Ok(key.key.as_der().into())
        }
        Err(error) if is_unsupported(&error) => Err(unsupported(locked::KEY, locked::REENCRYPT)),
        Err(_) => Err(locked::refusal(locked::KEY, Some(password))),
    }
}

fn plain_part(content: &[u8]) -> Vec<u8> {
    ber::sequence(&[
        &ber::encode(Tag::Oid, DATA.as_bytes()),
        &ber::tagged(&ber::encode(Tag::OctetString, content)),
    ])
}

fn without_mac(parts: &[u8]) -> Vec<u8> {
    ber::sequence(&[&ber::encode(Tag::Integer, &VERSION), &plain_part(parts)])
}

fn is_unsupported(error: &Error) -> bool {
    use x509_cert::der::ErrorKind::OidUnknown;
    match error {
        Error::DerError(error) => matches!(error.kind(), OidUnknown { .. }),
        Error::UnsupportedEncryptionScheme
        | Error::UnsupportedMacAlgorithm
        | Error::UnsupportedContentType
        | Error::InvalidParameters => true,
        _ => false,
    }
}

fn unsupported(what: &str, fix: &str) -> Problem {
    Problem::new(
        format!("{what} has a cipher that certwheel lacks, or more than a million rounds"),
        fix,
    )
}

fn damaged(what: &str) -> Problem {
    Problem::new(
        format!("{what} is damaged"),
        "copy the file again from its origin",
    )
}
