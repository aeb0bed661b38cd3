//! What rustls, with its default checks, makes of two peers' certificates. No socket is needed.

use std::error::Error;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;

/// What one side of a connection has loaded.
pub struct Peer<'a> {
    /// The leaf is first.
    pub chain: Vec<CertificateDer<'a>>,
    pub roots: Vec<CertificateDer<'a>>,
}

/// Whether `client`, which asks for `name`, and `server` accept each other.
pub fn connect(
    client: &Peer<'_>,
    server: &Peer<'_>,
    name: &str,
    is_mutual: bool,
    now: UnixTime,
) -> Result<(), String> {
    check_server(client, server, name, now)
        .map_err(|error| format!("the client refuses the server: {error}"))?;
    if is_mutual {
        check_client(client, server, now)
            .map_err(|error| format!("the server refuses the client: {error}"))?;
    }
    Ok(())
}

fn check_server(
    client: &Peer<'_>,
    server: &Peer<'_>,
    name: &str,
    now: UnixTime,
) -> Result<(), Box<dyn Error>> {
    let (leaf, issuers) = server.chain.split_first().ok_or("it has no certificate")?;
    WebPkiServerVerifier::builder_with_provider(client.root_store(), provider())
        .build()?
        .verify_server_cert(leaf, issuers, &ServerName::try_from(name)?, &[], now)?;
    Ok(())
}

fn check_client(client: &Peer<'_>, server: &Peer<'_>, now: UnixTime) -> Result<(), Box<dyn Error>> {
    let (leaf, issuers) = client.chain.split_first().ok_or("it has no certificate")?;
    WebPkiClientVerifier::builder_with_provider(server.root_store(), provider())
        .build()?
        .verify_client_cert(leaf, issuers, now)?;
    Ok(())
}

impl Peer<'_> {
    fn root_store(&self) -> Arc<RootCertStore> {
        let mut store: RootCertStore = RootCertStore::empty();
        store.add_parsable_certificates(self.roots.iter().cloned());
        Arc::new(store)
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}
