//! The issuer that a consumer sees: whichever source signs in the present stage of its CA.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{
    self, Authority, CaVersion, Policy, Root, Seat, SourceId, SourceRef, View,
};
use certwheel_core::facts::{Offer, Written};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, Csr, Draft, Fingerprint, Request};
use certwheel_core::record::{Issued, Record, Suggestion};
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};

use super::Keys;
use super::signer::{FAILURE_LASTS, Former, Signer};
use super::trial::Trials;
use crate::engine::source::revokes_nothing;
use crate::engine::{Issuer, Order, Platform, Reply, plain_ticket};
use crate::lock::lock;
use crate::state::StateStore;

pub struct Staged {
    pub state_store: Arc<StateStore>,
    pub platform: Arc<dyn Platform>,
    pub keys: Keys,
    /// The source that is named now. `None` is the built-in CA.
    pub given: Option<Box<Given>>,
    pub policy: Policy,
    pub wants_bridge: bool,
    pub serves: Serves,
    pub(super) memory: Mutex<Memory>,
}

pub struct Given {
    pub source: SourceRef,
    pub issuer: Arc<dyn Issuer>,
    /// What the one certificate that it serves asks for.
    pub request: Option<Arc<Request>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Serves {
    /// One certificate of a config. Each source has a CA there, and each pass follows it.
    Certificate,
    /// All consumers of an Authority or a hub. Only the leader follows the source, by [`Staged::lead`].
    Authority {
        /// No leader has reported on its state, which may be left over from long ago.
        is_unchecked: bool,
    },
    /// A command, for which the CA at this home signs as it is.
    Requests(SourceId),
}

#[derive(Default)]
pub(super) struct Memory {
    /// As the last description found it, with its CA.
    chosen: Option<(Signer, Option<Arc<Authority>>)>,
    pub former: Option<Box<Former>>,
    /// Of the named source while another one signs, with the time until which it stands.
    failure: Option<Box<(Problem, Timestamp)>>,
    pub trials: Option<Box<Trials>>,
}

/// What one description goes by.
pub(super) struct Look<'a> {
    pub record: &'a Record,
    /// Of the named source, where that is someone else's CA and was asked.
    pub offer: Option<Result<Offer, Problem>>,
    pub now: Timestamp,
}

/// The CA that a consumer is under for now.
#[derive(Default)]
pub(super) struct Place {
    /// `None` while its source has shown no root.
    pub authority: Option<Arc<Authority>>,
    pub is_leaving: bool,
    pub refusal: Option<Problem>,
}

impl Staged {
    /// For one certificate of the built-in CA.
    pub fn new(state_store: Arc<StateStore>, platform: Arc<dyn Platform>) -> Self {
        Self {
            state_store,
            platform,
            keys: Keys::default(),
            given: None,
            policy: Policy::default(),
            wants_bridge: true,
            serves: Serves::Certificate,
            memory: Mutex::default(),
        }
    }

    pub fn source_id(&self) -> SourceId {
        self.given
            .as_ref()
            .map_or(SourceId::BuiltIn, |it| it.source.id)
    }

    pub fn home(&self) -> SourceId {
        match self.serves {
            Serves::Certificate => self.source_id(),
            Serves::Authority { .. } => SourceId::BuiltIn,
            Serves::Requests(home) => home,
        }
    }

