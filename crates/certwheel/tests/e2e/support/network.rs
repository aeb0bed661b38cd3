//! A network of the test's own, in which the well-known ports are free and nothing leads out.

use std::fs::{self, File};
use std::os::fd::AsFd;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Running, Site};

/// Until it is dropped, the calling thread is in it, with every thread and process that it starts.
pub struct Network {
    before: File,
}

impl Network {
    pub fn enter(site: &Site) -> Self {
        let before = File::open("/proc/thread-self/ns/net").unwrap();
        let holder = site.start("unshare --net sh -c 'echo made; exec sleep infinity'");
        holder.wait_for_log("made");
        let path = format!("/proc/{}/ns/net", holder.pid().as_raw_pid());
        enter(&File::open(path).unwrap());
        site.sh("ip link set lo up").ok();
        // So the system's resolver is the test's own BIND.
        let config = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        for server in config
            .lines()
            .filter_map(|it| it.strip_prefix("nameserver"))
        {
            site.sh(&format!("ip address add {} dev lo", server.trim()));
        }
        Self { before }
    }
}

fn enter(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

impl Drop for Network {
    fn drop(&mut self) {
        enter(&self.before);
    }
}

/// A machine with a network of its own, plugged into a bridge of the calling thread's.
pub struct Machine {
    holder: Running,
}

impl Machine {
    /// `address` has the length of its prefix.
    pub fn plug(site: &Site, bridge: &str, address: &str) -> Self {
        let holder = site.start("unshare --net sh -c 'echo made; exec sleep infinity'");
        holder.wait_for_log("made");
        let pid = holder.pid().as_raw_pid();
        let cable = format!("host{pid}");
        site.sh(&format!(
            "ip link add {cable} type veth peer name eth0 netns {pid} && ip link set {cable} master {bridge} up"
        ))
        .ok();
        let machine = Self { holder };
        let script = format!(
            "ip link set lo up && ip address add {address} dev eth0 && ip link set eth0 up"
        );
        site.sh(&machine.on(&format!("sh -c '{script}'"))).ok();
        machine
    }

    /// The same command line, to be run there.
    pub fn on(&self, line: &str) -> String {
        format!(
            "nsenter --net --target {} {line}",
            self.holder.pid().as_raw_pid()
        )
    }
}
