//! Pressing harder while the application is behind what is stored: repeats, and then escalation.

use std::ops::ControlFlow::Continue;

use super::{Decision, Pass};
use crate::Problem;
use crate::reason::Reason;
use crate::record::{Fault, Part, Progress, Serving, Verdict};
use crate::spec::{Repeat, RootsProof};
use crate::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};

const SLOWEST_LOOK: SignedDuration = SignedDuration::from_secs(10);
/// How long a reload gets to show before it is repeated or escalated.
const GRACE: SignedDuration = SECOND;
/// A server that has the leaf has had its signal, so more of them will not bring it the roots.
const REPEATS_FOR_ROOTS: u32 = 2;

/// How the application is behind what is stored.
pub(super) struct Lag {
    pub since: Timestamp,
    pub problem: Problem,
    pub remedy: Remedy,
}

/// The mildest thing that may help. Whatever a reload may cure, a restart may too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Remedy {
    Reload,
    Restart,
    /// The server may be on its way up.
    Time,
    /// Only another certificate, or another setting.
    None,
}

impl Pass<'_> {
    pub(super) fn press(&mut self, lag: Lag) -> Decision {
        self.look_again(lag.since, SLOWEST_LOOK);
        let (Some(delivery), Some(last_change)) = (&self.record.delivery, self.last_change())
        else {
            return Continue(());
        };
        let has_targets: bool = self.record.has_targets();
        let is_starting: bool = self.record.waiting_for().is_some() || has_targets;
        let repeats: u32 = delivery.repeats;
        let is_queued: bool = self.awaits_turn && repeats == 0;
        if is_queued || (is_starting && !self.record.application_seen) {
            return Continue(());
        }
        self.end_fruitless_turn(last_change);
        let overdue_at: Timestamp = lag.since.plus(self.spec.verify_timeout);
        if self.now >= overdue_at {
            self.report_lag(lag.problem);
        } else {
            self.wake(overdue_at, Reason::Unproven);
        }
        let patience: Timestamp = self.patience(overdue_at, last_change);
        let is_early: bool = self.now < patience || self.now < last_change.plus(GRACE);
        self.wait.busy |= is_early && self.is_worth_waiting(lag.remedy);
        if !self.is_loadable() {
            return Continue(());
        }
        if matches!(lag.remedy, Remedy::Reload | Remedy::Restart) {
            self.escalate(self.now >= patience && self.now >= last_change.plus(GRACE / 2))?;
        }
        let is_leaf_stale: bool = self.record.verdict() == Some(Verdict::Stale);
        if lag.remedy == Remedy::Reload && (is_leaf_stale || repeats < REPEATS_FOR_ROOTS) {
            self.repeat_signals();
        }
        Continue(())
    }

    fn report_lag(&mut self, mut problem: Problem) {
        let has_escalated: bool = self.record.delivery.as_ref().is_some_and(|delivery| {
            delivery.escalations.contains(&Progress::Done) && delivery.reason != Reason::Bootstrap
        });
        if has_escalated && self.spec.about.is_sidecar() {
            problem.fix = "it waits to be evicted: check that its other replicas are Ready, \
                           and that their disruption budget allows it"
                .into();
        }
        if let Some(group) = &self.spec.about.turns
            && self.record.turn_asked.is_some()
            && !has_escalated
        {
            problem.fix = format!(
                "it waits for its turn in the group {group}: see on the hub that each other member is up and heard from"
            );
        }
        self.record.stand(Part::Verify, problem, self.now);
    }

    /// Until when the last reload or escalation is given to show its effect.
    fn patience(&self, overdue_at: Timestamp, last_change: Timestamp) -> Timestamp {
        let is_restart_asked: bool = self.spec.about.min_roots_proof == RootsProof::Restarted
            && self.record.lacks_roots_proof()
            && self.record.reloads_done();
        if !self.record.has_targets() || is_restart_asked || self.is_emergency() {
            return last_change.plus(GRACE);
        }
        let serving: Option<&Serving> = self.record.serving.as_ref();
        match serving.and_then(|serving| serving.escalated_at) {
            Some(at) => at.plus(self.spec.verify_timeout).max(overdue_at),
            None => overdue_at,
        }
    }

    /// A server that is simply down, as at boot, is not waited for. One that was just reloaded is.
    fn is_worth_waiting(&self, remedy: Remedy) -> bool {
        // An escalation can stand in for a reload that fails, but not for a preflight.
        let blocks =
            |fault: &Fault| fault.part == Part::Preflight || self.spec.escalations.is_empty();
        if self.record.loading_fault().is_some_and(blocks) {
            return false;
        }
        let last_reload: Option<Timestamp> = self.record.last_reload();
        match remedy {
            Remedy::Reload | Remedy::Restart => true,
            Remedy::Time => last_reload.is_some_and(|reload| reload >= self.facts.started),
            Remedy::None => false,
        }
    }

    /// Once for each stored content, so that a restart that does not help is not repeated.
    fn escalate(&mut self, is_due: bool) -> Decision {
        let count: usize = self.spec.escalations.len();
        let begins: bool = is_due && count > 0 && !self.record.has_begun_to_escalate();
        // The controller evicts a pod as soon as its record shows that escalation has begun.
        if begins && !self.is_cleared(&Reason::Stale)? {
            // The turn would only be kept from the others.
            self.end_turn_to_escalate();
            return Continue(());
        }
        if begins && !self.take_turn_to_escalate() {
            return Continue(());
        }
        let Some(delivery) = &mut self.record.delivery else {
            return Continue(());
        };
        if begins {
            delivery.escalations = vec![Progress::Pending; count];
            if let Some(serving) = &mut self.record.serving {
                serving.escalated_at = Some(self.now);
            }
        }
        delivery.escalations.truncate(count);
        let escalations = delivery.escalations.clone();
        self.run_unfinished(&escalations, Part::Escalate, Reason::Stale)
    }

    /// Servers lose signals, so they are sent again, with growing pauses.
    fn repeat_signals(&mut self) {
        let Some(delivery) = &mut self.record.delivery else {
            return;
        };
        let Some(last_reload) = delivery.last_reload else {
            return;
        };
        let repeatable =
            delivery
                .reloads
                .iter_mut()
                .zip(&self.spec.reloads)
                .filter(|(progress, reload)| {
                    **progress == Progress::Done && reload.repeat == Repeat::WhileStale
                });
        let repeatable: Vec<&mut Progress> = repeatable.map(|(progress, _)| progress).collect();
        let pause = (GRACE * (1 << delivery.repeats.min(10))).min(MINUTE * 5);
        let due = if last_reload < self.facts.started.min(self.now) {
            last_reload.plus(GRACE)
        } else {
            last_reload.plus(pause)
        };
        if repeatable.is_empty() {
            return;
        } else if self.now < due {
            return self.wake(due, Reason::Stale);
        }
        for progress in repeatable {
            *progress = Progress::Pending;
        }
        delivery.repeats = delivery.repeats.saturating_add(1);
        delivery.since = self.now;
    }

    pub(super) fn stop_pressing(&mut self) {
        self.end_turn_to_escalate();
        self.record
            .faults
            .retain(|fault| !matches!(fault.part, Part::Verify | Part::Escalate(_)));
        if let Some(delivery) = &mut self.record.delivery {
            delivery.escalations.clear();
            // A repeat that still waits for its turn is needed no more.
            if self.awaits_turn && delivery.repeats > 0 {
                delivery.reloads.fill(Progress::Done);
            }
            delivery.repeats = 0;
        }
        if let Some(serving) = &mut self.record.serving {
            serving.escalated_at = None;
        }
    }
}
