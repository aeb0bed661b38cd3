//! One pass over one certificate: observe, let the core decide, act, until it says to wait.

use certwheel_core::Problem;
use certwheel_core::authority::CaVersion;
use certwheel_core::facts::{Facts, Offer, Signing, StoreState, Written};
use certwheel_core::pki::{Cert, CertSet, Csr, Fingerprint, KeyType, Pair};
use certwheel_core::reason::Reason;
use certwheel_core::record::{Fault, Issued, Part, Record};
use certwheel_core::step::{Action, Step, Wait, step};
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};
use futures_util::future::join_all;

use super::kinds::{Certificate, Host, Occasion};
use super::order::Placed;
use super::report::{Event, Report, differences};
use crate::state::Revision;

/// Far more than a rotation takes. It bounds a pass whose work something keeps undoing.
const MAX_STEPS: usize = 400;
const AFTER_CONFLICT: SignedDuration = SignedDuration::from_millis(40);

/// What the engine remembers of a certificate besides its record.
#[derive(Clone)]
pub struct ReconcileState {
    started: Timestamp,
    has_reported: bool,
    /// A fault of the record itself has no record to stand in.
    state_fault: Option<Box<Fault>>,
    order: Option<Box<Placed>>,
}

impl ReconcileState {
    pub fn new(started: Timestamp) -> Self {
        Self {
            started,
            has_reported: false,
            state_fault: None,
            order: None,
        }
    }

    /// For a config that was read again. A request may be waiting for a person, and its key is only here.
    pub(super) fn only_its_order(self, started: Timestamp) -> Self {
        Self {
            order: self.order,
            ..Self::new(started)
        }
    }

    /// A pass may outlast the row that it was started from.
    pub(super) fn restarted_as(self, row: &Self) -> Self {
        Self {
            started: row.started,
            ..self
        }
    }

    /// Notes a failure that no stored record can hold, and says when to try again.
    pub fn fail(&mut self, record: &mut Record, problem: Problem, now: Timestamp) -> Timestamp {
        record
            .faults
            .extend(self.state_fault.take().map(|fault| *fault));
        record.fail(Part::State, problem, now);
        self.state_fault = record.fault(Part::State).cloned().map(Box::new);
        self.state_fault
            .as_ref()
            .and_then(|fault| fault.retry_at)
            .unwrap_or(now)
            .min(now.plus(MINUTE))
    }

    pub fn succeed(&mut self) -> bool {
        self.state_fault.take().is_some()
    }
}

pub struct Passed {
    pub wait: Wait,
    pub saved: bool,
    pub memory: ReconcileState,
}

/// Why a pass ends early.
pub(super) enum Halt {
    /// A rival changed the record, a store or the CA.
    Conflict,
    State(Problem),
}

pub(super) struct Pass<'a> {
    pub certificate: &'a Certificate,
    pub host: &'a dyn Host,
    report: &'a dyn Report,
    pub record: Record,
    saved: Record,
    revision: Option<Revision>,
    has_written: bool,
    pub facts: Facts,
    /// As the source gave it.
    offer: Option<Offer>,
    pub order: Option<Box<Placed>>,
}

