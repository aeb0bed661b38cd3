//! The way back from a new leaf: to which pair, and whether it has been taken.

use serde::{Deserialize, Serialize};

use super::{Fault, Part, Record, Stored, Verdict};
use crate::Problem;
use crate::pki::{Cert, Fingerprint, Pair};
use crate::spec::Place;
use crate::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};

/// Tells pairs apart. A supplier may also give the same leaf with another chain.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PairId {
    pub leaf: Fingerprint,
    /// `None` where an issuer gives the chain, and in the record of an earlier release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<Fingerprint>,
}

/// A pair to go back to. The stores keep it among their spares.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fallback {
    #[serde(flatten)]
    pub pair: PairId,
    pub root: Option<Fingerprint>,
    pub not_after: Timestamp,
    /// A store had it when it was taken over, so nothing shows that it is any good.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_found: bool,
}

/// A pair that is kept out of the stores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Withheld {
    #[serde(flatten)]
    pub pair: PairId,
    pub instead: Fallback,
    /// By `rollback`, and else by a failed preflight.
    pub is_asked: bool,
    pub until: Timestamp,
    /// These two are as they were then. A change of either asks for a newer leaf.
    pub renewals_asked: u64,
    pub request: Option<Fingerprint>,
    /// A name that is asked for, and that a rollback has taken away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_name: Option<String>,
}

impl PairId {
    pub fn of(pair: &Pair) -> Self {
        let chain = pair.chain().iter().map(Cert::fingerprint);
        Self {
            leaf: pair.leaf().fingerprint(),
            chain: Some(Fingerprint::of_parts(chain)),
        }
    }

    pub fn is(self, other: Self) -> bool {
        let chains: Option<(Fingerprint, Fingerprint)> = self.chain.zip(other.chain);
        self.leaf == other.leaf && chains.is_none_or(|(own, others)| own == others)
    }
}

impl Stored {
    pub fn pair(&self) -> PairId {
        PairId {
            leaf: self.leaf,
            chain: self.chain,
        }
    }
}

impl Fallback {
    pub(crate) fn of(stored: &Stored) -> Self {
        Self {
            pair: stored.pair(),
            is_found: false,
            root: stored.root,
            not_after: stored.not_after,
        }
    }
}

impl Withheld {
    pub(crate) fn name_problem(&self) -> Option<Problem> {
        let name: &String = self.lost_name.as_ref()?;
        Some(Problem::new(
            format!("it is rolled back to a certificate that lacks the name {name}"),
            "take that out of its names, or go forward with `certwheel renew`",
        ))
    }

    pub(super) fn warning(&self) -> Option<Problem> {
        let (from, to): (String, String) = (self.pair.leaf.short(), self.instead.pair.leaf.short());
        let way: String = if from == to {
            format!("to the earlier chain of {to}")
        } else {
            format!("from {from} to {to}")
        };
        let until: Timestamp = self.until.whole();
        let cause: String = format!("it is rolled back {way}, until {until} at most");
        let fix: &str = "mend what was wrong with the new certificate, and run `certwheel renew`";
        self.is_asked.then(|| Problem::new(cause, fix))
    }
}

impl Record {
    /// Where `rollback` would lead.
    pub fn rollback_target(&self, now: Timestamp) -> Result<Fallback, Problem> {
        let keeps_spares = |place: &Place| match place {
            Place::Files { .. } => true,
            Place::Secret { is_supplied, .. } => !is_supplied,
            Place::Supplied { .. } | Place::Kubeconfig(_) => false,
        };
        if self.about.is_sidecar() {
            return Err(Problem::new(
                "a pod's certificate cannot be rolled back by hand",
                "roll its workload back; with `certwheel.dev/preflight`, a pod goes back by itself",
            ));
        } else if !self.about.stores.iter().any(keeps_spares) {
            return Err(Problem::new(
                "it is in no folder or Secret of certwheel's, so no earlier pair is kept",
                "put the earlier pair back at its source",
            ));
        } else if let Some(withheld) = &self.withheld {
            return Err(Problem::new(
                format!(
                    "it is back at {} already",
                    withheld.instead.pair.leaf.short()
                ),
                "only one earlier pair is kept; `certwheel renew` goes forward",
            ));
        }
        let fallback: Fallback = self.fallback.filter(|it| !it.is_found).ok_or_else(|| {
            Problem::new(
                "no earlier certificate of it is known to have worked",
                "mend the present one, and run `certwheel renew`",
            )
        })?;
        let leaf: Fingerprint = fallback.pair.leaf;
        if let Some(end) = self.end_of_window(leaf).filter(|end| *end <= now) {
            return Err(Problem::new(
                format!(
                    "its CA wanted the earlier certificate {} replaced by {}, and may have revoked it",
                    leaf.short(),
                    end.whole()
                ),
                "mend the present one, and run `certwheel renew`",
            ));
        }
        self.check_fallback(&fallback, now).map(|()| fallback)
    }

