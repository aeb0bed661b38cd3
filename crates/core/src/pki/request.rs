use std::collections::BTreeSet;

use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::request::{CertReq, RequestBuilder};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

use super::cert::check_signature;
use super::sign::{BuildResult, finish};
use super::{Cert, KeyType, Name, PrivateKey, Subject};
use crate::Problem;
use crate::time::SignedDuration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usages {
    pub server: bool,
    pub client: bool,
}

impl Default for Usages {
    fn default() -> Self {
        Self { server: true, client: true }
    }
}

/// What a leaf should say.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub names: Vec<Name>,
    pub subject: Subject,
    pub usages: Usages,
    pub key_type: KeyType,
    pub lifetime: SignedDuration,
}

impl Request {
    /// The setting that `leaf` does not meet, if any.
    pub fn unmet_by(&self, leaf: &Cert) -> Option<&'static str> {
        if self.names.iter().collect::<BTreeSet<_>>() != leaf.names().iter().collect() {
            Some("names")
        } else if self.subject != leaf.subject() {
            Some("subject")
        } else if self.usages != leaf.usages() {
            Some("usages")
        } else if self.key_type.name() != leaf.key_kind() {
            Some("keyType")
        } else {
            None
        }
    }

    pub(super) fn alternative_names(&self) -> x509_cert::der::Result<Option<SubjectAltName>> {
        let names = self.names.iter().map(Name::to_general).collect::<Result<Vec<_>, _>>()?;
        Ok((!names.is_empty()).then_some(SubjectAltName(names)))
    }
}

/// A PKCS#10 certificate request: all that an issuer gets to see of a key.
pub struct Csr(Vec<u8>);

impl Csr {
    pub fn new(request: &Request, key: &PrivateKey) -> Result<Self, Problem> {
        let build = || -> BuildResult<Vec<u8>> {
            let mut builder = RequestBuilder::new(request.subject.0.clone())?;
            if let Some(names) = request.alternative_names()? {
                builder.add_extension(&names)?;
            }
            Ok(finish(builder, key)?.to_der()?)
        };
        build().map(Self).map_err(Problem::internal)
    }

    /// The key, once the signature has shown that the requester holds it.
    pub(super) fn proven_key(&self) -> Result<SubjectPublicKeyInfoOwned, Problem> {
        CertReq::from_der(&self.0)
            .ok()
            .filter(|csr| {
                check_signature(&self.0, &csr.algorithm, csr.signature.raw_bytes(), &csr.info.public_key) == Some(true)
            })
            .map(|csr| csr.info.public_key)
            .ok_or_else(|| Problem::new("the certificate request is damaged or wrongly signed", "make a new request"))
    }
}