    /// Asks the named source. With `is_fresh`, no cache may answer for a CA in a Secret.
    pub(super) async fn look<'a>(
        &self,
        record: &'a Record,
        is_fresh: bool,
        now: Timestamp,
    ) -> Look<'a> {
        let offer: Option<Result<Offer, Problem>> = match &self.given {
            None => None,
            Some(given) => Some(self.ask(given, record, is_fresh, now).await),
        };
        Look { record, offer, now }
    }

    async fn ask(
        &self,
        given: &Given,
        record: &Record,
        is_fresh: bool,
        now: Timestamp,
    ) -> Result<Offer, Problem> {
        if let Some((problem, until)) = lock(&self.memory).failure.as_deref()
            && now < *until
        {
            return Err(problem.clone());
        }
        let mut outcome: Result<Offer, Problem> = match is_fresh {
            true => given.issuer.confirm(record, now).await,
            false => given.issuer.describe(record, now).await,
        };
        if outcome.is_err()
            && let Some(record) = self.with_listed_roots(record).await
        {
            outcome = given.issuer.describe(&record, now).await;
        }
        let ended: Timestamp = self.platform.now();
        let was_slow: bool = ended.duration_since(now) > FAILURE_LASTS / 10;
        let slow_failure = outcome.as_ref().err().filter(|_| was_slow);
        lock(&self.memory).failure =
            slow_failure.map(|it| Box::new((it.clone(), ended.plus(FAILURE_LASTS))));
        outcome
    }

    /// An issuer that pins a root also trusts those that it listed later. Another consumer may have
    /// seen one of which this record knows nothing. `None` if there is no such root.
    async fn with_listed_roots(&self, record: &Record) -> Option<Record> {
        let issued: &Issued = record.issued.as_ref().filter(|it| it.pin.is_some())?;
        let (authority, _) = self.state_store.ca(self.home()).await.ok()??;
        let newest: &Root = authority.newest();
        let root: Fingerprint = newest.certificate.fingerprint();
        if newest.source_id() != self.source_id() || issued.roots.contains(&root) {
            return None;
        }
        let mut record: Record = record.clone();
        record.issued.as_mut()?.roots.push(root);
        Some(record)
    }

    async fn offer(
        &self,
        record: &Record,
        is_fresh: bool,
        now: Timestamp,
    ) -> Result<Offer, Problem> {
        if is_fresh {
            self.state_store.refresh().await?;
        }
        let (place, look): (Place, Look<'_>) = match self.serves {
            Serves::Certificate => {
                let mut look: Look<'_> = self.look(record, is_fresh, now).await;
                (self.place(&mut look).await?, look)
            }
            Serves::Authority { is_unchecked } => {
                self.read(record, is_unchecked, is_fresh, now).await?
            }
            Serves::Requests(_) => self.read(record, false, is_fresh, now).await?,
        };
        let Some(authority) = place.authority.clone() else {
            let Some((given, offer)) = self.given.as_ref().zip(look.offer) else {
                return Ok(Offer::NoAuthority);
            };
            let signer = Signer::Given(given.source.clone(), given.issuer.clone());
            lock(&self.memory).chosen = Some((signer, None));
            return offer;
        };
        let sees_guests: bool = authority.shows_guests_to(record);
        let (root, signer, offer) = match self.choose(&authority, sees_guests, &look).await {
            Ok(chosen) => chosen,
            Err(problem) => {
                let of_source: Option<Problem> = look.offer.and_then(Result::err);
                return Err(of_source.or(place.refusal).unwrap_or(problem));
            }
        };
        let view = View {
            sees_guests,
            wants_bridge: self.wants_bridge,
            can_reorder: !matches!(&signer, Signer::Given(_, issuer) if !issuer.takes_any_order()),
            seat: self.seat(&authority, sees_guests, record, place.is_leaving),
            refusal: place.refusal,
        };
        lock(&self.memory).chosen = Some((signer, Some(authority.clone())));
        Ok(authority.stage_offer(offer, root, view, now))
    }

    /// An Authority's CA as it is. A new source that hangs is not asked while the old one signs.
    async fn read<'a>(
        &self,
        record: &'a Record,
        is_unchecked: bool,
        is_fresh: bool,
        now: Timestamp,
    ) -> Result<(Place, Look<'a>), Problem> {
        let authority: Option<Arc<Authority>> =
            self.state_store.ca(self.home()).await?.map(|it| it.0);
        let is_named = |root: &Root| root.source_id() == self.source_id();
        if is_unchecked && authority.iter().any(|it| !is_named(it.newest())) {
            return Err(Problem::new(
                "the controller has not taken its source up yet",
                "check that the controller is running",
            ));
        }
        let look: Look<'_> = match &authority {
            Some(authority) if !is_named(authority.signing_root()) => Look {
                record,
                offer: None,
                now,
            },
            _ => self.look(record, is_fresh, now).await,
        };
        let place = Place {
            authority,
            is_leaving: false,
            refusal: None,
        };
        Ok((place, look))
    }

    /// In `Spreading` the new source stands in for an old one that cannot sign.
    pub(super) async fn choose<'a>(
        &self,
        authority: &'a Arc<Authority>,
        sees_guests: bool,
        look: &Look<'_>,
    ) -> Result<(&'a Root, Signer, Offer), Problem> {
        let newest: &Root = authority.newest();
        let root: &Root = authority.signing_root_for(sees_guests);
        let has_other: bool = root.certificate != newest.certificate && !authority.is_announced;
        match self.signer_of(authority, root, look).await {
            Ok((signer, offer)) => Ok((root, signer, offer)),
            Err(_) if has_other => {
                let (signer, offer) = self.signer_of(authority, newest, look).await?;
                Ok((newest, signer, offer))
            }
            Err(problem) => Err(problem),
        }
    }

    /// A consumer of nothing but the built-in CA needs none.
    fn seat(
        &self,
        authority: &Authority,
        sees_guests: bool,
        record: &Record,
        is_leaving: bool,
    ) -> Option<Box<Seat>> {
        let root: &Root = authority.signing_root_for(sees_guests);
        let is_guest: bool = sees_guests && authority.arrival.is_some() && authority.next.is_some();
        if self.serves != Serves::Certificate
            || (root.is_own() && self.given.is_none() && !is_guest)
        {
            return None;
        }
        let named = self.given.iter().map(|given| &given.source);
        let earlier = record.seat.iter().map(|seat| &seat.signer);
        let mut sources = named.chain(earlier).chain(&root.source);
        let signer: Option<&SourceRef> = sources.find(|source| source.id == root.source_id());
        Some(Box::new(Seat {
            ca: authority.home,
            newest_root: Some(authority.newest().certificate.fingerprint()),
            signer: signer.cloned().unwrap_or_default(),
            guest_since: authority
                .arrival
                .as_ref()
                .filter(|_| is_guest)
                .map(|it| it.since),
            is_leaving,
        }))
    }

    fn chosen(&self) -> Result<(Signer, Option<Arc<Authority>>), Problem> {
        let chosen = lock(&self.memory).chosen.clone();
        chosen.ok_or_else(authority::missing)
    }

    fn chosen_issuer(&self) -> Option<Arc<dyn Issuer>> {
        match self.chosen().ok()?.0 {
            Signer::Given(_, issuer) => Some(issuer),
            Signer::Own(..) => None,
        }
    }
}