pub async fn run(
    certificate: &Certificate,
    host: &dyn Host,
    report: &dyn Report,
    mut memory: ReconcileState,
) -> Passed {
    let facts = Facts::new(memory.started);
    let mut pass = Pass {
        certificate,
        host,
        report,
        record: Record::default(),
        saved: Record::default(),
        revision: None,
        has_written: false,
        facts,
        offer: None,
        order: memory.order.take(),
    };
    let outcome = pass.work(&mut memory).await;
    let (now, is_stored) = (host.now(), pass.is_stored());
    memory.order = pass
        .order
        .take()
        .filter(|order| outcome.is_err() || order.is_open(&pass.saved));
    let mut record = pass.saved;
    record.about = certificate.spec.about.clone();
    let wait = match outcome {
        Ok(wait) => {
            if memory.succeed() {
                report.event(certificate, Event::Recovered(Part::State));
            }
            wait
        }
        Err(Halt::Conflict) => {
            memory.succeed();
            // Rivals that always came back together would never let each other finish.
            let jitter = Fingerprint::of_parts(
                [now, memory.started].map(|moment| moment.as_nanosecond().to_be_bytes()),
            )
            .fraction();
            Wait {
                until: now.plus(AFTER_CONFLICT.mul_f64(1.0 + 3.0 * jitter)),
                reason: Reason::Retry,
                busy: true,
            }
        }
        Err(Halt::State(problem)) => {
            let until = memory.fail(&mut record, problem, now);
            memory.state_fault.iter().for_each(|fault| {
                report.event(certificate, Event::Failed(fault, record.not_after()))
            });
            Wait {
                until,
                reason: Reason::Retry,
                busy: false,
            }
        }
    };
    // A record that could not even be read says nothing against the certificate that is in use.
    if !pass.facts.stores.is_empty() || pass.revision.is_some() || memory.state_fault.is_none() {
        report.certificate(certificate, &record, is_stored);
        certificate.source.passed(&record);
    }
    Passed {
        wait,
        saved: pass.has_written,
        memory,
    }
}

