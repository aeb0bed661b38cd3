//! Finding out what is served and trusted, and how that is behind what is stored.

use std::ops::ControlFlow::{Break, Continue};

use super::press::{Lag, Remedy};
use super::{Action, Decision, Pass};
use crate::Problem;
use crate::reason::Reason;
use crate::record::{CONFIRM_AFTER, HANDSHAKES_PER_ROUND, HANDSHAKES_TO_CONFIRM, Serving, Verdict};
use crate::spec::{Advice, RootsProof};
use crate::time::{SignedDuration, Timestamp, TimestampExt};

const QUICKEST_LOOK: SignedDuration = SignedDuration::from_millis(25);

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
    pub(super) fn look_again(&mut self, since: Timestamp, slowest: SignedDuration) {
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
}
