//! PKCS#12 (`.pfx`, `.p12`), which is also the format of Java's keystores.

mod read;
mod write;

pub use self::read::is_pkcs12;
pub(super) use self::read::{decrypt_key, is_encrypted_key, open};
pub use self::write::{Protection, Truststore, keystore};
