//! Where hosts will reach the hub, if `--advertise` does not say.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use crate::os::this_machine;

/// One that is set aside for documentation, and so has only the default route.
const FAR_AWAY: [&str; 2] = ["203.0.113.1:9", "[2001:db8::1]:9"];

/// The address that it listens on, or else that of the default route, or else the machine's name.
pub fn guess(listening: SocketAddr) -> String {
    if !listening.ip().is_unspecified() {
        return listening.to_string();
    }
    let families: usize = if listening.is_ipv4() { 1 } else { 2 };
    match FAR_AWAY
        .into_iter()
        .take(families)
        .find_map(own_address_towards)
    {
        Some(address) => SocketAddr::new(address, listening.port()).to_string(),
        None => format!("{}:{}", this_machine(), listening.port()),
    }
}

/// To connect a UDP socket only asks for a route, and sends nothing.
fn own_address_towards(far: &str) -> Option<IpAddr> {
    let far: SocketAddr = far.parse().ok()?;
    let socket: UdpSocket =
        UdpSocket::bind(if far.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(far).ok()?;
    Some(socket.local_addr().ok()?.ip())
}
