//! Finding out what is really served.

pub mod address;
mod handshake;
pub mod service;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::facts::{Served, Sighting};
use certwheel_core::pki::{Cert, Fingerprint, Name};
use certwheel_core::record::Stored;
use certwheel_core::spec::{Starttls, Target};

use self::handshake::served_chain;
use crate::cluster::Cluster;
use crate::engine::Verify;
use crate::os::net;

/// A server's name for messages, and the chain that it presented.
pub type Seen = (String, io::Result<Vec<Cert>>);

pub struct Probe {
    pub target: Target,
    pub cluster: Arc<Cluster>,
}

impl Probe {
    /// What each server behind the target presents. `names` are those of the certificate.
    pub async fn chains(&self, names: &[String], expected: Option<Fingerprint>, handshakes: usize) -> Vec<Seen> {
        match &self.target {
            Target::Address(endpoint) => address::chains(endpoint, names, expected, handshakes).await,
            Target::Service(service) => service::chains(&self.cluster, service, names, expected, handshakes).await,
        }
    }
}

#[async_trait]
impl Verify for Probe {
    async fn look(&self, expected: &Stored, handshakes: usize) -> Vec<Sighting> {
        let chains = self.chains(&expected.names, Some(expected.leaf), handshakes).await;
        chains.into_iter().map(|(target, chain)| sighting(target, chain)).collect()
    }
}

/// The first chain that does not start with `expected`, or else the last.
async fn repeat(
    address: SocketAddr,
    server_name: Option<&str>,
    starttls: Option<Starttls>,
    expected: Option<Fingerprint>,
    handshakes: usize,
) -> io::Result<Vec<Cert>> {
    let mut chain = served_chain(address, server_name, starttls).await?;
    for _ in 1..handshakes {
        if Some(chain[0].fingerprint()) == expected {
            chain = served_chain(address, server_name, starttls).await?;
        }
    }
    Ok(chain)
}

fn sighting(target: String, chain: io::Result<Vec<Cert>>) -> Sighting {
    let served = chain.map(|chain| Served { leaf: chain[0].fingerprint(), not_after: chain[0].not_after() });
    Sighting { target, served: served.map_err(|error| net::describe(&error)) }
}

/// A server with several certificates picks one by the name asked for, so ask for one of ours.
fn server_name(host: &str, names: &[String]) -> Option<String> {
    let dns: Vec<Name> =
        names.iter().filter_map(|name| name.parse().ok()).filter(|name| matches!(name, Name::Dns(_))).collect();
    match dns.first() {
        Some(first) if !dns.iter().any(|name| name.covers(host)) => Some(first.to_string().replace('*', "certwheel")),
        _ => Some(host.to_owned()),
    }
}