    /// The end of an earlier leaf that the application is seen or bound to be using still.
    pub fn end_of_leaf_in_use(&self) -> Option<Timestamp> {
        let stored: &Stored = self.stored.as_ref()?;
        let end: Timestamp = match self.verdict() {
            Some(Verdict::Stale) => self.serving.as_ref()?.not_after?,
            None if !stored.has_worked && self.loading_fault().is_some() => {
                self.fallback?.not_after
            }
            _ => return None,
        };
        (end < stored.not_after).then_some(end)
    }

    /// What keeps the application from being told of the stored files.
    pub(crate) fn loading_fault(&self) -> Option<&Fault> {
        let is_reload = |fault: &&Fault| matches!(fault.part, Part::Reload(_));
        self.fault(Part::Preflight)
            .or_else(|| self.faults.iter().find(is_reload))
    }

    /// For a fix that advises a restart. A server that fails its preflight may not come back up.
    pub(crate) fn if_safe_to_restart(&self, fix: String) -> String {
        match self.fault(Part::Preflight) {
            Some(_) => "mend what its preflight reports, since a restart may fail too".into(),
            None => fix,
        }
    }

    /// Once its hold has ended, a gate may drop a root at any moment, although it is still stored.
    pub(crate) fn check_fallback(
        &self,
        fallback: &Fallback,
        now: Timestamp,
    ) -> Result<(), Problem> {
        let is_held = |root: Fingerprint| {
            let mut holds = self.holds.iter();
            holds.any(|hold| hold.root == root && now < hold.until)
        };
        let flaw: String = if now >= fallback.not_after {
            format!("expired at {}", fallback.not_after)
        } else if !fallback.root.is_none_or(is_held) {
            "is under a root that is no longer trusted, or is about to go".into()
        } else {
            return Ok(());
        };
        Err(Problem::new(
            format!(
                "the earlier certificate {} {flaw}",
                fallback.pair.leaf.short()
            ),
            "mend the present one, and run `certwheel renew`",
        ))
    }

    /// Notes how a preflight went. With `had_passed`, it passed just before with the last good pair.
    pub fn preflighted(&mut self, outcome: Result<(), Problem>, had_passed: bool, now: Timestamp) {
        match outcome {
            // The new pair is still to be tried, so the fault stands.
            Ok(()) if self.withheld.as_ref().is_some_and(|it| !it.is_asked) => {}
            Ok(()) => self.clear(Part::Preflight),
            Err(problem) if had_passed => self.reject_pair(&problem, now),
            Err(problem) => {
                let fix: &str = "run it by hand as the same user, and mend what it reports. \
                                 Nothing is reloaded or restarted until it passes";
                self.fail(Part::Preflight, problem.with_fix(fix), now);
            }
        }
    }

    /// Each try puts the pair where a restart would find it, so there are few.
    fn reject_pair(&mut self, problem: &Problem, now: Timestamp) {
        let problem = Problem::new(
            format!(
                "it passes with the last good certificate, and fails with the new one: {}",
                problem.cause
            ),
            "get a certificate that the server takes, or mend the server and run `certwheel renew`",
        );
        self.fail(Part::Preflight, problem, now);
        let left: SignedDuration = self.not_after().unwrap_or(now).duration_since(now);
        let pause: SignedDuration = (left / 10).clamp(SECOND * 10, MINUTE * 60);
        if let Some(fault) = self.faults.last_mut() {
            fault.retry_at = Some(now.plus(pause));
        }
    }
}
