//! The gates between the stages: pure folds over the consumers' records.

use std::collections::BTreeMap;

use serde::Serialize;

use super::lacks::{
    Lack, device_lacks_root, lacks_root, last_leaf_under, may_present, may_use_leaked, refuses_root,
};
use super::{Authority, Policy, Root, Stage};
use crate::Problem;
use crate::pki::{Cert, Fingerprint};
use crate::record::{Part, Record};
use crate::spec::RootsProof;
use crate::time::{SECOND, SignedDuration, Timestamp, TimestampExt};

/// How long `Spreading` waits for a consumer that lags.
const PATIENCE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The id of the blocker that is no consumer.
pub const SOURCE_BLOCKER: &str = "source";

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
    /// Nobody wants the new root any more, or its source never came to sign with it.
    BackOut,
    /// Nobody can still use the leaked root.
    EndEmergency,
    /// Store this as `clear_since`.
    Settle(Option<Timestamp>),
    Wait(Timestamp),
}

/// How many consumers have each root.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Census {
    pub consumers: usize,
    /// By the root, and then by the name of the proof.
    pub proofs: BTreeMap<Fingerprint, BTreeMap<&'static str, usize>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outlook {
    pub next: Move,
    pub blockers: Vec<Blocker>,
    pub policy: Policy,
    pub census: Census,
}

/// Takes the consumers one by one, so that none has to be kept. They must be listed after the CA
/// was read. Those of other CAs in the same state count where they share the old root.
pub struct Gate<'a> {
    authority: &'a Authority,
    /// The roots on their way out.
    leaving: Vec<Fingerprint>,
    trusted: Vec<Cert>,
    now: Timestamp,
    policy: Policy,
    blockers: Vec<Blocker>,
    census: Census,
    /// Until when a consumer that is known to refuse the new root holds `Spreading`.
    refused_until: Option<Timestamp>,
    /// Of those for whom the new root is meant: whether each has named another source since.
    have_all_left: Option<bool>,
    /// Some are on their way to another CA, and a rotation here would send them back.
    is_being_left: bool,
}

impl<'a> Gate<'a> {
    /// The consumers' own policies are merged into `policy`.
    pub fn new(authority: &'a Authority, policy: Policy, now: Timestamp) -> Self {
        Self {
            authority,
            leaving: authority.leaving(),
            trusted: authority.trusted(),
            now,
            policy,
            blockers: Vec::new(),
            census: Census::default(),
            refused_until: None,
            have_all_left: None,
            is_being_left: false,
        }
    }

    pub fn add(&mut self, Consumer { id, record }: &Consumer) {
        let authority: &Authority = self.authority;
        let name: &String = match record {
            Ok(record) if !record.about.name.is_empty() => &record.about.name,
            _ => id,
        };
        if let Ok(record) = record
            && self.is_member(record)
            && !record.retired
        {
            self.count(record);
        }
        if let Ok(record) = record
            && let Some(seat) = record.seat.as_ref().filter(|_| !record.retired)
        {
            let root: Fingerprint = authority.current.certificate.fingerprint();
            let is_guest: bool = seat.guest_since.is_some() && seat.ca != authority.home;
            self.is_being_left |=
                is_guest && (seat.signer.id == authority.home || record.uses(root));
        }
        // An annotation lists them with spaces in between.
        let is_it = |it: &String| it == id || it == name || *it == id.replace(' ', "/");
        let is_waived: bool = authority.waived.iter().any(is_it);
        let doubt: Option<Lack> = record.as_ref().ok().and_then(|it| self.doubt_of(it));
        let lack: Option<Lack> = match (&authority.next, record) {
            (None, _) if !authority.is_after_emergency() => None,
            _ if doubt.is_some() && !is_waived => doubt,
            (None, record) => self.after_emergency(record),
            (Some(_), _) if is_waived => None,
            (Some(next), Err(problem)) => Some((
                format!("a readable record ({})", problem.cause),
                self.deadline(next),
            )),
            (Some(next), Ok(record)) => self.during_rotation(record, next),
        };
        if let Some((lacks, until)) = lack {
            self.blockers.push(Blocker {
                id: id.clone(),
                name: name.clone(),
                lacks: lacks.chars().take(MAX_LACKS).collect(),
                until: until.min(self.end_of_emergency_stage()),
            });
        }
    }

    pub fn outlook(mut self) -> Outlook {
        let authority: &Authority = self.authority;
        if authority.is_leaked() {
            self.policy.settle = Some(SignedDuration::ZERO);
        }
        let next: Move = match &authority.next {
            None => self.at_rest(),
            Some(_) if authority.is_newest_leaked() => Move::Begin,
            Some(_) if self.have_all_left == Some(true) => Move::BackOut,
            Some(next) if authority.is_announced => self.while_announced(next),
            Some(next) => self.at_gate(next),
        };
        self.blockers.extend(own_blocker(authority, &next));
        Outlook {
            next,
            blockers: self.blockers,
            policy: self.policy,
            census: self.census,
        }
    }

