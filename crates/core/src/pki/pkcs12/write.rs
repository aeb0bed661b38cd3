//! Writing keystores and truststores.

use p12_keystore::{
    Certificate, EncryptionAlgorithm, KeyStore, KeyStoreEntry, MacAlgorithm, Pkcs12Archive,
    PrivateKey, PrivateKeyChain,
};
use x509_cert::der::oid::ObjectIdentifier;

use super::open;
use crate::Problem;
use crate::pki::{Cert, Fingerprint, Pair};

/// The scheme that goes with AES.
const PBES2: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.5.13");

/// It holds a password, and so has no `Debug`.
#[derive(Clone)]
pub struct Protection {
    pub password: String,
    /// 3DES and SHA-1, for Java before 8u301 and 11.0.12, in place of AES and SHA-256.
    pub is_legacy: bool,
}

pub struct Truststore {
    store: KeyStore,
    protection: Protection,
}

pub fn keystore(pair: &Pair, alias: &str, protection: &Protection) -> Result<Vec<u8>, Problem> {
    let chain: Vec<Certificate> = pair.chain().iter().map(convert).collect::<Result<_, _>>()?;
    let key = PrivateKey::from_der(pair.key().pkcs8()).map_err(cannot_hold)?;
    let id: Fingerprint = pair.leaf().fingerprint();
    let entry = PrivateKeyChain::new(&id.as_ref()[..20], key, chain);
    let mut store = KeyStore::new();
    store.add_entry(alias, KeyStoreEntry::PrivateKeyChain(entry));
    encode(&store, protection)
}

impl Truststore {
    pub fn of(roots: &[Cert], protection: &Protection) -> Result<Self, Problem> {
        let mut new = Self {
            store: KeyStore::new(),
            protection: protection.clone(),
        };
        for root in roots {
            new.add(root)?;
        }
        Ok(new)
    }

    /// To be written again with the same aliases, password and age of ciphers.
    pub fn open(bytes: &[u8], password: Option<&str>) -> Result<Self, Problem> {
        let Pkcs12Archive {
            keys,
            certs,
            secrets,
        } = open(bytes, password)?;
        if !keys.is_empty() || !secrets.is_empty() {
            return Err(Problem::new(
                "it holds a private key",
                "give a bundle of certificates only",
            ));
        }
        let Some(password) = password.filter(|_| open(bytes, None).is_err()) else {
            return Err(Problem::new(
                "it is PKCS#12 with no password, which certwheel can read but not write",
                "give it a password, and name that with `passwordFile`",
            ));
        };
        let mut store = KeyStore::new();
        for bag in certs {
            let name: String = bag.friendly_name.unwrap_or_default();
            let is_free: bool = !name.is_empty() && store.entry(&name).is_none();
            let alias: String = if is_free { name } else { alias(&bag.cert) };
            store.add_entry(&alias, KeyStoreEntry::Certificate(bag.cert));
        }
        let scheme: &[u8] = PBES2.as_bytes();
        let protection = Protection {
            password: password.into(),
            is_legacy: !bytes.windows(scheme.len()).any(|part| part == scheme),
        };
        Ok(Self { store, protection })
    }

    pub fn roots(&self) -> Vec<Fingerprint> {
        self.entries().map(|(_, root)| root).collect()
    }

    pub fn add(&mut self, root: &Cert) -> Result<(), Problem> {
        let root: Certificate = convert(root)?;
        self.store
            .add_entry(&alias(&root), KeyStoreEntry::Certificate(root));
        Ok(())
    }

    pub fn remove(&mut self, roots: &[Fingerprint]) {
        let doomed = self.entries().filter(|(_, root)| roots.contains(root));
        let aliases: Vec<String> = doomed.map(|(alias, _)| alias.clone()).collect();
        for alias in aliases {
            self.store.delete_entry(&alias);
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>, Problem> {
        encode(&self.store, &self.protection)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, Fingerprint)> {
        self.store
            .entries()
            .filter_map(|(alias, entry)| match entry {
                KeyStoreEntry::Certificate(root) => Some((alias, Fingerprint::of(root.as_der()))),
                KeyStoreEntry::PrivateKeyChain(_) | KeyStoreEntry::Secret(_) => None,
            })
    }
}

fn alias(root: &Certificate) -> String {
    format!("ca-{}", Fingerprint::of(root.as_der()).short())
}

fn convert(cert: &Cert) -> Result<Certificate, Problem> {
    Certificate::from_der(cert.der()).map_err(cannot_hold)
}

fn encode(store: &KeyStore, protection: &Protection) -> Result<Vec<u8>, Problem> {
    let mut writer = store.writer(&protection.password);
    if protection.is_legacy {
        writer = writer
            .encryption_algorithm(EncryptionAlgorithm::PbeWithShaAnd3KeyTripleDesCbc)
            .mac_algorithm(MacAlgorithm::HmacSha1);
    }
    writer.write().map_err(cannot_hold)
}

/// The library's own words are a dump of its parser's state.
fn cannot_hold(_: p12_keystore::error::Error) -> Problem {
    Problem::new(
        "this certificate cannot be put in a PKCS#12 file",
        "leave the format out",
    )
}
