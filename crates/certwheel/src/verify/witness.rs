//! The part of a TLS client that notes what a server shows, and objects to none of it.

use std::sync::{Arc, OnceLock};

use certwheel_core::pki::{Cert, key_family};
use rustls::client::ResolvesClientCert;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use crate::net;

/// The subjects, in DER, of the CAs that a server names as it asks for a client certificate.
pub type CaNames = Vec<Vec<u8>>;

#[derive(Debug)]
pub struct Witness {
    algorithms: WebPkiSupportedAlgorithms,
    schemes: Vec<SignatureScheme>,
    identity: Option<Arc<CertifiedKey>>,
    chain: OnceLock<Vec<Cert>>,
    is_proven: OnceLock<()>,
    asked: OnceLock<CaNames>,
}

impl Witness {
    /// With a `key_kind`, it takes only a key of that family from the server.
    pub fn new(key_kind: Option<&str>, identity: Option<CertifiedKey>) -> Self {
        let algorithms = net::provider().signature_verification_algorithms;
        let mut schemes: Vec<SignatureScheme> = algorithms.supported_schemes();
        if let Some(kind) = key_kind {
            schemes.retain(|scheme| {
                let name: String = scheme.as_str().unwrap_or_default().to_lowercase();
                name.starts_with(key_family(kind))
            });
        }
        Self {
            algorithms,
            schemes,
            identity: identity.map(Arc::new),
            chain: OnceLock::new(),
            is_proven: OnceLock::new(),
            asked: OnceLock::new(),
        }
    }

    /// Only once the server has proved that it holds the leaf's key. It is never empty.
    pub fn proven_chain(&self) -> Option<&Vec<Cert>> {
        self.is_proven.get().and(self.chain.get())
    }

    /// `None` unless the server has asked for a client certificate.
    pub fn asked(&self) -> Option<&CaNames> {
        self.asked.get()
    }

    /// By the bare key, because webpki refuses to parse the version 1 certificates that OpenSSL makes.
    fn leaf_key(&self) -> SubjectPublicKeyInfoDer<'static> {
        self.chain
            .get()
            .and_then(|chain| chain.first())
            .map(Cert::public_key_der)
            .unwrap_or_default()
            .into()
    }

    fn note(
        &self,
        verdict: Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        verdict.inspect(|_| *self.is_proven.get_or_init(|| ()))
    }
}

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = Cert::from_der(leaf).map_err(|_| CertificateError::BadEncoding)?;
        self.chain.get_or_init(|| {
            std::iter::once(leaf)
                .chain(issuers.iter().filter_map(|der| Cert::from_der(der).ok()))
                .collect()
        });
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = self.leaf_key();
        let key = webpki::RawPublicKeyEntity::try_from(&key)
            .map_err(|_| CertificateError::BadEncoding)?;
        let mut candidates = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms);
        let is_valid = candidates.any(|algorithm| {
            key.verify_signature(*algorithm, message, signed.signature())
                .is_ok()
        });
        self.note(
            is_valid
                .then(HandshakeSignatureValid::assertion)
                .ok_or(CertificateError::BadSignature.into()),
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.note(verify_tls13_signature_with_raw_key(
            message,
            &self.leaf_key(),
            signed,
            &self.algorithms,
        ))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}

impl ResolvesClientCert for Witness {
    /// Whatever the names say: to hold the certificate back would try something else.
    fn resolve(&self, names: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.asked
            .get_or_init(|| names.iter().map(|name| name.to_vec()).collect());
        self.identity.clone()
    }

    fn has_certs(&self) -> bool {
        true
    }
}
