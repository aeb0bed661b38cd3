//! The one thing that is remembered about a certificate between passes.
//!
//! This is a stored format. Add fields with defaults; anything else needs a new [`VERSION`].

mod delivery;
mod fallback;
mod faults;
mod renewal_info;
mod revocations;
mod roots;
mod serving;
mod sightings;

use serde::{Deserialize, Serialize};

pub use self::delivery::{Delivery, Progress};
pub use self::fallback::{Fallback, PairId, Withheld};
pub use self::faults::{Fault, Part, Repairs};
pub use self::renewal_info::{RenewalInfo, Suggestion};
pub use self::revocations::Revocations;
pub use self::roots::{Refusal, Roots};
pub(crate) use self::serving::CONFIRM_AFTER;
pub use self::serving::{HANDSHAKES_PER_ROUND, HANDSHAKES_TO_CONFIRM, Serving, Verdict};
pub use self::sightings::{Shows, Sighting};
use crate::Problem;
use crate::authority::{CaVersion, Seat, SourceId};
use crate::expiry::End;
use crate::pki::{Cert, CertSet, Fingerprint, fingerprints};
use crate::reason::Reason;
use crate::spec::{About, Proof, Target};
use crate::time::{MINUTE, SignedDuration, Timestamp};

/// The highest that is known. Later versions only add variants; see [`Record::version`].
pub const VERSION: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub about: About,
    /// Nothing keeps this certificate any more. Only its holds still count.
    pub retired: bool,
    /// An earlier record is gone or unreadable, so its holds are unknown.
    pub lost: bool,
    /// The state of the built-in CA that this consumer last saw.
    pub authority: Option<CaVersion>,
    /// Its CA, where that is not simply the built-in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seat: Option<Box<Seat>>,
    pub renewals_asked: u64,
    pub renewals_done: u64,
    /// The values of the stores' renewal requests that have been counted.
    #[serde(default)]
    pub renewal_requests: Vec<Option<Fingerprint>>,
    /// The hub's count of its requests for a renewal, as it was last heard.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub hub_renewals: u64,
    /// The last check that the hub asked for, once it has been made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hub_check: Option<Fingerprint>,
    /// The latest issuance, noted before it is stored.
    pub issued: Option<Issued>,
    /// The request that an outside issuer has, noted before it is sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Pending>,
    /// How many orders in a row an ACME CA has failed, in these circumstances. A fault counts
    /// those that never reached the CA too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_orders: Option<(Fingerprint, u32)>,
    /// When the recent unscheduled issuances began, and how many there were.
    pub burst: Option<(Timestamp, u32)>,
    pub stored: Option<Stored>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal_info: Option<Box<RenewalInfo>>,
    #[serde(default, skip_serializing_if = "Revocations::is_empty")]
    pub revocations: Revocations,
    /// The last pair that worked before the stored one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Fallback>,
    /// The leaf that `rollback` asks to leave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback_asked: Option<Fingerprint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Box<Withheld>>,
    /// When a store was found with a leaf of another built-in CA. It stays until the next renewal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_over: Option<(Timestamp, Problem)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub store_warnings: Vec<Problem>,
    #[serde(rename = "claims")]
    pub holds: Vec<RootHold>,
    /// The roots that were put in trust targets, and so may be taken out again.
    pub placed: Vec<Placed>,
    /// The roots that the application and every trust target are known to have.
    pub in_effect: Vec<Fingerprint>,
    #[serde(default)]
    pub repairs: Vec<Repairs>,
    pub delivery: Option<Delivery>,
    pub serving: Option<Serving>,
    /// From the last look, if its targets are discovered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sightings: Option<Vec<Sighting>>,
    #[serde(default, skip_serializing_if = "Roots::is_empty")]
    pub roots: Roots,
    /// When a sidecar asked for its turn to reload, or a host to escalate. `None` gives the turn back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn_asked: Option<Timestamp>,
    /// The application has been seen running, so from now on its absence is a fault.
    pub application_seen: bool,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issued {
    pub leaf: Fingerprint,
    pub at: Timestamp,
    pub lifetime_asked: Option<SignedDuration>,
    /// The value of `renewals_asked` that this issuance answers.
    pub answers: u64,
    pub reason: Reason,
    /// What an outside issuer was asked for. It may have granted something else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Fingerprint>,
    /// The roots that it gave with the leaf.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roots: Vec<Fingerprint>,
    /// The pinned root that vouched for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Fingerprint>,
}

