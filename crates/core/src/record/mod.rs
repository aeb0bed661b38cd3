//! The one thing that is remembered about a certificate between passes.
//!
//! This is a stored format. Add fields with defaults; anything else needs a new [`VERSION`].

mod fallback;
mod renewal_info;
mod revocations;
mod roots;
mod serving;
mod sightings;

use serde::{Deserialize, Serialize};

pub use self::fallback::{Fallback, PairId, Withheld};
pub use self::renewal_info::{RenewalInfo, Suggestion};
pub use self::revocations::Revocations;
pub use self::roots::{Refusal, Roots};
pub(crate) use self::serving::CONFIRM_AFTER;
pub use self::serving::{HANDSHAKES_PER_ROUND, HANDSHAKES_TO_CONFIRM, Serving, Verdict};
pub use self::sightings::{Shows, Sighting};
use crate::Problem;
use crate::authority::{CaVersion, Seat, SourceId};
use crate::expiry::End;
use crate::facts::Reloaded;
use crate::pki::{Cert, CertSet, Fingerprint, fingerprints};
use crate::reason::Reason;
use crate::schedule::{acme_backoff, backoff, order_backoff};
use crate::spec::{About, Proof, ReloadId, Target};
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

/// How often in quick succession a trust target or a store had to be put right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repairs {
    pub part: Part,
    pub count: u32,
    pub last: Timestamp,
}

/// The reloads that follow one change of the stored content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    /// A digest of the content of each store that has it.
    pub contents: Vec<Fingerprint>,
    pub reason: Reason,
    /// When the present round of reloads became necessary.
    pub since: Timestamp,
    pub reloads: Vec<Progress>,
    pub acknowledged: bool,
    /// A rollout has ended, or an escalation has run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restarted: bool,
    pub last_reload: Option<Timestamp>,
    /// How often signals were repeated because the server stayed stale.
    pub repeats: u32,
    /// Empty until escalation begins.
    pub escalations: Vec<Progress>,
    /// What each of `reloads` and `escalations` is. An earlier release knew them by their place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reload_ids: Vec<ReloadId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub escalation_ids: Vec<ReloadId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    Pending,
    /// The application has never been seen, for this reason.
    Waiting(String),
    Done,
}

/// A thing that can fail, and is retried, on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    State,
    Source,
    Hook,
    Issuance,
    Trust(usize),
    Store(usize),
    /// Only in a record of version 2.
    Preflight,
    Reload(usize),
    Verify,
    Escalate(usize),
    /// Only in a record of version 3.
    Revocation,
}

impl Part {
    pub const STAGES: [&'static str; 8] = [
        "state",
        "source",
        "trust",
        "store",
        "reload",
        "verify",
        "escalate",
        "preflight",
    ];

