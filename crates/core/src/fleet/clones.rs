//! Noticing that two machines use one host's key.

use serde::{Deserialize, Serialize};

use crate::pki::Fingerprint;
use crate::time::{MINUTE, Timestamp, TimestampExt};

const REMEMBERED: usize = 8;

/// Where a call comes from, in the host's own words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// Differs for another installation, and for a copy of the state folder.
    pub disk: Fingerprint,
    /// Differs after each start, and so also between two copies of a whole disk.
    pub boot: Fingerprint,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Machines {
    /// The latest last.
    heard: Vec<Machine>,
    /// Until then, a leaf may be in use on a machine that does not report.
    pub cloned_until: Option<Timestamp>,
}

impl Machines {
    pub fn is_latest(&self, machine: &Machine) -> bool {
        self.heard.last() == Some(machine)
    }

    /// A reboot brings a new machine, but never an earlier one back. `valid_until` is the end of
    /// the host's last leaf.
    pub fn hear(&mut self, machine: Machine, valid_until: Option<Timestamp>, now: Timestamp) {
        if self.is_latest(&machine) {
            return;
        }
        let has_leaves: bool = valid_until.is_some_and(|end| now < end);
        let is_copy: bool = self.heard.last().is_some_and(|it| it.disk != machine.disk);
        if self.heard.contains(&machine) || (is_copy && has_leaves) {
            self.cloned_until = valid_until.max(Some(now.plus(MINUTE * 2)));
        }
        self.heard.retain(|other| *other != machine);
        self.heard.push(machine);
        if self.heard.len() > REMEMBERED {
            self.heard.remove(0);
        }
    }
}
