//! The decision at the heart of every mode: given what is known, do one thing or wait.
//!
//! The stages are asked in order (source, trust, store, reload, verify), and the first that has
//! something to do wins. One that is failing only adds a time to wake, so later ones go on.

mod admit;
mod aftercare;
mod holds;
mod preflight;
mod press;
mod reload;
mod renew;
mod repairs;
mod roots;
mod source;
mod stages;
mod store;
mod stored;
mod trust;
mod turn;
mod verify;
mod withhold;

use std::ops::ControlFlow;

pub use self::trust::LONGEST_STAY;
use crate::Problem;
use crate::facts::{Facts, Offer, Publication, StoreState};
use crate::pki::{Cert, Fingerprint};
use crate::reason::Reason;
use crate::record::{Fault, Part, Record};
use crate::spec::Spec;
use crate::time::{SECOND, Timestamp, TimestampExt};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Take this as the record and ask again. It must be saved before any action and any wait.
    Note(Box<Record>),
    Act(Action, Reason),
    Wait(Wait),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    CreateAuthority,
    Trust {
        target: usize,
        add: Vec<Cert>,
        drop: Vec<Fingerprint>,
    },
    PreHook,
    Issue,
    /// Take back the pending request, which is no longer needed.
    Withdraw,
    /// The source must be read again after the record is saved, and found unchanged, before this
    /// is done: that order, not a lock, is what stops a stale signer.
    Publish {
        store: usize,
        publication: Publication,
    },
    Preflight,
    /// A reload or an escalation.
    Reload(Part),
    Verify {
        handshakes: usize,
    },
    AskRenewalInfo(Cert),
    Revoke(Cert),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub until: Timestamp,
    pub reason: Reason,
    /// A rotation is under way, so a one-shot run should stay for it.
    pub busy: bool,
}

pub fn step(spec: &Spec, record: &Record, facts: &Facts, now: Timestamp) -> Step {
    let wait = Wait {
        until: now.plus(spec.poll),
        reason: Reason::AtRest,
        busy: false,
    };
    let mut pass = Pass {
        spec,
        facts,
        now,
        record: record.clone(),
        wait,
        needs_leaf: false,
        awaits_turn: false,
    };
    let decision = pass.decide();
    match decision {
        _ if pass.record != *record => Step::Note(Box::new(pass.record)),
        ControlFlow::Break((action, reason)) => Step::Act(action, reason),
        ControlFlow::Continue(()) => Step::Wait(pass.wait),
    }
}

/// `Break` is an action; `Continue` lets the next stage speak.
type Decision<T = ()> = ControlFlow<(Action, Reason), T>;

struct Pass<'a> {
    spec: &'a Spec,
    facts: &'a Facts,
    now: Timestamp,
    record: Record,
    wait: Wait,
    needs_leaf: bool,
    /// To reload.
    awaits_turn: bool,
}

impl<'a> Pass<'a> {
    fn decide(&mut self) -> Decision {
        self.open_record();
        let offer: Option<&'a Offer> = self.admit_source()?;
        let bundle: Vec<Cert> = offer
            .map(|offer| self.update_holds(offer))
            .unwrap_or_default();
        if offer.is_some() {
            self.disown_dropped_roots(&bundle);
            self.spread_trust(&bundle)?;
        }
        let target = if self.is_withholding(offer, &bundle)? {
            self.choose_fallback(offer, &bundle)
        } else {
            self.choose_set(offer, &bundle)?
        };
        let complete = match &target {
            Some(target) => self.publish(target, offer)?,
            None => false,
        };
        if complete {
            self.weigh_roots();
        }
        self.retry_preflight()?;
        self.reload()?;
        self.verify()?;
        if complete {
            self.note_what_works();
        }
        if let (Some(offer), Some(target), true) = (offer, &target, complete) {
            self.warn_of_roots();
            self.conclude(offer, &target.set);
            self.ask_for_renewal_info(target.set.pair.leaf())?;
            self.revoke(target.set.pair.leaf())?;
        }
        ControlFlow::Continue(())
    }

