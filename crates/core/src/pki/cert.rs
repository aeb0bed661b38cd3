use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner};
use x509_cert::der::asn1::{AnyRef, UintRef};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::{rfc5280, rfc5912, rfc8410};
use x509_cert::der::{Decode, Encode, Reader, SliceReader};
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints,
    SubjectAltName, SubjectKeyIdentifier,
};
use x509_cert::spki::{AlgorithmIdentifierOwned, ObjectIdentifier, SubjectPublicKeyInfoOwned};
use x509_cert::time::Time;

use super::{Fingerprint, Name, PrivateKey, Subject, Usages, checked, pem};
use crate::Problem;
use crate::time::Timestamp;

/// A parsed certificate. Clones are cheap, and two are equal if their bytes are.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Cert(Arc<Parsed>);

struct Parsed {
    der: Vec<u8>,
    fingerprint: Fingerprint,
    // The raw profile also takes the odd serial numbers that real CAs have issued.
    x509: CertificateInner<Raw>,
    /// An issuer whose signature has been checked, so that a pass checks it once.
    signed_by: OnceLock<Fingerprint>,
    /// The same by its key, which a root shares with its bridge.
    signed_with: OnceLock<Fingerprint>,
}

impl Cert {
    pub fn from_der(der: &[u8]) -> Result<Self, Problem> {
        let x509 = CertificateInner::from_der(der).map_err(|_| {
            Problem::new(
                "the certificate is damaged",
                "copy the file again from its origin",
            )
        })?;
        Ok(Self(Arc::new(Parsed {
            der: der.to_vec(),
            fingerprint: Fingerprint::of(der),
            x509,
            signed_by: OnceLock::new(),
            signed_with: OnceLock::new(),
        })))
    }

    pub fn der(&self) -> &[u8] {
        &self.0.der
    }

    pub fn to_pem(&self) -> String {
        pem::encode("CERTIFICATE", self.der())
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.0.fingerprint
    }

    pub fn subject(&self) -> Subject {
        Subject(self.tbs().subject().clone())
    }

    pub fn issuer(&self) -> Subject {
        Subject(self.tbs().issuer().clone())
    }

    /// The content of its DER integer, with a leading zero where that has one.
    pub fn serial_bytes(&self) -> &[u8] {
        self.tbs().serial_number().as_bytes()
    }

    pub fn serial(&self) -> String {
        self.serial_bytes()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }

    pub fn not_before(&self) -> Timestamp {
        timestamp(self.tbs().validity().not_before)
    }

    pub fn not_after(&self) -> Timestamp {
        timestamp(self.tbs().validity().not_after)
    }

    pub fn names(&self) -> Vec<Name> {
        self.extension::<SubjectAltName>()
            .map(|names| names.0.iter().filter_map(Name::from_general).collect())
            .unwrap_or_default()
    }

    /// A certificate that states no usage is good for both.
    pub fn usages(&self) -> Usages {
        let stated: Option<ExtendedKeyUsage> = self.extension();
        let allows = |usage: ObjectIdentifier| {
            stated
                .as_ref()
                .is_none_or(|stated| stated.0.contains(&usage))
        };
        Usages {
            server: allows(rfc5280::ID_KP_SERVER_AUTH),
            client: allows(rfc5280::ID_KP_CLIENT_AUTH),
        }
    }

    /// Whether clients accept what this certificate signs.
    pub fn is_ca(&self) -> bool {
        self.extension::<BasicConstraints>()
            .is_some_and(|constraints| constraints.ca)
            && self
                .extension::<KeyUsage>()
                .is_none_or(|usage| usage.key_cert_sign())
    }

    /// How many CAs may stand between it and a leaf, if it limits that.
    pub(super) fn path_length(&self) -> Option<u8> {
        self.extension::<BasicConstraints>()?.path_len_constraint
    }

    pub fn constrains_names(&self) -> bool {
        self.extension::<NameConstraints>().is_some()
    }

