//! Verify `address`: every address that a host name has.

use std::io;
use std::net::SocketAddr;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Name};
use certwheel_core::record::Stored;
use certwheel_core::spec::Endpoint;
use certwheel_core::text::quote;
use futures_util::future::join_all;

use super::handshake::TIMEOUT;
use super::{Seen, repeat, server_name};
use crate::os::net;

/// Reads `HOST:PORT`.
pub fn parse(text: &str) -> Result<Endpoint, Problem> {
    let refuse = || {
        Problem::new(
            format!("{} is not an address", quote(text)),
            "write HOST:PORT, such as 127.0.0.1:8443 or [::1]:8443",
        )
    };
    let (host, port) = text.trim().rsplit_once(':').ok_or_else(refuse)?;
    let host = match host.parse() {
        Ok(name @ Name::Ip(_)) if !host.contains(':') || host.starts_with('[') => name.to_string(),
        Ok(Name::Dns(name)) if !name.contains('*') => name,
        _ => return Err(refuse()),
    };
    Ok(Endpoint {
        host,
        port: port
            .parse()
            .ok()
            .filter(|port| *port != 0)
            .ok_or_else(refuse)?,
        server_name: None,
        starttls: None,
    })
}

pub async fn chains(
    endpoint: &Endpoint,
    expected: Option<&Stored>,
    handshakes: usize,
) -> Vec<Seen> {
    let resolved = tokio::time::timeout(TIMEOUT, net::resolve(&endpoint.host, endpoint.port)).await;
    let addresses = match resolved
        .unwrap_or_else(|_| Err(io::Error::other("its name was not resolved in time")))
    {
        Ok(addresses) => addresses,
        Err(error) => return vec![(endpoint.to_string(), Err(error))],
    };
    let server_name = endpoint
        .server_name
        .clone()
        .or_else(|| server_name(&endpoint.host, expected));
    let look = async |address: &SocketAddr| {
        let target = if address.to_string() == endpoint.to_string() {
            endpoint.to_string()
        } else {
            format!("{endpoint} ({})", address.ip())
        };
        (
            target,
            repeat(
                *address,
                server_name.as_deref(),
                endpoint.starttls,
                expected,
                handshakes,
            )
            .await,
        )
    };
    let mut seen = join_all(addresses.iter().map(look)).await;
    // `localhost` also means ::1, where many servers do not listen. Clients pass over it too.
    let is_closed = |chain: &io::Result<Vec<Cert>>| {
        use io::ErrorKind::{AddrNotAvailable, ConnectionRefused, NetworkUnreachable};
        chain.as_ref().is_err_and(|error| {
            matches!(
                error.kind(),
                ConnectionRefused | NetworkUnreachable | AddrNotAvailable
            ) || error.raw_os_error() == Some(rustix::io::Errno::AFNOSUPPORT.raw_os_error())
        })
    };
    if seen.iter().all(|(_, chain)| is_closed(chain)) {
        seen.truncate(1);
    } else {
        seen.retain(|(_, chain)| !is_closed(chain));
    }
    seen
}