/// Its key is in a [`crate::order::SavedOrder`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub ticket: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// What the issuer last said that it waits for.
    pub awaiting: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    pub leaf: Fingerprint,
    /// As in [`PairId`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<Fingerprint>,
    pub root: Option<Fingerprint>,
    pub bundle: Vec<Fingerprint>,
    pub names: Vec<String>,
    #[serde(default)]
    pub key_kind: String,
    pub issued_at: Timestamp,
    pub lifetime_asked: Option<SignedDuration>,
    /// The earliest end in the chain.
    pub not_after: Timestamp,
    /// `None` if someone else renews it, or if a new leaf would last no longer.
    pub renew_at: Option<Timestamp>,
    pub warning: Option<Problem>,
    /// Its server accepted it before it was stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tried: bool,
    /// Every `verify` target has served it, or with none, every reload has run for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_worked: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ends: Vec<End>,
}

/// A leaf under `root` may be presented until `until`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RootHold {
    pub root: Fingerprint,
    pub until: Timestamp,
    /// The root itself, unless the built-in CA keeps it: its supplier may overwrite the only copy.
    pub certificate: Option<Cert>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placed {
    pub root: Fingerprint,
    /// Since when every trust target has held it.
    pub everywhere_since: Option<Timestamp>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Record {
    /// The lowest format version that holds it, so that an earlier release reads all that it can.
    pub fn version(&self) -> u32 {
        let has_old_targets: bool = self.about.verify.iter().all(Target::fits_version_1);
        let has_old_faults: bool = self.fault(Part::Preflight).is_none();
        if self.fault(Part::Revocation).is_some() {
            3
        } else if has_old_targets && has_old_faults {
            1
        } else {
            2
        }
    }

    /// The CA whose consumer it is, among those in its state store.
    pub fn ca(&self) -> Option<SourceId> {
        match &self.seat {
            Some(seat) => Some(seat.ca),
            None if self.about.is_of_hub() => {
                let is_own: bool = self.about.remote.is_none();
                (is_own && !self.holds.is_empty()).then(SourceId::of_hub)
            }
            None => self.authority.as_ref().map(|_| SourceId::BuiltIn),
        }
    }

    /// Whether it has this root stored, or a leaf under it.
    pub fn uses(&self, root: Fingerprint) -> bool {
        let is_stored: bool = self.stored.iter().any(|it| it.bundle.contains(&root));
        is_stored || self.holds.iter().any(|hold| hold.root == root)
    }

    /// Where nothing is stored, the first that it holds.
    pub fn root_of_leaf(&self) -> Option<Fingerprint> {
        match &self.stored {
            Some(stored) => stored.root,
            None => self.holds.first().map(|hold| hold.root),
        }
    }

    /// If someone else's CA signed the stored leaf at certwheel's request.
    pub fn root_of_issued_leaf(&self) -> Option<&Cert> {
        let stored = self
            .stored
            .as_ref()
            .filter(|it| it.lifetime_asked.is_some())?;
        let hold = self
            .holds
            .iter()
            .find(|hold| Some(hold.root) == stored.root)?;
        hold.certificate.as_ref()
    }

    pub fn proof(&self) -> Option<Proof> {
        self.stored.as_ref().map(|stored| match self.verdict() {
            Some(Verdict::Verified) => Proof::Verified,
            None if stored.is_tried && self.about.verify.is_empty() => Proof::Verified,
            _ if self
                .delivery
                .as_ref()
                .is_some_and(|delivery| delivery.acknowledged) =>
            {
                Proof::Acknowledged
            }
            _ => Proof::Assumed,
        })
    }

    pub fn not_after(&self) -> Option<Timestamp> {
        self.stored.as_ref().map(|stored| stored.not_after)
    }

    pub fn stored_leaf(&self) -> Option<Fingerprint> {
        self.stored.as_ref().map(|stored| stored.leaf)
    }

    pub fn issued_leaf(&self) -> Option<Fingerprint> {
        self.issued.as_ref().map(|issued| issued.leaf)
    }

    /// The latest issuance, if it gave this leaf.
    pub(crate) fn issuance_of(&self, leaf: &Cert) -> Option<&Issued> {
        self.issued
            .as_ref()
            .filter(|issued| issued.leaf == leaf.fingerprint())
    }

    /// Until when any of its leaves may be presented.
    pub(crate) fn last_hold(&self) -> Option<Timestamp> {
        self.holds.iter().map(|hold| hold.until).max()
    }

    /// Whether it differs from `saved` only in having seen a later state of the same CA. No gate
    /// opens for want of that, so new roots can be stored with no save before.
    pub fn is_only_ahead_of(&self, saved: &Self) -> bool {
        let lineage = |record: &Self| record.authority.as_ref().map(|seen| seen.lineage);
        let as_saved = Self {
            authority: saved.authority.clone(),
            ..self.clone()
        };
        lineage(self) == lineage(saved) && as_saved == *saved
    }

    /// Whether its leaf and its roots are the stored ones.
    pub fn has_stored(&self, set: &CertSet) -> bool {
        let is_same = |stored: &Stored| {
            stored.leaf == set.pair.leaf().fingerprint()
                && stored.bundle == fingerprints(&set.bundle)
        };
        self.stored.as_ref().is_some_and(is_same)
    }

    /// The verdict on the leaf that is stored now.
    pub fn verdict(&self) -> Option<Verdict> {
        let leaf = self.stored.as_ref()?.leaf;
        self.serving
            .as_ref()
            .filter(|serving| serving.leaf == leaf)
            .map(|serving| serving.verdict)
    }

    /// Whether a server was seen with another leaf or chain than the stored, or without a root.
    pub fn is_stale(&self) -> bool {
        self.verdict() == Some(Verdict::Stale) || !self.roots.refusals.is_empty()
    }

    /// The warnings that stand.
    pub fn warnings(&self) -> Vec<Problem> {
        let mut all: Vec<Problem> = Vec::new();
        all.extend(self.stored.as_ref().and_then(|it| it.warning.clone()));
        all.extend(self.roots.warning.clone());
        all.extend(self.withheld.as_ref().and_then(|it| it.warning()));
        all.extend(self.taken_over.clone().map(|(_, problem)| problem));
        all.extend_from_slice(&self.store_warnings);
        all.extend(self.renewal_info.iter().flat_map(|it| it.warnings()));
        all.extend(self.revocations.warning());
        all
    }

    pub fn ends(&self) -> &[End] {
        self.stored.as_ref().map_or(&[], |stored| &stored.ends)
    }

    pub fn hold_root(&mut self, root: Fingerprint, until: Timestamp) {
        match self.holds.iter_mut().find(|hold| hold.root == root) {
            Some(hold) => hold.until = hold.until.max(until),
            None => self.holds.push(RootHold {
                root,
                until,
                certificate: None,
            }),
        }
    }

    /// Notes a new leaf before anything stores it.
    pub fn note_issued(&mut self, issued: Issued) {
        if issued.reason.is_unscheduled() {
            let recent = self
                .burst
                .filter(|(since, _)| issued.at.duration_since(*since) < MINUTE);
            self.burst = Some(recent.map_or((issued.at, 1), |(since, count)| (since, count + 1)));
        }
        self.issued = Some(issued);
        self.failed_orders = None;
        self.clear(Part::Issuance);
    }

    /// After the clock is set back, nothing that has already happened may lie in the future.
    pub(crate) fn rewind(&mut self, now: Timestamp) {
        let rewind = |moment: &mut Timestamp| *moment = now.min(*moment);
        for fault in self.faults.iter_mut().filter(|fault| fault.last > now) {
            (fault.since, fault.last, fault.retry_at) =
                (fault.since.min(now), now, fault.retry_at.map(|_| now));
        }
        self.repairs
            .iter_mut()
            .for_each(|repairs| rewind(&mut repairs.last));
        self.burst.iter_mut().for_each(|(since, _)| rewind(since));
        self.placed
            .iter_mut()
            .filter_map(|placed| placed.everywhere_since.as_mut())
            .for_each(rewind);
        self.roots.since.iter_mut().for_each(rewind);
        self.turn_asked.iter_mut().for_each(rewind);
        for refusal in &mut self.roots.refusals {
            rewind(&mut refusal.since);
        }
        if let Some(delivery) = &mut self.delivery {
            delivery
                .last_reload
                .iter_mut()
                .chain([&mut delivery.since])
                .for_each(rewind);
        }
        if let Some(serving) = &mut self.serving {
            serving
                .escalated_at
                .iter_mut()
                .chain([&mut serving.since])
                .for_each(rewind);
        }
    }
}
