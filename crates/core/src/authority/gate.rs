//! The gates between the stages: pure folds over the consumers' records.

use serde::Serialize;

use super::{Authority, Policy, Root, Stage};
use crate::Problem;
use crate::pki::Fingerprint;
use crate::record::{Part, Record};
use crate::spec::Proof;
use crate::time::{SignedDuration, Timestamp, TimestampExt};

/// How long `Spreading` waits for a consumer that lags.
const PATIENCE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// It quotes the consumer's own words.
const MAX_LACKS: usize = 600;

pub struct Consumer {
    pub id: String,
    pub record: Result<Record, Problem>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Blocker {
    pub id: String,
    pub name: String,
    pub lacks: String,
    /// When it stops mattering.
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Begin,
    /// Pass the gate. If the outlook still has blockers, time has run out for them.
    Advance,
    /// Store this as `clear_since`.
    Settle(Option<Timestamp>),
    Wait(Timestamp),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outlook {
    pub next: Move,
    pub blockers: Vec<Blocker>,
    pub policy: Policy,
}

/// Takes the consumers one by one, so that none has to be kept. They must be listed after the CA
/// was read.
pub struct Gate<'a> {
    authority: &'a Authority,
    now: Timestamp,
    policy: Policy,
    blockers: Vec<Blocker>,
}

impl<'a> Gate<'a> {
    /// The consumers' own policies are merged into `policy`.
    pub fn new(authority: &'a Authority, policy: Policy, now: Timestamp) -> Self {
        Self {
            authority,
            now,
            policy,
            blockers: Vec::new(),
        }
    }

    pub fn add(&mut self, Consumer { id, record }: &Consumer) {
        if let Ok(Record {
            about,
            retired: false,
            ..
        }) = record
        {
            self.policy = self.policy.merge(about.ca);
        }
        let Some(next) = &self.authority.next else {
            return;
        };
        let (old, deadline) = (
            self.authority.current.certificate.fingerprint(),
            self.deadline(next),
        );
        let (name, lack) = match record {
            Err(problem) => (
                id,
                Some((format!("a readable record ({})", problem.cause), deadline)),
            ),
            Ok(record) if self.authority.stage == Stage::Spreading => (
                &record.about.name,
                lacks_root(record, next.certificate.fingerprint(), deadline, self.now),
            ),
            Ok(record) => (
                &record.about.name,
                may_present(record, old, deadline, self.now),
            ),
        };
        let blocker = |(lacks, until): (String, Timestamp)| Blocker {
            id: id.clone(),
            name: name.clone(),
            lacks: lacks.chars().take(MAX_LACKS).collect(),
            until,
        };
        self.blockers.extend(lack.map(blocker));
    }

    pub fn outlook(self) -> Outlook {
        let (due, now) = (self.authority.current.rotates_at(), self.now);
        let next = match &self.authority.next {
            None if due <= now => Move::Begin,
            None => Move::Wait(due),
            Some(next) => self.during_rotation(next),
        };
        Outlook {
            next,
            blockers: self.blockers,
            policy: self.policy,
        }
    }

    fn during_rotation(&self, next: &Root) -> Move {
        let (deadline, now) = (self.deadline(next), self.now);
        let settled = |since: Timestamp| {
            since
                .plus(self.policy.settle())
                .min(deadline)
                .min(next.rotates_at())
        };
        match (
            self.blockers.iter().map(|blocker| blocker.until).min(),
            self.authority.clear_since,
        ) {
            _ if now >= deadline => Move::Advance,
            (Some(_), Some(_)) => Move::Settle(None),
            (Some(first), None) => Move::Wait(first),
            (None, Some(since)) if since > now => Move::Settle(Some(now)),
            (None, Some(since)) if now >= settled(since) => Move::Advance,
            (None, Some(since)) => Move::Wait(settled(since)),
            (None, None) => Move::Settle(Some(now)),
        }
    }

    fn deadline(&self, next: &Root) -> Timestamp {
        let Authority {
            current,
            stage,
            since,
            ..
        } = self.authority;
        let end = current.certificate.not_after();
        // Half of the time that is left stays for reissuing.
        let left = end.min(next.rotates_at()).duration_since(*since);
        if *stage == Stage::Spreading {
            since.plus(PATIENCE.min(left / 2))
        } else {
            end
        }
    }
}

impl Record {
    /// When its leaf has been expired for so long that its keeper is taken for gone.
    pub fn abandoned_at(&self) -> Timestamp {
        self.not_after()
            .map_or(Timestamp::MAX, |end| end.plus(PATIENCE))
    }
}

/// The gate of `Spreading`.
fn lacks_root(
    record: &Record,
    root: Fingerprint,
    deadline: Timestamp,
    now: Timestamp,
) -> Option<(String, Timestamp)> {
    let abandoned = record.abandoned_at();
    if record.authority.is_none()
        || record.retired
        || record.in_effect.contains(&root)
        || now >= abandoned
    {
        return None;
    }
    let is_stored = record
        .stored
        .as_ref()
        .is_some_and(|stored| stored.bundle.contains(&root));
    let lacks = if is_stored {
        unproven(record, "the new root")
    } else {
        not_stored(record, "the new root")
    };
    Some((lacks, deadline.min(abandoned)))
}

/// The gate of `Reissuing`.
fn may_present(
    record: &Record,
    root: Fingerprint,
    deadline: Timestamp,
    now: Timestamp,
) -> Option<(String, Timestamp)> {
    if record.lost && now < deadline {
        return Some(("a record of its leaves, which was lost".into(), deadline));
    }
    let claim = record
        .claims
        .iter()
        .find(|claim| claim.root == root && claim.until > now)?;
    let lacks = match &record.stored {
        _ if record.retired => "a keeper: its last leaf is being waited out".into(),
        Some(stored) if stored.root != Some(root) => unproven(record, "its new leaf"),
        _ => not_stored(record, "a leaf under the new root"),
    };
    Some((lacks, claim.until))
}

fn not_stored(record: &Record, what: &str) -> String {
    match record.faults.iter().find(|fault| {
        !matches!(
            fault.part,
            Part::Reload(_) | Part::Verify | Part::Escalate(_)
        )
    }) {
        Some(fault) => format!("{what} ({})", fault.problem.cause),
        None => what.into(),
    }
}

fn unproven(record: &Record, what: &str) -> String {
    let lagging = || Some(record.serving.as_ref()?.lagging.first()?.as_str());
    let cause = record
        .faults
        .first()
        .map(|fault| fault.problem.cause.as_str())
        .or(record.waiting_for())
        .or_else(lagging);
    let lacks = match record.about.min_proof {
        _ if !record.reloads_done() => format!("a reload with {what}"),
        Proof::Verified if record.about.verify.is_empty() => {
            format!("proof that it uses {what}: add `verify`, or lower `minProof`")
        }
        Proof::Verified => format!("a handshake that shows it loaded {what}"),
        Proof::Acknowledged | Proof::Assumed => format!("an acknowledged reload with {what}"),
    };
    cause.map_or_else(|| lacks.clone(), |cause| format!("{lacks} ({cause})"))
}
