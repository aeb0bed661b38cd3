//! The part of a pass that gets a leaf from an issuer.

use std::borrow::Cow;

use async_trait::async_trait;
use certwheel_core::facts::{Offer, Written};
use certwheel_core::order::{Checked, OpenOrder, OrderStep, Phase, SavedOrder, next_step};
use certwheel_core::pki::{Csr, Fingerprint, KeyType, Pair, PrivateKey, Request, fingerprints};
use certwheel_core::reason::Reason;
use certwheel_core::record::{Part, Pending, Record};
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use certwheel_core::{Problem, ProblemKind};

use super::issue::{Outcome, RootHolder, issue, out_of_turn};
use super::pass::{Halt, Pass};
use super::platform::is_slow_to_generate;
use super::report::Event;
use super::slots::Party;
use super::source::{Issuer, Order};

/// Holds a root in the pass's record, and notes the leaf in the same write.
struct InRecord<'a, 'p> {
    pass: &'a mut Pass<'p>,
    lifetime: SignedDuration,
    reason: &'a Reason,
}

#[async_trait]
impl RootHolder for InRecord<'_, '_> {
    async fn hold(&mut self, leaf: &Checked) -> Result<Written, Problem> {
        if let Some(root) = leaf.root {
            self.pass.record.hold_root(root, leaf.not_after);
        }
        let fingerprint: Fingerprint = leaf.chain[0].fingerprint();
        self.pass
            .note_issued(fingerprint, Some(self.lifetime), self.reason);
        self.pass.try_to_save().await
    }

    fn record(&self) -> Cow<'_, Record> {
        self.pass.record_for_source()
    }
}

impl<'a> Pass<'a> {
    /// From a CA that signs at once.
    pub(super) async fn sign(&mut self, reason: &Reason) -> Result<(), Halt> {
        let (issuer, offer, request) = self.issuing()?;
        let key: Result<PrivateKey, Problem> = self.key_for_leaf(request.key_type).await?;
        self.facts.asked = true;
        let (csr, key) = match key.and_then(|key| Ok((Csr::new(request, &key)?, key))) {
            Ok(prepared) => prepared,
            Err(problem) => {
                self.fail(Part::Issuance, problem);
                return Ok(());
            }
        };
        let platform = self.platform;
        let order = Order::new("", &csr, request, platform.now());
        let mut holder = InRecord {
            pass: self,
            lifetime: request.lifetime,
            reason,
        };
        let outcome = issue(issuer, &offer, order, Some(&mut holder), platform).await;
        match outcome.map_err(Halt::State)? {
            Outcome::Issued(leaf) => {
                let pair: Pair = Pair::assemble(key, &leaf.chain).map_err(Halt::State)?;
                self.facts.fresh = Some(pair);
                self.confirmed = Some(self.record.holds.clone());
            }
            Outcome::Refused(problem) | Outcome::Failed(problem) => {
                self.fail(Part::Issuance, problem)
            }
            Outcome::Pending { .. } | Outcome::OutOfTurn | Outcome::Conflict => {
                return Err(Halt::Conflict);
            }
        }
        Ok(())
    }

    /// From an outside issuer: places an order, or looks for the answer to the one that stands.
    pub(super) async fn order(&mut self, reason: &Reason) -> Result<(), Halt> {
        let (issuer, offer, request) = self.issuing()?;
        let Offer::Issuer(issuing) = &offer else {
            return Err(Halt::Conflict);
        };
        let digest: Fingerprint = issuing.order(request);
        let now: Timestamp = self.platform.now();
        let step: OrderStep = next_step(
            &self.record,
            self.order.as_deref(),
            digest,
            self.facts.started,
            now,
        );
        let opened: Result<(), Problem> = match step {
            OrderStep::Defer(until) => {
                self.facts.postponed.push((Part::Issuance, until));
                return Ok(());
            }
            OrderStep::Take => return self.take(reason).await,
            OrderStep::Collect => Ok(()),
            OrderStep::Resume if self.resume(issuer, request, digest).await? => Ok(()),
            OrderStep::Resume | OrderStep::Place => self.place(issuer, request, digest).await?,
        };
        let outcome: Outcome = match opened {
            Ok(()) => self.ask_issuer(issuer, &offer).await?,
            Err(problem) => {
                // No request was made, so the usual pauses apply.
                self.fail(Part::Issuance, problem);
                return Ok(());
            }
        };
        match outcome {
            Outcome::Issued(leaf) => self.accept(leaf, reason).await,
            Outcome::Pending { state, retry_after } => {
                self.keep_waiting(issuer, state, retry_after).await
            }
            Outcome::Refused(problem) | Outcome::Failed(problem) => self.give_up(problem).await,
            Outcome::OutOfTurn => {
                self.confirm_source().await?;
                self.give_up(out_of_turn()).await
            }
            Outcome::Conflict => Err(Halt::Conflict),
        }
    }

