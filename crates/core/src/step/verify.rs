//! Finding out what is served and trusted, and pressing harder while that is not what is stored.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Decision, Pass};
use crate::Problem;
use crate::reason::Reason;
use crate::record::{
    CONFIRM_AFTER, Delivery, HANDSHAKES_PER_ROUND, HANDSHAKES_TO_CONFIRM, Part, Progress, Serving,
    Verdict,
};
use crate::spec::{Advice, Repeat, RootsProof};
use crate::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};

const QUICKEST_LOOK: SignedDuration = SignedDuration::from_millis(25);
const SLOWEST_LOOK: SignedDuration = SignedDuration::from_secs(10);
/// How long a reload gets to show before it is repeated or escalated.
const GRACE: SignedDuration = SECOND;
/// A server that has the leaf has had its signal, so more of them will not bring it the roots.
const REPEATS_FOR_ROOTS: u32 = 2;

/// How the application is behind what is stored.
struct Lag {
    since: Timestamp,
    problem: Problem,
    remedy: Remedy,
}

/// The mildest thing that may help. Whatever a reload may cure, a restart may too.
#[derive(Clone, Copy, PartialEq)]
enum Remedy {
    Reload,
    Restart,
    /// The server may be on its way up.
    Time,
    /// Only another certificate, or another setting.
    None,
}

impl Pass<'_> {
    pub(super) fn verify(&mut self) -> Decision {
        if self.record.stored.is_none() || self.record.delivery.is_none() {
            return Continue(());
        }
        if !self.spec.about.verify.is_empty() {
            self.look()?;
            self.record.hub_check = self.facts.hub_check.or(self.record.hub_check);
        }
        let verdict: Option<Verdict> = self.record.verdict();
        let serving: Option<Serving> = self.record.serving.clone().filter(|_| verdict.is_some());
        let lag: Option<Lag> = match &serving {
            Some(serving) if serving.is_idle() => {
                self.look_again(serving.since, self.spec.poll);
                None
            }
            Some(serving) if serving.verdict == Verdict::Seen => {
                self.stay_until(serving.since.plus(CONFIRM_AFTER), Reason::Unproven);
                return Continue(());
            }
            Some(serving) if serving.verdict != Verdict::Verified => Some(self.leaf_lag(serving)),
            None if self.record.has_targets() => {
                self.stay_until(self.now.plus(QUICKEST_LOOK), Reason::Unproven);
                return Continue(());
            }
            _ => self.roots_lag(),
        };
        if self.record.roots.is_undecided {
            self.look_again(Timestamp::MIN, self.spec.poll);
        }
        match lag {
            Some(lag) => self.press(lag),
            None => {
                self.stop_pressing();
                Continue(())
            }
        }
    }

    /// Once in a pass, and again after each change that it makes.
    fn look(&self) -> Decision {
        if self.facts.checked {
            return Continue(());
        }
        let is_confirmation_due = |serving: &Serving| self.now >= serving.since.plus(CONFIRM_AFTER);
        let (handshakes, reason): (usize, Reason) = match self.record.verdict() {
            Some(Verdict::Verified) => (1, Reason::Recheck),
            Some(Verdict::Seen) if self.record.serving.iter().any(is_confirmation_due) => {
                (HANDSHAKES_TO_CONFIRM, Reason::Unproven)
            }
            _ => (HANDSHAKES_PER_ROUND, Reason::Unproven),
        };
        Break((Action::Verify { handshakes }, reason))
    }

    /// The less often, the longer nothing has changed.
    fn look_again(&mut self, since: Timestamp, slowest: SignedDuration) {
        let quiet_since: Timestamp = self.last_change().map_or(since, |at| at.max(since));
        let pause: SignedDuration = (self.now.duration_since(quiet_since) / 2).min(slowest);
        self.wake(self.now.plus(pause.max(QUICKEST_LOOK)), Reason::Unproven);
    }

    fn leaf_lag(&self, serving: &Serving) -> Lag {
        let is_refused: bool = !self.record.roots.refusals.is_empty();
        let remedy: Remedy = match serving.verdict {
            Verdict::Stale => Remedy::Reload,
            // A command also fails while the server starts, which a repeated signal would disturb.
            Verdict::ClientFailed => Remedy::Restart,
            Verdict::Unreachable if serving.is_rejected && is_refused => Remedy::Reload,
            Verdict::Unreachable if serving.is_rejected => Remedy::None,
            Verdict::Unreachable | Verdict::Seen | Verdict::Verified => Remedy::Time,
        };
        let fix: String = if serving.mixed.is_empty() {
            self.record.if_safe_to_restart(self.how_to_load())
        } else {
            "it answers with two certificates, so end the old process that shares its port".into()
        };
        Lag {
            since: serving.since,
            problem: serving.problem(&fix),
            remedy,
        }
    }

    fn how_to_load(&self) -> String {
        let escalate: &str = self.spec.about.escalate_setting();
        if self.spec.about.discovers {
            format!(
                "restart it, or have it load its certificate anew when that changes. \
                 A pod that mounts the Secret is restarted for you with {escalate}"
            )
        } else if self.spec.reloads.is_empty() {
            let add: &str = self.spec.about.advice(Advice::AddReload);
            format!("{add}, or set {escalate} to restart the server")
        } else if !self.record.reloads_done() {
            "make the reload succeed, or restart the server".into()
        } else {
            let files: &str = self.spec.about.advice(Advice::CheckLoadedFiles);
            format!(
                "the reload ran but had no effect: read the server's log and check which files it loads. \
                 {files}. If it needs a restart, set {escalate}"
            )
        }
    }

    fn roots_lag(&self) -> Option<Lag> {
        if let Some(problem) = self.record.refusal() {
            return Some(Lag {
                since: self.record.roots.refused_since()?,
                problem,
                remedy: Remedy::Reload,
            });
        }
        if self.is_emergency() && !self.record.roots.lingering.is_empty() {
            return Some(Lag {
                since: self.record.delivery.as_ref()?.since,
                problem: self.retired_root_problem(),
                remedy: Remedy::Restart,
            });
        }
        let problem: Problem = self.record.roots_shortfall()?;
        let remedy: Remedy = if self.spec.about.min_roots_proof == RootsProof::Verified {
            Remedy::None
        } else if self.record.reloads_done() {
            Remedy::Restart
        } else {
            Remedy::Time
        };
        Some(Lag {
            since: self.record.roots.since?,
            problem,
            remedy,
        })
    }

    fn press(&mut self, lag: Lag) -> Decision {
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
        let mut faults = self.record.faults.iter();
        let is_reload_failing: bool = faults.any(|fault| matches!(fault.part, Part::Reload(_)));
        let is_held_up: bool = self.record.fault(Part::Preflight).is_some();
        if is_held_up || (is_reload_failing && self.spec.escalations.is_empty()) {
            return false;
        }
        let last_reload: Option<Timestamp> = self
            .record
            .delivery
            .as_ref()
            .and_then(|delivery| delivery.last_reload);
        match remedy {
            Remedy::Reload | Remedy::Restart => true,
            Remedy::Time => last_reload.is_some_and(|reload| reload >= self.facts.started),
            Remedy::None => false,
        }
    }

    /// Once for each stored content, so that a restart that does not help is not repeated.
    fn escalate(&mut self, is_due: bool) -> Decision {
        let has_begun = |delivery: &Delivery| !delivery.escalations.is_empty();
        let count: usize = self.spec.escalations.len();
        let begins: bool = is_due && count > 0 && !self.record.delivery.iter().any(has_begun);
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

    fn stop_pressing(&mut self) {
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
