//! One pass over one certificate: observe, let the core decide, act, until it says to wait.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::facts::{Facts, Offer, StoreState, Written};
use certwheel_core::order::OpenOrder;
use certwheel_core::pki::Fingerprint;
use certwheel_core::reason::Reason;
use certwheel_core::record::{Fault, Issued, Part, Record, RootHold};
use certwheel_core::step::{Action, Step, Wait, step};
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};

use super::kinds::{Certificate, Trial};
use super::report::{Event, Report, differences};
use super::siblings::Siblings;
use super::slots::{Parked, Slot};
use super::tenure::Tenure;
use super::{Platform, ReconcileState, Requeue, Urgency};
use crate::state::{Revision, owner};

/// Far more than a rotation takes. It bounds a pass whose work something keeps undoing.
const MAX_STEPS: usize = 400;
const AFTER_CONFLICT: SignedDuration = SignedDuration::from_millis(40);

pub struct Passed {
    pub requeue: Requeue,
    pub has_saved: bool,
}

/// Why a pass ends early.
pub(super) enum Halt {
    /// A rival changed the record, a store or the CA.
    Conflict,
    /// Too many others are waiting for the same.
    Parked,
    State(Problem),
}

impl From<Parked> for Halt {
    fn from(_: Parked) -> Self {
        Self::Parked
    }
}

pub(super) struct Pass<'a> {
    pub certificate: &'a Certificate,
    pub platform: &'a dyn Platform,
    pub slot: &'a Slot,
    report: &'a dyn Report,
    pub record: Record,
    saved: Record,
    revision: Option<Revision>,
    has_saved: bool,
    pub facts: Facts,
    /// As the source gave it.
    pub offer: Option<Offer>,
    /// The holds that were saved when the source was last found unchanged.
    pub confirmed: Option<Vec<RootHold>>,
    pub order: Option<Box<OpenOrder>>,
    /// The preflight has passed in this pass, with whichever pair.
    pub has_passed_preflight: bool,
    pub trial: Option<Trial>,
    is_member: bool,
    pub siblings: Option<Arc<Siblings>>,
}

pub async fn run(
    certificate: &Certificate,
    platform: &dyn Platform,
    report: &dyn Report,
    slot: &Slot,
    state: &mut ReconcileState,
) -> Passed {
    let mut pass = Pass {
        certificate,
        platform,
        slot,
        report,
        record: Record::default(),
        saved: Record::default(),
        revision: None,
        has_saved: false,
        facts: Facts::new(state.started),
        offer: None,
        confirmed: None,
        order: state.order.take(),
        has_passed_preflight: false,
        trial: None,
        is_member: state.is_member,
        siblings: state.siblings.take(),
    };
    pass.facts.hook_ran = state.has_run_hook;
    pass.facts.is_one_shot = certificate.is_one_shot;
    let outcome: Result<Wait, Halt> = pass.work(state).await;
    state.has_run_hook =
        matches!(outcome, Err(Halt::Parked)) && pass.facts.hook_ran && !pass.facts.asked;
    state.is_member = pass.is_member;
    let is_stored: bool = pass.is_stored();
    state.order = pass
        .order
        .take()
        .filter(|order| outcome.is_err() || order.is_open(&pass.saved));
    if pass.has_saved {
        state.tenure = Tenure::Kept;
    }
    pass.saved.about = certificate.spec.about.clone();
    let wait: Wait = pass.conclude(outcome, state);
    // A record that could not even be read says nothing against the certificate that is in use.
    if !pass.facts.stores.is_empty() || pass.revision.is_some() || state.state_fault.is_none() {
        report.certificate(certificate, &pass.saved, is_stored);
        if let Some(coordinator) = &certificate.source.coordinator {
            coordinator.passed(&pass.saved);
        }
    }
    Passed {
        requeue: requeue(&wait, &pass.saved, platform.now()),
        has_saved: pass.has_saved,
    }
}

