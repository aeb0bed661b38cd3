//! This machine's TCP listeners, and whose they are.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::Path;

use certwheel_core::Problem;

use super::disk::Disk;
use super::program::Program;
use crate::audit::Report;
use crate::os::files::problem;
use crate::os::processes::Process;

const TABLE: &str = "/proc/net/tcp";
const TABLE_OF_IPV6: &str = "/proc/net/tcp6";
const LISTENING: &str = "0A";

pub struct Listener {
    /// Where it is dialled: on loopback, if it listens on every address.
    pub address: SocketAddr,
    /// Its index. `None` for another user's.
    pub program: Option<usize>,
    /// Several sockets have this address, so one handshake shows only one of them.
    pub is_shared: bool,
}

/// Also reads into `disk` the files that the programs' settings name.
pub fn find(
    disk: &mut Disk,
    report: &mut Report,
) -> Result<(Vec<Listener>, Vec<Program>), Problem> {
    let table = std::fs::read_to_string(TABLE);
    let table: String = table.map_err(|error| problem("read", Path::new(TABLE), &error))?;
    let of_ipv6: String = std::fs::read_to_string(TABLE_OF_IPV6).unwrap_or_default();
    let mut inodes: BTreeMap<SocketAddr, Vec<u64>> = BTreeMap::new();
    for (address, inode) in table.lines().chain(of_ipv6.lines()).filter_map(parse_row) {
        inodes.entry(dialled(address)).or_default().push(inode);
    }
    // The oldest holder is the master. systemd only keeps a socket for the service that it starts.
    let mut holders: Vec<(Process, Vec<u64>)> = Process::all().map(with_sockets).collect();
    holders.sort_by_key(|(it, _)| (it.name() == "systemd", std::cmp::Reverse(it.age)));

    let (mut listeners, mut programs): (Vec<Listener>, Vec<Program>) = (Vec::new(), Vec::new());
    for (address, inodes) in inodes {
        if !is_own(address) {
            report.unseen.push(Problem::new(
                format!("{address} is listened on, but is not an address of this machine now"),
                "run the audit on the machine that has it",
            ));
            continue;
        }
        let holds_one =
            |(_, held): &&(Process, Vec<u64>)| inodes.iter().any(|it| held.contains(it));
        let program: Option<usize> = holders.iter().find(holds_one).map(|(holder, _)| {
            let leader: Process = holder.leader();
            let known = programs
                .iter()
                .position(|it| it.pid == leader.pid.as_raw_pid());
            known.unwrap_or_else(|| {
                programs.push(Program::read(&leader, disk));
                programs.len() - 1
            })
        });
        listeners.push(Listener {
            address,
            program,
            is_shared: inodes.len() > 1,
        });
    }
    report.unseen.extend(note_on_strangers(&listeners));
    Ok((listeners, programs))
}

fn with_sockets(process: Process) -> (Process, Vec<u64>) {
    let sockets: Vec<u64> = process.sockets();
    (process, sockets)
}

fn note_on_strangers(listeners: &[Listener]) -> Option<Problem> {
    let strangers = listeners.iter().filter(|it| it.program.is_none());
    let addresses: Vec<String> = strangers.map(|it| it.address.to_string()).collect();
    let fix: &str = if rustix::process::geteuid().is_root() {
        "run the audit outside this container"
    } else {
        "run the audit as root"
    };
    let cause: String = format!(
        "which process listens on {}, and so which files it reads",
        addresses.join(", ")
    );
    (!addresses.is_empty()).then(|| Problem::new(cause, fix))
}

/// The kernel prints an address as 32-bit words in this machine's byte order.
fn parse_row(row: &str) -> Option<(SocketAddr, u64)> {
    let fields: Vec<&str> = row.split_whitespace().collect();
    if *fields.get(3)? != LISTENING {
        return None;
    }
    let (words, port) = fields[1].split_once(':')?;
    let mut bytes: Vec<u8> = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(
            u32::from_str_radix(words.get(start..start + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let address: IpAddr = match <[u8; 4]>::try_from(bytes.as_slice()) {
        Ok(short) => short.into(),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    let port: u16 = u16::from_str_radix(port, 16).ok()?;
    Some(((address, port).into(), fields.get(9)?.parse().ok()?))
}

fn dialled(bound: SocketAddr) -> SocketAddr {
    match bound.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, bound.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, bound.port()).into(),
        _ => bound,
    }
}

/// A standby may listen on a floating address that another machine has. The kernel takes an
/// address as its own source only if it is local. Nothing is sent.
fn is_own(address: SocketAddr) -> bool {
    let source = || {
        let socket = UdpSocket::bind(if address.is_ipv4() {
            "0.0.0.0:0"
        } else {
            "[::]:0"
        })?;
        socket.connect(address)?;
        socket.local_addr()
    };
    address.ip().is_loopback() || source().is_ok_and(|source| source.ip() == address.ip())
}