    /// Cancels the order that the record has, and destroys its key.
    pub(super) async fn cancel_order(&mut self) {
        let Some(pending) = self.record.pending.take() else {
            return;
        };
        self.certificate.source.cancel(&pending.ticket).await;
        let own: Option<&OpenOrder> = self.order.as_deref();
        let is_unsaved =
            |order: &OpenOrder| order.saved.ticket == pending.ticket && !order.is_saved;
        if !own.is_some_and(is_unsaved) {
            self.save_order(None).await;
        }
    }

    /// For one that a lost record knew of. Its issuer may be keeping a place for it.
    pub(super) async fn cancel_forgotten_order(&mut self) {
        let is_forgotten = |order: &mut Box<OpenOrder>| {
            order.phase != Phase::Recorded && !order.is_open(&self.record)
        };
        let Some(order) = self.order.take_if(is_forgotten) else {
            return;
        };
        self.certificate.source.cancel(&order.saved.ticket).await;
        // Else the saved key is that of another process's order.
        if order.is_saved && self.record.pending.is_none() {
            self.save_order(None).await;
        }
    }

    fn issuing(&self) -> Result<(&'a dyn Issuer, Offer, &'a Request), Halt> {
        let certificate = self.certificate;
        match (
            &certificate.source.issuer,
            &self.offer,
            &certificate.spec.request,
        ) {
            (Some(issuer), Some(offer), Some(request)) => Ok((&**issuer, offer.clone(), request)),
            _ => Err(Halt::State(Problem::internal(
                "this source takes no orders",
            ))),
        }
    }

    async fn key_for_leaf(&self, key_type: KeyType) -> Result<Result<PrivateKey, Problem>, Halt> {
        if let Some(key) = self.key_to_reuse(key_type) {
            return Ok(Ok(key.clone()));
        }
        let key = self.platform.generate_key(key_type);
        if is_slow_to_generate(key_type) {
            return Ok(self.slot.wait_for(Party::KeyGenerator, key).await?);
        }
        Ok(key.await)
    }

    fn key_to_reuse(&self, key_type: KeyType) -> Option<&PrivateKey> {
        let issued_at: Option<Timestamp> = self.record.issued.as_ref().map(|issued| issued.at);
        // After an emergency, the leaf's key may have leaked with the CA's.
        let is_suspect: bool = self.forced_at().is_some_and(|at| issued_at < Some(at));
        if !self.certificate.reuses_key || is_suspect {
            return None;
        }
        let stored: &Pair = self.stores().find_map(|held| held.pair.as_ref())?;
        (stored.leaf().key_kind() == key_type.name()).then(|| stored.key())
    }

    /// Returns whether the order of an earlier process can go on.
    async fn resume(
        &mut self,
        issuer: &dyn Issuer,
        request: &Request,
        digest: Fingerprint,
    ) -> Result<bool, Halt> {
        let certificate = self.certificate;
        let saved = certificate.state_store.saved_order(&certificate.id).await;
        let Some(saved) = saved.map_err(Halt::State)? else {
            return Ok(false);
        };
        let Ok(request) = issuer.complete(request).await else {
            return Ok(false);
        };
        let order = OpenOrder {
            saved,
            request,
            phase: Phase::Pending,
            is_saved: true,
        };
        let is_stored: bool = self
            .stores()
            .flat_map(|held| held.pair.iter().chain(&held.spares))
            .any(|pair| *pair.key() == order.saved.key);
        let goes_on: bool =
            order.saved.digest == digest && order.is_pending(&self.record) && !is_stored;
        if goes_on {
            self.order = Some(Box::new(order));
            // So this process gives it time anew, however long ago the last one ended.
            if let Some(pending) = self
                .record
                .pending
                .as_mut()
                .filter(|_| self.facts.is_acme())
            {
                pending.awaiting = None;
            }
        }
        Ok(goes_on)
    }

    /// Notes a new order in the record, to be saved before it is sent.
    async fn place(
        &mut self,
        issuer: &dyn Issuer,
        request: &Request,
        digest: Fingerprint,
    ) -> Result<Result<(), Problem>, Halt> {
        let key: Result<PrivateKey, Problem> = self.key_for_leaf(request.key_type).await?;
        self.cancel_order().await;
        let open = async {
            let key: PrivateKey = key?;
            let request: Request = issuer.complete(request).await?;
            let ticket: String = issuer.ticket(&Csr::new(&request, &key)?, &request);
            let saved = SavedOrder {
                ticket,
                digest,
                key,
            };
            Ok(OpenOrder {
                saved,
                request,
                phase: Phase::Recorded,
                is_saved: false,
            })
        };
        let order: OpenOrder = match open.await {
            Ok(order) => order,
            Err(problem) => return Ok(Err(problem)),
        };
        let since: Timestamp = self.platform.now();
        self.record.pending = Some(Pending {
            ticket: order.saved.ticket.clone(),
            since,
            until: since.plus(issuer.patience()),
            awaiting: None,
        });
        self.order = Some(Box::new(order));
        Ok(Ok(()))
    }

