//! Checking the signature on a certificate or a request.

use aws_lc_rs::digest;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{
    self as aws, RsaParameters, RsaPssSaltLength, RsaSignaturePadding, VerificationAlgorithm,
};
use x509_cert::der::asn1::{AnyRef, UintRef};
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::der::{Decode, Encode, Reader, SliceReader, TagMode, TagNumber};
use x509_cert::spki::{
    AlgorithmIdentifierOwned, AlgorithmIdentifierRef, ObjectIdentifier, SubjectPublicKeyInfoOwned,
};

pub(super) const MIN_RSA_BITS: usize = 2048;
const ECDSA_WITH_SHA_1: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.1");
pub(super) const SECP_256_K_1: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.132.0.10");
const RSA_ARC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1");
const ECDSA_ARC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045");
/// RFC 4055 gives it to a signature that states none.
const DEFAULT_SALT: u16 = 20;

pub(super) struct Signed<'a> {
    /// The certificate or request, whose first field is what was signed.
    pub whole: &'a [u8],
    pub algorithm: &'a AlgorithmIdentifierOwned,
    pub signature: &'a [u8],
}

impl Signed<'_> {
    /// By the algorithms that every client takes. `None` if it has another.
    pub fn check_common(&self, key: &SubjectPublicKeyInfoOwned) -> Option<bool> {
        let signature_id: Vec<u8> = self.algorithm.to_der().ok()?;
        let key_id: Vec<u8> = key.algorithm.to_der().ok()?;
        let (signature_id, key_id) = (contents(&signature_id)?, contents(&key_id)?);
        let verifier = webpki::ALL_VERIFICATION_ALGS.iter().find(|known| {
            *known.signature_alg_id() == *signature_id && *known.public_key_alg_id() == *key_id
        })?;
        let key: &[u8] = key.subject_public_key.raw_bytes();
        let verdict = verifier.verify_signature(key, first_field(self.whole)?, self.signature);
        Some(verdict.is_ok())
    }

    /// By weak and rare algorithms too. `None` if it cannot be checked.
    pub fn check(&self, key: &SubjectPublicKeyInfoOwned) -> Option<bool> {
        let families = (family(self.algorithm.oid), family(key.algorithm.oid));
        if matches!(families, (Some(signed), Some(held)) if signed != held) {
            return Some(false);
        }
        let is_small: bool = rsa_bits(key).is_some_and(|bits| bits < MIN_RSA_BITS);
        if !is_small && let Some(verdict) = self.check_common(key) {
            return Some(verdict);
        }
        if rsa_bits(key).is_some_and(|bits| bits < 1024) {
            return None;
        }
        if self.algorithm.oid == rfc5912::ID_RSASSA_PSS && !is_small {
            return self.check_by(&pss_parameters(self.algorithm)?, key);
        }
        let verifier: &dyn VerificationAlgorithm = match (self.algorithm.oid, curve(key)) {
            _ if key.algorithm.oid == rfc5912::ID_RSASSA_PSS => return None,
            (rfc5912::SHA_1_WITH_RSA_ENCRYPTION, _) => {
                &aws::RSA_PKCS1_1024_8192_SHA1_FOR_LEGACY_USE_ONLY
            }
            (rfc5912::SHA_256_WITH_RSA_ENCRYPTION, _) => {
                &aws::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY
            }
            (ECDSA_WITH_SHA_1, Some(rfc5912::SECP_256_R_1)) => &aws::ECDSA_P256_SHA1_ASN1,
            (rfc5912::ECDSA_WITH_SHA_256, Some(SECP_256_K_1)) => &aws::ECDSA_P256K1_SHA256_ASN1,
            _ => return None,
        };
        self.check_by(verifier, key)
    }

    fn check_by(
        &self,
        verifier: &dyn VerificationAlgorithm,
        key: &SubjectPublicKeyInfoOwned,
    ) -> Option<bool> {
        let key: &[u8] = key.subject_public_key.raw_bytes();
        let verdict = verifier.verify_sig(key, first_field(self.whole)?, self.signature);
        Some(verdict.is_ok())
    }
}

/// The name of a signature's hash, if clients refuse it.
pub(super) fn broken_hash(algorithm: &AlgorithmIdentifierOwned) -> Option<&'static str> {
    match algorithm.oid {
        rfc5912::MD_2_WITH_RSA_ENCRYPTION => Some("MD2"),
        rfc5912::MD_5_WITH_RSA_ENCRYPTION => Some("MD5"),
        rfc5912::SHA_1_WITH_RSA_ENCRYPTION | rfc5912::DSA_WITH_SHA_1 | ECDSA_WITH_SHA_1 => {
            Some("SHA-1")
        }
        _ => None,
    }
}

/// `None` for any other kind of key.
pub(super) fn rsa_bits(key: &SubjectPublicKeyInfoOwned) -> Option<usize> {
    if family(key.algorithm.oid) != Some(RSA_ARC) {
        return None;
    }
    let modulus = first_field(key.subject_public_key.raw_bytes()).map(UintRef::from_der);
    Some(
        modulus
            .and_then(Result::ok)
            .map_or(0, |it| it.as_bytes().len() * 8),
    )
}

pub(super) fn curve(key: &SubjectPublicKeyInfoOwned) -> Option<ObjectIdentifier> {
    key.algorithm.parameters.as_ref()?.decode_as().ok()
}

/// The same for a key and the signatures that it makes.
fn family(algorithm: ObjectIdentifier) -> Option<ObjectIdentifier> {
    [RSA_ARC, ECDSA_ARC, rfc8410::ID_ED_25519]
        .into_iter()
        .find(|family| algorithm.starts_with(*family))
}

/// aws-lc takes any length of salt, but only one hash for both the message and the mask.
fn pss_parameters(algorithm: &AlgorithmIdentifierOwned) -> Option<RsaParameters> {
    let mut fields = SliceReader::new(algorithm.parameters.as_ref()?.value()).ok()?;
    let hash: AlgorithmIdentifierRef<'_> = explicit(&mut fields, 0)??;
    let mask: AlgorithmIdentifierRef<'_> = explicit(&mut fields, 1)??;
    let salt: u16 = explicit(&mut fields, 2)?.unwrap_or(DEFAULT_SALT);
    let mask_hash: AlgorithmIdentifierRef<'_> = mask.parameters?.decode_as().ok()?;
    let digest: &digest::Algorithm = match hash.oid {
        _ if mask.oid != rfc5912::ID_MGF_1 || mask_hash.oid != hash.oid => return None,
        rfc5912::ID_SHA_256 => &digest::SHA256,
        rfc5912::ID_SHA_384 => &digest::SHA384,
        rfc5912::ID_SHA_512 => &digest::SHA512,
        _ => return None,
    };
    let usual = RsaParameters::get(RsaSignaturePadding::PSS, digest, KeySize::Rsa2048)?;
    Some(usual.copy_with_pss_salt_length(RsaPssSaltLength::Custom(salt)))
}

/// The outer `None` is damage, and the inner one a field that is left out.
fn explicit<'a, T>(fields: &mut SliceReader<'a>, number: u32) -> Option<Option<T>>
where
    T: x509_cert::der::DecodeValue<'a> + x509_cert::der::FixedTag + 'a,
{
    fields
        .context_specific(TagNumber(number), TagMode::Explicit)
        .ok()
}

fn contents(der: &[u8]) -> Option<&[u8]> {
    AnyRef::from_der(der).ok().map(|any| any.value())
}

fn first_field(sequence: &[u8]) -> Option<&[u8]> {
    SliceReader::new(contents(sequence)?).ok()?.tlv_bytes().ok()
}
