//! Finding out what is really served.

pub mod address;
pub mod handshake;
pub mod service;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::facts::{Served, Sighting};
use certwheel_core::pki::{Cert, Name};
use certwheel_core::record::Stored;
use certwheel_core::spec::{Starttls, Target};

use self::handshake::{family, served_chain};
use crate::cluster::Cluster;
use crate::engine::Verify;
use crate::os::net;

/// A server's name for messages, and the chain that it presented.
pub type Seen = (String, io::Result<Vec<Cert>>);

pub struct Probe {
    pub target: Target,
    pub cluster: Arc<Cluster>,
    /// It looks on a tenant's behalf, and so must not reach a node's own ports.
    pub spares_host_network: bool,
}

impl Probe {
    pub fn new(target: Target, cluster: Arc<Cluster>) -> Self {
        Self {
            target,
            cluster,
            spares_host_network: false,
        }
    }

    /// What each server behind the target presents.
    pub async fn chains(&self, expected: Option<&Stored>, handshakes: usize) -> Vec<Seen> {
        match &self.target {
            Target::Address(endpoint) => address::chains(endpoint, expected, handshakes).await,
            Target::Service(service) => service::chains(self, service, expected, handshakes).await,
        }
    }
}

#[async_trait]
impl Verify for Probe {
    async fn look(&self, expected: &Stored, handshakes: usize) -> Vec<Sighting> {
        let chains = self.chains(Some(expected), handshakes).await;
        chains
            .into_iter()
            .map(|(target, chain)| sighting(target, chain))
            .collect()
    }
}

/// The first chain that does not start with the expected leaf, or else the last.
async fn repeat(
    address: SocketAddr,
    server_name: Option<&str>,
    starttls: Option<Starttls>,
    expected: Option<&Stored>,
    handshakes: usize,
) -> io::Result<Vec<Cert>> {
    let (mut chain, mut key_kind) = (
        served_chain(address, server_name, starttls, None).await?,
        None,
    );
    let Some(expected) = expected else {
        return Ok(chain);
    };
    // A server may have one certificate of each family, and shows the one that the client prefers.
    if family(&chain[0].key_kind()) != family(&expected.key_kind)
        && let Ok(other) =
            served_chain(address, server_name, starttls, Some(&expected.key_kind)).await
    {
        (chain, key_kind) = (other, Some(&*expected.key_kind));
    }
    for _ in 1..handshakes {
        if chain[0].fingerprint() == expected.leaf {
            chain = served_chain(address, server_name, starttls, key_kind).await?;
        }
    }
    Ok(chain)
}

fn sighting(target: String, chain: io::Result<Vec<Cert>>) -> Sighting {
    let served = chain.map(|chain| Served {
        leaf: chain[0].fingerprint(),
        not_after: chain[0].not_after(),
    });
    Sighting {
        target,
        served: served.map_err(|error| net::describe(&error)),
    }
}

/// A server with several certificates picks one by the name asked for, so ask for one of ours.
fn server_name(host: &str, expected: Option<&Stored>) -> Option<String> {
    let names = expected.map_or(&[][..], |stored| &stored.names);
    let dns: Vec<Name> = names
        .iter()
        .filter_map(|name| name.parse().ok())
        .filter(|name| matches!(name, Name::Dns(_)))
        .collect();
    match dns.first() {
        Some(first) if !dns.iter().any(|name| name.covers(host)) => {
            Some(first.to_string().replace('*', "certwheel"))
        }
        _ => Some(host.to_owned()),
    }
}
