//! Replicas reload in turns, since any reload may take the application down for a moment. The
//! hosts of a group escalate in turns.

use super::Pass;
use crate::facts::Turn;
use crate::pki::Fingerprint;
use crate::reason::Reason;
use crate::record::{Part, Progress};
use crate::time::{SECOND, SignedDuration, Timestamp, TimestampExt};

impl Pass<'_> {
    /// Asks for a turn while a reload could run, and gives it back after. Returns whether it may.
    pub(super) fn take_turn(&mut self, reloads: &[Progress]) -> bool {
        if self.spec.about.turns.is_some() {
            return true;
        }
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
        let is_first: bool = self.record.is_first_delivery();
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

    /// Asks the hub for a turn, where the certificate is in a group. Returns whether it may begin.
    pub(super) fn take_turn_to_escalate(&mut self) -> bool {
        if self.spec.about.turns.is_none() {
            return true;
        }
        let asked: Timestamp = *self.record.turn_asked.get_or_insert(self.now);
        // Once the leaf in use has expired, the member is out of its cluster anyway.
        let limit: Timestamp = self.record.end_of_leaf_in_use().unwrap_or(Timestamp::MAX);
        if self.facts.turn == Turn::Granted(Some(asked)) || self.now >= limit {
            return true;
        }
        self.wake(limit.min(self.now.plus(SECOND * 5)), Reason::Settling);
        // A run from cron asks, waits a while, and leaves its request for the next.
        let last_call: Timestamp = asked.max(self.facts.started).plus(self.spec.verify_timeout);
        self.wait.busy |= self.now < last_call;
        false
    }

    /// For a member that is back and still behind, which another restart would not cure.
    pub(super) fn end_fruitless_turn(&mut self, last_change: Timestamp) {
        let Some(delivery) = self.record.delivery.as_ref() else {
            return;
        };
        let escalations: &[Progress] = &delivery.escalations;
        let has_run: bool =
            !escalations.is_empty() && escalations.iter().all(|it| *it == Progress::Done);
        let escalated_at = self.record.serving.as_ref().and_then(|it| it.escalated_at);
        let since: Timestamp = escalated_at.unwrap_or(last_change);
        if has_run && self.record.is_up() && self.now >= since.plus(self.spec.verify_timeout) {
            self.end_turn_to_escalate();
        }
    }

    pub(super) fn end_turn_to_escalate(&mut self) {
        if self.spec.about.turns.is_some() {
            self.record.turn_asked = None;
        }
    }

    /// The leaf in use has at least three tenths of its life left, and must not expire in the
    /// queue. Replicas give up at different times.
    fn longest_wait(&self) -> SignedDuration {
        let life: SignedDuration = self.spec.lifetime();
        let granted: SignedDuration = self.record.stored.as_ref().map_or(life, |stored| {
            stored.not_after.duration_since(stored.issued_at)
        });
        let spread: f64 = Fingerprint::of(self.spec.about.name.as_bytes()).fraction();
        (life.min(granted) / 10).mul_f64(1.0 + spread)
    }
}