    async fn ask_issuer(&mut self, issuer: &dyn Issuer, offer: &Offer) -> Result<Outcome, Halt> {
        self.save().await?;
        let Some(open) = self.order.as_deref() else {
            return Ok(Outcome::Conflict);
        };
        let csr: Csr = Csr::new(&open.request, &open.saved.key).map_err(Halt::State)?;
        let order = Order {
            ticket: &open.saved.ticket,
            csr: &csr,
            request: &open.request,
            renews: self.renewed_pair(open),
            certificate: &self.certificate.id,
            replaces: self.stores().find_map(|held| held.pair.as_ref()),
            is_unasked: self.record.renewals_asked <= self.record.renewals_done,
            is_pending: open.phase == Phase::Pending,
            now: self.platform.now(),
        };
        let issuing = issue(issuer, offer, order, None, self.platform);
        self.wait_for_source(issuing).await?.map_err(Halt::State)
    }

    fn renewed_pair(&self, order: &OpenOrder) -> Option<&Pair> {
        let Ok(Offer::Supplied { set, .. }) = &self.facts.offer else {
            return None;
        };
        let issued = self.record.issued.as_ref();
        let is_like_the_last: bool =
            issued.is_none_or(|last| last.order == Some(order.saved.digest));
        let has_names: bool = order.request.missing_name(set.pair.leaf()).is_none();
        (is_like_the_last && has_names).then_some(&set.pair)
    }

    async fn keep_waiting(
        &mut self,
        issuer: &dyn Issuer,
        state: String,
        retry_after: Option<SignedDuration>,
    ) -> Result<(), Halt> {
        let now: Timestamp = self.platform.now();
        let (Some(pending), Some(order)) = (&mut self.record.pending, &mut self.order) else {
            return Ok(());
        };
        // An ACME order may have a leaf on its way, so only its issuer ends it.
        if self.facts.is_acme()
            && let Err(problem) = pending.extend(&state, issuer.patience(), now)
        {
            self.fail(Part::Issuance, problem);
            return Ok(());
        }
        let next_look: Timestamp = match pending.next_look(&state, retry_after, now) {
            Ok(at) => at,
            Err(problem) => return self.give_up(problem).await,
        };
        pending.awaiting = Some(state);
        self.facts.postponed.push((Part::Issuance, next_look));
        if order.phase == Phase::Recorded {
            order.phase = Phase::Pending;
            order.is_saved = true;
            let saved: SavedOrder = order.saved.clone();
            self.save_order(Some(&saved)).await;
        }
        Ok(())
    }

    /// A failure is only told: the order goes on for as long as this process does.
    async fn save_order(&self, order: Option<&SavedOrder>) {
        let certificate = self.certificate;
        if let Err(problem) = certificate
            .state_store
            .save_order(&certificate.id, order)
            .await
        {
            self.tell(Event::Warned(&problem.at("the key of a pending request")));
        }
    }

    async fn accept(&mut self, leaf: Checked, reason: &Reason) -> Result<(), Halt> {
        let Some(order) = &mut self.order else {
            return Ok(());
        };
        match leaf.with_key(order.saved.key.clone(), self.platform.now()) {
            Ok(set) => order.phase = Phase::Issued(set),
            Err(problem) => return self.give_up(problem).await,
        }
        self.take(reason).await
    }

    /// From here on the issued pair is treated as a supplied one: its root is held and trusted,
    /// and then it is stored.
    async fn take(&mut self, reason: &Reason) -> Result<(), Halt> {
        let Some(OpenOrder {
            saved,
            request,
            phase: Phase::Issued(set),
            ..
        }) = self.order.as_deref().cloned()
        else {
            return Ok(());
        };
        let start: Timestamp = set.window().not_before;
        if self.platform.now() < start {
            self.facts.postponed.push((Part::Issuance, start));
            return Ok(());
        }
        self.facts.asked = true;
        let lifetime: Option<SignedDuration> = Some(request.lifetime).filter(|it| !it.is_zero());
        self.note_issued(set.pair.leaf().fingerprint(), lifetime, reason);
        if let Some(issued) = &mut self.record.issued {
            issued.order = Some(saved.digest);
            issued.roots = fingerprints(&set.bundle);
        }
        match &mut self.record.pending {
            // Its key stays saved until the leaf is stored, so that a restart can fetch that again.
            Some(pending) if self.facts.is_acme() => pending.awaiting = None,
            _ => self.cancel_order().await,
        }
        self.take_offer();
        Ok(())
    }

    async fn give_up(&mut self, problem: Problem) -> Result<(), Halt> {
        self.cancel_order().await;
        if problem.kind == ProblemKind::Unavailable {
            self.fail(Part::Issuance, problem);
            return Ok(());
        }
        let circumstances: Fingerprint = self
            .facts
            .circumstances(&self.certificate.spec, &self.record);
        let now: Timestamp = self.platform.now();
        if self.facts.is_acme() {
            self.record.fail_acme_order(problem, circumstances, now);
        } else {
            self.record.fail_order(problem, circumstances, now);
        }
        Ok(())
    }
}
