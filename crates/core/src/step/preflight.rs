//! The user's own check, which a new leaf must pass, and which comes before each disturbance.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Decision, Pass};
use crate::facts::Preflight;
use crate::reason::Reason;
use crate::record::{Fallback, PairId, Part};

impl Pass<'_> {
    /// Whether `pair`, which the stores hold, may stay there. Until it has passed, the record goes
    /// on with the pair before it, so that going back to that one needs no reload.
    pub(super) fn passes_trial(&mut self, pair: PairId, reason: &Reason) -> Decision<bool> {
        if !self.spec.has_preflight || self.record.withheld.is_some() {
            return Continue(true);
        }
        let (is_new, way_back): (bool, Option<Fallback>) = match &self.record.stored {
            None => (true, self.record.fallback),
            Some(stored) if !stored.pair().is(pair) => (true, Some(Fallback::of(stored))),
            Some(stored) => (false, self.record.fallback.filter(|_| !stored.has_worked)),
        };
        let Some(way_back) = way_back.filter(|it| !it.pair.is(pair) && self.can_go_back_to(it))
        else {
            return Continue(true);
        };
        match self.facts.preflight {
            Preflight::NotRun if is_new => Break((Action::Preflight, reason.clone())),
            Preflight::NotRun | Preflight::Passed => Continue(true),
            Preflight::Failed => {
                self.withhold(pair, way_back, false);
                Continue(false)
            }
        }
    }

    /// Whether the application may be reloaded or restarted now.
    pub(super) fn is_cleared(&mut self, reason: &Reason) -> Decision<bool> {
        // A pod's containers are held back until then, so there is nothing to disturb.
        let is_first_of_pod: bool = self.spec.about.is_sidecar() && self.record.is_first_delivery();
        if !self.spec.has_preflight || is_first_of_pod {
            return Continue(true);
        }
        if self.facts.preflight == Preflight::NotRun && self.may_try(Part::Preflight) {
            return Break((Action::Preflight, reason.clone()));
        }
        Continue(self.facts.preflight == Preflight::Passed)
    }

    /// Also when nothing waits for it: what it found would meet the next restart.
    pub(super) fn retry_preflight(&mut self) -> Decision {
        let fault = self.record.fault(Part::Preflight);
        let Some(retry_at) = fault.and_then(|fault| fault.retry_at) else {
            return Continue(());
        };
        if self.facts.preflight != Preflight::NotRun {
            self.wake(retry_at.max(self.now), Reason::Retry);
        } else if self.may_try(Part::Preflight) {
            return Break((Action::Preflight, Reason::Retry));
        }
        Continue(())
    }
}
