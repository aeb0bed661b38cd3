//! Verify `address`: every address that a host name has.

use std::net::{IpAddr, SocketAddr};

use certwheel_core::Problem;
use certwheel_core::pki::Name;
use certwheel_core::spec::{Endpoint, Hello};
use certwheel_core::text::quote;

use super::handshake::TIMEOUT;
use super::{Excuse, Group, Server};
use crate::net;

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
        hello: Hello::default(),
    })
}

/// `own_address` is tried where nothing listens at the endpoint's.
pub(super) async fn group(
    endpoint: &Endpoint,
    own_address: Option<IpAddr>,
    names: &[String],
) -> Group {
    let server = |address: SocketAddr| {
        let name: String = if address.to_string() == endpoint.to_string() {
            endpoint.to_string()
        } else {
            format!("{endpoint} ({})", address.ip())
        };
        let mut server = Server::new(name, address, &endpoint.hello, &endpoint.host, names);
        server.door.fallback = own_address.map(|own| SocketAddr::new(own, endpoint.port));
        server.excuse = Excuse::Closed;
        server
    };
    let addresses: Result<Vec<SocketAddr>, Problem> = resolve(endpoint).await;
    Group {
        name: endpoint.to_string(),
        servers: addresses.map(|all| all.into_iter().map(server).collect()),
        is_required: true,
        may_serve_nothing: false,
    }
}

async fn resolve(endpoint: &Endpoint) -> Result<Vec<SocketAddr>, Problem> {
    let fix = "correct the address, or check DNS";
    match tokio::time::timeout(TIMEOUT, net::resolve(&endpoint.host, endpoint.port)).await {
        Ok(resolved) => resolved.map_err(|error| Problem::new(net::describe(&error), fix)),
        Err(_) => Err(Problem::new("its name was not resolved in time", fix)),
    }
}
