use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner, Version};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::{DB, rfc5280, rfc5912, rfc6962, rfc8410};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints,
    SubjectAltName, SubjectKeyIdentifier,
};
use x509_cert::spki::{ObjectIdentifier, SubjectPublicKeyInfoOwned};
use x509_cert::time::Time;

use super::signature::{self, Signed};
use super::{Fingerprint, Name, PrivateKey, Subject, Usages, ber, checked, distinguished, pem};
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
        let parse = |der: &[u8]| CertificateInner::from_der(der).ok();
        let x509 = parse(der).or_else(|| parse(&ber::simplified(der)?));
        let x509 = x509.ok_or_else(|| {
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
        hex::encode(self.serial_bytes())
    }

    pub fn not_before(&self) -> Timestamp {
        timestamp(self.tbs().validity().not_before)
    }

    pub fn not_after(&self) -> Timestamp {
        timestamp(self.tbs().validity().not_after)
    }

    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        self.not_before() <= now && now <= self.not_after()
    }

    pub fn names(&self) -> Vec<Name> {
        self.extension::<SubjectAltName>()
            .map(|names| names.0.iter().filter_map(Name::from_general).collect())
            .unwrap_or_default()
    }

    /// Whether a client that asked for `host` takes it. OpenSSL takes no wildcard such as `*.test`.
    pub fn is_for(&self, host: &str) -> bool {
        let is_too_wide = |name: &Name| match name {
            Name::Dns(name) => name
                .strip_prefix("*.")
                .is_some_and(|parent| !parent.contains('.')),
            Name::Ip(_) | Name::Uri(_) | Name::Email(_) => false,
        };
        self.names()
            .iter()
            .any(|name| name.covers(host) && !is_too_wide(name))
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

    /// As [`Self::is_ca`], or an old root that does not say so: one of version 1 has no extensions.
    pub fn may_sign(&self) -> bool {
        let is_old_root = || match self.extension::<KeyUsage>() {
            Some(usage) => usage.key_cert_sign(),
            None => self.tbs().version() == Version::V1,
        };
        self.is_ca()
            || (self.extension::<BasicConstraints>().is_none()
                && self.names_itself_as_issuer()
                && is_old_root())
    }

    /// How many CAs may stand between it and a leaf, if it limits that.
    pub(super) fn path_length(&self) -> Option<u8> {
        self.extension::<BasicConstraints>()?.path_len_constraint
    }

    /// Whether it carries proofs of Certificate Transparency, as the leaves of public CAs do.
    pub fn is_publicly_logged(&self) -> bool {
        self.extensions()
            .iter()
            .any(|it| it.extn_id == rfc6962::CT_PRECERT_SCTS)
    }

    pub fn constrains_names(&self) -> bool {
        self.extension::<NameConstraints>().is_some()
    }

    /// The key's kind and size, spelled as the `keyType` setting spells it.
    pub fn key_kind(&self) -> String {
        let key = self.public_key();
        let bits: usize = self.rsa_bits().unwrap_or_default();
        match (key.algorithm.oid, signature::curve(key)) {
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_256_R_1)) => "ecdsa-p256".into(),
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_384_R_1)) => "ecdsa-p384".into(),
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_521_R_1)) => "ecdsa-p521".into(),
            (rfc5912::ID_EC_PUBLIC_KEY, Some(curve)) => format!("ecdsa-{}", name_of(curve)),
            (rfc8410::ID_ED_25519, _) => "ed25519".into(),
            (rfc5912::RSA_ENCRYPTION, _) => format!("rsa-{bits}"),
            (rfc5912::ID_RSASSA_PSS, _) => format!("rsa-pss-{bits}"),
            (other, _) => name_of(other).to_lowercase(),
        }
    }

    /// `None` for any other kind of key.
    pub fn rsa_bits(&self) -> Option<usize> {
        signature::rsa_bits(self.public_key())
    }

    pub(super) fn has_known_key(&self) -> bool {
        let known: [&str; 4] = ["ecdsa-p256", "ecdsa-p384", "ecdsa-p521", "ed25519"];
        self.rsa_bits().is_some() || known.contains(&self.key_kind().as_str())
    }

    pub(super) fn signature_kind(&self) -> String {
        name_of(self.0.x509.signature_algorithm().oid)
    }

    pub(super) fn broken_hash(&self) -> Option<&'static str> {
        signature::broken_hash(self.0.x509.signature_algorithm())
    }

    /// The DER of the subject public key info.
    pub fn public_key_der(&self) -> Vec<u8> {
        self.public_key().to_der().unwrap_or_default()
    }

    /// The same for every certificate of one key.
    pub fn key_fingerprint(&self) -> Fingerprint {
        Fingerprint::of_key(self.public_key())
    }

    pub fn matches(&self, key: &PrivateKey) -> bool {
        self.public_key().subject_public_key == key.public().subject_public_key
    }

    pub fn is_self_signed(&self) -> bool {
        self.is_issued_by(self)
    }

    pub(super) fn names_itself_as_issuer(&self) -> bool {
        distinguished::is_same(self.tbs().issuer(), self.tbs().subject())
    }

    /// Goes by the signature. Where that cannot be checked, names and key identifiers decide: that
    /// is enough to put a chain in order, and [`validate`](super::validate) calls it unchecked.
    pub fn is_issued_by(&self, issuer: &Self) -> bool {
        if self.0.signed_by.get() == Some(&issuer.fingerprint()) {
            return true;
        } else if !distinguished::is_same(self.tbs().issuer(), issuer.tbs().subject()) {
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
        let issued: bool = self.is_signed_with_key_of(issuer) != Some(false);
        if issued {
            self.0.signed_by.get_or_init(|| issuer.fingerprint());
        }
        issued
    }

    /// `None` if certwheel cannot check that kind of signature.
    pub(super) fn is_signed_with_key_of(&self, issuer: &Self) -> Option<bool> {
        let key: Fingerprint = Fingerprint::of(&issuer.public_key_der());
        if self.0.signed_with.get() == Some(&key) {
            return Some(true);
        }
        let signed: Signed<'_> = self.signed();
        if self.tbs().signature() != signed.algorithm || self.0.x509.signature().has_unused_bits() {
            return Some(false);
        }
        let check = || signed.check(issuer.public_key());
        let is_signed: bool = if self.is_ca() {
            checked::once(Fingerprint::of_parts([self.fingerprint(), key]), check)?
        } else {
            check()?
        };
        if is_signed {
            self.0.signed_with.get_or_init(|| key);
        }
        Some(is_signed)
    }

    /// Whether every client can check it.
    pub(super) fn has_common_signature(&self, issuer: &Self) -> bool {
        self.signed().check_common(issuer.public_key()).is_some()
    }

    fn signed(&self) -> Signed<'_> {
        Signed {
            whole: self.der(),
            algorithm: self.0.x509.signature_algorithm(),
            signature: self.0.x509.signature().raw_bytes(),
        }
    }

    /// The subject, or failing that the first name, for messages.
    pub fn title(&self) -> String {
        let title = match self.names().first() {
            Some(name) if self.tbs().subject().is_empty() => name.to_string(),
            _ => distinguished::show(self.tbs().subject()),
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

    pub(super) fn extensions(&self) -> &[Extension] {
        self.tbs().extensions().map_or(&[], Vec::as_slice)
    }

    /// Whether it has that extension once and undamaged, or not at all.
    pub(super) fn can_read<'a, T: Decode<'a> + AssociatedOid>(&'a self) -> bool {
        self.tbs().get_extension::<T>().is_ok()
    }

    pub(super) fn extension<'a, T: Decode<'a> + AssociatedOid>(&'a self) -> Option<T> {
        self.tbs()
            .get_extension()
            .ok()
            .flatten()
            .map(|(_critical, value)| value)
    }
}

/// An algorithm or a curve, in a word if one is known.
pub(super) fn name_of(id: ObjectIdentifier) -> String {
    match (id, DB.by_oid(&id)) {
        (rfc5912::ID_RSASSA_PSS, _) => "RSA-PSS".into(),
        (signature::SECP_256_K_1, _) => "secp256k1".into(),
        (_, Some(name)) => name.trim_start_matches("id-").into(),
        (_, None) => id.to_string(),
    }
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
