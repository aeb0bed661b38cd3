//! One host, as its hub knows it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::clones::Machines;
use super::{Machine, Title};
use crate::order::Checked;
use crate::pki::Fingerprint;
use crate::record::Record;
use crate::text::quote;
use crate::time::{DAY, SignedDuration, Timestamp, TimestampExt};
use crate::{Problem, ProblemKind};

pub const MAX_CERTIFICATES: usize = 100;
const MAX_ID: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Host {
    pub name: String,
    pub is_device: bool,
    /// Empty for a hub that is no controller.
    pub authority: String,
    /// The digest of its public key. `None` once it is forgotten, and for a device.
    pub key: Option<Fingerprint>,
    /// The patterns that its invitation gave it.
    pub names: Vec<String>,
    pub max_lifetime: SignedDuration,
    /// The digest of the one by which it joined.
    pub invitation: Option<Fingerprint>,
    /// Until then an invitation could bring a forgotten key back, so this must stay.
    pub(super) invited_until: Option<Timestamp>,
    /// When it last joined or was forgotten.
    pub(super) changed_hands_at: Option<Timestamp>,
    /// The last end of a leaf that was signed for it.
    pub valid_until: Option<Timestamp>,
    /// What the hub knew was lost, so until then it may have a leaf under any root.
    pub unknown_until: Option<Timestamp>,
    /// As `unknown_until`, before anything has set a limit to it.
    #[serde(skip)]
    pub is_lost: bool,
    /// The leaves of keys that it has no more, by their roots.
    pub(super) former_leaves: BTreeMap<Fingerprint, Timestamp>,
    pub(super) machines: Machines,
    /// Where its last report came from.
    pub address: Option<IpAddr>,
    /// By the id of the record on the host.
    pub certificates: BTreeMap<String, Entry>,
}

/// One of its certificates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Entry {
    /// As the host last reported it, so it may say anything.
    pub record: Record,
    /// The last end of a leaf under each root. The hub writes these itself, as it signs.
    pub holds: BTreeMap<Fingerprint, Timestamp>,
    pub last_signed: Option<Fingerprint>,
    /// The longest that a leaf has had.
    pub lifetime: SignedDuration,
    /// When it last called with news, or gave a sign of life.
    pub heard_at: Option<Timestamp>,
    /// Only `--once` keeps it.
    pub is_once: bool,
    /// Counts the hub's requests.
    pub renewals: u64,
    /// The request for a turn that has been granted.
    pub turn: Option<Timestamp>,
    /// Names the check of its server that the hub last asked for, before another member's turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Fingerprint>,
    /// Of a device: the roots that came with each leaf, by its end.
    pub(super) given_roots: Vec<(Timestamp, Vec<Fingerprint>)>,
}

impl Host {
    pub fn new(title: Title) -> Self {
        Self {
            name: title.name,
            is_device: title.is_device,
            ..Self::default()
        }
    }

    /// Stands in for one whose document is damaged or gone.
    pub fn lost(title: Title) -> Self {
        Self {
            is_lost: true,
            ..Self::new(title)
        }
    }

    pub fn title(&self) -> Title {
        Title {
            is_device: self.is_device,
            name: self.name.clone(),
        }
    }

    /// Until when, if it may still have a valid leaf.
    pub fn leaves_until(&self, now: Timestamp) -> Option<Timestamp> {
        let last_end: Option<Timestamp> = self.valid_until.max(self.unknown_until);
        last_end.filter(|end| now < *end)
    }

    pub fn has_leaves(&self, now: Timestamp) -> bool {
        self.leaves_until(now).is_some()
    }

