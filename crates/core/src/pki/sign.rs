//! The certificate profiles: root, bridge, leaf and probe.

use std::time::Duration;

use x509_cert::builder::profile::BuilderProfile;
use x509_cert::builder::{Builder, CertificateBuilder};
use x509_cert::certificate::TbsCertificate;
use x509_cert::der::asn1::{BitString, GeneralizedTime, OctetString};
use x509_cert::der::oid::db::{rfc5280, rfc5912};
use x509_cert::der::{Document, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages,
    SubjectKeyIdentifier,
};
use x509_cert::name::Name as X509Name;
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{
    self, AlgorithmIdentifierOwned, DynSignatureAlgorithmIdentifier, EncodePublicKey,
    SubjectPublicKeyInfoOwned, SubjectPublicKeyInfoRef,
};
use x509_cert::time::{Time, Validity};

use super::{Cert, Csr, Fingerprint, PrivateKey, Request, Subject, Usages};
use crate::Problem;
use crate::time::{DAY, MINUTE, SignedDuration, Timestamp, TimestampExt};

/// Certificates start this much before they are made, for peers whose clock is behind.
pub const BACKDATE: SignedDuration = MINUTE;

pub(super) const ROOT_PREFIX: &str = "CN=certwheel root ";

pub(super) type BuildResult<T> = Result<T, Box<dyn std::error::Error>>;

/// A CA certificate with its key.
pub struct Signer<'a> {
    pub cert: &'a Cert,
    pub key: &'a PrivateKey,
    /// The earliest end in the CA's own chain. Nothing that it signs lasts longer.
    pub not_after: Timestamp,
}

impl Signer<'_> {
    /// Takes only the key from `csr`. Subject, names and extensions come from `request`.
    pub fn sign(&self, csr: &Csr, request: &Request, now: Timestamp) -> Result<Cert, Problem> {
        let draft = Draft {
            subject: request.subject.0.clone(),
            key: csr.public_key()?,
            role: Role::Leaf(request),
            not_after: now.plus(request.lifetime).min(self.not_after),
        };
        draft
            .sign(Some(self.cert), self.key, now)
            .map_err(Problem::internal)
    }
}

/// Each root has its own subject, so that no client mistakes one for another.
pub fn make_root(
    key: &PrivateKey,
    lifetime: SignedDuration,
    now: Timestamp,
) -> Result<Cert, Problem> {
    let id = Fingerprint::of(key.public().subject_public_key.raw_bytes()).short();
    let subject: Subject = format!("{ROOT_PREFIX}{id}").parse()?;
    // A path length of 1 leaves room for the bridge to the next root.
    let draft = Draft {
        subject: subject.0,
        key: key.public().clone(),
        role: Role::Ca { path_length: 1 },
        not_after: now.plus(lifetime),
    };
    draft.sign(None, key, now).map_err(Problem::internal)
}

/// The root `next` once more, signed by its predecessor, for clients that know only that one.
pub fn make_bridge(next: &Cert, previous: &Signer<'_>, now: Timestamp) -> Result<Cert, Problem> {
    let draft = Draft {
        subject: next.subject().0,
        key: next.public_key().clone(),
        role: Role::Ca { path_length: 0 },
        not_after: previous.not_after.min(next.not_after()),
    };
    draft
        .sign(Some(previous.cert), previous.key, now)
        .map_err(Problem::internal)
}

/// An expired client certificate that names an issuer, but is signed by its own key.
pub(super) fn make_probe(
    issuer: X509Name,
    issuer_id: &[u8],
    key: &PrivateKey,
    now: Timestamp,
) -> Result<Cert, Problem> {
    let request = Request {
        names: Vec::new(),
        subject: "CN=certwheel probe".parse()?,
        usages: Usages {
            server: false,
            client: true,
        },
        key_type: Default::default(),
        lifetime: SignedDuration::ZERO,
    };
    let draft = Draft {
        subject: request.subject.0.clone(),
        key: key.public().clone(),
        role: Role::Leaf(&request),
        not_after: now.plus(-DAY),
    };
    draft
        .sign_as(issuer, issuer_id, key, now.plus(-DAY))
        .map_err(Problem::internal)
}

struct Draft<'a> {
    subject: X509Name,
    key: SubjectPublicKeyInfoOwned,
    role: Role<'a>,
    not_after: Timestamp,
}

enum Role<'a> {
    Ca { path_length: u8 },
    Leaf(&'a Request),
}

