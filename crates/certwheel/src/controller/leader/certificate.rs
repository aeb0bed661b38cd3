//! One pass over a RotatingCertificate.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::reason::Reason;
use certwheel_core::record::Record;
use certwheel_core::time::{SECOND, Timestamp, TimestampExt};

use super::context::ReconcileContext;
use super::index::Versions;
use super::{Leader, Next};
use crate::cluster::Kind;
use crate::engine::System;
use crate::engine::{self, CaProgress, Certificate, Event, Key, ReconcileState, Report, Urgency};
use crate::lock::lock;
use crate::report::events::{Events, Notice};
use crate::state::StateStore;

impl Leader {
    pub(super) async fn keep_certificate(
        &self,
        id: &Arc<str>,
        memory: &mut ReconcileState,
    ) -> Result<Next, Problem> {
        let newcomer = lock(&self.index).begin_pass(id);
        let (mut written, object) = (Versions::default(), Kind::CERTIFICATE.with_id(id));
        let outcome = async {
            let is_new = newcomer.is_some();
            let found = if is_new {
                newcomer
            } else {
                self.cache.cluster.get(&object).await?
            };
            let Some(content) = found else {
                self.registry.entries().certificates.remove(&**id);
                return Ok(None);
            };
            self.registry.admit(id, &object.namespace, &object.name);
            let context = ReconcileContext::begin(self, object, &content, is_new).await;
            let next = self.pass(&context, memory).await;
            written = context.written();
            next
        }
        .await;
        lock(&self.index).end_pass(id, written, &self.engine);
        outcome
    }

    async fn pass(
        &self,
        context: &Arc<ReconcileContext>,
        memory: &mut ReconcileState,
    ) -> Result<Next, Problem> {
        let passed = engine::pass(
            &context.certificate(self),
            &System,
            &Reporter(self, context),
            memory.clone(),
        )
        .await;
        *memory = passed.memory;
        let authority = context.authority.as_ref().filter(|_| passed.saved);
        authority
            .into_iter()
            .for_each(|name| self.engine.wake(Key::Authority(name.clone())));
        // A condition can change with no change in the record, as at expiry.
        let expires = context.refresh_status().await?;
        let at = expires
            .filter(|end| *end > Timestamp::now())
            .map_or(Timestamp::MAX, |end| end.plus(SECOND / 10));
        let urgency = Urgency {
            is_routine: passed.wait.reason == Reason::AtRest,
            expires: expires.unwrap_or(Timestamp::MIN),
        };
        Ok(Some((passed.wait.until.min(at), urgency)))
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

    fn authority(&self, state_store: &StateStore, progress: Result<&CaProgress, &Problem>) {
        self.0.registry.authority(state_store, progress);
    }
}
