//! One handshake with a pod, from wherever the audit runs.

use std::cell::Cell;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use certwheel_core::pki::Cert;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::pods::Pod;
use crate::cluster::Cluster;
use crate::verify::handshake::chain_over;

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

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// `reach` turns to `Forward` once an address has proved to be out of reach. One timeout covers both ways.
pub async fn served_chain(
    cluster: &Cluster,
    pod: &Pod,
    port: u16,
    server_name: Option<&str>,
    reach: &Cell<Reach>,
) -> io::Result<Vec<Cert>> {
    let mut tunnel = None;
    let connect = async {
        let mut has_no_route = false;
        if let Some(address) = pod.address.filter(|_| reach.get() != Reach::Forward) {
            let direct =
                tokio::time::timeout(TO_CONNECT, TcpStream::connect((address, port))).await;
            match direct.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                Ok(stream) => return Ok(Box::new(stream) as Box<dyn Stream>),
                Err(error) if reach.get() == Reach::Direct => return Err(error),
                Err(error) => has_no_route = error.kind() != io::ErrorKind::ConnectionRefused,
            }
        }
        let (opened, stream) = cluster
            .forward(&pod.object, port)
            .await
            .map_err(io::Error::other)?;
        tunnel = Some(opened);
        if has_no_route {
            reach.set(Reach::Forward);
        }
        Ok(Box::new(stream) as Box<dyn Stream>)
    };
    let chain = chain_over(
        connect,
        pod.address.unwrap_or(Ipv4Addr::LOCALHOST.into()),
        server_name,
        None,
        None,
    )
    .await;
    drop(tunnel);
    chain
}
