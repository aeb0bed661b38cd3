//! What certwheel has to do with systemd.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

/// Where the `.deb` and the tarball put it. One that a user has copied is elsewhere.
const PACKAGED_UNITS: [&str; 2] = [
    "/usr/lib/systemd/system/certwheel.service",
    "/usr/local/lib/systemd/system/certwheel.service",
];

/// The state folder of the packaged services, which only root can use.
pub fn packaged_state() -> Option<PathBuf> {
    let is_installed: bool = PACKAGED_UNITS.iter().any(|unit| Path::new(unit).exists());
    (is_installed && rustix::process::geteuid().is_root()).then(|| "/var/lib/certwheel".into())
}

/// Set in a unit of `Type=notify`, whose start lasts until it is told.
pub fn notify_socket() -> Option<SocketAddr> {
    let name = std::env::var_os("NOTIFY_SOCKET")?;
    match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name).ok(),
        None => SocketAddr::from_pathname(name).ok(),
    }
}

pub fn tell_ready(socket: &SocketAddr) -> io::Result<()> {
    let sender: UnixDatagram = UnixDatagram::unbound()?;
    sender.send_to_addr(b"READY=1", socket).map(drop)
}
