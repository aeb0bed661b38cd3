//! Finding out what is served, and pressing harder while it is the old certificate.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Decision, Pass};
use crate::Problem;
use crate::reason::Reason;
use crate::record::{CONFIRM_AFTER, Part, Progress, Serving, Verdict};
use crate::spec::Repeat;
use crate::time::{MINUTE, SECOND, SignedDuration, TimestampExt};

const HANDSHAKES_PER_ROUND: usize = 3;
const QUICKEST_LOOK: SignedDuration = SignedDuration::from_millis(25);
const SLOWEST_LOOK: SignedDuration = SignedDuration::from_secs(10);
/// How long a reload gets to show before it is repeated or escalated.
const GRACE: SignedDuration = SECOND;

impl Pass<'_> {
    pub(super) fn verify(&mut self) -> Decision {
        let (Some(stored), Some(delivery), false) = (
            &self.record.stored,
            &self.record.delivery,
            self.spec.about.verify.is_empty(),
        ) else {
            return Continue(());
        };
        let last_reload = delivery.last_reload;
        let last_change = last_reload.map_or(delivery.since, |reload| reload.max(delivery.since));
        if !self.facts.checked {
            let (handshakes, reason) = if self.record.verdict() == Some(Verdict::Verified) {
                (1, Reason::Recheck)
            } else {
                (HANDSHAKES_PER_ROUND, Reason::Unproven)
            };
            return Break((Action::Verify { handshakes }, reason));
        }
        let Some(serving) = self
            .record
            .serving
            .clone()
            .filter(|serving| serving.leaf == stored.leaf)
        else {
            self.stay_until(self.now.plus(QUICKEST_LOOK), Reason::Unproven);
            return Continue(());
        };
        if matches!(serving.verdict, Verdict::Seen | Verdict::Verified) {
            self.stop_pressing();
            if serving.verdict == Verdict::Seen {
                self.stay_until(serving.since.plus(CONFIRM_AFTER), Reason::Unproven);
            }
            return Continue(());
        }

        let look_in = (self.now.duration_since(last_change.max(serving.since)) / 2)
            .clamp(QUICKEST_LOOK, SLOWEST_LOOK);
        self.wake(self.now.plus(look_in), Reason::Unproven);
        if !self.record.application_seen {
            return Continue(());
        }
        let overdue_at = serving.since.plus(self.spec.verify_timeout);
        if self.now >= overdue_at {
            self.record
                .stand(Part::Verify, self.not_served(&serving), self.now);
        } else {
            self.wake(overdue_at, Reason::Unproven);
        }
        let patience = serving.escalated_at.map_or(overdue_at, |at| {
            at.plus(self.spec.verify_timeout).max(overdue_at)
        });
        let has_hope = self.spec.escalations > 0
            || !self
                .record
                .faults
                .iter()
                .any(|fault| matches!(fault.part, Part::Reload(_)));
        // A server that is simply down, as at boot, is not waited for. One that was just reloaded is.
        let is_awaited = serving.verdict == Verdict::Stale
            || last_reload.is_some_and(|reload| reload >= self.facts.started);
        self.wait.busy |=
            has_hope && is_awaited && (self.now < patience || self.now < last_change.plus(GRACE));
        if serving.verdict == Verdict::Stale && self.is_loadable() {
            self.escalate(self.now >= patience && self.now >= last_change.plus(GRACE / 2))?;
            self.repeat_signals();
        }
        Continue(())
    }

    /// Once for each stored content, so that a restart that does not help is not repeated.
    fn escalate(&mut self, is_due: bool) -> Decision {
        let (Some(delivery), Some(serving)) = (&mut self.record.delivery, &mut self.record.serving)
        else {
            return Continue(());
        };
        if is_due && delivery.escalations.is_empty() && self.spec.escalations > 0 {
            delivery.escalations = vec![Progress::Pending; self.spec.escalations];
            serving.escalated_at = Some(self.now);
        }
        delivery.escalations.truncate(self.spec.escalations);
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
                .filter(|(progress, repeat)| {
                    **progress == Progress::Done && **repeat == Repeat::WhileStale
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
        repeatable
            .into_iter()
            .for_each(|progress| *progress = Progress::Pending);
        (delivery.repeats, delivery.since) = (delivery.repeats.saturating_add(1), self.now);
    }

    fn stop_pressing(&mut self) {
        self.record
            .faults
            .retain(|fault| !matches!(fault.part, Part::Verify | Part::Escalate(_)));
        if let Some(delivery) = &mut self.record.delivery {
            delivery.escalations.clear();
            delivery.repeats = 0;
        }
    }

    fn not_served(&self, serving: &Serving) -> Problem {
        let fix = match serving.verdict {
            Verdict::Unreachable => {
                "check that the server is running and speaks TLS at that address"
            }
            _ if self.spec.reloads.is_empty() => "add a `reload`, or restart the server",
            _ if !self.record.reloads_done() => "make the reload succeed, or restart the server",
            _ => {
                "the reload ran but had no effect: read the server's log and check which files it loads. \
                 A single-file mount (bind or subPath) keeps its old content, so mount the folder. \
                 If it needs a restart, set `escalate`"
            }
        };
        Problem::new(serving.lagging.join(", and "), fix)
    }
}