fn requeue(wait: &Wait, record: &Record, now: Timestamp) -> Requeue {
    let stored = record.stored.as_ref();
    let urgency = Urgency {
        is_routine: wait.reason == Reason::AtRest,
        renews_at: stored.and_then(|it| it.renew_at).unwrap_or(Timestamp::MAX),
        expires: record.not_after().unwrap_or(Timestamp::MAX),
    };
    Requeue {
        at: wait.until,
        urgency,
        is_busy: wait.busy || wait.until <= now,
    }
}

impl Pass<'_> {
    /// When to come back.
    fn conclude(&mut self, outcome: Result<Wait, Halt>, state: &mut ReconcileState) -> Wait {
        let now: Timestamp = self.platform.now();
        let retry = |until: Timestamp, busy: bool| Wait {
            until,
            reason: Reason::Retry,
            busy,
        };
        match outcome {
            Ok(wait) => {
                if state.succeed() {
                    self.tell(Event::Recovered(Part::State));
                }
                wait
            }
            Err(Halt::Conflict) => {
                state.succeed();
                // Rivals that always came back together would never let each other finish.
                let moments = [now, state.started].map(|it| it.as_nanosecond().to_be_bytes());
                let jitter: f64 = Fingerprint::of_parts(moments).fraction();
                retry(now.plus(AFTER_CONFLICT.mul_f64(1.0 + 3.0 * jitter)), true)
            }
            // It is woken when there is room, but its renewal does not wait for that.
            Err(Halt::Parked) => {
                let due: Option<Timestamp> = self.saved.stored.as_ref().and_then(|it| it.renew_at);
                let due: Timestamp = due.filter(|due| *due > now).unwrap_or(Timestamp::MAX);
                retry(due.min(now.plus(MINUTE)), true)
            }
            Err(Halt::State(problem)) => {
                let until: Timestamp = state.fail(&mut self.saved, problem, now);
                if let Some(fault) = &state.state_fault {
                    self.tell(Event::Failed(fault, self.saved.not_after()));
                }
                retry(until, false)
            }
        }
    }

    async fn work(&mut self, state: &mut ReconcileState) -> Result<Wait, Halt> {
        let Certificate {
            id,
            state_store,
            spec,
            ..
        } = self.certificate;
        (self.saved, self.revision) = state_store.record(id).await.map_err(Halt::State)?;
        owner::refuse_rival(state_store, &self.saved, &spec.about).map_err(Halt::State)?;
        self.is_member &= self.revision.is_some();
        self.record = self.saved.clone();
        if let Some(wait) = self.give_way(state).await {
            return Ok(wait);
        }
        self.cancel_forgotten_order().await;
        self.observe().await?;
        if let Some(coordinator) = &self.certificate.source.coordinator {
            coordinator.add_directions(&mut self.facts).await;
        }
        self.record.lost |=
            self.revision.is_none() && self.stores().any(|held| held.ca_version.is_some());
        // A new process has not logged the conditions that an earlier one recorded.
        let mut unreported: Vec<Fault> = if state.has_reported {
            Vec::new()
        } else {
            self.saved.faults.clone()
        };
        for _ in 0..MAX_STEPS {
            if self.facts.application.is_none() && self.is_restart_awaited() {
                self.observe_application().await;
            }
            match step(spec, &self.record, &self.facts, self.platform.now()) {
                Step::Note(record) => self.record = *record,
                Step::Act(action, reason) => self.act(action, &reason).await?,
                Step::Wait(wait) => {
                    self.save().await?;
                    unreported.retain(|fault| self.record.faults.contains(fault));
                    unreported
                        .iter()
                        .for_each(|fault| self.tell(Event::Failed(fault, self.record.not_after())));
                    state.has_reported = true;
                    return Ok(wait);
                }
            }
        }
        self.save().await?;
        Ok(Wait {
            until: self.platform.now().plus(SECOND * 5),
            reason: Reason::Retry,
            busy: false,
        })
    }

    async fn act(&mut self, action: Action, reason: &Reason) -> Result<(), Halt> {
        if !matches!(action, Action::Publish { .. } | Action::Preflight) {
            self.trial = None;
        }
        match action {
            // These show nothing to any application, so each saves only when it must.
            Action::CreateAuthority => self.create_authority().await,
            Action::Issue if matches!(self.facts.offer, Ok(Offer::Signer(_))) => {
                self.sign(reason).await
            }
            Action::Issue if self.facts.issuer.is_some() => self.order(reason).await,
            Action::Withdraw => {
                self.cancel_order().await;
                Ok(())
            }
            Action::Issue => {
                self.save().await?;
                self.ask(reason).await
            }
            Action::PreHook => {
                self.save().await?;
                self.run_hook(reason).await
            }
            Action::Trust { target, add, drop } => {
                self.save().await?;
                self.change_trust(target, &add, &drop).await
            }
            Action::Publish { store, publication } => {
                if !self.record.is_only_ahead_of(&self.saved) {
                    self.save().await?;
                }
                self.publish(store, &publication, reason).await
            }
            Action::Preflight => self.preflight(reason).await,
            Action::Reload(part) => self.reload(part, reason).await,
            Action::Verify { handshakes } => {
                self.save().await?;
                self.verify(handshakes, reason).await
            }
            Action::AskRenewalInfo(leaf) => {
                self.save().await?;
                self.ask_renewal_info(&leaf).await
            }
            Action::Revoke(leaf) => {
                self.save().await?;
                self.revoke(&leaf).await
            }
        }
    }

    pub(super) async fn save(&mut self) -> Result<(), Halt> {
        match self.try_to_save().await.map_err(Halt::State)? {
            Written::Yes => Ok(()),
            Written::Conflict => Err(Halt::Conflict),
        }
    }

    pub(super) async fn try_to_save(&mut self) -> Result<Written, Problem> {
        let Certificate {
            id, state_store, ..
        } = self.certificate;
        if let Some(ca) = self.record.ca()
            && (!self.is_member || Some(ca) != self.saved.ca())
        {
            state_store.enrol(id, &self.certificate.spec, ca).await?;
            self.is_member = true;
        }
        if self.record == self.saved {
            return Ok(Written::Yes);
        }
        let Some(revision) = state_store
            .swap_record(id, &self.record, self.revision.as_ref())
            .await?
        else {
            return Ok(Written::Conflict);
        };
        self.revision = Some(revision);
        self.has_saved = true;
        differences(&self.saved, &self.record, |event| self.tell(event));
        self.saved = self.record.clone();
        Ok(Written::Yes)
    }

    pub(super) fn note_issued(
        &mut self,
        leaf: Fingerprint,
        lifetime_asked: Option<SignedDuration>,
        reason: &Reason,
    ) {
        self.record.note_issued(Issued {
            leaf,
            at: self.platform.now(),
            lifetime_asked,
            answers: self.record.renewals_asked,
            reason: reason.clone(),
            order: None,
            roots: Vec::new(),
            pin: self.facts.issuer.as_ref().and_then(|issuer| issuer.pin),
        });
        self.facts.checked = false;
    }

    pub(super) fn stores(&self) -> impl Iterator<Item = &StoreState> {
        self.facts.stores.iter().flatten()
    }

    fn is_stored(&self) -> bool {
        let Some(stored) = &self.saved.stored else {
            return false;
        };
        let holds = |held: &StoreState| {
            held.pair
                .as_ref()
                .is_some_and(|pair| pair.leaf().fingerprint() == stored.leaf)
        };
        self.stores().filter(|held| holds(held)).count() == self.certificate.stores.len()
    }

    pub(super) fn fail(&mut self, part: Part, problem: Problem) {
        self.record.fail(part, problem, self.platform.now());
    }

    pub(super) fn tell(&self, event: Event<'_>) {
        self.report.event(self.certificate, event);
    }
}
