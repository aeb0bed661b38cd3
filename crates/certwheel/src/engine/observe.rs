//! The part of a pass that reads the stores, the trust targets and the source.

use std::borrow::Cow;

use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::order::OpenOrder;
use certwheel_core::pki::{Cert, CertSet, Fingerprint};
use certwheel_core::record::{Record, RootHold};
use certwheel_core::time::Timestamp;
use futures_util::future::join_all;

use super::kinds::Certificate;
use super::pass::{Halt, Pass};
use super::slots::{Parked, Party};

impl Pass<'_> {
    /// In the order that [`Facts`] demands.
    pub(super) async fn observe(&mut self) -> Result<(), Halt> {
        let Certificate { trust, source, .. } = self.certificate;
        self.observe_stores().await;
        self.facts.trust = join_all(trust.iter().map(|target| target.observe())).await;
        let record: Cow<'_, Record> = self.record_for_source();
        let looking = source.observe(&record, self.platform.now());
        let offer: Result<Offer, Problem> = self.wait_for_source(looking).await?;
        if offer.as_ref().ok() != self.offer.as_ref() {
            self.confirmed = None;
        }
        self.offer = offer.as_ref().ok().cloned();
        match offer {
            Ok(_) => {
                self.adopt_stored_leaf();
                self.take_offer();
                self.refuse_setback();
            }
            Err(problem) => {
                self.facts.issuer = None;
                self.facts.offer = Err(problem);
            }
        }
        Ok(())
    }

    pub(super) async fn observe_stores(&mut self) {
        let stores = self.certificate.stores.iter();
        self.facts.stores = join_all(stores.map(|store| store.observe())).await;
    }

    /// With the record saved, an unchanged source means that every later gate will see its holds.
    pub(super) async fn confirm_source(&mut self) -> Result<(), Halt> {
        if self.confirmed.take().as_ref() == Some(&self.record.holds) {
            return Ok(());
        }
        let record: Cow<'_, Record> = self.record_for_source();
        let confirming = self
            .certificate
            .source
            .confirm(&record, self.platform.now());
        if self.wait_for_source(confirming).await?.ok() != self.offer {
            return Err(Halt::Conflict);
        }
        Ok(())
    }

    /// A record that was lost does not tell under which root the stored leaf is, so the store does.
    pub(super) fn record_for_source(&self) -> Cow<'_, Record> {
        let is_blank: bool = self.record.stored.is_none() && self.record.seat.is_some();
        let Some(root) = is_blank.then(|| self.facts.root_in_stores()).flatten() else {
            return Cow::Borrowed(&self.record);
        };
        let mut record: Record = self.record.clone();
        let others = self.stores().flat_map(|held| held.bundle.iter().flatten());
        let roots = std::iter::once(root).chain(others.map(Cert::fingerprint));
        let hold = |root: Fingerprint| RootHold {
            root,
            until: Timestamp::MAX,
            certificate: None,
        };
        record.holds = roots.map(hold).collect();
        Cow::Owned(record)
    }

    pub(super) fn take_offer(&mut self) {
        let Some(offer) = self.offer.clone() else {
            return;
        };
        let order: Option<&OpenOrder> = self.order.as_deref();
        let issued: Option<&CertSet> = order.and_then(|order| order.unstored(&self.record));
        self.facts
            .take_offer(offer, &self.record, issued, self.platform.now());
    }

    /// A source on this machine is no reason to give the slot up.
    pub(super) async fn wait_for_source<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, Parked> {
        match &self.certificate.source.server {
            Some(server) => self.slot.wait_for(Party::Server(server), work).await,
            None => Ok(work.await),
        }
    }
}
