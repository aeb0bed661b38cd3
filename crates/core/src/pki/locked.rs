//! Opening what has a password: PKCS#12, and encrypted keys.
//!
//! It can take seconds, so it is for an operator's files and not for what a tenant writes.

use aes::{Aes128, Aes192, Aes256};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use des::{Des, TdesEde3};
use p12_keystore::Pkcs12Archive;
use zeroize::Zeroizing;

use super::path::leaf_first;
use super::pem::{self, Block, Content};
use super::{Cert, ber, pkcs12};
use crate::text::quote;
use crate::{Problem, ProblemKind};

pub(super) const KEY: &str = "the private key";
pub(super) const REENCRYPT: &str = "encrypt it anew: openssl pkey -aes256 -in OLD.key -out NEW.key";
/// The older form of PEM salts with this much of its IV.
const SALT_BYTES: usize = 8;

/// The same file as [`pem`] reads it. With no password an encrypted key stays as it is, since only
/// the certificates beside it may be wanted.
pub fn unlock(bytes: &[u8], password: Option<&str>) -> Result<Zeroizing<Vec<u8>>, Problem> {
    let text: Zeroizing<String> = match (pem::load(bytes)?, password) {
        (Content::Der(der), _) if pkcs12::is_pkcs12(&der) => {
            as_pem(&pkcs12::open(&der, password)?)?
        }
        (Content::Der(der), Some(password)) if pkcs12::is_encrypted_key(&der) => {
            key_as_pem(&Zeroizing::new(pkcs12::decrypt_key(&der, password)?))
        }
        (Content::Pem(blocks), Some(password)) if blocks.iter().any(Block::is_encrypted) => {
            with_plain_keys(&blocks, password)?
        }
        _ => return Ok(bytes.to_vec().into()),
    };
    Ok(text.as_bytes().to_vec().into())
}

/// `password` is the one that was tried.
pub(super) fn refusal(what: &str, password: Option<&str>) -> Problem {
    match password {
        Some(_) => Problem::new(
            format!("the password does not open {what}"),
            "put only its password in the password file, as one line of UTF-8. White space at either end is dropped",
        ),
        None => Problem::new(
            format!("{what} is encrypted, and no password was given"),
            "give its password with `passwordFile` where the source has that key, or store it without one",
        )
        .of_kind(ProblemKind::NeedsPassword),
    }
}

fn as_pem(archive: &Pkcs12Archive) -> Result<Zeroizing<String>, Problem> {
    let bags = archive.certs.iter();
    let certificates: Vec<Cert> = bags
        .map(|bag| Cert::from_der(bag.cert.as_der()))
        .collect::<Result<_, _>>()?;
    if certificates.is_empty() && archive.keys.is_empty() {
        return Err(Problem::new(
            "the PKCS#12 file holds no certificate and no private key",
            "check the path",
        ));
    }
    let mut text: Zeroizing<String> = pem::bundle(&leaf_first(certificates)).into();
    for bag in &archive.keys {
        text.push_str(&key_as_pem(bag.key.as_der()));
    }
    Ok(text)
}

fn key_as_pem(der: &[u8]) -> Zeroizing<String> {
    pem::encode("PRIVATE KEY", der).into()
}

fn with_plain_keys(blocks: &[Block], password: &str) -> Result<Zeroizing<String>, Problem> {
    let mut text: Zeroizing<String> = Zeroizing::default();
    for block in blocks {
        if !block.is_encrypted() {
            text.push_str(&block.to_text());
            continue;
        }
        let key: Zeroizing<Vec<u8>> = match block.cipher() {
            Some(cipher) => decrypt_older_form(cipher, &block.der()?, password)?,
            None => pkcs12::decrypt_key(&block.der()?, password)?,
        }
        .into();
        text.push_str(&key_as_pem(&key));
    }
    Ok(text)
}

/// `cipher` is the value of a `DEK-Info` header: a name, a comma and the IV.
fn decrypt_older_form(cipher: &str, encrypted: &[u8], password: &str) -> Result<Vec<u8>, Problem> {
    let (name, iv) = cipher.split_once(',').unwrap_or((cipher, ""));
    let iv: Vec<u8> = hex::decode(iv.trim()).unwrap_or_default();
    let plain: Option<Vec<u8>> = match name {
        "AES-128-CBC" => decrypt::<Aes128>(encrypted, &iv, password),
        "AES-192-CBC" => decrypt::<Aes192>(encrypted, &iv, password),
        "AES-256-CBC" => decrypt::<Aes256>(encrypted, &iv, password),
        "DES-EDE3-CBC" => decrypt::<TdesEde3>(encrypted, &iv, password),
        "DES-CBC" => decrypt::<Des>(encrypted, &iv, password),
        _ => {
            let cause: String = format!(
                "{KEY} has the cipher {}, which certwheel lacks",
                quote(name)
            );
            return Err(Problem::new(cause, REENCRYPT));
        }
    };
    // One wrong password in 256 gives good padding.
    let is_whole = |plain: &Vec<u8>| ber::to_der(plain).is_some_and(|der| der == *plain);
    plain
        .filter(|plain| plain.first() == Some(&ber::SEQUENCE) && is_whole(plain))
        .ok_or_else(|| refusal(KEY, Some(password)))
}

fn decrypt<Cipher: KeyInit + BlockCipherDecrypt>(
    encrypted: &[u8],
    iv: &[u8],
    password: &str,
) -> Option<Vec<u8>> {
    let mut key: Zeroizing<Vec<u8>> = vec![0; Cipher::key_size()].into();
    evpkdf::evpkdf::<md5::Md5>(password.as_bytes(), iv.get(..SALT_BYTES)?, 1, &mut key);
    let cipher = cbc::Decryptor::<Cipher>::new_from_slices(&key, iv).ok()?;
    cipher.decrypt_padded_vec::<Pkcs7>(encrypted).ok()
}