    /// The key's kind and size, spelled as the `keyType` setting spells it.
    pub fn key_kind(&self) -> String {
        let key = self.public_key();
        let curve: Option<ObjectIdentifier> = key
            .algorithm
            .parameters
            .as_ref()
            .and_then(|curve| curve.decode_as().ok());
        match (key.algorithm.oid, curve) {
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_256_R_1)) => "ecdsa-p256".into(),
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_384_R_1)) => "ecdsa-p384".into(),
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_521_R_1)) => "ecdsa-p521".into(),
            (rfc8410::ID_ED_25519, _) => "ed25519".into(),
            (rfc5912::RSA_ENCRYPTION, _) => {
                let modulus = first_field(key.subject_public_key.raw_bytes())
                    .and_then(|der| UintRef::from_der(der).ok());
                format!(
                    "rsa-{}",
                    modulus.map_or(0, |modulus| modulus.as_bytes().len() * 8)
                )
            }
            (other, _) => other.to_string(),
        }
    }

    /// The DER of the subject public key info.
    pub fn public_key_der(&self) -> Vec<u8> {
        self.public_key().to_der().unwrap_or_default()
    }

    /// The same for every certificate of one key.
    pub fn key_fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.public_key().subject_public_key.raw_bytes())
    }

    pub fn matches(&self, key: &PrivateKey) -> bool {
        self.public_key().subject_public_key == key.public().subject_public_key
    }

    pub fn is_self_signed(&self) -> bool {
        self.is_issued_by(self)
    }

    /// Goes by the signature. Names and key identifiers decide only where the algorithm is one
    /// that cannot be checked here, such as SHA-1 on an old root.
    pub fn is_issued_by(&self, issuer: &Self) -> bool {
        if self.0.signed_by.get() == Some(&issuer.fingerprint()) {
            return true;
        } else if !same_name(self.tbs().issuer(), issuer.tbs().subject()) {
            return false;
        }
        let ids = (
            self.extension::<AuthorityKeyIdentifier>()
                .and_then(|id| id.key_identifier),
            issuer.key_id(),
        );
        if matches!(&ids, (Some(wanted), Some(held)) if *wanted != held.0) {
            return false;
        }
        let issued: bool = self.is_signed_with_key_of(issuer);
        if issued {
            self.0.signed_by.get_or_init(|| issuer.fingerprint());
        }
        issued
    }

    fn is_signed_with_key_of(&self, issuer: &Self) -> bool {
        let key: Fingerprint = Fingerprint::of(&issuer.public_key_der());
        if self.0.signed_with.get() == Some(&key) {
            return true;
        }
        let x509 = &self.0.x509;
        let check = || {
            let signature: &[u8] = x509.signature().raw_bytes();
            check_signature(
                self.der(),
                x509.signature_algorithm(),
                signature,
                issuer.public_key(),
            )
            .unwrap_or(true)
        };
        let is_signed: bool = if self.is_ca() {
            checked::once(Fingerprint::of_parts([self.fingerprint(), key]), check)
        } else {
            check()
        };
        if is_signed {
            self.0.signed_with.get_or_init(|| key);
        }
        is_signed
    }

    /// The subject, or failing that the first name, for messages.
    pub fn title(&self) -> String {
        let title = match self.names().first() {
            Some(name) if self.tbs().subject().is_empty() => name.to_string(),
            _ => self.tbs().subject().to_string(),
        };
        crate::text::printable(&title)
    }

    pub(super) fn key_id(&self) -> Option<SubjectKeyIdentifier> {
        self.extension()
    }

    pub fn issuer_key_id(&self) -> Option<Vec<u8>> {
        let id: AuthorityKeyIdentifier = self.extension()?;
        Some(id.key_identifier?.as_bytes().to_vec())
    }

    pub(super) fn public_key(&self) -> &SubjectPublicKeyInfoOwned {
        self.tbs().subject_public_key_info()
    }

    fn tbs(&self) -> &TbsCertificateInner<Raw> {
        self.0.x509.tbs_certificate()
    }

    fn extension<'a, T: Decode<'a> + AssociatedOid>(&'a self) -> Option<T> {
        self.tbs()
            .get_extension()
            .ok()
            .flatten()
            .map(|(_critical, value)| value)
    }
}

/// CAs sometimes change a name's string type or case between their own certificate and a leaf.
fn same_name(a: &x509_cert::name::Name, b: &x509_cert::name::Name) -> bool {
    a.len() == b.len()
        && a.iter()
            .zip(b.iter())
            .all(|(a, b)| a.oid == b.oid && a.value.value().eq_ignore_ascii_case(b.value.value()))
}

/// Checks a signed structure (certificate or request). `None` if the algorithm is unknown.
pub(super) fn check_signature(
    signed: &[u8],
    algorithm: &AlgorithmIdentifierOwned,
    signature: &[u8],
    key: &SubjectPublicKeyInfoOwned,
) -> Option<bool> {
    let (signature_id, key_id) = (algorithm.to_der().ok()?, key.algorithm.to_der().ok()?);
    let (signature_id, key_id) = (contents(&signature_id)?, contents(&key_id)?);
    let verifier = webpki::ALL_VERIFICATION_ALGS.iter().find(|known| {
        *known.signature_alg_id() == *signature_id && *known.public_key_alg_id() == *key_id
    })?;
    Some(
        verifier
            .verify_signature(
                key.subject_public_key.raw_bytes(),
                first_field(signed)?,
                signature,
            )
            .is_ok(),
    )
}

fn contents(der: &[u8]) -> Option<&[u8]> {
    AnyRef::from_der(der).ok().map(|any| any.value())
}

fn first_field(sequence: &[u8]) -> Option<&[u8]> {
    SliceReader::new(contents(sequence)?).ok()?.tlv_bytes().ok()
}

fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_second(time.to_unix_duration().as_secs().cast_signed())
        .unwrap_or(Timestamp::MAX)
}

impl PartialEq for Cert {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Eq for Cert {}

impl fmt::Debug for Cert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cert({}, {:?})", self.title(), self.fingerprint())
    }
}

impl From<Cert> for String {
    fn from(cert: Cert) -> Self {
        cert.to_pem()
    }
}

impl TryFrom<String> for Cert {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(pem::certificates(text.as_bytes())
            .map_err(|problem| problem.cause)?
            .swap_remove(0))
    }
}
