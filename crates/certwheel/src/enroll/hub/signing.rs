//! Signing for a host or a device. The hub holds the leaf's root itself, and logs the leaf.

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Offer, Written};
use certwheel_core::fleet::{Host, HubState, Title, Wish};
use certwheel_core::order::Checked;
use certwheel_core::pki::{Csr, Fingerprint, Request};
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, SignedDuration, Timestamp};
use tracing::info;

use super::answer::{Call, of_source, refusal};
use super::{Hub, Peer};
use crate::engine::{Issuer, Order, Platform, RootHolder};
use crate::enroll::http::{Refusal, forbidden, malformed, unavailable};
use crate::enroll::protocol::{Answer, Question};
use crate::enroll::relay::{Relayed, relay};
use crate::state::{SignedLeaf, StateStore};

/// Enters a leaf in its holder's document.
type Note<'a> = &'a (dyn Fn(&mut Option<Host>, &Checked) -> Result<(), Problem> + Sync);

/// One leaf for one holder.
pub struct Signature<'a> {
    pub state_store: &'a StateStore,
    pub platform: &'a dyn Platform,
    pub holder: &'a Title,
    /// The id of its record there.
    pub certificate: &'a str,
    pub note: Note<'a>,
}

struct Holder<'a> {
    signature: &'a Signature<'a>,
    last: Option<Fingerprint>,
}

#[async_trait]
impl RootHolder for Holder<'_> {
    async fn hold(&mut self, leaf: &Checked) -> Result<Written, Problem> {
        let Signature {
            state_store,
            platform,
            holder,
            certificate,
            note,
        } = self.signature;
        let now: Timestamp = platform.now();
        let signed = SignedLeaf::new(holder, certificate, &leaf.chain[0], leaf.root, now);
        state_store.log_signed(&signed).await?;
        let life: SignedDuration = leaf.not_after.duration_since(now);
        if holder.is_device || life > state_store.hub_state().await?.longest {
            let note = |state: &mut HubState| {
                // A little more, so that the next of the same lifetime is no news.
                state.longest = state.longest.max(life + (life / 100).min(MINUTE));
                state.note_addition(now);
            };
            state_store.update_hub_state(note).await?;
        }
        state_store
            .update_host(holder, |host| note(host, leaf))
            .await?;
        let SignedLeaf { names, serial, .. } = &signed;
        info!(
            event = "signed",
            holder = signed.holder,
            names = names.join(","),
            serial,
            "signed {} for {holder}, until {}",
            signed.fingerprint.short(),
            signed.not_after
        );
        self.last = Some(signed.fingerprint);
        Ok(Written::Yes)
    }

    fn record(&self) -> Cow<'_, Record> {
        Cow::Owned(Record::default())
    }
}

/// An order that is not pending any more is cancelled.
pub async fn sign_and_hold(
    issuer: &dyn Issuer,
    order: Order<'_>,
    signature: &Signature<'_>,
) -> Result<Relayed, Problem> {
    let mut holder = Holder {
        signature,
        last: None,
    };
    let relayed = relay(issuer, order, Some(&mut holder), signature.platform).await;
    if !matches!(relayed, Ok(Relayed::Pending(_))) {
        issuer.cancel(order.ticket).await;
    }
    // A source that tells no root has no gates, and yet its leaves are logged.
    if let Ok(Relayed::Issued(leaf, _)) = &relayed
        && holder.last != Some(leaf.chain[0].fingerprint())
    {
        holder.hold(leaf).await?;
    }
    relayed
}

impl Hub {
    pub async fn sign(&self, peer: Peer, question: Question) -> Result<Answer, Refusal> {
        let (call, host) = self.identify(peer, &question, true).await?;
        let pem: &str = question.request.as_deref().unwrap_or_default();
        let csr: Csr =
            Csr::from_pem(pem.as_bytes()).map_err(|_| malformed("sound certificate request"))?;
        let wish: &Wish = question
            .wish
            .as_ref()
            .ok_or_else(|| malformed("lifetime"))?;
        let request: Request = host.grant(&csr, wish).map_err(forbidden)?;
        let checked: Result<(), Problem> = self.authorities.check(&call.authority, &request);
        checked.map_err(forbidden)?;
        let mut host: Host = self.hear(&call, host, None).await?;
        host.entry(&call.caller.certificate).map_err(forbidden)?;
        let issuer: Arc<dyn Issuer> = self
            .authorities
            .issuer(&call.authority)
            .map_err(unavailable)?;
        let relayed = self.order(&*issuer, &call, (&csr, &request), question.is_pending);
        let relayed: Relayed = relayed.await.map_err(refusal)?;
        self.note_change(call.title.clone());
        let host: Host = self.present_host(&call).await?;
        match relayed {
            Relayed::Issued(leaf, offer) => Ok(self.answer(&call, &host, *offer)?.with_leaf(leaf)),
            Relayed::Refused(problem) => Err(forbidden(problem.at("the hub's source"))),
            Relayed::Failed(problem) => Err(of_source(problem)),
            Relayed::Pending(state) => {
                let nobody = Record::default();
                let describing = issuer.describe(&nobody, self.platform.now());
                let offer: Offer = describing.await.map_err(of_source)?;
                Ok(Answer {
                    pending: Some(state),
                    ..self.answer(&call, &host, offer)?
                })
            }
        }
    }

    async fn order(
        &self,
        issuer: &dyn Issuer,
        call: &Call,
        (csr, request): (&Csr, &Request),
        is_pending: bool,
    ) -> Result<Relayed, Problem> {
        let id: &str = &call.caller.certificate;
        let now: Timestamp = self.platform.now();
        // An issuer knows who signs, and so how it names an order, once it has described itself.
        issuer.describe(&Record::default(), now).await?;
        let ticket: String = issuer.ticket(csr, request);
        let consumer: String = call.consumer_id();
        let order = Order {
            certificate: &consumer,
            is_pending,
            ..Order::new(&ticket, csr, request, now)
        };
        let signature = Signature {
            state_store: &self.state_store,
            platform: &*self.platform,
            holder: &call.title,
            certificate: id,
            note: &|host, leaf| call.own(host)?.note_signed(id, leaf, self.platform.now()),
        };
        sign_and_hold(issuer, order, &signature).await
    }
}
