//! One handshake with a pod, from wherever the audit runs.

use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::pki::Cert;
use certwheel_core::spec::Hello;

use super::pods::Pod;
use crate::cluster::{Cluster, Tunnel};
use crate::lock::lock;
use crate::verify::door::{Connection, Door};
use crate::verify::failure::Failure;
use crate::verify::handshake::Attempt;

const TO_CONNECT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Reach {
    /// The pod's address, and a port-forward where that fails
    Auto,
    /// Only the pod's address
    Direct,
    /// Only a port-forward, for a machine on which pod addresses mean other hosts
    Forward,
}

struct PodDoor<'a> {
    cluster: &'a Cluster,
    pod: &'a Pod,
    port: u16,
    reach: &'a Mutex<Reach>,
    /// The latest, which is closed when it is dropped.
    tunnel: Mutex<Option<Tunnel>>,
}

/// With the opening that the server wanted. `reach` turns to `Forward` once an address has proved
/// to be out of reach.
pub async fn served_chain(
    cluster: &Cluster,
    pod: &Pod,
    port: u16,
    server_name: Option<String>,
    reach: &Mutex<Reach>,
) -> Result<(Hello, Vec<Cert>), Failure> {
    let door = PodDoor {
        cluster,
        pod,
        port,
        reach,
        tunnel: Mutex::new(None),
    };
    let hello = Hello {
        server_name,
        ..Hello::default()
    };
    let (hello, shown) = match Attempt::new(&hello).make(&door).await {
        Ok(shown) => (hello, shown),
        Err(failure) => failure.find_way(&door, &hello).await.ok_or(failure)?,
    };
    Ok((hello, shown.chain))
}

#[async_trait]
impl Door for PodDoor<'_> {
    async fn open(&self) -> io::Result<Connection> {
        let reach: Reach = *lock(self.reach);
        let mut has_no_route: bool = false;
        if let Some(address) = self.pod.address.filter(|_| reach != Reach::Forward) {
            let direct = Connection::to(SocketAddr::new(address, self.port));
            match crate::net::within(TO_CONNECT, direct).await {
                Ok(connection) => return Ok(connection),
                Err(error) if reach == Reach::Direct => return Err(error),
                Err(error) => has_no_route = error.kind() != io::ErrorKind::ConnectionRefused,
            }
        }
        let (tunnel, stream) = self
            .cluster
            .forward(&self.pod.object, self.port)
            .await
            .map_err(io::Error::other)?;
        *lock(&self.tunnel) = Some(tunnel);
        if has_no_route {
            *lock(self.reach) = Reach::Forward;
        }
        Ok(Connection {
            stream: Box::new(stream),
            ends: None,
        })
    }
}