    pub fn stage(self) -> &'static str {
        Self::STAGES[match self {
            Self::State => 0,
            Self::Source | Self::Hook | Self::Issuance | Self::Revocation => 1,
            Self::Trust(_) => 2,
            Self::Store(_) => 3,
            Self::Reload(_) => 4,
            Self::Verify => 5,
            Self::Escalate(_) => 6,
            Self::Preflight => 7,
        }]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fault {
    pub part: Part,
    #[serde(serialize_with = "Problem::with_its_kind")]
    pub problem: Problem,
    pub count: u32,
    pub since: Timestamp,
    pub last: Timestamp,
    /// `None` for a condition that is observed anew on every pass.
    pub retry_at: Option<Timestamp>,
    /// Set for a request that an outside issuer failed. Its pause outlasts a restart, and ends
    /// early only when this digest of the circumstances no longer holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub circumstances: Option<Fingerprint>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Delivery {
    /// Before any reload.
    pub(crate) fn new(contents: Vec<Fingerprint>, reason: Reason, now: Timestamp) -> Self {
        Self {
            contents,
            reason,
            since: now,
            reloads: Vec::new(),
            acknowledged: false,
            restarted: false,
            last_reload: None,
            repeats: 0,
            escalations: Vec::new(),
            reload_ids: Vec::new(),
            escalation_ids: Vec::new(),
        }
    }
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

    pub fn reloads_done(&self) -> bool {
        self.delivery.as_ref().is_some_and(|delivery| {
            delivery
                .reloads
                .iter()
                .all(|progress| *progress == Progress::Done)
        })
    }

    /// Whether the application, which has been seen, is still to be told of the last change.
    pub fn is_reload_due(&self) -> bool {
        self.delivery
            .as_ref()
            .is_some_and(|delivery| delivery.reloads.contains(&Progress::Pending))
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

    /// Why a reload waits for the application's first start, if one does.
    pub fn waiting_for(&self) -> Option<&str> {
        self.delivery
            .iter()
            .flat_map(|delivery| &delivery.reloads)
            .find_map(|progress| match progress {
                Progress::Waiting(cause) => Some(cause.as_str()),
                _ => None,
            })
    }

    pub fn fault(&self, part: Part) -> Option<&Fault> {
        self.faults.iter().find(|fault| fault.part == part)
    }

    pub fn clear(&mut self, part: Part) {
        self.faults.retain(|fault| fault.part != part);
    }

    /// Notes a failed attempt, and when the next may be made.
    pub fn fail(&mut self, part: Part, problem: Problem, now: Timestamp) {
        let problem: Problem = self.about.reword(problem);
        let (count, since) = self.fault(part).map_or((1, now), |fault| {
            (fault.count.saturating_add(1), fault.since)
        });
        let pause = backoff(count, &self.about.name, self.not_after(), now);
        self.clear(part);
        self.faults.push(Fault {
            part,
            problem,
            count,
            since,
            last: now,
            retry_at: now.checked_add(pause).ok(),
            circumstances: None,
        });
    }

    /// As [`Self::fail`], for a request that reached an outside issuer, which may count or bill it.
    pub fn fail_order(&mut self, problem: Problem, circumstances: Fingerprint, now: Timestamp) {
        let has_changed = |fault: &Fault| fault.circumstances.is_some_and(|it| it != circumstances);
        if self.fault(Part::Issuance).is_some_and(has_changed) {
            self.clear(Part::Issuance);
        }
        self.fail(Part::Issuance, problem, now);
        let not_after: Option<Timestamp> = self.not_after();
        if let Some(fault) = self.faults.last_mut() {
            let pause: SignedDuration =
                order_backoff(fault.count, &self.about.name, not_after, now);
            fault.retry_at = now.checked_add(pause).ok();
            fault.circumstances = Some(circumstances);
        }
    }

    /// As [`Self::fail_order`], with the longer pauses of an ACME CA.
    pub fn fail_acme_order(
        &mut self,
        problem: Problem,
        circumstances: Fingerprint,
        now: Timestamp,
    ) {
        let before = self
            .failed_orders
            .filter(|(then, _)| *then == circumstances);
        let count: u32 = before.map_or(1, |(_, count)| count.saturating_add(1));
        self.failed_orders = Some((circumstances, count));
        let pause: SignedDuration = acme_backoff(count, &self.about.name, self.not_after(), now);
        self.fail_order(problem, circumstances, now);
        if let Some(fault) = self.faults.last_mut() {
            fault.retry_at = now.checked_add(pause).ok();
        }
    }

    /// Notes a bad condition. Seeing the same one again changes nothing, so it causes no write.
    pub(crate) fn stand(&mut self, part: Part, problem: Problem, now: Timestamp) {
        let problem: Problem = self.about.reword(problem);
        let known = self.fault(part);
        if known.is_none_or(|fault| fault.problem != problem) {
            let since = known.map_or(now, |fault| fault.since);
            self.clear(part);
            self.faults.push(Fault {
                part,
                problem,
                count: 1,
                since,
                last: now,
                retry_at: None,
                circumstances: None,
            });
        }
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
        if !matches!(issued.reason, Reason::Due | Reason::Requested) {
            let recent = self
                .burst
                .filter(|(since, _)| issued.at.duration_since(*since) < MINUTE);
            self.burst = Some(recent.map_or((issued.at, 1), |(since, count)| (since, count + 1)));
        }
        self.issued = Some(issued);
        self.failed_orders = None;
        self.clear(Part::Issuance);
    }

    /// Notes that `roots` were added to a trust target, which is a repair if they had been there.
    pub fn note_trusted(&mut self, target: usize, roots: &[Cert], now: Timestamp) {
        let was_there = |root: &Cert| {
            self.stored
                .as_ref()
                .is_some_and(|stored| stored.bundle.contains(&root.fingerprint()))
        };
        if roots.iter().any(was_there) {
            self.note_repair(Part::Trust(target), now);
        }
    }

    pub fn note_repair(&mut self, part: Part, now: Timestamp) {
        let count = self
            .repairs
            .iter()
            .find(|repairs| repairs.part == part)
            .map_or(0, |repairs| repairs.count);
        self.repairs.retain(|repairs| repairs.part != part);
        self.repairs.push(Repairs {
            part,
            count: count.saturating_add(1),
            last: now,
        });
    }

    /// Notes how a reload or an escalation for the delivery with these `contents` went.
    pub fn reloaded(
        &mut self,
        part: Part,
        contents: &[Fingerprint],
        outcome: Result<Reloaded, Problem>,
        now: Timestamp,
    ) {
        let Some(delivery) = self
            .delivery
            .as_mut()
            .filter(|delivery| delivery.contents == contents)
        else {
            return;
        };
        let progress = match part {
            Part::Reload(index) => delivery.reloads.get_mut(index),
            Part::Escalate(index) => delivery.escalations.get_mut(index),
            _ => None,
        };
        let Some(progress) = progress else { return };
        match outcome {
            Ok(outcome @ (Reloaded::Done | Reloaded::Restarted)) => {
                if let (Progress::Pending, Some(serving)) = (&progress, &mut self.serving) {
                    serving.doubt(now);
                }
                *progress = Progress::Done;
                delivery.acknowledged = true;
                delivery.restarted |=
                    outcome == Reloaded::Restarted || matches!(part, Part::Escalate(_));
                delivery.last_reload = Some(now);
                self.application_seen = true;
            }
            Ok(Reloaded::Begun(_)) => {
                *progress = Progress::Pending;
                delivery.last_reload = Some(now);
                self.application_seen = true;
            }
            Ok(Reloaded::Held(problem)) => {
                *progress = Progress::Pending;
                return self.stand(part, problem, now);
            }
            Ok(Reloaded::Nudged) => (*progress, delivery.last_reload) = (Progress::Done, Some(now)),
            Ok(Reloaded::Requested | Reloaded::Skipped) => *progress = Progress::Done,
            // What held a rollout is gone. A failure stands until the reload succeeds.
            Ok(Reloaded::Later(_)) => {
                return self
                    .faults
                    .retain(|fault| fault.part != part || fault.retry_at.is_some());
            }
            Ok(Reloaded::Absent(problem)) if !self.application_seen => {
                *progress = Progress::Waiting(problem.cause)
            }
            Ok(Reloaded::Absent(problem)) | Err(problem) => {
                *progress = Progress::Pending;
                return self.fail(part, problem, now);
            }
        }
        self.clear(part);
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
