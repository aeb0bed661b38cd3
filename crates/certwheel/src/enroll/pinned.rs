//! TLS between a host and its hub. Each knows the other by the digest of a key, so neither a CA
//! rotation nor an expiry nor a wrong clock can part them.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Fingerprint, Pair, PrivateKey, make_identity};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error,
    PeerIncompatible, ServerConfig, SignatureScheme,
};

use crate::net;

/// The digest of the key in a certificate, of which nothing else counts.
pub fn pin_of(certificate: &[u8]) -> Option<Fingerprint> {
    let certificate: Cert = Cert::from_der(certificate).ok()?;
    Some(Fingerprint::of(&certificate.public_key_der()))
}

pub fn client_config(key: PrivateKey, hub: Fingerprint) -> Result<ClientConfig, Problem> {
    let identity: Pair = make_identity(key)?;
    let verifier: Arc<Verifier> = Verifier::of(Some(hub));
    net::client_config(net::provider(), verifier, Some(&identity)).map_err(Problem::internal)
}

/// It takes any client that holds its key. Each call is then checked against that key.
pub fn server_config(identity: &Pair) -> Result<ServerConfig, Error> {
    let own: SingleCertAndKey = net::certified(identity)?.into();
    Ok(ServerConfig::builder_with_provider(net::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Verifier::of(None))
        .with_cert_resolver(Arc::new(own)))
}

#[derive(Debug)]
struct Verifier {
    hub: Option<Fingerprint>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn of(hub: Option<Fingerprint>) -> Arc<Self> {
        Arc::new(Self {
            hub,
            algorithms: net::provider().signature_verification_algorithms,
        })
    }
}

fn only_tls13() -> Result<HandshakeSignatureValid, Error> {
    Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match pin_of(leaf) {
            pin @ Some(_) if pin == self.hub => Ok(ServerCertVerified::assertion()),
            _ => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        only_tls13()
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        only_tls13()
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
