use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::encoding::{AsDer, Pkcs8V1Der, PublicKeyX509Der};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{self as aws, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use serde::{Deserialize, Serialize};
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::der::{Any, Decode};
use x509_cert::spki::{AlgorithmIdentifierOwned, ObjectIdentifier, SubjectPublicKeyInfoOwned};
use zeroize::Zeroizing;

use super::pem;
use crate::Problem;

/// The kinds of key that certwheel makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyType {
    #[default]
    EcdsaP256,
    EcdsaP384,
    Ed25519,
    Rsa2048,
    Rsa3072,
    Rsa4096,
}

impl KeyType {
    pub const ALL: [Self; 6] = [
        Self::EcdsaP256,
        Self::EcdsaP384,
        Self::Ed25519,
        Self::Rsa2048,
        Self::Rsa3072,
        Self::Rsa4096,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::EcdsaP256 => "ecdsa-p256",
            Self::EcdsaP384 => "ecdsa-p384",
            Self::Ed25519 => "ed25519",
            Self::Rsa2048 => "rsa-2048",
            Self::Rsa3072 => "rsa-3072",
            Self::Rsa4096 => "rsa-4096",
        }
    }
}

impl FromStr for KeyType {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        Self::ALL
            .into_iter()
            .find(|known| known.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| {
                Problem::new(
                    format!("{} is not a key type", crate::text::quote(text)),
                    format!("use one of {}", Self::ALL.map(Self::name).join(", ")),
                )
            })
    }
}

/// A private key. `Debug` shows nothing of it; only `to_pem`, `pkcs8` and `Serialize` do.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PrivateKey(Arc<Parts>);

struct Parts {
    pair: Algorithm,
    pkcs8: Zeroizing<Vec<u8>>,
    public: SubjectPublicKeyInfoOwned,
}

enum Algorithm {
    /// With the identifier of the signatures that it makes.
    Ecdsa(EcdsaKeyPair, ObjectIdentifier),
    Ed25519(Ed25519KeyPair),
    Rsa(RsaKeyPair),
}

static CURVES: [(&aws::EcdsaSigningAlgorithm, ObjectIdentifier); 3] = [
    (
        &aws::ECDSA_P256_SHA256_ASN1_SIGNING,
        rfc5912::ECDSA_WITH_SHA_256,
    ),
    (
        &aws::ECDSA_P384_SHA384_ASN1_SIGNING,
        rfc5912::ECDSA_WITH_SHA_384,
    ),
    (
        &aws::ECDSA_P521_SHA512_ASN1_SIGNING,
        rfc5912::ECDSA_WITH_SHA_512,
    ),
];

/// `rsa`, `ecdsa` or `ed25519`, of what [`Cert::key_kind`](super::Cert::key_kind) gives.
pub fn key_family(key_kind: &str) -> &str {
    key_kind.split('-').next().unwrap_or_default()
}

impl PrivateKey {
    /// RSA takes up to seconds, so call this off the event loop.
    pub fn generate(key_type: KeyType) -> Result<Self, Problem> {
        let ecdsa = |(curve, id): (&'static aws::EcdsaSigningAlgorithm, ObjectIdentifier)| {
            EcdsaKeyPair::generate(curve).map(|pair| Algorithm::Ecdsa(pair, id))
        };
        let pair = match key_type {
            KeyType::EcdsaP256 => ecdsa(CURVES[0]),
            KeyType::EcdsaP384 => ecdsa(CURVES[1]),
            KeyType::Ed25519 => Ed25519KeyPair::generate().map(Algorithm::Ed25519),
            KeyType::Rsa2048 => RsaKeyPair::generate(KeySize::Rsa2048).map(Algorithm::Rsa),
            KeyType::Rsa3072 => RsaKeyPair::generate(KeySize::Rsa3072).map(Algorithm::Rsa),
            KeyType::Rsa4096 => RsaKeyPair::generate(KeySize::Rsa4096).map(Algorithm::Rsa),
        };
        pair.and_then(Self::new)
            .map_err(|_| Problem::internal("key generation failed"))
    }