    fn open_record(&mut self) {
        let spec: &Spec = self.spec;
        let facts: &Facts = self.facts;
        if self.record.about != spec.about {
            if self.record.about.verify != spec.about.verify {
                self.record.serving = None;
                self.record.sightings = None;
                self.record.roots.forget_targets();
                self.record.clear(Part::Verify);
            }
            if self.record.about.min_roots_proof < spec.about.min_roots_proof {
                self.record.in_effect.clear();
            }
            // A new spec may be the cure, so it is tried at once.
            for fault in &mut self.record.faults {
                fault.retry_at = fault.retry_at.map(|_| self.now);
            }
            self.record.about = spec.about.clone();
        }
        self.record.retired = false;
        self.record.rewind(self.now);
        self.forget_old_repairs();
        self.count_renewal_requests();
        self.take_revocation_requests();
        self.recognise_reloads();
        self.record.faults.retain(|fault| match fault.part {
            Part::Trust(index) => index < facts.trust.len(),
            Part::Store(index) => index < facts.stores.len(),
            Part::Reload(index) => index < spec.reloads.len(),
            Part::Escalate(index) => index < spec.escalations.len(),
            Part::Preflight => spec.has_preflight,
            _ => true,
        });
    }

    /// A request that is there before the first certificate is met by it.
    fn count_renewal_requests(&mut self) {
        if let Some(count) = self.facts.hub_renewals {
            // A hub that has lost its count asks for nothing by that.
            let is_new: bool = count != self.record.hub_renewals && count > 0;
            self.record.hub_renewals = count;
            self.record.renewals_asked += u64::from(is_new && self.record.stored.is_some());
        }
        for (store, held) in self.facts.stores.iter().enumerate() {
            let Ok(StoreState {
                renewal_request: request @ Some(_),
                ..
            }) = held
            else {
                continue;
            };
            let seen = &mut self.record.renewal_requests;
            seen.resize(seen.len().max(store + 1), None);
            let is_new = std::mem::replace(&mut seen[store], *request) != *request;
            self.record.renewals_asked += u64::from(is_new && self.record.stored.is_some());
        }
    }

    fn stores(&self) -> impl Iterator<Item = &'a StoreState> + use<'a> {
        self.facts.stores.iter().flatten()
    }

    /// Whether `part` may be tried now. If it is backing off, the pass wakes when that ends.
    fn may_try(&mut self, part: Part) -> bool {
        if let Some((_, until)) = self
            .facts
            .postponed
            .iter()
            .find(|(postponed, _)| *postponed == part)
        {
            self.wake(*until, Reason::Settling);
            return false;
        }
        let stands = |fault: &&Fault| match fault.circumstances {
            Some(then) => then == self.facts.circumstances(self.spec, &self.record),
            // A new process tries again at once.
            None => fault.last >= self.facts.started.min(self.now),
        };
        let fault: Option<&Fault> = self.record.fault(part).filter(stands);
        // A slow run can outlast the first pauses, and would then wait for another order's approval.
        let is_own_order =
            |fault: &Fault| fault.circumstances.is_some() && fault.last >= self.facts.started;
        if self.facts.is_one_shot && fault.is_some_and(is_own_order) {
            return false;
        }
        match fault.and_then(|fault| fault.retry_at) {
            Some(retry_at) if retry_at > self.now => {
                self.wake(retry_at, Reason::Retry);
                false
            }
            _ => true,
        }
    }

    /// Notes a bad condition, and looks again the less often the longer it has lasted.
    fn stand(&mut self, part: Part, problem: Problem) {
        self.record.stand(part, problem, self.now);
        let since = self
            .record
            .fault(part)
            .map_or(self.now, |fault| fault.since);
        self.wake(
            self.now.plus(self.now.duration_since(since).max(SECOND)),
            Reason::Retry,
        );
    }

    fn wake(&mut self, at: Timestamp, reason: Reason) {
        if at < self.wait.until {
            self.wait.until = at;
            self.wait.reason = reason;
        }
    }

    fn stay_until(&mut self, at: Timestamp, reason: Reason) {
        self.wait.busy = true;
        self.wake(at, reason);
    }
}
