use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der, Pkcs8V1Der, PublicKeyX509Der};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{self as aws, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use serde::{Deserialize, Serialize};
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::der::{Any, AnyRef, Decode, Reader, SliceReader, Tag, Tagged};
use x509_cert::spki::{
    AlgorithmIdentifierOwned, AlgorithmIdentifierRef, ObjectIdentifier, SubjectPublicKeyInfoOwned,
};
use zeroize::Zeroizing;

use super::cert::name_of;
use super::{Fingerprint, PublicKey, pem};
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

/// With the identifier of the signatures that it makes.
type Curve = (&'static aws::EcdsaSigningAlgorithm, ObjectIdentifier);

static CURVES: [Curve; 3] = [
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
        let ecdsa = |(curve, id): Curve| {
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
        Algorithm::parse(der)
            .and_then(|pair| Self::new(pair).ok())
            .ok_or_else(|| {
                let cause: String = match unusable_kind(der) {
                    Some(kind) => {
                        format!("the private key is of the kind {kind}, which certwheel cannot use")
                    }
                    None => "the private key is damaged or of an unsupported kind".into(),
                };
                Problem::new(
                    cause,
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

    /// As PKCS#1 for RSA and SEC1 for ECDSA. Ed25519 has no such form, and stays PKCS#8.
    pub fn traditional_der(&self) -> Result<Vec<u8>, Problem> {
        let der: Option<Vec<u8>> = match &self.0.pair {
            Algorithm::Ed25519(_) => Some(self.pkcs8().into()),
            Algorithm::Rsa(_) => wrapped_key(self.pkcs8()).map(Vec::from),
            Algorithm::Ecdsa(key, _) => {
                let der = AsDer::<EcPrivateKeyRfc5915Der<'_>>::as_der(&key.private_key());
                der.ok().map(|der| der.as_ref().into())
            }
        };
        der.ok_or_else(|| Problem::internal("the key cannot be encoded"))
    }

    pub fn to_traditional_pem(&self) -> Result<String, Problem> {
        let label: &str = match &self.0.pair {
            Algorithm::Ed25519(_) => "PRIVATE KEY",
            Algorithm::Rsa(_) => "RSA PRIVATE KEY",
            Algorithm::Ecdsa(..) => "EC PRIVATE KEY",
        };
        Ok(pem::encode(label, &self.traditional_der()?))
    }

    /// The same as the [`key_fingerprint`](super::Cert::key_fingerprint) of its certificates.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of_key(self.public())
    }

    pub(super) fn public(&self) -> &SubjectPublicKeyInfoOwned {
        &self.0.public
    }

    pub fn public_key(&self) -> PublicKey {
        let (oid, parameters) = match &self.0.pair {
            Algorithm::Ecdsa(_, id) => (*id, None),
            Algorithm::Ed25519(_) => (rfc8410::ID_ED_25519, None),
            Algorithm::Rsa(_) => (rfc5912::SHA_256_WITH_RSA_ENCRYPTION, Some(Any::null())),
        };
        PublicKey {
            info: self.public().clone(),
            algorithm: AlgorithmIdentifierOwned { oid, parameters },
        }
    }

    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Unspecified> {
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

impl Algorithm {
    /// aws-lc checks all of a key before it says that it is of another algorithm, and for RSA that
    /// check is most of the cost. So the key's header picks the one parser to call.
    fn parse(der: &[u8]) -> Option<Self> {
        let field: AnyRef<'_> = field_after_version(der)?;
        match field.tag() {
            Tag::Sequence => Self::parse_pkcs8(der, field.decode_as().ok()?),
            // PKCS#1 goes on with the modulus, and SEC1 with the scalar.
            Tag::Integer => RsaKeyPair::from_der(der).ok().map(Self::Rsa),
            Tag::OctetString => Self::parse_ecdsa(der, &CURVES),
            _ => None,
        }
    }

    fn parse_pkcs8(der: &[u8], algorithm: AlgorithmIdentifierRef<'_>) -> Option<Self> {
        match algorithm.oid {
            rfc5912::ID_EC_PUBLIC_KEY => {
                let curves: &[Curve] = match algorithm.parameters_oid() {
                    Ok(rfc5912::SECP_384_R_1) => &CURVES[1..2],
                    Ok(rfc5912::SECP_521_R_1) => &CURVES[2..],
                    // P-256 comes first. A key may also spell its curve out.
                    _ => &CURVES,
                };
                Self::parse_ecdsa(der, curves)
            }
            rfc8410::ID_ED_25519 => Ed25519KeyPair::from_pkcs8(der).ok().map(Self::Ed25519),
            _ => RsaKeyPair::from_pkcs8(der).ok().map(Self::Rsa),
        }
    }

    fn parse_ecdsa(der: &[u8], curves: &[Curve]) -> Option<Self> {
        curves.iter().find_map(|(curve, id)| {
            let pair: EcdsaKeyPair = EcdsaKeyPair::from_private_key_der(curve, der).ok()?;
            Some(Self::Ecdsa(pair, *id))
        })
    }
}

/// Where PKCS#8 names an algorithm or a curve that certwheel lacks.
fn unusable_kind(der: &[u8]) -> Option<String> {
    let algorithm: AlgorithmIdentifierRef<'_> = field_after_version(der)?.decode_as().ok()?;
    let kind: ObjectIdentifier = algorithm.parameters_oid().unwrap_or(algorithm.oid);
    let usable: [ObjectIdentifier; 5] = [
        rfc5912::RSA_ENCRYPTION,
        rfc5912::SECP_256_R_1,
        rfc5912::SECP_384_R_1,
        rfc5912::SECP_521_R_1,
        rfc8410::ID_ED_25519,
    ];
    (!usable.contains(&kind)).then(|| name_of(kind))
}

/// Each format of private key is a sequence that starts with a version.
fn field_after_version(der: &[u8]) -> Option<AnyRef<'_>> {
    let key: AnyRef<'_> = SliceReader::new(der).ok()?.decode().ok()?;
    let mut fields: SliceReader<'_> = SliceReader::new(key.value()).ok()?;
    let _version: AnyRef<'_> = fields.decode().ok()?;
    fields.decode().ok()
}

/// In PKCS#8 it follows the version and the algorithm.
fn wrapped_key(pkcs8: &[u8]) -> Option<&[u8]> {
    let fields: Vec<AnyRef<'_>> = Vec::from_der(pkcs8).ok()?;
    Some(fields.get(2)?.value())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_key_is_read_back_from_its_traditional_form() {
        for (key_type, label) in [
            (KeyType::Rsa2048, "BEGIN RSA PRIVATE"),
            (KeyType::EcdsaP256, "BEGIN EC PRIVATE"),
            (KeyType::EcdsaP384, "BEGIN EC PRIVATE"),
            (KeyType::Ed25519, "BEGIN PRIVATE"),
        ] {
            let key = PrivateKey::generate(key_type).unwrap();
            let text = key.to_traditional_pem().unwrap();
            assert!(text.contains(label));
            assert_eq!(pem::private_key(text.as_bytes()).unwrap(), key);
        }
    }

    /// The whole encoding of each field of a sequence.
    fn fields(sequence: &[u8]) -> Vec<&[u8]> {
        let mut reader = SliceReader::new(AnyRef::from_der(sequence).unwrap().value()).unwrap();
        std::iter::from_fn(|| reader.tlv_bytes().ok()).collect()
    }

    /// The PKCS#1 or SEC1 key inside.
    fn unwrapped(pkcs8: &[u8]) -> &[u8] {
        AnyRef::from_der(fields(pkcs8)[2]).unwrap().value()
    }

    fn with_damaged(der: &[u8], field: &[u8], from_end: usize) -> Vec<u8> {
        let start = der.windows(field.len()).position(|part| part == field);
        let mut damaged = der.to_vec();
        // Not the lowest bit, so that an odd number stays odd.
        damaged[start.unwrap() + field.len() - from_end] ^= 0x10;
        damaged
    }

    #[test]
    fn each_type_of_key_is_read_back_even_with_bytes_after_it() {
        let p521 = EcdsaKeyPair::generate_pkcs8(CURVES[2].0, &SystemRandom::new()).unwrap();
        let mut keys = vec![PrivateKey::from_der(p521.as_ref()).unwrap()];
        keys.extend(
            KeyType::ALL[..4]
                .iter()
                .map(|kind| PrivateKey::generate(*kind).unwrap()),
        );
        for key in keys {
            assert_eq!(PrivateKey::from_der(key.pkcs8()).unwrap(), key);
            assert_eq!(
                PrivateKey::from_der(&[key.pkcs8(), b"\n"].concat()).unwrap(),
                key
            );
            assert!(PrivateKey::from_der(&key.pkcs8()[..20]).is_err());
        }
    }

    #[test]
    fn sec1_is_read_on_each_curve() {
        for (curve, _) in CURVES {
            let pair = EcdsaKeyPair::generate(curve).unwrap();
            let sec1 = pair.private_key().as_der().unwrap();
            let key = PrivateKey::from_der(sec1.as_ref()).unwrap();
            assert_eq!(key.pkcs8(), pair.to_pkcs8v1().unwrap().as_ref());
        }
    }

    #[test]
    fn damage_to_any_component_of_an_rsa_key_is_found() {
        let key = PrivateKey::generate(KeyType::Rsa2048).unwrap();
        let pkcs1 = unwrapped(key.pkcs8());
        let names = ["n", "e", "d", "p", "q", "dP", "dQ", "qInv"];
        let components = &fields(pkcs1)[1..];
        assert_eq!(components.len(), names.len());
        for der in [key.pkcs8(), pkcs1] {
            assert_eq!(PrivateKey::from_der(der).unwrap(), key);
            for (name, component) in names.iter().zip(components) {
                for from_end in [1, component.len() / 2] {
                    let damaged = with_damaged(der, component, from_end);
                    assert!(PrivateKey::from_der(&damaged).is_err(), "{name}");
                }
            }
        }
    }

    #[test]
    fn a_damaged_ecdsa_scalar_is_found() {
        let key = PrivateKey::generate(KeyType::EcdsaP256).unwrap();
        let scalar = fields(unwrapped(key.pkcs8()))[1];
        assert!(PrivateKey::from_der(&with_damaged(key.pkcs8(), scalar, 1)).is_err());
    }
}