#[async_trait]
impl Issuer for Staged {
    async fn describe(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        let offer: Offer = self.offer(record, false, now).await?;
        // A cache may be behind what the record has seen, which must not pass for a restored backup.
        let is_ahead = |seen: &CaVersion| {
            let chosen = self.chosen().ok().filter(|_| offer != Offer::NoAuthority);
            let known: Option<CaVersion> = chosen.and_then(|(_, it)| Some(it?.ca_version()));
            known.is_none_or(|known| {
                (known.founded, known.generation) < (seen.founded, seen.generation)
            })
        };
        if record.seat.is_none() && record.authority.as_ref().is_some_and(is_ahead) {
            return self.confirm(record, now).await;
        }
        Ok(offer)
    }

    async fn confirm(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        self.offer(record, true, now).await
    }

    async fn create_authority(&self, policy: Policy) -> Result<Written, Problem> {
        let state_store: &StateStore = &self.state_store;
        if !state_store.may_found().await? {
            return Ok(Written::Conflict);
        }
        let found = async |root: Root| {
            let mut first = Authority::with_root(SourceId::BuiltIn, root, self.platform.now());
            // A request for a rotation that is there already is met by the first root.
            first.answered = state_store.rotation_request().await?;
            Ok(first)
        };
        let founding = self
            .keys
            .with_new_root(state_store, &*self.platform, policy, None, found);
        Ok(if founding.await? {
            Written::Yes
        } else {
            Written::Conflict
        })
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let (signer, authority) = self.chosen()?;
        if let Signer::Given(_, issuer) = &signer {
            let reply: Result<Reply, Problem> = issuer.submit(order).await;
            return self.pass_on(&signer, authority.as_deref(), reply).await;
        }
        let root: &Root = signer.own_root().ok_or_else(authority::missing)?;
        let issuer: &Cert = &root.certificate;
        let draft = Draft::leaf(
            order.csr,
            order.request,
            issuer,
            issuer.not_after(),
            order.now,
        )?;
        Ok(Reply::Issued(Answer {
            chain: vec![self.keys.sign(root, draft).await?],
            roots: Vec::new(),
        }))
    }

    async fn collect(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let (signer, authority) = self.chosen()?;
        let Signer::Given(_, issuer) = &signer else {
            return Ok(Reply::Refused(Problem::new(
                "another source signs now",
                "wait for the next try",
            )));
        };
        let reply: Reply = issuer.collect(order).await?;
        self.pass_on(&signer, authority.as_deref(), Ok(reply)).await
    }

    /// The order may be from before the signer changed.
    async fn cancel(&self, ticket: &str) {
        let former = lock(&self.memory)
            .former
            .as_ref()
            .map(|it| it.issuer().clone());
        let named = self.given.as_ref().map(|given| given.issuer.clone());
        for issuer in named.into_iter().chain(former) {
            issuer.cancel(ticket).await;
        }
    }

    async fn suggest_renewal(&self, leaf: &Cert) -> Result<Suggestion, Problem> {
        match self.chosen_issuer() {
            Some(issuer) => issuer.suggest_renewal(leaf).await,
            None => Ok(Suggestion::default()),
        }
    }

    async fn revoke(&self, leaf: &Cert) -> Result<(), Problem> {
        let issuer: Arc<dyn Issuer> = self.chosen_issuer().ok_or_else(revokes_nothing)?;
        issuer.revoke(leaf).await
    }

    fn ticket(&self, csr: &Csr, request: &Request) -> String {
        self.chosen_issuer()
            .map_or_else(|| plain_ticket(csr), |it| it.ticket(csr, request))
    }

    fn patience(&self) -> SignedDuration {
        self.chosen_issuer()
            .map_or(SignedDuration::ZERO, |it| it.patience())
    }
}
