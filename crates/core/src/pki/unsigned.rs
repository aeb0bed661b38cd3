//! Signing in two steps, for a key that is held elsewhere.

use x509_cert::der::asn1::BitString;
use x509_cert::der::oid::db::rfc5912;
use x509_cert::der::{Any, Decode, Document, Encode, Tag};
use x509_cert::spki::{
    self, AlgorithmIdentifierOwned, DynSignatureAlgorithmIdentifier, EncodePublicKey,
    SubjectPublicKeyInfoOwned,
};

use super::Cert;
use super::pem::{self, Block};
use super::signature::Signed;
use crate::Problem;

/// With the kind of signature that its private key makes.
#[derive(Clone)]
pub struct PublicKey {
    pub(super) info: SubjectPublicKeyInfoOwned,
    pub(super) algorithm: AlgorithmIdentifierOwned,
}

impl PublicKey {
    /// From a SubjectPublicKeyInfo in DER or PEM.
    pub fn p256(bytes: &[u8]) -> Result<Self, Problem> {
        let blocks: Vec<Block> = pem::blocks(&String::from_utf8_lossy(bytes)).unwrap_or_default();
        let der: Vec<u8> = match &blocks[..] {
            [block] => block.der()?.to_vec(),
            _ => bytes.into(),
        };
        let is_p256 = |info: &SubjectPublicKeyInfoOwned| {
            let curve = info.algorithm.parameters.as_ref().map(Any::decode_as);
            curve == Some(Ok(rfc5912::SECP_256_R_1))
        };
        let info = SubjectPublicKeyInfoOwned::from_der(&der)
            .ok()
            .filter(is_p256);
        let info: SubjectPublicKeyInfoOwned = info.ok_or_else(|| {
            Problem::new(
                "the signer gave no ECDSA P-256 public key",
                "have it give the key's SubjectPublicKeyInfo, in DER or PEM, and nothing else",
            )
        })?;
        let algorithm = AlgorithmIdentifierOwned {
            oid: rfc5912::ECDSA_WITH_SHA_256,
            parameters: None,
        };
        Ok(Self { info, algorithm })
    }

    pub fn to_der(&self) -> Vec<u8> {
        self.info.to_der().unwrap_or_default()
    }
}

impl signature::Keypair for PublicKey {
    type VerifyingKey = Self;

    fn verifying_key(&self) -> Self {
        self.clone()
    }
}

impl EncodePublicKey for PublicKey {
    fn to_public_key_der(&self) -> spki::Result<Document> {
        Ok(Document::encode_msg(&self.info)?)
    }
}

impl DynSignatureAlgorithmIdentifier for PublicKey {
    fn signature_algorithm_identifier(&self) -> spki::Result<AlgorithmIdentifierOwned> {
        Ok(self.algorithm.clone())
    }
}

/// A certificate that is laid out, and waits for its signature.
pub struct Unsigned {
    bytes: Vec<u8>,
    issuer_key: PublicKey,
}

impl Unsigned {
    pub(super) fn new(bytes: Vec<u8>, issuer_key: PublicKey) -> Self {
        Self { bytes, issuer_key }
    }

    /// The TBSCertificate.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// A signer can report success and still use the wrong key, hash or encoding.
    pub fn with_signature(&self, signature: &[u8]) -> Result<Cert, Problem> {
        let cert: Cert = self.assemble(signature)?;
        let PublicKey { info, algorithm } = &self.issuer_key;
        let signed = Signed {
            whole: cert.der(),
            algorithm,
            signature,
        };
        if signed.check_common(info) != Some(true) {
            return Err(Problem::new(
                "the signer's signature does not verify under the root's key",
                "have it sign with that key, by ECDSA with SHA-256, and give the signature in DER",
            ));
        }
        Ok(cert)
    }

    pub(super) fn assemble(&self, signature: &[u8]) -> Result<Cert, Problem> {
        let encode = || {
            let algorithm: Vec<u8> = self.issuer_key.algorithm.to_der()?;
            let signature: Vec<u8> = BitString::from_bytes(signature)?.to_der()?;
            let fields: Vec<u8> = [&self.bytes[..], &algorithm, &signature].concat();
            Any::new(Tag::Sequence, fields)?.to_der()
        };
        Cert::from_der(&encode().map_err(Problem::internal)?)
    }
}
