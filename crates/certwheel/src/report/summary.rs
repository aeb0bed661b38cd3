//! What is kept of each certificate, pod and CA between their reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::Stage;
use certwheel_core::expiry::End;
use certwheel_core::fleet::{Remote, Title};
use certwheel_core::health::Condition;
use certwheel_core::record::{Part, Record};
use certwheel_core::spec::{Proof, RootsProof};
use certwheel_core::standing::Standing;
use certwheel_core::time::{SignedDuration, Timestamp};

use super::events::Events;
use crate::cluster::Meta;

#[derive(Default)]
pub struct Entries {
    /// By the id of their record.
    pub certificates: BTreeMap<Arc<str>, Box<Summary>>,
    /// Those of a hub's hosts, and of devices.
    pub remote: BTreeMap<Title, Box<[Summary]>>,
    /// The CAs that have stages, by their names.
    pub authorities: BTreeMap<Arc<str>, Result<CaSummary, Problem>>,
    /// Every Authority, whatever signs for it.
    pub issuers: BTreeMap<Arc<str>, IssuerSummary>,
    /// The injected pods, by their id.
    pub pods: BTreeMap<Box<str>, Box<PodSummary>>,
    /// The notifiers whose last attempt failed, by the id of their ledger.
    pub failing_notifiers: BTreeMap<String, Problem>,
    pub is_leading: bool,
}

#[derive(Default)]
pub struct Summary {
    pub name: String,
    /// `None` until its first pass has ended.
    pub standing: Option<Standing>,
    /// Why its record cannot be read or written.
    pub state_fault: Option<Box<Problem>>,
    pub served_not_after: Option<Timestamp>,
    pub renew_at: Option<Timestamp>,
    pub proof: Option<Proof>,
    pub roots_proof: Option<RootsProof>,
    pub rotations: u64,
    /// In the order of [`Part::STAGES`].
    pub failures: [u64; Part::STAGES.len()],
    pub is_stored: bool,
    /// Of the first Secret that it is stored in or supplied by.
    pub namespace: Option<String>,
    pub(super) verify_timeout: SignedDuration,
    /// How many of its ends the log has warned of.
    pub(super) logged_ends: usize,
    pub(super) events: Option<Arc<Events>>,
    pub(super) heard: Option<Box<Heard>>,
}

/// Of a certificate that is kept elsewhere.
pub(super) struct Heard {
    pub id: String,
    pub remote: Remote,
    pub at: Option<Timestamp>,
    pub is_silent: bool,
}

pub struct CaSummary {
    pub stage: Stage,
    /// Of the root that signs.
    pub not_after: Timestamp,
    pub blockers: usize,
    /// From when that is news, and who they are.
    pub(super) blockage: Option<(Timestamp, Problem)>,
    pub(super) warning: Option<Problem>,
    pub(super) logged_blockers: Vec<String>,
}

#[derive(Default)]
pub struct IssuerSummary {
    pub fault: Option<Problem>,
    pub ends: Vec<End>,
}

pub struct PodSummary {
    pub workload: Workload,
    pub standing: Standing,
    pub proof: Option<Proof>,
    pub roots_proof: Option<RootsProof>,
}

/// Pods come and go, so they are counted under what outlasts them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload {
    pub namespace: String,
    pub kind: &'static str,
    pub name: String,
}

impl Summary {
    pub(super) fn take(&mut self, record: &Record, now: Timestamp) {
        self.renew_at = record.stored.as_ref().and_then(|stored| stored.renew_at);
        self.served_not_after = record.serving.as_ref().and_then(|it| it.not_after);
        self.proof = record.proof();
        self.roots_proof = record.roots_proof();
        self.standing = Some(Standing::of(record, now));
    }

    pub(super) fn is_silent(&self) -> bool {
        self.heard.as_ref().is_some_and(|heard| heard.is_silent)
    }

    /// What a handshake once showed is no evidence of the present.
    pub(super) fn present_proofs(&self) -> (Option<Proof>, Option<RootsProof>) {
        if !self.is_silent() {
            return (self.proof, self.roots_proof);
        }
        (
            self.proof.map(|_| Proof::Assumed),
            self.roots_proof.map(|it| it.min(RootsProof::Assumed)),
        )
    }

    pub fn not_after(&self) -> Option<Timestamp> {
        self.standing.as_ref()?.not_after
    }

    pub fn ends(&self) -> &[End] {
        self.standing
            .as_ref()
            .map_or(&[], |standing| &standing.ends)
    }

    pub fn state(&self, now: Timestamp) -> Option<Condition> {
        match self.standing.as_ref().map(|standing| standing.state(now)) {
            Some(Condition::Expired) => Some(Condition::Expired),
            _ if self.state_fault.is_some() => Some(Condition::Failing),
            Some(state) if state.is_untroubled() && self.is_silent() => Some(Condition::Unattended),
            state => state,
        }
    }

    pub fn failing_stages(&self) -> Vec<&'static str> {
        let mut stages: Vec<&str> = Vec::new();
        if self.state_fault.is_some() || self.is_silent() {
            stages.push(Part::State.stage());
        }
        stages.extend(self.standing.iter().flat_map(Standing::failing_stages));
        stages.dedup();
        stages
    }
}

impl Workload {
    pub fn of(pod: &Meta) -> Self {
        // The names of Jobs and of bare pods never stop coming.
        let (kind, name): (&str, String) = match pod.workload() {
            Some(workload) => (workload.kind.name, workload.name),
            None => ("Other", "other".into()),
        };
        Self {
            namespace: pod.namespace.clone(),
            kind,
            name,
        }
    }
}

impl PodSummary {
    pub fn new(workload: Workload, record: &Record, now: Timestamp) -> Self {
        Self {
            workload,
            standing: Standing::of(record, now),
            proof: record.proof(),
            roots_proof: record.roots_proof(),
        }
    }
}

impl Entries {
    /// With those of hosts and devices.
    pub fn all_certificates(&self) -> impl Iterator<Item = &Summary> + Clone {
        let own = self.certificates.values().map(|summary| &**summary);
        own.chain(self.remote.values().flat_map(|all| all.iter()))
    }

    pub fn certificate(&self, id: &str) -> Option<&Summary> {
        let Some((title, _)) = Title::of_consumer(id) else {
            return self.certificates.get(id).map(|summary| &**summary);
        };
        let is_it = |summary: &&Summary| summary.heard.iter().any(|heard| heard.id == id);
        self.remote.get(&title)?.iter().find(is_it)
    }

    /// Every CA and Authority, with its fault.
    pub fn ca_faults(&self) -> BTreeMap<&str, Option<&Problem>> {
        let built_in = self.authorities.iter();
        let mut all: BTreeMap<&str, Option<&Problem>> = built_in
            .map(|(name, summary)| (&**name, summary.as_ref().err()))
            .collect();
        for (name, issuer) in &self.issuers {
            all.insert(name, issuer.fault.as_ref());
        }
        all
    }
}