    /// What a hub cannot know holds either gate, as a lost record does.
    fn doubt_of(&self, record: &Record) -> Option<Lack> {
        let doubt = record.doubt().filter(|_| self.is_member(record))?;
        let deadline: Timestamp = match &self.authority.next {
            Some(next) => self.deadline(next),
            None => self.authority.since.plus(PATIENCE),
        };
        let until: Timestamp = doubt.until.min(deadline);
        (self.now < until).then(|| (doubt.lacks.clone(), until))
    }

    /// A record that names no CA, as one that has never had a leaf, may still hold a root.
    fn is_member(&self, record: &Record) -> bool {
        record.ca() == Some(self.authority.home)
            || (record.ca().is_none() && record.lost && self.authority.home.is_built_in())
    }

    fn count(&mut self, record: &Record) {
        self.policy = self.policy.merge(record.about.ca);
        self.census.consumers += 1;
        for root in &self.trusted {
            let counts = self
                .census
                .proofs
                .entry(root.fingerprint())
                .or_insert_with(|| RootsProof::ALL.map(|proof| (proof.name(), 0)).into());
            if let Some(proof) = record.proof_of_root(root) {
                *counts.entry(proof.name()).or_default() += 1;
            }
        }
    }

    /// Whether it is under another CA, and yet a peer of this one's consumers.
    fn is_neighbour(&self, record: &Record) -> bool {
        let is_old = |root: Fingerprint| self.leaving.contains(&root);
        let has_leaf: bool = record.root_of_leaf().is_some_and(is_old)
            || last_leaf_under(record, &self.leaving, self.now).is_some()
            || (record.lost && !self.authority.is_announced);
        let arrival = self.authority.arrival.as_ref();
        // With no source, its record cannot follow it to where it has been sent.
        let is_cut_off: bool = record.stored.is_some() && record.fault(Part::Source).is_some();
        let is_left_behind: bool =
            !is_cut_off && arrival.is_some_and(|it| record.ca() == Some(it.from));
        record.ca().is_some() && (has_leaf || is_left_behind)
    }

    fn during_rotation(&mut self, record: &Record, next: &Root) -> Option<Lack> {
        let deadline: Timestamp = self.deadline(next);
        let is_member: bool = self.is_member(record);
        let is_neighbour: bool = !is_member && self.is_neighbour(record);
        if record.lost && !record.retired && self.now < deadline && (is_member || is_neighbour) {
            let lacks: &str = "a record: its own was lost, or was deleted with its object";
            return Some((lacks.into(), deadline));
        }
        if self.authority.stage == Stage::Spreading {
            let counts: bool = is_member || (is_neighbour && !self.authority.is_announced);
            return counts.then(|| self.in_spreading(record, next, is_member))?;
        }
        // One that stays behind goes on renewing under the old root.
        let stays: bool =
            is_neighbour && !record.retired && !record.uses(next.certificate.fingerprint());
        if stays || !(is_member || is_neighbour || record.ca().is_none()) {
            return None;
        }
        may_present(record, &self.leaving, deadline, self.now)
    }

    fn in_spreading(&mut self, record: &Record, next: &Root, is_member: bool) -> Option<Lack> {
        let deadline: Timestamp = self.deadline(next);
        if record.retired || self.now >= record.abandoned_at() {
            return None;
        }
        let until: Timestamp = deadline.min(record.abandoned_at());
        if !is_member && newest_root(record) != Some(next.certificate.fingerprint()) {
            let lacks: &str = "the new root, which its source does not offer";
            return Some((lacks.into(), until));
        }
        let is_guest: bool =
            self.authority.open_arrival().is_some() && self.authority.is_guest(record);
        if is_member && (is_guest || self.is_optional(next)) {
            let has_left: bool = record.seat.iter().any(|seat| seat.is_leaving);
            *self.have_all_left.get_or_insert(true) &= has_left;
            if has_left && is_guest {
                let lacks: &str = "the same goal as the others: its source has changed again";
                return Some((lacks.into(), until));
            }
        }
        let is_new_source: bool = next.source_id() != self.authority.current.source_id();
        if let Some(fault) = record
            .fault(Part::Source)
            .filter(|_| is_new_source && record.seat.is_some())
        {
            return Some((
                format!("a source that signs ({})", fault.problem.cause),
                until,
            ));
        }
        let root: Fingerprint = next.certificate.fingerprint();
        let is_device: bool = record.about.is_device();
        let refusal: Option<Lack> = match is_device {
            true => device_lacks_root(record, root, self.last_call(next)),
            false => refuses_root(record, &next.certificate, self.last_call(next)),
        };
        let refusal: Option<Lack> = refusal.filter(|(_, until)| self.now < *until);
        let refused_until: Option<Timestamp> = refusal.as_ref().map(|(_, until)| *until);
        self.refused_until = self.refused_until.max(refused_until);
        if refusal.is_some() || is_device {
            return refusal;
        }
        lacks_root(record, root, deadline, self.now)
    }

