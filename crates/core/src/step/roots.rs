//! Weighing what reloads and restarts show of the roots, and warning of what a target trusts.

use super::Pass;
use crate::Problem;
use crate::facts::Running;
use crate::reason::Reason;
use crate::spec::{Advice, RootsProof};
use crate::time::{SECOND, SignedDuration, Timestamp, TimestampExt};

/// How long a reload gets to drop a retired root, before that is worth a warning.
const TO_DROP: SignedDuration = SignedDuration::from_secs(2);

impl Pass<'_> {
    /// Once every store holds the roots.
    pub(super) fn weigh_roots(&mut self) {
        if self.record.are_roots_acknowledged() {
            self.raise_evidence(RootsProof::Acknowledged);
        }
        let since: Timestamp = *self.record.roots.since.get_or_insert(self.now);
        if self.has_restarted(since) {
            self.raise_evidence(RootsProof::Restarted);
        }
        self.note_how_roots_load();
    }

    /// For `ca rotate --plan`.
    fn note_how_roots_load(&mut self) {
        let record = &mut self.record;
        let has_new_root: bool = record.stored.iter().any(|it| it.bundle.len() > 1);
        let is_restarted: bool = record.roots.evidence == RootsProof::Restarted
            || record.delivery.iter().any(|delivery| delivery.restarted);
        let is_lasting = |since: Timestamp| self.now >= since.plus(SECOND);
        if record.roots.refused_since().is_some_and(is_lasting) {
            record.roots.are_reloaded = Some(false);
        } else if has_new_root && record.roots.is_shown && !is_restarted {
            record.roots.are_reloaded.get_or_insert(true);
        }
    }

    fn raise_evidence(&mut self, proof: RootsProof) {
        self.record.roots.evidence = self.record.roots.evidence.max(proof);
    }

    fn has_restarted(&self, since: Timestamp) -> bool {
        let Some(delivery) = &self.record.delivery else {
            return false;
        };
        let is_first: bool = self.record.is_first_delivery();
        let is_newly_issued: bool = self
            .record
            .issued
            .as_ref()
            .is_some_and(|issued| issued.reason == Reason::Bootstrap);
        // A pod's containers are held back until its first certificate is there.
        if self.spec.about.is_sidecar()
            && is_first
            && (is_newly_issued || self.spec.about.is_trust_only)
        {
            return true;
        }
        match self.facts.application {
            Some(Running::Since(start)) => start > since,
            // An application may also read a Secret through the API. Then `escalate` knows better.
            Some(Running::Nothing) => {
                is_first || self.spec.escalations.is_empty() || delivery.restarted
            }
            Some(Running::Unseen) => delivery.restarted,
            None => false,
        }
    }

    pub(super) fn warn_of_roots(&mut self) {
        let roots = &self.record.roots;
        let warning: Option<Problem> = if !roots.refusals.is_empty() {
            None
        } else if !roots.lingering.is_empty() {
            self.warn_of_retired_root()
        } else if !roots.foreign.is_empty() {
            Some(Problem::new(
                format!(
                    "{} asks for client certificates, and trusts none of the stored roots",
                    roots.foreign.join(", ")
                ),
                format!(
                    "if its clients are under this CA, have it read ca.crt. If they are not, set {}",
                    self.spec.about.skip_roots_setting()
                ),
            ))
        } else {
            None
        };
        self.record.roots.warning = warning;
    }

    fn warn_of_retired_root(&mut self) -> Option<Problem> {
        let waited: SignedDuration = self.now.duration_since(self.last_change()?);
        self.wake(self.now.plus(waited.max(SECOND / 4)), Reason::Recheck);
        let has_warned: bool = self.record.roots.warning.is_some();
        if waited < TO_DROP && !has_warned {
            return None;
        }
        self.record.roots.are_reloaded = Some(false);
        Some(self.retired_root_problem())
    }

    pub(super) fn retired_root_problem(&self) -> Problem {
        Problem::new(
            format!(
                "{} still trusts a root that has been retired",
                self.record.roots.lingering.join(", ")
            ),
            self.record.if_safe_to_restart(format!(
                "restart it, or {} that loads its roots",
                self.spec.about.advice(Advice::AddReload)
            )),
        )
    }
}