    /// Takes PKCS#8, SEC1 or PKCS#1, whatever the PEM label said.
    pub fn from_der(der: &[u8]) -> Result<Self, Problem> {
        CURVES
            .iter()
            .find_map(|(curve, id)| {
                Some(Algorithm::Ecdsa(
                    EcdsaKeyPair::from_private_key_der(curve, der).ok()?,
                    *id,
                ))
            })
            .or_else(|| Ed25519KeyPair::from_pkcs8(der).ok().map(Algorithm::Ed25519))
            .or_else(|| {
                RsaKeyPair::from_pkcs8(der)
                    .or_else(|_| RsaKeyPair::from_der(der))
                    .ok()
                    .map(Algorithm::Rsa)
            })
            .and_then(|pair| Self::new(pair).ok())
            .ok_or_else(|| {
                Problem::new(
                    "the private key is damaged or of an unsupported kind",
                    "use ECDSA (P-256, P-384, P-521), Ed25519, or RSA of 2048 to 8192 bits",
                )
            })
    }

    fn new(pair: Algorithm) -> Result<Self, Unspecified> {
        let (pkcs8, public): (Vec<u8>, PublicKeyX509Der<'_>) = match &pair {
            Algorithm::Ecdsa(key, _) => (
                key.to_pkcs8v1()?.as_ref().to_vec(),
                key.public_key().as_der()?,
            ),
            Algorithm::Ed25519(key) => (
                key.to_pkcs8v1()?.as_ref().to_vec(),
                key.public_key().as_der()?,
            ),
            Algorithm::Rsa(key) => (
                AsDer::<Pkcs8V1Der<'_>>::as_der(key)?.as_ref().to_vec(),
                key.public_key().as_der()?,
            ),
        };
        let public =
            SubjectPublicKeyInfoOwned::from_der(public.as_ref()).map_err(|_| Unspecified)?;
        Ok(Self(Arc::new(Parts {
            pair,
            pkcs8: pkcs8.into(),
            public,
        })))
    }

    pub fn pkcs8(&self) -> &[u8] {
        &self.0.pkcs8
    }

    pub fn to_pem(&self) -> String {
        pem::encode("PRIVATE KEY", self.pkcs8())
    }

    pub(super) fn public(&self) -> &SubjectPublicKeyInfoOwned {
        &self.0.public
    }

    pub(super) fn signature_algorithm(&self) -> AlgorithmIdentifierOwned {
        let (oid, parameters) = match &self.0.pair {
            Algorithm::Ecdsa(_, id) => (*id, None),
            Algorithm::Ed25519(_) => (rfc8410::ID_ED_25519, None),
            Algorithm::Rsa(_) => (rfc5912::SHA_256_WITH_RSA_ENCRYPTION, Some(Any::null())),
        };
        AlgorithmIdentifierOwned { oid, parameters }
    }

    pub(super) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let random = SystemRandom::new();
        match &self.0.pair {
            Algorithm::Ecdsa(key, _) => Ok(key.sign(&random, message)?.as_ref().to_vec()),
            Algorithm::Ed25519(key) => Ok(key.try_sign(message)?.as_ref().to_vec()),
            Algorithm::Rsa(key) => {
                let mut signature: Vec<u8> = vec![0; key.public_modulus_len()];
                key.sign(&aws::RSA_PKCS1_SHA256, &random, message, &mut signature)?;
                Ok(signature)
            }
        }
    }
}

impl PartialEq for PrivateKey {
    fn eq(&self, other: &Self) -> bool {
        self.public() == other.public()
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PrivateKey(..)")
    }
}

impl From<PrivateKey> for String {
    fn from(key: PrivateKey) -> Self {
        key.to_pem()
    }
}

impl TryFrom<String> for PrivateKey {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        pem::private_key(Zeroizing::new(text).as_bytes()).map_err(|problem| problem.cause)
    }
}
