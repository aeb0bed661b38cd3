//! The rustls configs, and the hooks through which they reach the present pair and roots.

use std::sync::Arc;

use certwheel_core::Problem;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig,
    SignatureScheme,
};

use crate::material::Verifiers;
use crate::{Error, Reloader};

type Verdict<T> = Result<T, rustls::Error>;

/// A private type, so that these traits are no part of [`Reloader`]'s interface.
#[derive(Debug)]
struct Live(Reloader);

pub fn server(reloader: &Reloader, is_mutual: bool) -> Result<ServerConfig, Error> {
    let shared = reloader.shared();
    let live: Arc<Live> = Arc::new(Live(reloader.clone()));
    shared.key().ok_or_else(|| {
        Error(Problem::new(
            "a server needs a certificate and its key",
            "use Files::dir or Files::pair",
        ))
    })?;
    let builder = ServerConfig::builder_with_provider(shared.provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(no_protocol)?;
    if !is_mutual {
        return Ok(builder.with_no_client_auth().with_cert_resolver(live));
    }
    shared.verifiers().ok_or_else(no_roots)?;
    let mut config = builder
        .with_client_cert_verifier(live.clone())
        .with_cert_resolver(live);
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

pub fn client(reloader: &Reloader) -> Result<ClientConfig, Error> {
    let shared = reloader.shared();
    let live: Arc<Live> = Arc::new(Live(reloader.clone()));
    shared.verifiers().ok_or_else(no_roots)?;
    let builder = ClientConfig::builder_with_provider(shared.provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(no_protocol)?;
    let mut config = builder
        .dangerous()
        .with_custom_certificate_verifier(live.clone())
        .with_client_cert_resolver(live);
    config.resumption = Resumption::disabled();
    Ok(config)
}

fn no_roots() -> Error {
    Error(Problem::new(
        "there are no roots to check peers against",
        "put a ca.crt in the folder, or use Files::with_roots",
    ))
}

fn no_protocol(error: rustls::Error) -> Error {
    Error(Problem::new(
        format!("the crypto provider is unusable: {error}"),
        "pass a provider with its default cipher suites",
    ))
}

impl Live {
    fn verifiers(&self) -> Verdict<Verifiers> {
        self.0
            .shared()
            .verifiers()
            .ok_or(CertificateError::UnknownIssuer.into())
    }

    fn algorithms(&self) -> &WebPkiSupportedAlgorithms {
        &self.0.shared().provider.signature_verification_algorithms
    }
}

impl ResolvesServerCert for Live {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.shared().key()
    }
}

impl ResolvesClientCert for Live {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.shared().key()
    }

    fn has_certs(&self) -> bool {
        self.0.shared().files.pair.is_some()
    }
}

/// The part that both verifier traits demand, which does not depend on the roots.
macro_rules! check_handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            verify_tls12_signature(message, cert, signed, self.algorithms())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            verify_tls13_signature(message, cert, signed, self.algorithms())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms().supported_schemes()
        }
    };
}

impl ServerCertVerifier for Live {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        self.verifiers()?
            .of_servers
            .verify_server_cert(leaf, issuers, name, ocsp, now)
    }

    check_handshake_signatures!();
}

impl ClientCertVerifier for Live {
    /// rustls borrows these for the config's whole life, so they could not change. With none, a
    /// client may send any certificate.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        self.verifiers()?
            .of_clients
            .verify_client_cert(leaf, issuers, now)
    }

    check_handshake_signatures!();
}
