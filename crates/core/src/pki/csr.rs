//! Making and reading PKCS#10 requests.

use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5912::{ID_EXTENSION_REQ, RSA_ENCRYPTION};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::request::{CertReq, RequestBuilder};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

use super::sign::{BuildResult, finish};
use super::signature::Signed;
use super::{KeyType, MAX_NAMES, Name, PrivateKey, Request, Subject};
use crate::Problem;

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

    pub fn from_pem(bytes: &[u8]) -> Result<Self, Problem> {
        let csr = Self(super::pem::request(bytes)?);
        csr.check_signature()?;
        Ok(csr)
    }

    pub fn der(&self) -> &[u8] {
        &self.0
    }

    pub fn to_pem(&self) -> String {
        super::pem::encode("CERTIFICATE REQUEST", &self.0)
    }

    /// The DER of its subject public key info.
    pub fn public_key_der(&self) -> Vec<u8> {
        CertReq::from_der(&self.0)
            .and_then(|csr| csr.info.public_key.to_der())
            .unwrap_or_default()
    }

    /// Whether it asks for nothing beyond `request`. An outside issuer may copy whatever else it holds.
    pub fn is_within(&self, request: &Request) -> bool {
        let Ok(CertReq { info, .. }) = CertReq::from_der(&self.0) else {
            return false;
        };
        let is_asked = |name: &GeneralName| {
            Name::from_general(name).is_some_and(|name| request.names.contains(&name))
        };
        let is_plain = |extension: &Extension| {
            extension.extn_id == SubjectAltName::OID
                && SubjectAltName::from_der(extension.extn_value.as_bytes())
                    .is_ok_and(|names| names.0.iter().all(is_asked))
        };
        let mut values = info
            .attributes
            .iter()
            .flat_map(|attribute| attribute.values.iter());
        (info.subject.is_empty() || info.subject.to_string() == request.subject.to_string())
            && values.all(|value| {
                value
                    .decode_as::<Vec<Extension>>()
                    .is_ok_and(|extensions| extensions.iter().all(is_plain))
            })
    }

    /// The alternative names and the common name that it asks for, checked as if they were typed.
    pub fn names(&self) -> Result<(Vec<Name>, Option<Name>), Problem> {
        let names: Vec<Name> = self.alternative_names()?;
        let common_name: Option<String> = self.subject()?.common_name();
        Ok((names, common_name.map(|it| it.parse()).transpose()?))
    }

    /// The nearest that certwheel has, for an issuer that asks.
    pub fn key_type(&self) -> KeyType {
        let is_rsa = |key: SubjectPublicKeyInfoOwned| key.algorithm.oid == RSA_ENCRYPTION;
        match self.public_key().is_ok_and(is_rsa) {
            true => KeyType::Rsa2048,
            false => KeyType::default(),
        }
    }

    pub fn subject(&self) -> Result<Subject, Problem> {
        let info = self.parse()?.info;
        Ok(Subject(info.subject))
    }

    pub fn alternative_names(&self) -> Result<Vec<Name>, Problem> {
        let info = self.parse()?.info;
        let asked = info
            .attributes
            .iter()
            .filter(|attribute| attribute.oid == ID_EXTENSION_REQ);
        let mut names: Vec<Name> = Vec::new();
        for value in asked.flat_map(|attribute| attribute.values.iter()) {
            let extensions: Vec<Extension> = value.decode_as().map_err(|_| damaged())?;
            for extension in extensions
                .iter()
                .filter(|extension| extension.extn_id == SubjectAltName::OID)
            {
                let listed = SubjectAltName::from_der(extension.extn_value.as_bytes())
                    .map_err(|_| damaged())?
                    .0;
                for name in listed
                    .iter()
                    .filter_map(Name::from_general)
                    .take(MAX_NAMES + 1)
                {
                    let name: Name = name.to_string().parse()?;
                    if !names.contains(&name) {
                        names.push(name);
                    }
                }
            }
        }
        if names.len() > MAX_NAMES {
            return Err(Problem::new(
                "the request has more than the limit of 1,000 names",
                "ask for fewer",
            ));
        }
        Ok(names)
    }

    /// The requester holds it: a request is either made here, or checked as it is read.
    pub(super) fn public_key(&self) -> Result<SubjectPublicKeyInfoOwned, Problem> {
        Ok(self.parse()?.info.public_key)
    }

    fn check_signature(&self) -> Result<(), Problem> {
        let csr = self.parse()?;
        let signed = Signed {
            whole: &self.0,
            algorithm: &csr.algorithm,
            signature: csr.signature.raw_bytes(),
        };
        match signed.check_common(&csr.info.public_key) {
            Some(true) => Ok(()),
            Some(false) | None => Err(damaged()),
        }
    }

    fn parse(&self) -> Result<CertReq, Problem> {
        CertReq::from_der(&self.0).map_err(|_| damaged())
    }
}

fn damaged() -> Problem {
    Problem::new(
        "the certificate request is damaged, wrongly signed, or has a weak key",
        "make a new one, with an ECDSA or Ed25519 key, or RSA of at least 2048 bits",
    )
}
