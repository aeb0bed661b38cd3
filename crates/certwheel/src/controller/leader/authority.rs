//! An Authority: have its CA moved, wake its consumers, and write its status.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::expiry::{End, ends_of_offer};
use certwheel_core::facts::Offer;
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, SECOND, Timestamp, TimestampExt};

use super::authority_status::{news, status};
use super::rotation::move_on;
use super::{Leader, Next, after};
use crate::cluster::{Kind, Object, is_outage};
use crate::engine::{CaProgress, Issuer, Party, Report, Requeue, Slot, Urgency};
use crate::lock::lock;
use crate::report::events::{Events, Notice};

/// What an Authority offers its consumers.
#[derive(Clone, PartialEq)]
pub(super) struct Offered {
    uid: String,
    generation: u64,
    /// `Err(None)` is an outage. It goes through several errors, and only its start and end are news.
    offer: Result<Offer, Option<Problem>>,
}

impl Leader {
    pub(super) async fn keep_authority(
        &self,
        name: &Arc<str>,
        slot: &Slot,
    ) -> Result<Next, Problem> {
        let Ok(authority) = self.cache.authority(name) else {
            self.registry.entries().authorities.remove(name);
            self.registry.entries().issuers.remove(name);
            self.note_offer(name, None);
            return Ok(None);
        };
        let Ok(moved) = slot
            .wait_for(Party::Server(name), move_on(&authority))
            .await
        else {
            return Ok(after(MINUTE, Urgency::CHANGED));
        };
        let progress = moved.as_ref().map(|it| it.progress.as_ref()).transpose();
        self.registry.authority(name, progress);
        let now = Timestamp::now();
        let nobody = Record::default();
        let describing = slot.wait_for(Party::Server(name), authority.describe(&nobody, now));
        let Ok(offer) = describing.await else {
            return Ok(after(MINUTE, Urgency::CHANGED));
        };

        let offered = Offered {
            uid: authority.uid.clone(),
            generation: authority.generation,
            offer: offer.clone().map_err(|it| (!is_outage(&it)).then_some(it)),
        };
        self.note_offer(name, Some(offered));

        let progress: Option<&CaProgress> = progress.and_then(Result::ok);
        let fault: Option<&Problem> = moved.as_ref().err().or(offer.as_ref().err());
        let refusal = moved.as_ref().ok().and_then(|it| it.refusal.as_ref());
        let refusal: Option<&Problem> = refusal.filter(|_| fault.is_none());
        let fresh = offer.as_ref().ok();
        let fresh: Option<Vec<End>> = fresh.map(|it| ends_of_offer(it, authority.warn_before()));
        let ends: Vec<End> = self.registry.issuer(name, fault.or(refusal), fresh);
        let status = status(
            &authority,
            progress,
            offer.as_ref().ok(),
            (fault, refusal),
            &ends,
        );
        let object: Object = Kind::AUTHORITY.with_id(name);
        if status != authority.status
            && self
                .cache
                .cluster
                .put_status(&object, &authority.version, &status)
                .await?
                .is_some()
        {
            for (is_warning, reason, message) in news(&authority.status, &status) {
                // They are few, so the certificates' Events must not use their budget up.
                self.registry.send(Notice {
                    to: Events::on(object.clone()),
                    uid: Some(authority.uid.clone()),
                    is_warning,
                    reason,
                    message,
                });
            }
        }
        let has_work = |it: &CaProgress| !it.authority.is_at_rest() || it.warning.is_some();
        let is_at_rest: bool =
            moved.is_ok() && refusal.is_none() && !progress.is_some_and(has_work);
        let poll = now.plus(if is_at_rest { MINUTE } else { SECOND * 2 });
        let warnings = ends.iter().map(|end| end.warn_at).filter(|at| *at > now);
        let moves = progress.map(|progress| progress.until);
        let at: Timestamp = warnings.chain(moves).fold(poll, Timestamp::min);
        Ok(Some(Requeue::at(at, Urgency::CHANGED)))
    }

    fn note_offer(&self, name: &Arc<str>, offered: Option<Offered>) {
        let before: Option<Offered> = match offered.clone() {
            Some(offered) => lock(&self.offers).insert(name.clone(), offered),
            None => lock(&self.offers).remove(name),
        };
        let version = |it: &Offered| (it.uid.clone(), it.generation);
        if before.as_ref().map(version) != offered.as_ref().map(version) {
            self.note_authority_spec(name);
        }
        if before != offered {
            if let Some(secret) = self
                .cache
                .authority(name)
                .ok()
                .and_then(|it| it.ca_secret())
            {
                lock(&self.index).wake_readers(&secret.id(), &self.scheduler);
            }
            lock(&self.index).wake_consumers(name, &self.scheduler);
            self.wake_bundles(None);
        }
    }
}