    /// Until when, if two machines use its key.
    pub fn cloned_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.machines.cloned_until.filter(|until| now < *until)
    }

    pub fn clone_warning(&self, now: Timestamp) -> Option<Problem> {
        self.cloned_until(now)?;
        Some(Problem::new(
            format!(
                "two machines use the key of {}, as after cloning or moving a disk",
                self.title()
            ),
            "invite each machine anew, under a name of its own, and have it join",
        ))
    }

    /// Whether another machine has called since this one, and may be its clone.
    pub fn is_challenged(&self, machine: &Machine, now: Timestamp) -> bool {
        !self.machines.is_latest(machine) && self.cloned_until(now).is_none()
    }

    pub fn hear(&mut self, machine: Machine, now: Timestamp) {
        self.machines.hear(machine, self.valid_until, now);
    }

    /// Makes a lost one fit to be stored. No leaf lasts longer than `longest`.
    pub fn presume_leaves(&mut self, longest: SignedDuration, now: Timestamp) {
        if std::mem::take(&mut self.is_lost) {
            self.unknown_until = Some(now.plus(longest));
        }
    }

    /// Its key is refused from now on. Nobody will report on its leaves, so they hold to their ends.
    pub fn shut_out(&mut self, now: Timestamp) {
        self.drop_key(now);
        self.certificates.clear();
    }

    /// Its certificates stay, and go on holding `Spreading`. Whoever has that key may keep its leaves.
    pub(super) fn drop_key(&mut self, now: Timestamp) {
        for entry in self.certificates.values() {
            let reported = entry.record.holds.iter().map(|it| (it.root, it.until));
            for (root, until) in entry.holds.clone().into_iter().chain(reported) {
                hold(&mut self.former_leaves, root, until);
            }
        }
        self.former_leaves.retain(|_, until| now < *until);
        self.key = None;
        self.machines = Machines::default();
        self.changed_hands_at = self.changed_hands_at.max(Some(now));
    }

    /// It is made if need be.
    pub fn entry(&mut self, id: &str) -> Result<&mut Entry, Problem> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
        if !(1..=MAX_ID).contains(&id.len()) || !id.bytes().all(is_allowed) {
            let cause: String = format!("{} is no id of a certificate", quote(id));
            return Err(Problem::new(cause, "send what certwheel sends"));
        }
        if !self.certificates.contains_key(id) && self.certificates.len() >= MAX_CERTIFICATES {
            let problem = Problem::new(
                format!("{} has the limit of 100 certificates", self.title()),
                "forget some on the hub, or join a second state folder as another host",
            );
            return Err(problem.of_kind(ProblemKind::Forbidden));
        }
        Ok(self.certificates.entry(id.into()).or_default())
    }

    /// Comes before the host gets the leaf.
    pub fn note_signed(&mut self, id: &str, leaf: &Checked, now: Timestamp) -> Result<(), Problem> {
        let entry: &mut Entry = self.entry(id)?;
        if let Some(root) = leaf.root {
            hold(&mut entry.holds, root, leaf.not_after);
        }
        entry.last_signed = Some(leaf.chain[0].fingerprint());
        entry.lifetime = entry.lifetime.max(leaf.not_after.duration_since(now));
        entry.record.retired = false;
        entry.heard_at = Some(now);
        self.valid_until = self.valid_until.max(Some(leaf.not_after));
        Ok(())
    }

    /// The hub's hold on a root ends once the host has its last leaf, and has let go of that root.
    pub fn note_report(
        &mut self,
        id: &str,
        mut record: Record,
        now: Timestamp,
    ) -> Result<(), Problem> {
        let is_cloned: bool = self.cloned_until(now).is_some();
        let last_end: Timestamp = now.plus(self.max_lifetime);
        let entry: &mut Entry = self.entry(id)?;
        for hold in &mut record.holds {
            hold.until = hold.until.min(last_end);
            hold.certificate = None;
        }
        let stored: Option<Fingerprint> = record.stored_leaf();
        let is_up_to_date: bool = stored.is_some() && stored == entry.last_signed;
        if is_up_to_date && !is_cloned && !record.lost && !record.retired {
            let is_held = |root: &Fingerprint| record.holds.iter().any(|it| it.root == *root);
            entry.holds.retain(|root, _| is_held(root));
        }
        entry.turn = entry.turn.filter(|turn| Some(*turn) == record.turn_asked);
        entry.record = record;
        // After a restore, the hub may never have heard of its leaf.
        let reported: Option<Timestamp> = entry.record.not_after().map(|end| end.min(last_end));
        self.valid_until = self.valid_until.max(reported);
        Ok(())
    }

    /// Whether [`Self::sweep`] has anything to do.
    pub fn is_untidy(&self, now: Timestamp) -> bool {
        let mut swept: Self = self.clone();
        swept.sweep(now) || swept != *self
    }

    /// Drops what no gate and no person needs any more. Returns whether the host itself is such.
    pub fn sweep(&mut self, now: Timestamp) -> bool {
        let is_device: bool = self.is_device;
        let is_spent = |entry: &Entry| {
            let is_abandoned: bool = is_device && now >= entry.record.abandoned_at();
            (entry.record.retired || is_abandoned) && entry.last_hold().is_none_or(|end| end <= now)
        };
        self.certificates.retain(|_, entry| !is_spent(entry));
        // An object that has lost its status does not tell when.
        if self.unknown_until == Some(Timestamp::MAX) {
            self.unknown_until = Some(now.plus(self.max_lifetime));
        }
        self.former_leaves.retain(|_, until| now < *until);
        let is_remembered = |until: Timestamp| now < until.plus(DAY);
        self.key.is_none()
            && self.certificates.is_empty()
            && !self.is_lost
            && !self.has_leaves(now)
            && !self.invited_until.is_some_and(is_remembered)
    }
}

impl Entry {
    fn last_hold(&self) -> Option<Timestamp> {
        let noted: Option<Timestamp> = self.holds.values().copied().max();
        noted.max(self.record.last_hold())
    }
}

fn hold(holds: &mut BTreeMap<Fingerprint, Timestamp>, root: Fingerprint, until: Timestamp) {
    let end: &mut Timestamp = holds.entry(root).or_insert(until);
    *end = until.max(*end);
}
