//! Telling a server's roots apart without their keys.
//!
//! A server looks a client's issuer up by name and key identifier, and only then checks the
//! signature. So a leaf that merely names a root gets one alert if the root is known, and another
//! if it is not. Such a probe is expired and signed by a throwaway key: nothing can accept it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use x509_cert::der::{Decode, Encode};
use x509_cert::name::Name as X509Name;

use super::sign::{ROOT_PREFIX, make_probe};
use super::{Cert, Fingerprint, KeyType, Pair, PrivateKey, distinguished, key_family};
use crate::Problem;
use crate::text::printable;
use crate::time::Timestamp;

/// What a server knows a root by. It is part of the stored record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RootName {
    /// In DER, as a server lists it when it asks for a client certificate.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub subject: Vec<u8>,
    /// Empty if the root states none.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    key_id: Vec<u8>,
    /// As [`Cert::key_kind`] spells it.
    key_kind: String,
}

impl RootName {
    pub fn of(root: &Cert) -> Self {
        let key_id: Option<Vec<u8>> = root.key_id().map(|id| id.0.as_bytes().to_vec());
        Self {
            subject: root.subject().0.to_der().unwrap_or_default(),
            key_id: key_id.unwrap_or_default(),
            key_kind: root.key_kind(),
        }
    }

    /// The issuer of `cert`, taken to have the same kind of key, as the built-in CA's roots do.
    pub fn of_issuer(cert: &Cert) -> Self {
        Self {
            subject: cert.issuer().0.to_der().unwrap_or_default(),
            key_id: cert.issuer_key_id().unwrap_or_default(),
            key_kind: cert.key_kind(),
        }
    }

    /// The members of `bundle` that a server needs: neither expired, nor issued by another member.
    pub fn needed_in(bundle: &[Cert], now: Timestamp) -> Vec<Self> {
        let is_intermediate = |cert: &Cert| {
            let is_issuer = |other: &Cert| other != cert && cert.is_issued_by(other);
            !cert.is_self_signed() && bundle.iter().any(is_issuer)
        };
        bundle
            .iter()
            .filter(|cert| now < cert.not_after() && !is_intermediate(cert))
            .map(Self::of)
            .collect()
    }

    /// A root that no server knows, to compare a probe's answer with.
    pub fn control() -> Self {
        let name: X509Name = "CN=certwheel control".parse().unwrap_or_default();
        let subject: Vec<u8> = name.to_der().unwrap_or_default();
        Self {
            key_id: Fingerprint::of(&subject).as_ref()[..20].to_vec(),
            subject,
            key_kind: KeyType::default().name().into(),
        }
    }

    /// Whether this subject, in DER, is one that the built-in CA gives its roots.
    pub fn is_built_in(subject: &[u8]) -> bool {
        X509Name::from_der(subject).is_ok_and(|name| name.to_string().starts_with(ROOT_PREFIX))
    }

    pub fn title(&self) -> String {
        let name: X509Name = X509Name::from_der(&self.subject).unwrap_or_default();
        printable(&distinguished::show(&name))
    }

    /// OpenSSL passes over an issuer whose key is of another family than the leaf's signature.
    pub fn probe_key_type(&self) -> KeyType {
        match key_family(&self.key_kind) {
            "rsa" => KeyType::Rsa2048,
            "ed25519" => KeyType::Ed25519,
            _ => KeyType::EcdsaP256,
        }
    }

    /// A client certificate that names this root as its issuer, signed by its own `key`.
    pub fn probe(&self, key: &PrivateKey, now: Timestamp) -> Result<Pair, Problem> {
        let issuer: X509Name = X509Name::from_der(&self.subject).map_err(Problem::internal)?;
        let leaf: Cert = make_probe(issuer, &self.key_id, key, now)?;
        Pair::assemble(key.clone(), &[leaf])
    }
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD
        .decode(String::deserialize(deserializer)?)
        .map_err(serde::de::Error::custom)
}
