//! Outgoing connections.

pub mod http;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certwheel_core::pki::{Cert, Pair};
use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, Error};

use crate::lock::lock;

const MAX_ADDRESSES: usize = 64;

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

pub async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut addresses: Vec<SocketAddr> = match host.parse::<IpAddr>() {
        Ok(address) => vec![SocketAddr::new(address, port)],
        Err(_) => tokio::net::lookup_host((host, port))
            .await
            .map_err(|_| io::Error::other("its name does not resolve"))?
            .collect(),
    };
    addresses.sort_unstable();
    addresses.dedup();
    addresses.truncate(MAX_ADDRESSES);
    Ok(addresses)
}

/// An error in a few words that stay the same from try to try.
pub fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    match error.kind() {
        io::ErrorKind::UnexpectedEof
        | io::ErrorKind::ConnectionReset
        | io::ErrorKind::BrokenPipe => "it closed the connection".into(),
        _ if error
            .get_ref()
            .is_some_and(|inner| inner.is::<certwheel_core::Problem>()) =>
        {
            text
        }
        _ if text.contains("corrupt message") => "it does not speak TLS".into(),
        _ => certwheel_core::text::printable(
            &text
                .split(" (os error")
                .next()
                .unwrap_or(&text)
                .to_lowercase(),
        ),
    }
}
