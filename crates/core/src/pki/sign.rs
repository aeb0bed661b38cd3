//! The certificate profiles: root, bridge, leaf, self-signed CA, probe and ACME challenge.

use std::time::Duration;

use x509_cert::builder::profile::BuilderProfile;
use x509_cert::builder::{Builder, CertificateBuilder};
use x509_cert::certificate::TbsCertificate;
use x509_cert::der::Encode;
use x509_cert::der::asn1::{BitString, GeneralizedTime, OctetString};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc5280, rfc5912};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages,
    SubjectAltName, SubjectKeyIdentifier,
};
use x509_cert::name::Name as X509Name;
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{SubjectPublicKeyInfoOwned, SubjectPublicKeyInfoRef};
use x509_cert::time::{Time, Validity};

use super::{
    Cert, Csr, Fingerprint, Name, Pair, PrivateKey, PublicKey, Request, Subject, Unsigned, Usages,
};
use crate::Problem;
use crate::time::{DAY, MINUTE, SignedDuration, Timestamp, TimestampExt};

/// Certificates start this much before they are made, for peers whose clock is behind.
pub const BACKDATE: SignedDuration = MINUTE;

pub(super) const ROOT_PREFIX: &str = "CN=certwheel root ";

const ACME_IDENTIFIER: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.1.31");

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
        Draft::leaf(csr, request, self.cert, self.not_after, now)?.sign(self.key)
    }
}

/// A certificate that is not signed yet.
pub struct Draft<'a> {
    subject: X509Name,
    key: SubjectPublicKeyInfoOwned,
    key_id: SubjectKeyIdentifier,
    /// Its name, and the identifier of its key.
    issuer: (X509Name, Vec<u8>),
    role: Role<'a>,
    made: Timestamp,
    not_after: Timestamp,
}

enum Role<'a> {
    Ca {
        path_length: u8,
    },
    Leaf(&'a Request),
    /// A root that a server may also present as its own certificate.
    SelfSignedCa(&'a Request),
    /// With the digest of a key authorization.
    Challenge(&'a Name, Fingerprint),
}

impl<'a> Draft<'a> {
    /// It lasts no longer than `last_end`.
    pub fn leaf(
        csr: &Csr,
        request: &'a Request,
        issuer: &Cert,
        last_end: Timestamp,
        now: Timestamp,
    ) -> Result<Self, Problem> {
        let key: SubjectPublicKeyInfoOwned = csr.public_key()?;
        Ok(Self {
            subject: request.subject.0.clone(),
            key_id: key_id(&key)?,
            key,
            issuer: as_issuer(issuer)?,
            role: Role::Leaf(request),
            made: now,
            not_after: now.plus(request.lifetime).min(last_end),
        })
    }

    /// Each root has its own subject, so that no client mistakes one for another.
    pub fn root(
        key: &PublicKey,
        lifetime: SignedDuration,
        now: Timestamp,
    ) -> Result<Self, Problem> {
        let id = Fingerprint::of_key(&key.info).short();
        let subject: Subject = format!("{ROOT_PREFIX}{id}").parse()?;
        let key_id: SubjectKeyIdentifier = key_id(&key.info)?;
        Ok(Self {
            issuer: (subject.0.clone(), key_id.0.as_bytes().into()),
            subject: subject.0,
            key: key.info.clone(),
            key_id,
            // It leaves room for the bridge to the next root, and two intermediates under that.
            role: Role::Ca { path_length: 3 },
            made: now,
            not_after: now.plus(lifetime),
        })
    }

    /// The root `next` once more, for clients that know only the root before it. `depth` counts the
    /// intermediates under `next`, and `path` leads from the CA that signs to its own root.
    ///
    /// `None` if no client would accept it, or if it would lift a constraint.
    pub fn bridge(next: &Cert, depth: u8, path: &[Cert], now: Timestamp) -> Option<Self> {
        let has_room = |(cert, above): (&Cert, usize)| {
            let below: usize = usize::from(depth) + 1 + above;
            cert.path_length()
                .is_none_or(|most| usize::from(most) >= below)
        };
        let not_after: Timestamp = path.iter().chain([next]).map(Cert::not_after).min()?;
        let is_sound: bool = next.is_self_signed() && !next.constrains_names();
        if !is_sound || now >= not_after || !path.iter().zip(0..).all(has_room) {
            return None;
        }
        Some(Self {
            subject: next.subject().0,
            key: next.public_key().clone(),
            key_id: own_key_id(next).ok()?,
            issuer: as_issuer(path.first()?).ok()?,
            role: Role::Ca { path_length: depth },
            made: now,
            not_after,
        })
    }

    pub fn sign(self, key: &PrivateKey) -> Result<Cert, Problem> {
        let unsigned: Unsigned = self.lay_out(&key.public_key())?;
        let signature: Vec<u8> = key.sign(unsigned.bytes()).map_err(Problem::internal)?;
        unsigned.assemble(&signature)
    }

    /// For a key that signs elsewhere.
    pub fn lay_out(self, issuer_key: &PublicKey) -> Result<Unsigned, Problem> {
        let bytes: Vec<u8> = self.bytes(issuer_key).map_err(Problem::internal)?;
        Ok(Unsigned::new(bytes, issuer_key.clone()))
    }

    fn bytes(self, issuer_key: &PublicKey) -> BuildResult<Vec<u8>> {
        let (issuer, issuer_id) = self.issuer;
        let is_rsa = self.key.algorithm.oid == rfc5912::RSA_ENCRYPTION;
        let has_no_subject = self.subject.is_empty();
        let names = Names {
            issuer,
            subject: self.subject,
        };
        let validity = Validity::new(time(self.made.plus(-BACKDATE))?, time(self.not_after)?);
        let mut builder = CertificateBuilder::new(names, serial()?, validity, self.key)?;
        builder.add_extension((false, &self.key_id))?;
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
            Role::Leaf(request) | Role::SelfSignedCa(request) => {
                let is_ca: bool = matches!(self.role, Role::SelfSignedCa(_));
                builder.add_extension((
                    true,
                    &BasicConstraints {
                        ca: is_ca,
                        path_len_constraint: None,
                    },
                ))?;
                let mut usage = if is_rsa {
                    KeyUsages::DigitalSignature | KeyUsages::KeyEncipherment
                } else {
                    KeyUsages::DigitalSignature.into()
                };
                if is_ca {
                    usage |= KeyUsages::KeyCertSign | KeyUsages::CRLSign;
                }
                builder.add_extension((true, &KeyUsage(usage)))?;
                let purposes = [
                    request.usages.server.then_some(rfc5280::ID_KP_SERVER_AUTH),
                    request.usages.client.then_some(rfc5280::ID_KP_CLIENT_AUTH),
                ];
                // In a CA they would also limit what it signs.
                if !is_ca || request.usages != Usages::default() {
                    builder.add_extension((
                        false,
                        &ExtendedKeyUsage(purposes.into_iter().flatten().collect()),
                    ))?;
                }
                if let Some(names) = request.alternative_names()? {
                    // RFC 5280, 4.2.1.6: critical where it is the only identity.
                    builder.add_extension((has_no_subject, &names))?;
                }
            }
            Role::Challenge(name, digest) => {
                builder.add_extension((false, &SubjectAltName(vec![name.to_general()?])))?;
                builder.add_extension(Extension {
                    extn_id: ACME_IDENTIFIER,
                    critical: true,
                    extn_value: OctetString::new(OctetString::new(digest.as_ref())?.to_der()?)?,
                })?;
            }
        }
        Ok(builder.finalize(issuer_key)?)
    }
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
        key_id: key_id(key.public())?,
        issuer: (issuer, issuer_id.into()),
        role: Role::Leaf(&request),
        made: now.plus(-DAY),
        not_after: now.plus(-DAY),
    };
    draft.sign(key)
}

