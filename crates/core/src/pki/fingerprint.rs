use std::fmt;

use aws_lc_rs::digest::{Context, SHA256, digest};
use serde::{Deserialize, Serialize};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

/// A SHA-256 digest. For a certificate it is what `openssl x509 -fingerprint -sha256` prints.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        Self::from_digest(digest(&SHA256, bytes).as_ref())
    }

    /// One digest of several values, which differs if a byte moves from one to the next.
    pub fn of_parts<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Self {
        let mut context = Context::new(&SHA256);
        for part in parts {
            context.update(&(part.as_ref().len() as u64).to_be_bytes());
            context.update(part.as_ref());
        }
        Self::from_digest(context.finish().as_ref())
    }

    /// Of the key's bits alone, so that it is the same however its algorithm is spelled.
    pub(super) fn of_key(key: &SubjectPublicKeyInfoOwned) -> Self {
        Self::of(key.subject_public_key.raw_bytes())
    }

    fn from_digest(digest: &[u8]) -> Self {
        Self(digest.try_into().expect("SHA-256 gives 32 bytes"))
    }

    /// Enough digits to tell certificates apart in a message.
    pub fn short(&self) -> String {
        self.to_string()[..12].to_owned()
    }

    /// A number in `0..1` that is evenly spread, yet always the same for this digest.
    pub fn fraction(&self) -> f64 {
        f64::from(self.prefix()) / 2f64.powi(32)
    }

    pub(crate) fn prefix(&self) -> u32 {
        let [a, b, c, d, ..] = self.0;
        u32::from_be_bytes([a, b, c, d])
    }
}

impl AsRef<[u8]> for Fingerprint {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self
            .0
            .map(|byte| [byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[usize::from(half)]));
        f.write_str(str::from_utf8(digits.as_flattened()).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

impl From<[u8; 32]> for Fingerprint {
    fn from(digest: [u8; 32]) -> Self {
        Self(digest)
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        let byte = |index: usize| u8::from_str_radix(hex.get(2 * index..2 * index + 2)?, 16).ok();
        match (0..32).map(byte).collect::<Option<Vec<u8>>>() {
            Some(bytes) if hex.len() == 64 => Ok(Self::from_digest(&bytes)),
            _ => Err("a fingerprint has 64 hexadecimal digits"),
        }
    }
}