    /// Whether this is a rotation of the built-in CA that was merely asked for.
    fn is_optional(&self, next: &Root) -> bool {
        let authority: &Authority = self.authority;
        let is_plain: bool = authority.current.is_own() && next.is_own() && !authority.is_leaked();
        is_plain && authority.declined.is_none() && self.now < authority.current.rotates_at()
    }

    fn after_emergency(&self, record: &Result<Record, Problem>) -> Option<Lack> {
        let last_call: Timestamp = self.authority.since.plus(PATIENCE);
        match record {
            Ok(record)
                if self.is_member(record) || self.leaving.iter().any(|it| record.uses(*it)) =>
            {
                let is_member: bool = self.is_member(record);
                may_use_leaked(record, is_member, &self.leaving, last_call, self.now)
            }
            Err(_) if self.now < last_call => {
                let lacks: &str = "a readable record, so it may still trust the old root";
                Some((lacks.into(), last_call))
            }
            Ok(_) | Err(_) => None,
        }
    }

    fn at_rest(&self) -> Move {
        let due: Timestamp = self.authority.rotates_at();
        let own_time: Timestamp = self.authority.current.rotates_at();
        let can_wait: bool = self.now < own_time && !self.authority.is_leaked();
        if due <= self.now && self.is_being_left && (can_wait || self.census.consumers == 0) {
            Move::Wait(self.now.plus(SECOND * 5))
        } else if due <= self.now {
            Move::Begin
        } else if self.authority.is_after_emergency() && self.blockers.is_empty() {
            Move::EndEmergency
        } else {
            Move::Wait(due)
        }
    }

    /// Only the source can open this gate, by signing with the root.
    fn while_announced(&self, next: &Root) -> Move {
        let end: Timestamp = self.deadline(next);
        if self.authority.is_leaked() {
            Move::Wait(Timestamp::MAX)
        } else if self.now >= end {
            Move::BackOut
        } else {
            Move::Wait(end)
        }
    }

    fn at_gate(&self, next: &Root) -> Move {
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
            _ if now >= self.end_of_emergency_stage() => Move::Advance,
            _ if now >= deadline && self.refused_until.is_none() => Move::Advance,
            (Some(_), Some(_)) => Move::Settle(None),
            (Some(first), None) => Move::Wait(first),
            (None, Some(since)) if since > now => Move::Settle(Some(now)),
            (None, Some(since)) if now >= settled(since) => Move::Advance,
            (None, Some(since)) => Move::Wait(settled(since)),
            (None, None) => Move::Settle(Some(now)),
        }
    }

    fn end_of_emergency_stage(&self) -> Timestamp {
        let authority: &Authority = self.authority;
        match authority.emergency {
            Some(timeout) if authority.next.is_some() => authority.since.plus(timeout),
            _ => Timestamp::MAX,
        }
    }

    fn deadline(&self, next: &Root) -> Timestamp {
        match self.authority.stage {
            Stage::Spreading => self.authority.since.plus(patience(self.time_left(next))),
            Stage::Steady | Stage::Reissuing => self.authority.current.certificate.not_after(),
        }
    }

    /// The latest end of `Spreading` that leaves time to reissue before the old root ends.
    fn last_call(&self, next: &Root) -> Timestamp {
        let left: SignedDuration = self.time_left(next);
        self.authority.since.plus(left - patience(left))
    }

    /// From the start of the stage until the old root ends, or the new one is itself due.
    fn time_left(&self, next: &Root) -> SignedDuration {
        let end: Timestamp = self.authority.current.certificate.not_after();
        end.min(next.rotates_at())
            .duration_since(self.authority.since)
    }
}

/// Of `Spreading`. Half of the time that is `left` stays for reissuing.
pub(super) fn patience(left: SignedDuration) -> SignedDuration {
    PATIENCE.min(left / 2)
}

/// What the CA waits for beside its consumers.
fn own_blocker(authority: &Authority, next: &Move) -> Option<Blocker> {
    let lacks: String = match (&authority.stalled, next) {
        _ if authority.needs_new_root() => {
            "a new root that signs, and the key of its present one has leaked".into()
        }
        (Some(problem), Move::Begin) => format!("its next root ({})", problem.cause),
        (None, Move::Begin) if authority.is_leaked() => {
            "its next root, which `certwheel run` makes, and its key has leaked".into()
        }
        _ => return None,
    };
    Some(Blocker {
        id: SOURCE_BLOCKER.into(),
        name: "the source".into(),
        lacks: lacks.chars().take(MAX_LACKS).collect(),
        until: authority.current.certificate.not_after(),
    })
}

/// The root that its own CA is on the way to, or has.
fn newest_root(record: &Record) -> Option<Fingerprint> {
    match &record.seat {
        Some(seat) => seat.newest_root,
        None => record.authority.as_ref().map(|seen| seen.newest_root),
    }
}

impl Record {
    /// When its leaf has been expired for so long that its owner is taken for gone.
    pub fn abandoned_at(&self) -> Timestamp {
        self.not_after()
            .map_or(Timestamp::MAX, |end| end.plus(PATIENCE))
    }
}
