//! The gates between the stages: pure folds over the consumers' records.

use serde::Serialize;

use super::{Authority, Policy, Root, Stage};
use crate::Problem;
use crate::pki::{Cert, Fingerprint, RootName};
use crate::reason::Reason;
use crate::record::{Part, Record, Verdict};
use crate::spec::{Advice, Proof};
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
    /// Until when a consumer that is known to refuse the new root holds `Spreading`.
    refused_until: Option<Timestamp>,
}

impl<'a> Gate<'a> {
    /// The consumers' own policies are merged into `policy`.
    pub fn new(authority: &'a Authority, policy: Policy, now: Timestamp) -> Self {
        Self {
            authority,
            now,
            policy,
            blockers: Vec::new(),
            refused_until: None,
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
        let old: Fingerprint = self.authority.current.certificate.fingerprint();
        let deadline: Timestamp = self.deadline(next);
        let (name, lack) = match record {
            Err(problem) => (
                id,
                Some((format!("a readable record ({})", problem.cause), deadline)),
            ),
            Ok(record) if record.lost && !record.retired && self.now < deadline => {
                let name: &String = if record.about.name.is_empty() {
                    id
                } else {
                    &record.about.name
                };
                let lacks: &str = "a record: its own was lost, or was deleted with its object";
                (name, Some((lacks.into(), deadline)))
            }
            Ok(record) if self.authority.stage == Stage::Spreading => {
                let refusal = refuses_root(record, &next.certificate, self.last_call(next))
                    .filter(|(_, until)| self.now < record.abandoned_at().min(*until));
                let until: Option<Timestamp> = refusal.as_ref().map(|(_, until)| *until);
                self.refused_until = self.refused_until.max(until);
                let root: Fingerprint = next.certificate.fingerprint();
                (
                    &record.about.name,
                    refusal.or_else(|| lacks_root(record, root, deadline, self.now)),
                )
            }
            Ok(record) => (
                &record.about.name,
                may_present(record, old, deadline, self.now),
            ),
        };
        if let Some((lacks, until)) = lack {
            self.blockers.push(Blocker {
                id: id.clone(),
                name: name.clone(),
                lacks: lacks.chars().take(MAX_LACKS).collect(),
                until,
            });
        }
    }

    pub fn outlook(self) -> Outlook {
        let due: Timestamp = self.authority.current.rotates_at();
        let now: Timestamp = self.now;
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
        let deadline: Timestamp = self.deadline(next);
        let now: Timestamp = self.now;
        let settled = |since: Timestamp| {
            since
                .plus(self.policy.settle())
                .min(deadline)
                .min(next.rotates_at())
        };
        let ends = self.blockers.iter().map(|blocker| blocker.until);
        match (
            ends.filter(|until| *until > now).min(),
            self.authority.clear_since,
        ) {
            _ if now >= deadline && self.refused_until.is_none() => Move::Advance,
            (Some(_), Some(_)) => Move::Settle(None),
            (Some(first), None) => Move::Wait(first),
            (None, Some(since)) if since > now => Move::Settle(Some(now)),
            (None, Some(since)) if now >= settled(since) => Move::Advance,
            (None, Some(since)) => Move::Wait(settled(since)),
            (None, None) => Move::Settle(Some(now)),
        }
    }

    fn deadline(&self, next: &Root) -> Timestamp {
        match self.authority.stage {
            // Half of the time that is left stays for reissuing.
            Stage::Spreading => {
                let patience: SignedDuration = PATIENCE.min(self.time_left(next) / 2);
                self.authority.since.plus(patience)
            }
            Stage::Steady | Stage::Reissuing => self.authority.current.certificate.not_after(),
        }
    }

    /// The latest end of `Spreading` that leaves time to reissue before the old root ends.
    fn last_call(&self, next: &Root) -> Timestamp {
        let left: SignedDuration = self.time_left(next);
        self.authority.since.plus(left - PATIENCE.min(left / 2))
    }

    /// From the start of the stage until the old root ends, or the new one is itself due.
    fn time_left(&self, next: &Root) -> SignedDuration {
        let end: Timestamp = self.authority.current.certificate.not_after();
        end.min(next.rotates_at())
            .duration_since(self.authority.since)
    }
}

impl Record {
    /// When its leaf has been expired for so long that its owner is taken for gone.
    pub fn abandoned_at(&self) -> Timestamp {
        self.not_after()
            .map_or(Timestamp::MAX, |end| end.plus(PATIENCE))
    }
}

/// To pass over this consumer would lock its clients out for certain.
fn refuses_root(record: &Record, root: &Cert, last_call: Timestamp) -> Option<(String, Timestamp)> {
    let name: RootName = RootName::of(root);
    let mut refusals = record.roots.refusals.iter();
    if record.authority.is_none() || record.retired || !refusals.any(|one| one.root == name) {
        return None;
    }
    let mut lacks: String = format!("trust in the new root ({})", record.refusal()?);
    if record.verdict() == Some(Verdict::Stale) {
        lacks = format!("{}, and {lacks}", unproven(record, "the new root"));
    }
    Some((lacks, last_call))
}

/// The gate of `Spreading`.
fn lacks_root(
    record: &Record,
    root: Fingerprint,
    deadline: Timestamp,
    now: Timestamp,
) -> Option<(String, Timestamp)> {
    let abandoned = record.abandoned_at();
    // A sidecar of an earlier release puts a root in effect whatever `minRootsProof` asks.
    let is_unweighed: bool = record.roots.since.is_none() && record.lacks_roots_proof();
    let has_failed: bool = record.verdict() == Some(Verdict::ClientFailed);
    let is_in_effect: bool = record.in_effect.contains(&root) && !is_unweighed && !has_failed;
    if record.authority.is_none() || record.retired || is_in_effect || now >= abandoned {
        return None;
    }
    let is_stored = record
        .stored
        .as_ref()
        .is_some_and(|stored| stored.bundle.contains(&root));
    let is_leaf_settled: bool = record.reloads_done()
        && (record.about.verify.is_empty() || record.proof() == Some(Proof::Verified));
    let lacks: String = match record.refusal().or_else(|| record.roots_shortfall()) {
        _ if !is_stored => not_stored(record, "the new root"),
        Some(problem) if is_leaf_settled => {
            format!("proof that it trusts the new root ({problem})")
        }
        None if is_leaf_settled && record.roots.is_undecided => {
            "an answer from a server that is asked whether it trusts the new root".into()
        }
        _ => unproven(record, "the new root"),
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
    let mut holds = record.holds.iter();
    let Some(hold) = holds.find(|hold| hold.root == root && hold.until > now) else {
        return serves_forgotten_leaf(record, now);
    };
    let lacks = match &record.stored {
        _ if record.retired => "an owner: its last leaf is being waited out".into(),
        _ if record.withheld.is_some() => unproven(record, "its new leaf"),
        Some(stored) if stored.root != Some(root) => unproven(record, "its new leaf"),
        _ => not_stored(record, "a leaf under the new root"),
    };
    Some((lacks, hold.until))
}

/// A server that has not taken the record's very first leaf has one from before the record.
fn serves_forgotten_leaf(record: &Record, now: Timestamp) -> Option<(String, Timestamp)> {
    let is_first: bool = record.delivery.as_ref()?.reason == Reason::Bootstrap;
    let is_stale: bool = record.verdict() == Some(Verdict::Stale);
    let until: Timestamp = record.serving.as_ref()?.not_after?.min(record.not_after()?);
    let may_be_ours: bool = record.authority.is_some() && !record.retired;
    (is_first && is_stale && may_be_ours && now < until)
        .then(|| (unproven(record, "its new leaf"), until))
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
    if record.withheld.as_ref().is_some_and(|it| it.is_asked) {
        return "an end to its rollback, which `certwheel renew` brings".into();
    }
    let lagging = || Some(record.serving.as_ref()?.lagging.first()?.as_str());
    let cause = record
        .faults
        .first()
        .map(|fault| fault.problem.cause.as_str())
        .or(record.waiting_for())
        .or(record
            .turn_asked
            .map(|_| "it waits for its turn among its replicas"))
        .or_else(lagging);
    let lacks = match record.about.min_proof {
        _ if !record.reloads_done() => format!("a reload with {what}"),
        Proof::Verified if record.about.verify.is_empty() => {
            let advice: &str = record.about.advice(Advice::AddVerify);
            format!("proof that it uses {what}: {advice}")
        }
        _ if record.verdict() == Some(Verdict::ClientFailed) => {
            format!("a verify command that passes with {what}")
        }
        Proof::Verified => format!("a handshake that shows it loaded {what}"),
        Proof::Acknowledged | Proof::Assumed => format!("an acknowledged reload with {what}"),
    };
    cause.map_or_else(|| lacks.clone(), |cause| format!("{lacks} ({cause})"))
}
