//! Replicas reload in turns, since any reload may take the application down for a moment.

use super::Pass;
use crate::facts::Turn;
use crate::pki::Fingerprint;
use crate::reason::Reason;
use crate::record::{Part, Progress};
use crate::time::{SECOND, SignedDuration, Timestamp, TimestampExt};

impl Pass<'_> {
    /// Asks for a turn while a reload could run, and gives it back after. Returns whether it may.
    pub(super) fn take_turn(&mut self, reloads: &[Progress]) -> bool {
        let Turn::Granted(granted) = self.facts.turn else {
            self.record.turn_asked = None;
            return true;
        };
        // No reload can run, so the turn would only be kept from the others.
        if self.record.fault(Part::Preflight).is_some() {
            self.record.turn_asked = None;
            return false;
        }
        let is_due = |(index, progress): (usize, &Progress)| {
            let retry_at: Option<Timestamp> = self
                .record
                .fault(Part::Reload(index))
                .and_then(|fault| fault.retry_at);
            *progress == Progress::Pending && retry_at.is_none_or(|at| at <= self.now)
        };
        let is_first: bool = self
            .record
            .delivery
            .as_ref()
            .is_some_and(|delivery| delivery.reason == Reason::Bootstrap);
        if is_first || !reloads.iter().enumerate().any(is_due) {
            self.record.turn_asked = None;
            return true;
        }
        let asked: Timestamp = *self.record.turn_asked.get_or_insert(self.now);
        let limit: Timestamp = asked.plus(self.longest_wait());
        if granted == Some(asked) || self.now >= limit {
            return true;
        }
        self.awaits_turn = true;
        self.wake(limit.min(self.now.plus(SECOND * 5)), Reason::Settling);
        false
    }

    /// The leaf in use has at least three tenths of its life left, and must not expire in the
    /// queue. Replicas give up at different times.
    fn longest_wait(&self) -> SignedDuration {
        let life: SignedDuration = self
            .spec
            .request
            .as_ref()
            .map_or(SignedDuration::ZERO, |request| request.lifetime);
        let granted: SignedDuration = self.record.stored.as_ref().map_or(life, |stored| {
            stored.not_after.duration_since(stored.issued_at)
        });
        let spread: f64 = Fingerprint::of(self.spec.about.name.as_bytes()).fraction();
        (life.min(granted) / 10).mul_f64(1.0 + spread)
    }
}