impl Pass<'_> {
    async fn work(&mut self, memory: &mut ReconcileState) -> Result<Wait, Halt> {
        let Certificate {
            id,
            state_store,
            spec,
            ..
        } = self.certificate;
        (self.saved, self.revision) = state_store.record(id).await.map_err(Halt::State)?;
        self.record = self.saved.clone();
        self.observe().await;
        self.facts.turn = self.certificate.source.turn().await;
        self.record.lost |=
            self.revision.is_none() && self.stores().any(|held| held.ca_version.is_some());
        // A new process has not logged the conditions that an earlier one recorded.
        let mut unreported: Vec<Fault> = if memory.has_reported {
            Vec::new()
        } else {
            self.saved.faults.clone()
        };
        for _ in 0..MAX_STEPS {
            if self.facts.application.is_none() && self.is_restart_awaited() {
                self.observe_application().await;
            }
            match step(spec, &self.record, &self.facts, self.host.now()) {
                Step::Note(record) => self.record = *record,
                Step::Act(action, reason) => self.act(action, &reason).await?,
                Step::Wait(wait) => {
                    self.save().await?;
                    unreported.retain(|fault| self.record.faults.contains(fault));
                    unreported
                        .iter()
                        .for_each(|fault| self.tell(Event::Failed(fault, self.record.not_after())));
                    memory.has_reported = true;
                    return Ok(wait);
                }
            }
        }
        self.save().await?;
        Ok(Wait {
            until: self.host.now().plus(SECOND * 5),
            reason: Reason::Retry,
            busy: false,
        })
    }

    /// In the order that [`Facts`] demands.
    pub(super) async fn observe(&mut self) {
        let Certificate {
            stores,
            trust,
            source,
            ..
        } = self.certificate;
        self.facts.stores = join_all(stores.iter().map(|store| store.observe())).await;
        self.facts.trust = join_all(trust.iter().map(|target| target.observe())).await;
        let offer = source.observe(&self.record, self.host.now()).await;
        self.offer = offer.as_ref().ok().cloned();
        let granted = self
            .order
            .as_ref()
            .and_then(|order| order.granted_for(&self.record));
        self.facts
            .take_offer(offer, &self.record, granted, self.host.now());
    }

    async fn act(&mut self, action: Action, reason: &Reason) -> Result<(), Halt> {
        match action {
            // These two show nothing to any application, so the record can wait for the next save.
            Action::CreateAuthority => self.create_authority().await,
            Action::Issue if matches!(self.facts.offer, Ok(Offer::Signer(_))) => {
                self.sign(reason).await?
            }
            Action::Issue if self.facts.issuer.is_some() => self.order(reason).await?,
            Action::Withdraw => self.withdraw().await,
            Action::Issue => {
                self.save().await?;
                self.ask(reason).await;
            }
            Action::PreHook => {
                self.save().await?;
                self.run_hook(reason).await;
            }
            Action::Trust { target, add, drop } => {
                self.save().await?;
                self.change_trust(target, &add, &drop).await?;
            }
            Action::Publish {
                store,
                set,
                ca_version,
            } => {
                self.save().await?;
                self.publish(store, &set, ca_version.as_ref(), reason)
                    .await?;
            }
            Action::Reload(part) => self.reload(part, reason).await?,
            Action::Verify { handshakes } => {
                self.save().await?;
                self.verify(handshakes, reason).await;
            }
        }
        Ok(())
    }

    async fn create_authority(&mut self) {
        let create = async {
            let key = self.host.generate_key(KeyType::default()).await?;
            self.certificate
                .source
                .create_authority(key, self.certificate.spec.about.ca, self.host.now())
                .await
        };
        match create.await {
            Ok(Written::Yes) => self.tell(Event::AuthorityCreated),
            Ok(Written::Conflict) => {}
            Err(problem) => self.fail(Part::Source, problem),
        }
        self.observe().await;
    }

    async fn sign(&mut self, reason: &Reason) -> Result<(), Halt> {
        self.facts.asked = true;
        let (Ok(Offer::Signer(signing)), Some(request)) =
            (&self.facts.offer, &self.certificate.spec.request)
        else {
            return Ok(());
        };
        let Signing {
            issuer,
            chain,
            root,
            bundle,
            ..
        } = &**signing;
        let issue = async {
            let key = self.host.generate_key(request.key_type).await?;
            let now = self.host.now();
            let leaf = self
                .certificate
                .source
                .sign(&Csr::new(request, &key)?, request, now)
                .await?;
            Ok::<_, Problem>((Pair::assemble(key, &[leaf])?.with_issuers(chain), now))
        };
        match issue.await {
            Ok((pair, _)) if !pair.leaf().is_issued_by(issuer) => return Err(Halt::Conflict),
            Ok((pair, at)) => {
                self.record
                    .hold_root(root.fingerprint(), pair.window(bundle).not_after);
                self.note_issued(
                    pair.leaf().fingerprint(),
                    at,
                    Some(request.lifetime),
                    reason,
                );
                self.facts.fresh = Some(pair);
            }
            Err(problem) => self.fail(Part::Issuance, problem),
        }
        Ok(())
    }

    async fn ask(&mut self, reason: &Reason) {
        self.facts.asked = true;
        if let Err(problem) = self.certificate.source.ask(self.occasion(reason)).await {
            return self.fail(Part::Issuance, problem);
        }
        self.observe().await;
        let leaf = match &self.facts.offer {
            // A hook has handed the certificate back to its issuer or signer.
            _ if self.facts.issuer.is_some() => return self.facts.asked = false,
            Ok(Offer::Supplied { set, .. }) => set.pair.leaf().fingerprint(),
            Ok(Offer::Signer(_) | Offer::Issuer(_) | Offer::NoAuthority) => {
                return self.facts.asked = false;
            }
            Ok(Offer::OnRequest) | Err(_) => return,
        };
        if self
            .record
            .stored
            .as_ref()
            .is_none_or(|stored| stored.leaf != leaf)
        {
            self.note_issued(leaf, self.host.now(), None, reason);
        } else if *reason == Reason::Requested {
            self.record.renewals_done = self.record.renewals_asked;
        } else {
            let problem = Problem::new(
                "the source gave the same certificate again",
                "make it renew earlier, or set `renewAt` later",
            );
            self.fail(Part::Issuance, problem);
        }
    }

    async fn run_hook(&mut self, reason: &Reason) {
        self.facts.hook_ran = true;
        let Some(hook) = &self.certificate.hook else {
            return;
        };
        match hook.before_issuance(self.occasion(reason)).await {
            Ok(()) => self.record.clear(Part::Hook),
            Err(problem) => self.fail(Part::Hook, problem),
        }
    }

    async fn change_trust(
        &mut self,
        target: usize,
        add: &[Cert],
        drop: &[Fingerprint],
    ) -> Result<(), Halt> {
        self.confirm_source().await?;
        match self.certificate.trust[target].change(add, drop).await {
            Ok(Written::Yes) => {
                self.record.note_trusted(target, add, self.host.now());
                self.tell(Event::TrustChanged {
                    target,
                    added: add.len(),
                    dropped: drop.len(),
                });
            }
            Ok(Written::Conflict) => return Err(Halt::Conflict),
            Err(problem) => self.fail(Part::Trust(target), problem),
        }
        self.observe().await;
        Ok(())
    }

    async fn publish(
        &mut self,
        store: usize,
        set: &CertSet,
        ca_version: Option<&CaVersion>,
        reason: &Reason,
    ) -> Result<(), Halt> {
        self.confirm_source().await?;
        let revision = self.facts.stores[store]
            .as_ref()
            .map_or("", |held| &held.revision);
        match self.certificate.stores[store]
            .publish(set, ca_version, revision)
            .await
        {
            Ok(Written::Conflict) => return Err(Halt::Conflict),
            Ok(Written::Yes) => {
                if self.record.has_stored(set) {
                    self.record.note_repair(Part::Store(store), self.host.now());
                }
                self.facts.checked = false;
                self.tell(Event::Stored { store, set, reason });
            }
            Err(problem) => {
                self.fail(Part::Store(store), problem);
                return Ok(());
            }
        }
        self.observe().await;
        match &self.facts.stores[store] {
            Ok(StoreState {
                damage: Some(damage),
                ..
            }) => {
                let problem = Problem::new(
                    format!("it does not keep what was written: {damage}"),
                    "check its file system, and what else writes to it",
                );
                self.fail(Part::Store(store), problem);
            }
            Ok(held) if held.pair.as_ref() != Some(&set.pair) => return Err(Halt::Conflict),
            _ => {}
        }
        Ok(())
    }

    /// With the record saved, an unchanged source means that every later gate will see its holds.
    async fn confirm_source(&self) -> Result<(), Halt> {
        let offer = self
            .certificate
            .source
            .confirm(&self.record, self.host.now())
            .await;
        if offer.ok() == self.offer {
            Ok(())
        } else {
            Err(Halt::Conflict)
        }
    }

    pub(super) async fn save(&mut self) -> Result<(), Halt> {
        if self.record == self.saved {
            return Ok(());
        }
        let Certificate {
            id, state_store, ..
        } = self.certificate;
        let revision = state_store
            .swap_record(id, &self.record, self.revision.as_ref())
            .await
            .map_err(Halt::State)?;
        self.revision = Some(revision.ok_or(Halt::Conflict)?);
        self.has_written = true;
        differences(&self.saved, &self.record, |event| self.tell(event));
        self.saved = self.record.clone();
        Ok(())
    }

    pub(super) fn note_issued(
        &mut self,
        leaf: Fingerprint,
        at: Timestamp,
        lifetime_asked: Option<SignedDuration>,
        reason: &Reason,
    ) {
        self.record.note_issued(Issued {
            leaf,
            at,
            lifetime_asked,
            answers: self.record.renewals_asked,
            reason: reason.clone(),
            order: None,
            roots: Vec::new(),
            pin: self.facts.issuer.as_ref().and_then(|issuer| issuer.pin),
        });
        self.facts.checked = false;
    }

    fn occasion<'r>(&self, reason: &'r Reason) -> Occasion<'r> {
        Occasion {
            reason,
            is_first: self.record.stored.is_none(),
            now: self.host.now(),
        }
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
        self.record.fail(part, problem, self.host.now());
    }

    pub(super) fn tell(&self, event: Event<'_>) {
        self.report.event(self.certificate, event);
    }
}