/// The self-signed answer to a tls-alpn-01 challenge (RFC 8737).
pub fn make_challenge(
    name: &Name,
    key_authorization: &str,
    now: Timestamp,
) -> Result<Pair, Problem> {
    let key: PrivateKey = PrivateKey::generate(Default::default())?;
    let subject: Subject = "CN=certwheel challenge".parse()?;
    let draft = Draft {
        issuer: (subject.0.clone(), Vec::new()),
        subject: subject.0,
        key: key.public().clone(),
        key_id: key_id(key.public())?,
        role: Role::Challenge(name, Fingerprint::of(key_authorization.as_bytes())),
        made: now,
        not_after: now.plus(DAY),
    };
    let leaf: Cert = draft.sign(&key)?;
    Pair::assemble(key, &[leaf])
}

pub fn make_self_signed_ca(
    key: PrivateKey,
    request: &Request,
    now: Timestamp,
) -> Result<Pair, Problem> {
    let key_id: SubjectKeyIdentifier = key_id(key.public())?;
    let draft = Draft {
        issuer: (request.subject.0.clone(), key_id.0.as_bytes().into()),
        subject: request.subject.0.clone(),
        key: key.public().clone(),
        key_id,
        role: Role::SelfSignedCa(request),
        made: now,
        not_after: now.plus(request.lifetime),
    };
    let root: Cert = draft.sign(&key)?;
    Pair::assemble(key, &[root])
}

/// A self-signed wrapper for a key that its peer knows by its digest, so no date in it matters.
pub fn make_identity(key: PrivateKey) -> Result<Pair, Problem> {
    let draft: Draft<'_> = Draft::root(&key.public_key(), DAY, Timestamp::UNIX_EPOCH.plus(DAY))?;
    let leaf: Cert = draft.sign(&key)?;
    Pair::assemble(key, &[leaf])
}

fn as_issuer(cert: &Cert) -> Result<(X509Name, Vec<u8>), Problem> {
    Ok((cert.subject().0, own_key_id(cert)?.0.as_bytes().into()))
}

fn own_key_id(cert: &Cert) -> Result<SubjectKeyIdentifier, Problem> {
    cert.key_id().map_or_else(|| key_id(cert.public_key()), Ok)
}

/// RFC 7093, method 1.
fn key_id(key: &SubjectPublicKeyInfoOwned) -> Result<SubjectKeyIdentifier, Problem> {
    let digest = Fingerprint::of_key(key);
    let id = OctetString::new(&digest.as_ref()[..20]).map_err(Problem::internal)?;
    Ok(SubjectKeyIdentifier(id))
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
    let public: PublicKey = key.public_key();
    let signature = key.sign(&builder.finalize(&public)?)?;
    Ok(builder.assemble(BitString::from_bytes(&signature)?, &public)?)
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
