//! The part of a pass that deals with the application: reloading it, and looking at it.

use certwheel_core::Problem;
use certwheel_core::facts::{Offer, Preflight, Reloaded, Running, StoreState};
use certwheel_core::pki::{Cert, Fingerprint, Pair, RootName, fingerprints};
use certwheel_core::reason::Reason;
use certwheel_core::record::{Part, Record, Stored};
use certwheel_core::spec::RootsProof;
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, TimestampExt};
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::kinds::{Change, Expected};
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

    pub(super) async fn verify(&mut self, handshakes: usize, reason: &Reason) -> Result<(), Halt> {
        self.facts.checked = true;
        let Some(stored) = &self.record.stored else {
            return Ok(());
        };
        let (chain, roots): (&[Cert], Option<&[Cert]>) = self.certificates_of(stored);
        let former_roots: Vec<RootName> = self.former_roots(chain, roots.unwrap_or_default());
        let expected = Expected {
            stored,
            chain,
            roots,
            former_roots: &former_roots,
            handshakes,
            asks_for_each_name: self.facts.is_acme(),
            new_root: self.new_root(stored, roots.unwrap_or_default()),
            serving: self.record.serving.as_ref(),
            sightings: self.record.sightings.as_deref().unwrap_or_default(),
            refusals: &self.record.roots.refusals,
            lingering: &self.record.roots.lingering,
            reason,
        };
        let targets = self.certificate.verify.iter();
        let looks = join_all(targets.map(|target| target.look(expected)));
        let observations = self.slot.wait_for(Party::Application, looks).await?;
        self.record.observed(
            stored.leaf,
            &observations.concat(),
            handshakes,
            self.platform.now(),
        );
        Ok(())
    }

    /// The chain and the roots that the record stands for, as far as they can be read.
    fn certificates_of(&self, stored: &Stored) -> (&[Cert], Option<&[Cert]>) {
        let supplied = match &self.facts.offer {
            Ok(Offer::Supplied { set, .. }) => Some(set),
            _ => None,
        };
        let pair: Option<&Pair> = self
            .stores()
            .filter_map(|held: &StoreState| held.pair.as_ref())
            .chain(supplied.map(|set| &set.pair))
            .find(|pair| pair.leaf().fingerprint() == stored.leaf);
        let roots: Option<&[Cert]> = self
            .stores()
            .filter_map(|held| held.bundle.as_deref())
            .chain(supplied.map(|set| &set.bundle[..]))
            .find(|roots| fingerprints(roots) == stored.bundle);
        (pair.map_or(&[], Pair::chain), roots)
    }

    fn new_root<'r>(&self, stored: &Stored, roots: &'r [Cert]) -> Option<&'r Cert> {
        let own: Fingerprint = stored.root?;
        let has_old_leaves: bool = self.record.holds.iter().any(|hold| hold.root != own);
        let root: Option<&Cert> = roots.iter().find(|root| root.fingerprint() == own);
        root.filter(|_| has_old_leaves)
    }

    fn former_roots(&self, chain: &[Cert], roots: &[Cert]) -> Vec<RootName> {
        let mut former: Vec<RootName> = self.record.roots.trusted.clone();
        // A server that has never shown a root may be living on the bridge.
        if let ([], [_leaf, bridge], Some(_)) = (&former[..], chain, &self.record.authority) {
            former.push(RootName::of_issuer(bridge));
        }
        former.retain(|name| roots.iter().all(|root| RootName::of(root) != *name));
        former
    }

    /// Finding a process is not free, so at rest it is done only where a restart would be news.
    pub(super) fn is_restart_awaited(&self) -> bool {
        let record: &Record = &self.record;
        let is_asked: bool = self.certificate.spec.about.min_roots_proof == RootsProof::Restarted;
        let is_due: bool = is_asked || !record.application_seen || record.is_stale();
        is_due && record.roots.evidence < RootsProof::Restarted
    }

    pub(super) async fn observe_application(&mut self) {
        let processes = self.certificate.processes.iter();
        let found = join_all(processes.map(|processes| processes.running())).await;
        // One that cannot be looked at may be as old as any.
        let oldest: Option<Running> = found
            .into_iter()
            .map(|running| running.unwrap_or(Running::Since(Timestamp::MIN)))
            .min();
        self.facts.application = Some(oldest.unwrap_or(Running::Unseen));
    }

    fn forced_at(&self) -> Option<Timestamp> {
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
