//! Pushing changes: a host's call stays open until there is news for it.

use std::collections::BTreeMap;

use certwheel_core::facts::Offer;
use certwheel_core::fleet::Host;
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::Record;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::answer::{BETWEEN_CALLS, Call, of_source};
use super::lanes::{Lanes, Push};
use super::{Hub, Peer};
use crate::enroll::http::{Refusal, unavailable};
use crate::enroll::protocol::{Answer, LONGEST_WAIT_OF_HOST, Question};
use crate::lock::lock;

/// While it lives, the host is not expected to call.
struct Waiting<'a> {
    hub: &'a Hub,
    id: String,
    since: Timestamp,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let due: Timestamp = self.hub.platform.now().plus(BETWEEN_CALLS);
        let mut attendance = lock(&self.hub.attendance);
        let contact = attendance.contacts.get_mut(&self.id);
        // A later call has its own.
        if let Some(contact) = contact.filter(|contact| contact.at == self.since) {
            contact.due = due;
        }
    }
}

impl Hub {
    /// It has a place in `calls` only while it works. What is large is boxed, since thousands wait.
    ///
    /// With an answer that pushes a new offer comes its place among `pushes`.
    pub(super) async fn wait(
        &self,
        peer: Peer,
        question: Box<Question>,
        lanes: &Lanes,
    ) -> Result<(Answer, Option<Push>), Refusal> {
        let deadline: Instant = Instant::now() + LONGEST_WAIT_OF_HOST;
        let known: Option<Fingerprint> = question.known;
        let mut place = lanes.calls.acquire().await;
        let (call, is_known) = Box::pin(self.begin_wait(peer, question)).await?;
        let _waiting: Option<Waiting<'_>> = is_known.then(|| self.note_waiting(&call));
        let mut own_changes: watch::Receiver<()> =
            subscribe(&mut lock(&self.waiting), &call.title.name);
        let mut offers = subscribe(&mut lock(&self.offers), &call.authority);
        let mut push: Option<Push> = None;
        loop {
            let answer: Answer = Box::pin(self.present_answer(&call)).await?;
            if Some(answer.digest) != known || Instant::now() >= deadline {
                return Ok((answer, push));
            }
            drop((answer, place, push));
            let turn_to_push = async {
                offers.changed().await.ok();
                lanes.pushes.clone().acquire_owned().await.ok()
            };
            push = tokio::select! {
                push = turn_to_push => push,
                _ = own_changes.changed() => None,
                () = sleep_until(deadline) => None,
            };
            place = lanes.calls.acquire().await;
        }
    }

    /// Wakes the calls that wait, if what the authority offers has changed.
    pub async fn note_offer(&self, authority: &str) {
        let offer = self.offer_of(authority).await.ok();
        let digest: Option<Fingerprint> = offer.and_then(|it| Some(Answer::of(it).ok()?.digest));
        if let Some(offers) = lock(&self.offers).get(authority) {
            offers.send_if_modified(|known| std::mem::replace(known, digest) != digest);
        }
    }

    /// Also says whether the hub knows the certificate.
    async fn begin_wait(
        &self,
        peer: Peer,
        question: Box<Question>,
    ) -> Result<(Box<Call>, bool), Refusal> {
        let (call, host) = self.identify(peer, &question, false).await?;
        let host: Host = self.hear(&call, host, None).await?;
        let is_known: bool = host.certificates.contains_key(&call.caller.certificate);
        Ok((Box::new(call), is_known))
    }

    fn note_waiting(&self, call: &Call) -> Waiting<'_> {
        let since: Timestamp = self.platform.now();
        let longest: SignedDuration = LONGEST_WAIT_OF_HOST.try_into().unwrap_or_default();
        let id: String = call.consumer_id();
        self.expect(id.clone(), since, since.plus(longest + BETWEEN_CALLS));
        Waiting {
            hub: self,
            id,
            since,
        }
    }

    async fn present_answer(&self, call: &Call) -> Result<Answer, Refusal> {
        let host: Host = self.present_host(call).await?;
        self.answer(call, &host, self.offer_of(&call.authority).await?)
    }

    pub(super) async fn offer_of(&self, authority: &str) -> Result<Offer, Refusal> {
        let issuer = self.authorities.issuer(authority).map_err(unavailable)?;
        let nobody = Record::default();
        let describing = issuer.describe(&nobody, self.platform.now());
        describing.await.map_err(of_source)
    }
}

fn subscribe<T: Default>(
    all: &mut BTreeMap<String, watch::Sender<T>>,
    name: &str,
) -> watch::Receiver<T> {
    all.entry(name.into()).or_default().subscribe()
}
