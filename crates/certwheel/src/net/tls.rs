//! The TLS of certwheel's own clients, and the system's roots.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::pki::{Anchors, Cert, Pair, check_served, validate};
use certwheel_core::time::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::lock::lock;

pub fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default()
        .cloned()
        .unwrap_or_else(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
}

/// A client that never resumes, so that every handshake shows a certificate.
pub fn client_config(
    provider: Arc<CryptoProvider>,
    verifier: Arc<dyn ServerCertVerifier>,
    identity: Option<&Pair>,
) -> Result<ClientConfig, Error> {
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match identity {
        Some(pair) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified(pair)?)))
        }
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(config)
}

pub fn verified_by(roots: &[Cert]) -> Result<ClientConfig, Error> {
    let verifier = Verifier {
        is_unverified: false,
        roots: roots.into(),
    };
    client_config(provider(), Arc::new(verifier), None)
}

pub fn unverified() -> Result<ClientConfig, Error> {
    let verifier = Verifier {
        is_unverified: true,
        roots: Vec::new(),
    };
    client_config(provider(), Arc::new(verifier), None)
}

pub fn certified(pair: &Pair) -> Result<CertifiedKey, Error> {
    let key = provider()
        .key_provider
        .load_private_key(PrivatePkcs8KeyDer::from(pair.key().pkcs8().to_vec()).into())?;
    Ok(CertifiedKey::new(
        pair.chain()
            .iter()
            .map(|cert| cert.der().to_vec().into())
            .collect(),
        key,
    ))
}

/// Read at most once a minute, however many certificates ask.
pub fn system_roots() -> Arc<[Cert]> {
    static LAST_READ: Mutex<Option<(Instant, Arc<[Cert]>)>> = Mutex::new(None);
    let mut last_read = lock(&LAST_READ);
    last_read.take_if(|(at, _)| at.elapsed() > Duration::from_secs(60));
    let (_, roots) = last_read.get_or_insert_with(|| {
        let found = rustls_native_certs::load_native_certs().certs;
        let roots = found.iter().filter_map(|der| Cert::from_der(der).ok());
        (Instant::now(), roots.collect())
    });
    roots.clone()
}

/// Whether the system's roots take this chain. Its CA's clock may be a little ahead.
pub fn is_trusted(chain: &[Cert], now: Timestamp) -> bool {
    let at: Timestamp = now.max(chain[0].not_before());
    validate(chain, &system_roots(), at).is_ok()
}

/// Why a strict client with these `roots`, or with none the system's, refuses the chain.
pub fn check_chain(
    chain: &[Cert],
    roots: &[Cert],
    name: Option<&str>,
    at: Timestamp,
) -> Result<(), Problem> {
    if roots.is_empty() {
        return check_served(chain, Anchors::System(&system_roots()), name, at);
    }
    check_served(chain, Anchors::Stored(roots), name, at)
}

/// webpki, and beside it a leaf that is itself among the roots: webpki refuses one with CA:TRUE.
#[derive(Debug)]
pub(super) struct Verifier {
    pub is_unverified: bool,
    pub roots: Vec<Cert>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_pinned = |root: &Cert| {
            root.der() == &**leaf
                && (root.not_before()..root.not_after()).contains(&Timestamp::now())
                && root.names().iter().any(|own| own.covers(&name.to_str()))
        };
        if self.is_unverified || self.roots.iter().any(is_pinned) {
            return Ok(ServerCertVerified::assertion());
        }
        // Made only now: the system's roots take 100 KiB, which each open connection would hold.
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.roots.iter().map(|root| root.der().into()));
        WebPkiServerVerifier::builder_with_provider(Arc::new(store), provider())
            .build()
            .map_err(|error| Error::General(error.to_string()))?
            .verify_server_cert(leaf, issuers, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            leaf,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            leaf,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
