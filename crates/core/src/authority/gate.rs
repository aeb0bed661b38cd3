//! The gates between the stages: pure folds over the consumers' records.

use serde::Serialize;

use super::{Authority, Policy, Stage};
use crate::Problem;
use crate::pki::Fingerprint;
use crate::record::{Part, Record};
use crate::spec::Proof;
use crate::time::{SignedDuration, Timestamp, TimestampExt};

/// How long `Spreading` waits for a consumer that lags.
const PATIENCE: SignedDuration = SignedDuration::from_hours(7 * 24);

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

/// `consumers` must have been listed after `authority` was read.
pub fn outlook(authority: &Authority, consumers: &[Consumer], now: Timestamp) -> Outlook {
    let records = consumers.iter().filter_map(|consumer| consumer.record.as_ref().ok());
    let policy = records
        .filter(|record| !record.retired)
        .fold(Policy::default(), |policy, record| policy.merge(record.about.ca));
    let Some(next) = &authority.next else {
        let due = authority.current.rotates_at();
        return Outlook { next: if due <= now { Move::Begin } else { Move::Wait(due) }, blockers: Vec::new(), policy };
    };
    let old = &authority.current.certificate;
    let is_spreading = authority.stage == Stage::Spreading;
    // Half of the time that is left stays for reissuing.
    let left = old.not_after().min(next.rotates_at()).duration_since(authority.since);
    let deadline = if is_spreading { authority.since.plus(PATIENCE.min(left / 2)) } else { old.not_after() };
    let blocker = |consumer: &Consumer| {
        let (name, (lacks, until)) = match &consumer.record {
            Err(problem) => (&consumer.id, (format!("a readable record ({})", problem.cause), deadline)),
            Ok(record) if is_spreading => {
                (&record.about.name, lacks_root(record, next.certificate.fingerprint(), deadline, now)?)
            }
            Ok(record) => (&record.about.name, may_present(record, old.fingerprint(), deadline, now)?),
        };
        Some(Blocker { id: consumer.id.clone(), name: name.clone(), lacks, until })
    };
    let blockers: Vec<Blocker> = consumers.iter().filter_map(blocker).collect();
    let settled = |since: Timestamp| since.plus(policy.settle()).min(deadline).min(next.rotates_at());
    let next = match (blockers.iter().map(|blocker| blocker.until).min(), authority.clear_since) {
        _ if now >= deadline => Move::Advance,
        (Some(_), Some(_)) => Move::Settle(None),
        (Some(first), None) => Move::Wait(first),
        (None, Some(since)) if since > now => Move::Settle(Some(now)),
        (None, Some(since)) if now >= settled(since) => Move::Advance,
        (None, Some(since)) => Move::Wait(settled(since)),
        (None, None) => Move::Settle(Some(now)),
    };
    Outlook { next, blockers, policy }
}

/// The gate of `Spreading`.
fn lacks_root(record: &Record, root: Fingerprint, deadline: Timestamp, now: Timestamp) -> Option<(String, Timestamp)> {
    let abandoned = record.stored.as_ref().map_or(Timestamp::MAX, |stored| stored.not_after.plus(PATIENCE));
    if record.authority.is_none() || record.retired || record.in_effect.contains(&root) || now >= abandoned {
        return None;
    }
    let is_stored = record.stored.as_ref().is_some_and(|stored| stored.bundle.contains(&root));
    let lacks = if is_stored { unproven(record, "the new root") } else { not_stored(record, "the new root") };
    Some((lacks, deadline.min(abandoned)))
}

/// The gate of `Reissuing`.
fn may_present(record: &Record, root: Fingerprint, deadline: Timestamp, now: Timestamp) -> Option<(String, Timestamp)> {
    if record.lost && now < deadline {
        return Some(("a record of its leaves, which was lost".into(), deadline));
    }
    let claim = record.claims.iter().find(|claim| claim.root == root && claim.until > now)?;
    let lacks = match &record.stored {
        _ if record.retired => "a keeper: its last leaf is being waited out".into(),
        Some(stored) if stored.root != Some(root) => unproven(record, "its new leaf"),
        _ => not_stored(record, "a leaf under the new root"),
    };
    Some((lacks, claim.until))
}

fn not_stored(record: &Record, what: &str) -> String {
    match record.faults.iter().find(|fault| !matches!(fault.part, Part::Reload(_) | Part::Verify | Part::Escalate(_))) {
        Some(fault) => format!("{what} ({})", fault.problem.cause),
        None => what.into(),
    }
}

fn unproven(record: &Record, what: &str) -> String {
    let lagging = || Some(record.serving.as_ref()?.lagging.first()?.as_str());
    let cause =
        record.faults.first().map(|fault| fault.problem.cause.as_str()).or(record.waiting_for()).or_else(lagging);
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
