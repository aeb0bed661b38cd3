//! One pass over a RotatingCertificate.

use std::sync::Arc;

use certwheel_core::Problem;

use certwheel_core::record::Record;
use certwheel_core::time::{SECOND, Timestamp, TimestampExt};

use super::context::ReconcileContext;
use super::index::Versions;
use super::{Leader, Next};
use crate::cluster::{Kind, Object};
use crate::controller::api::certificate::RotatingCertificate;
use crate::controller::state::OrderSecret;
use crate::engine::System;
use crate::engine::{
    self, CaProgress, Certificate, Event, Issuer, Key, ReconcileState, Report, Requeue, Slot,
};
use crate::lock::lock;
use crate::report::events::{Events, Notice};

impl Leader {
    pub(super) async fn keep_certificate(
        &self,
        id: &Arc<str>,
        slot: &Slot,
        state: &mut ReconcileState,
    ) -> Result<Next, Problem> {
        let copy: Option<Arc<RotatingCertificate>> = lock(&self.index).begin_pass(id);
        let object: Object = Kind::CERTIFICATE.with_id(id);
        let mut written: Versions = Versions::default();
        let outcome = async {
            let found: Option<Arc<RotatingCertificate>> = match copy {
                Some(copy) => Some(copy),
                None => self.cache.cluster.read(&object).await?.map(Arc::new),
            };
            let Some(content) = found else {
                self.registry.entries().certificates.remove(id);
                lock(&self.unstored_cas).remove(id);
                if let Some(ticket) = state.ticket() {
                    // The object no longer tells which of them has the order.
                    for authority in self.cache.authorities() {
                        authority.cancel(ticket).await;
                    }
                    OrderSecret::of(&self.cache.cluster, id).write(None).await?;
                }
                return Ok(None);
            };
            self.registry.admit(id, &object.namespace, &object.name);
            let context = ReconcileContext::begin(self, id, object, &content).await;
            let next = self.pass(&context, slot, state).await;
            written = context.written();
            if context.is_outdated() {
                lock(&self.index).drop_copy(id);
            }
            next
        }
        .await;
        lock(&self.index).end_pass(id, written, &self.scheduler);
        outcome
    }

    async fn pass(
        &self,
        context: &Arc<ReconcileContext>,
        slot: &Slot,
        state: &mut ReconcileState,
    ) -> Result<Next, Problem> {
        let certificate: Certificate = context.certificate(self).await?;
        let passed =
            engine::pass(&certificate, &System, &Reporter(self, context), slot, state).await;
        if let Some(name) = context.authority.clone().filter(|_| passed.has_saved) {
            self.scheduler.wake(Key::Authority(name));
        }
        // A condition can change with no change in the record, as at expiry.
        let expires: Option<Timestamp> = context.refresh_status().await?;
        let mut requeue: Requeue = passed.requeue;
        if let Some(end) = expires.filter(|end| *end > Timestamp::now()) {
            requeue.at = requeue.at.min(end.plus(SECOND / 10));
        }
        Ok(Some(requeue))
    }
}

struct Reporter<'a>(&'a Leader, &'a ReconcileContext);

impl Report for Reporter<'_> {
    fn event(&self, certificate: &Certificate, event: Event<'_>) {
        let Self(leader, context) = self;
        if let Some(notice) =
            Events::on(context.object.clone()).notice(&context.object.name, &event)
        {
            leader.announce(Notice {
                uid: Some(context.uid.clone()),
                ..notice
            });
        }
        leader.registry.event(certificate, event);
    }

    fn certificate(&self, certificate: &Certificate, record: &Record, is_stored: bool) {
        self.0.registry.certificate(certificate, record, is_stored);
    }

    fn authority(&self, name: &Arc<str>, progress: Option<Result<&CaProgress, &Problem>>) {
        self.0.registry.authority(name, progress);
    }
}