impl Draft<'_> {
    fn sign(
        self,
        issuer: Option<&Cert>,
        issuer_key: &PrivateKey,
        now: Timestamp,
    ) -> BuildResult<Cert> {
        let (name, id): (X509Name, SubjectKeyIdentifier) = match issuer {
            Some(issuer) => (
                issuer.subject().0,
                issuer
                    .key_id()
                    .map_or_else(|| key_id(issuer.public_key()), Ok)?,
            ),
            None => (self.subject.clone(), key_id(&self.key)?),
        };
        self.sign_as(name, id.0.as_bytes(), issuer_key, now)
    }

    fn sign_as(
        self,
        issuer: X509Name,
        issuer_id: &[u8],
        issuer_key: &PrivateKey,
        now: Timestamp,
    ) -> BuildResult<Cert> {
        let own_id = key_id(&self.key)?;
        let is_rsa = self.key.algorithm.oid == rfc5912::RSA_ENCRYPTION;
        let has_no_subject = self.subject.is_empty();
        let names = Names {
            issuer,
            subject: self.subject,
        };
        let validity = Validity::new(time(now.plus(-BACKDATE))?, time(self.not_after)?);
        let mut builder = CertificateBuilder::new(names, serial()?, validity, self.key)?;
        builder.add_extension((false, &own_id))?;
        if !issuer_id.is_empty() {
            let identifier = AuthorityKeyIdentifier {
                key_identifier: Some(OctetString::new(issuer_id)?),
                ..Default::default()
            };
            builder.add_extension((false, &identifier))?;
        }
        match self.role {
            Role::Ca { path_length } => {
                builder.add_extension((
                    true,
                    &BasicConstraints {
                        ca: true,
                        path_len_constraint: Some(path_length),
                    },
                ))?;
                builder.add_extension((
                    true,
                    &KeyUsage(KeyUsages::KeyCertSign | KeyUsages::CRLSign),
                ))?;
            }
            Role::Leaf(request) => {
                builder.add_extension((
                    true,
                    &BasicConstraints {
                        ca: false,
                        path_len_constraint: None,
                    },
                ))?;
                let usage = if is_rsa {
                    KeyUsages::DigitalSignature | KeyUsages::KeyEncipherment
                } else {
                    KeyUsages::DigitalSignature.into()
                };
                builder.add_extension((true, &KeyUsage(usage)))?;
                let purposes = [
                    request.usages.server.then_some(rfc5280::ID_KP_SERVER_AUTH),
                    request.usages.client.then_some(rfc5280::ID_KP_CLIENT_AUTH),
                ];
                builder.add_extension((
                    false,
                    &ExtendedKeyUsage(purposes.into_iter().flatten().collect()),
                ))?;
                if let Some(names) = request.alternative_names()? {
                    // RFC 5280, 4.2.1.6: critical where it is the only identity.
                    builder.add_extension((has_no_subject, &names))?;
                }
            }
        }
        Ok(Cert::from_der(&finish(builder, issuer_key)?.to_der()?)?)
    }
}

/// RFC 7093, method 1.
fn key_id(key: &SubjectPublicKeyInfoOwned) -> BuildResult<SubjectKeyIdentifier> {
    let digest = Fingerprint::of(key.subject_public_key.raw_bytes());
    Ok(SubjectKeyIdentifier(OctetString::new(
        &digest.as_ref()[..20],
    )?))
}

fn serial() -> BuildResult<SerialNumber> {
    let mut bytes = [0u8; 16];
    aws_lc_rs::rand::fill(&mut bytes)?;
    bytes[0] = bytes[0] & 0x7f | 0x40;
    Ok(SerialNumber::new(&bytes)?)
}

fn time(moment: Timestamp) -> BuildResult<Time> {
    Ok(GeneralizedTime::from_unix_duration(Duration::from_secs(
        moment.as_second().max(0).cast_unsigned(),
    ))?
    .into())
}

/// Lets x509-cert lay a structure out and aws-lc sign it.
pub(super) fn finish<B: Builder>(mut builder: B, key: &PrivateKey) -> BuildResult<B::Output> {
    let adapter = Adapter(key.clone());
    let signature = key.sign(&builder.finalize(&adapter)?)?;
    Ok(builder.assemble(BitString::from_bytes(&signature)?, &adapter)?)
}

#[derive(Clone)]
struct Adapter(PrivateKey);

impl signature::Keypair for Adapter {
    type VerifyingKey = Self;

    fn verifying_key(&self) -> Self {
        self.clone()
    }
}

impl EncodePublicKey for Adapter {
    fn to_public_key_der(&self) -> spki::Result<Document> {
        Ok(Document::encode_msg(self.0.public())?)
    }
}

impl DynSignatureAlgorithmIdentifier for Adapter {
    fn signature_algorithm_identifier(&self) -> spki::Result<AlgorithmIdentifierOwned> {
        Ok(self.0.signature_algorithm())
    }
}

/// A profile that adds no extension of its own.
struct Names {
    subject: X509Name,
    issuer: X509Name,
}

impl BuilderProfile for Names {
    fn get_issuer(&self, _subject: &X509Name) -> X509Name {
        self.issuer.clone()
    }

    fn get_subject(&self) -> X509Name {
        self.subject.clone()
    }

    fn build_extensions(
        &self,
        _: SubjectPublicKeyInfoRef<'_>,
        _: SubjectPublicKeyInfoRef<'_>,
        _: &TbsCertificate,
    ) -> x509_cert::builder::Result<Vec<Extension>> {
        Ok(Vec::new())
    }
}
