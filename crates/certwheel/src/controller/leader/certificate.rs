//! One pass over a RotatingCertificate.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::reason::Reason;
use certwheel_core::record::Record;
use certwheel_core::time::{SECOND, Timestamp, TimestampExt};

use super::roster::Versions;
use super::visit::Visit;
use super::{Leader, Next};
use crate::cluster::Kind;
use crate::engine::{self, Certificate, Event, Key, Memory, Report, Standing, Urgency};
use crate::lock::lock;
use crate::os::System;
use crate::report::events::{Events, Notice};
use crate::state::Ledger;

impl Leader {
    pub(super) async fn keep_certificate(
        &self,
        id: &Arc<str>,
        memory: &mut Memory,
    ) -> Result<Next, Problem> {
        let newcomer = lock(&self.roster).begin_pass(id);
        let (mut written, object) = (Versions::default(), Kind::CERTIFICATE.with_id(id));
        let outcome = async {
            let is_new = newcomer.is_some();
            let found = if is_new {
                newcomer
            } else {
                self.directory.cluster.get(&object).await?
            };
            let Some(content) = found else {
                self.board.entries().certificates.remove(&**id);
                return Ok(None);
            };
            self.board.admit(id, &object.namespace, &object.name);
            let visit = Visit::begin(self, object, &content, is_new).await;
            let next = self.pass(&visit, memory).await;
            written = visit.written();
            next
        }
        .await;
        lock(&self.roster).end_pass(id, written, &self.engine);
        outcome
    }

    async fn pass(&self, visit: &Arc<Visit>, memory: &mut Memory) -> Result<Next, Problem> {
        let passed = engine::pass(
            &visit.certificate(self),
            &System,
            &Reporter(self, visit),
            memory.clone(),
        )
        .await;
        *memory = passed.memory;
        let authority = visit.authority.as_ref().filter(|_| passed.saved);
        authority
            .into_iter()
            .for_each(|name| self.engine.wake(Key::Authority(name.clone())));
        // A condition can change with no change in the record, as at expiry.
        let expires = visit.refresh_status().await?;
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

struct Reporter<'a>(&'a Leader, &'a Visit);

impl Report for Reporter<'_> {
    fn event(&self, certificate: &Certificate, event: Event<'_>) {
        let Self(leader, visit) = self;
        if let Some(notice) = Events::on(visit.object.clone()).notice(&visit.object.name, &event) {
            leader.announce(Notice {
                uid: Some(visit.uid.clone()),
                ..notice
            });
        }
        leader.board.event(certificate, event);
    }

    fn certificate(&self, certificate: &Certificate, record: &Record, is_stored: bool) {
        self.0.board.certificate(certificate, record, is_stored);
    }

    fn authority(&self, ledger: &Ledger, standing: Result<&Standing, &Problem>) {
        self.0.board.authority(ledger, standing);
    }
}
