//! The part of a pass that reloads the application, after its preflight.

use certwheel_core::Problem;
use certwheel_core::facts::{Offer, Preflight, Reloaded};
use certwheel_core::pki::Cert;
use certwheel_core::reason::Reason;
use certwheel_core::record::{Part, Record};
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, TimestampExt};
use futures_util::FutureExt;

use super::kinds::Change;
use super::pass::{Halt, Pass};
use super::report::Event;
use super::slots::Party;

/// How often a rollout that waits for a person is looked at.
const WHILE_HELD: SignedDuration = SignedDuration::from_secs(5);

impl Pass<'_> {
    /// Comes before each write to a store.
    pub(super) async fn begin_trial(&mut self) -> Result<(), Halt> {
        let (Some(preflight), None) = (&self.certificate.preflight, &self.trial) else {
            return Ok(());
        };
        let is_retry: bool = self.record.fault(Part::Preflight).is_some()
            && self.record.withheld.is_none()
            && self.facts.fresh.is_none();
        let mut beginning = if is_retry {
            preflight.begin_trial_alone()
        } else {
            preflight.begin_trial()
        };
        // Only a real wait needs room, which other servers' hung reloads may have used up.
        self.trial = Some(match (&mut beginning).now_or_never() {
            Some(trial) => trial,
            None => self.slot.wait_for(Party::Application, beginning).await?,
        });
        Ok(())
    }

    pub(super) async fn preflight(&mut self, reason: &Reason) -> Result<(), Halt> {
        let outcome: Result<(), Problem> = match &self.certificate.preflight {
            Some(preflight) => {
                let check = preflight.check(reason);
                self.slot.wait_for(Party::Application, check).await?
            }
            None => Ok(()),
        };
        let had_passed: bool = self.has_passed_preflight;
        self.has_passed_preflight |= outcome.is_ok();
        self.facts.preflight = match outcome {
            Ok(()) => Preflight::Passed,
            Err(_) => Preflight::Failed,
        };
        self.record
            .preflighted(outcome, had_passed, self.platform.now());
        Ok(())
    }

    pub(super) async fn reload(&mut self, part: Part, reason: &Reason) -> Result<(), Halt> {
        let kind = match part {
            Part::Escalate(index) => &self.certificate.escalations[index],
            Part::Reload(index) => &self.certificate.reloads[index],
            _ => return Ok(()),
        };
        let Some(delivery) = self.record.delivery.clone() else {
            return Ok(());
        };
        if kind.is_needless(&delivery) {
            self.record.reloaded(
                part,
                &delivery.contents,
                Ok(Reloaded::Skipped),
                self.platform.now(),
            );
            return Ok(());
        } else if !kind.is_harmless() {
            self.save().await?;
        }
        let change = Change {
            reason,
            delivery: &delivery,
            bundle: self.bundle(),
            sightings: self.record.sightings.as_deref().unwrap_or_default(),
            forced_at: self.forced_at(),
            is_cleared: self.facts.preflight == Preflight::Passed,
        };
        let outcome: Result<Reloaded, Problem> = if kind.is_harmless() {
            kind.reload(change).await
        } else {
            self.slot
                .wait_for(Party::Application, kind.reload(change))
                .await?
        };
        let now = self.platform.now();
        self.note_outcome(part, reason, &outcome, now);
        self.record
            .reloaded(part, &delivery.contents, outcome.clone(), now);
        let saved = if kind.is_harmless() {
            Ok(())
        } else {
            self.save().await
        };
        if let Err(Halt::Conflict) = saved {
            // Or else a `renew` at this moment would cause a second reload.
            let note = |record: &mut Record| {
                record.reloaded(part, &delivery.contents, outcome.clone(), now)
            };
            self.certificate
                .state_store
                .update_record(&self.certificate.id, note)
                .await
                .map_err(Halt::State)?;
        }
        if matches!(outcome, Ok(Reloaded::Done | Reloaded::Restarted)) {
            self.observe_application().await;
        }
        saved
    }

    /// Reports a reload, and notes what it means for the rest of the pass.
    fn note_outcome(
        &mut self,
        part: Part,
        reason: &Reason,
        outcome: &Result<Reloaded, Problem>,
        now: Timestamp,
    ) {
        match outcome {
            Ok(Reloaded::Done) => {
                self.facts.checked = false;
                self.tell(Event::Reloaded { part, reason });
            }
            Ok(Reloaded::Begun(until)) => {
                self.facts.postponed.push((part, *until));
                self.tell(Event::Reloaded { part, reason });
            }
            Ok(Reloaded::Requested) => self.tell(Event::Reloaded { part, reason }),
            Ok(Reloaded::Nudged | Reloaded::Restarted) => self.facts.checked = false,
            Ok(Reloaded::Held(_)) => self.facts.postponed.push((part, now.plus(WHILE_HELD))),
            Ok(Reloaded::Later(until)) => self.facts.postponed.push((part, *until)),
            Ok(Reloaded::Absent(_)) if !self.record.application_seen => {
                let pause =
                    (now.duration_since(self.facts.started) / 4).clamp(SECOND / 2, SECOND * 30);
                self.facts.postponed.push((part, now.plus(pause)));
            }
            _ => {}
        }
    }

    pub(super) fn forced_at(&self) -> Option<Timestamp> {
        match &self.facts.offer {
            Ok(Offer::Signer(signing)) => signing.forced_at,
            _ => self.facts.staging()?.forced_at,
        }
    }

    fn bundle(&self) -> &[Cert] {
        match (
            self.stores().find_map(|held| held.bundle.as_deref()),
            &self.facts.offer,
        ) {
            (Some(bundle), _) => bundle,
            (None, Ok(Offer::Supplied { set, .. })) => &set.bundle,
            (None, _) => &[],
        }
    }
}
