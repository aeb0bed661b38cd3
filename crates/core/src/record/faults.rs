//! What fails, when it is tried again, and what keeps needing repair.

use serde::{Deserialize, Serialize};

use super::Record;
use crate::Problem;
use crate::pki::{Cert, Fingerprint};
use crate::schedule::{acme_backoff, backoff, order_backoff};
use crate::time::{SignedDuration, Timestamp};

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

/// How often in quick succession a trust target or a store had to be put right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repairs {
    pub part: Part,
    pub count: u32,
    pub last: Timestamp,
}

impl Record {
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
}
