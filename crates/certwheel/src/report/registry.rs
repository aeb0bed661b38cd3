//! What this process knows of its certificates: the engine's reports, kept for metrics, probes
//! and the exit code, and written to the log.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use certwheel_core::Problem;
use certwheel_core::expiry::End;
use certwheel_core::health::Condition;
use certwheel_core::record::{Part, Record};
use certwheel_core::spec::Place;
use certwheel_core::time::Timestamp;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tracing::warn;

use super::ca_progress;
use super::events::{Events, Notice};
use super::summary::{Entries, IssuerSummary, Summary};
use crate::cluster::Cluster;
use crate::engine::{CaProgress, Certificate, Event, Report};
use crate::lock::lock;

/// Events beyond this are only logged, so that a silent API server builds no backlog.
const MAX_UNSENT: usize = 1_000;

pub struct StatusRegistry {
    entries: Mutex<Entries>,
    cluster: Arc<Cluster>,
    sending: Mutex<JoinSet<()>>,
    /// Fires after each pass.
    pub changed: Notify,
    /// It is the controller's: the log names each CA, and counts of no failure are left out.
    pub is_large: bool,
}

impl StatusRegistry {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            entries: Mutex::default(),
            cluster,
            sending: Mutex::default(),
            changed: Notify::new(),
            is_large: false,
        }
    }

    pub fn large(cluster: Arc<Cluster>) -> Self {
        Self {
            is_large: true,
            ..Self::new(cluster)
        }
    }

    /// Adds a certificate, unless it is known.
    pub fn admit(&self, id: &str, namespace: &str, name: &str) {
        let summary = || Summary {
            name: name.into(),
            namespace: Some(namespace.into()),
            ..Summary::default()
        };
        self.entries()
            .certificates
            .entry(id.into())
            .or_insert_with(|| Box::new(summary()));
    }

    pub fn entries(&self) -> MutexGuard<'_, Entries> {
        lock(&self.entries)
    }

    /// Counters of certificates that stay go on.
    pub fn expect<'a>(&self, all: impl Iterator<Item = (&'a Certificate, Option<Arc<Events>>)>) {
        let mut entries = self.entries();
        let mut before = std::mem::take(&mut entries.certificates);
        let mut in_use: BTreeSet<&str> = BTreeSet::new();
        for (certificate, events) in all {
            in_use.insert(certificate.state_store.name());
            let about = &certificate.spec.about;
            let mut summary: Box<Summary> = before.remove(&certificate.id).unwrap_or_default();
            summary.name = about.name.clone();
            summary.events = events;
            summary.namespace = about.stores.iter().find_map(|place| match place {
                Place::Secret { namespace, .. } => Some(namespace.clone()),
                _ => None,
            });
            entries.certificates.insert(certificate.id.clone(), summary);
        }
        entries
            .authorities
            .retain(|name, _| in_use.iter().any(|state| name.starts_with(state)));
    }

    /// The exit code of a one-shot run. An application that has not started yet is no failure.
    pub fn verdict(&self) -> u8 {
        let entries = self.entries();
        let mut code: u8 = 0;
        for summary in entries.certificates.values() {
            // An end that is near is only warned of: a service may start only after this run.
            let condition: Condition = match &summary.standing {
                Some(standing) => standing.condition,
                None => Condition::Failing,
            };
            if !matches!(condition, Condition::Ok | Condition::Waiting) {
                warn!(name = %summary.name, event = "unfinished", fix = "`certwheel status` says more", "this run leaves it {}", condition.name());
                code = 1;
            }
        }
        code
    }

    /// Notes how an Authority fares, and returns its ends. With no new `ends`, the last stand.
    pub fn issuer(
        &self,
        name: &Arc<str>,
        fault: Option<&Problem>,
        ends: Option<Vec<End>>,
    ) -> Vec<End> {
        let mut entries = self.entries();
        let summary: &mut IssuerSummary = entries.issuers.entry(name.clone()).or_default();
        summary.fault = fault.cloned();
        if let Some(ends) = ends {
            summary.ends = ends;
        }
        summary.ends.clone()
    }

    pub async fn send_last_events(&self) {
        let sending = std::mem::take(&mut *lock(&self.sending));
        sending.join_all().await;
    }

    pub fn send(&self, notice: Notice) {
        let mut sending = lock(&self.sending);
        let cluster = self.cluster.clone();
        while sending.try_join_next().is_some() {}
        if sending.len() < MAX_UNSENT {
            sending.spawn(async move { notice.send(&cluster).await });
        }
    }

    /// The first certificate that is not stored and valid, by the clock as it is now.
    pub fn unready(&self) -> Option<String> {
        self.find_unready(|_, _| true)
    }

    /// The same among those that `counts` picks by their id and summary.
    pub fn find_unready(&self, counts: impl Fn(&str, &Summary) -> bool) -> Option<String> {
        let now = Timestamp::now();
        let is_ready = |summary: &Summary| {
            summary.is_stored && summary.not_after().is_some_and(|end| now < end)
        };
        let entries = self.entries();
        let mut all = entries.certificates.iter();
        let found = all.find(|(id, summary)| counts(id, summary) && !is_ready(summary));
        found.map(|(_, summary)| summary.name.clone())
    }
}

impl Report for StatusRegistry {
    fn event(&self, certificate: &Certificate, event: Event<'_>) {
        super::log::event(certificate, &event);
        let events = self
            .entries()
            .certificates
            .get(&certificate.id)
            .and_then(|summary| summary.events.clone());
        if let Some(notice) =
            events.and_then(|events| events.notice(&certificate.spec.about.name, &event))
        {
            self.send(notice);
        }
        match (self.entries().certificates.get_mut(&certificate.id), event) {
            (
                Some(summary),
                Event::Rotated {
                    is_first: false, ..
                },
            ) => summary.rotations += 1,
            (Some(summary), Event::Failed(fault, _)) => {
                if fault.part == Part::State {
                    summary.state_fault = Some(Box::new(fault.problem.clone()));
                }
                for (stage, count) in Part::STAGES.iter().zip(&mut summary.failures) {
                    if *stage == fault.part.stage() {
                        *count += 1;
                    }
                }
            }
            _ => {}
        }
    }

    fn certificate(&self, certificate: &Certificate, record: &Record, is_stored: bool) {
        if let Some(summary) = self.entries().certificates.get_mut(&certificate.id) {
            let now: Timestamp = Timestamp::now();
            let state_fault = record.fault(Part::State);
            summary.state_fault = state_fault.map(|fault| Box::new(fault.problem.clone()));
            summary.verify_timeout = certificate.spec.verify_timeout;
            summary.is_stored = is_stored;
            summary.take(record, now);
            let near: Vec<&End> = record.ends().iter().filter(|it| it.is_near(now)).collect();
            if std::mem::replace(&mut summary.logged_ends, near.len()) < near.len() {
                for Problem { cause, fix, .. } in near.into_iter().map(End::problem) {
                    warn!(name = %certificate.spec.about.name, event = "expiring", fix, "{cause}");
                }
            }
        }
        self.changed.notify_one();
    }

    fn authority(&self, name: &Arc<str>, progress: Option<Result<&CaProgress, &Problem>>) {
        let mut entries = self.entries();
        let Some(progress) = progress else {
            entries.authorities.remove(name);
            return;
        };
        let before = entries.authorities.get(name);
        let summary = progress.map_err(Clone::clone).map(ca_progress::summary);
        let ca: &str = name;
        let title: String = if self.is_large {
            format!("the CA {name}")
        } else {
            "the CA".into()
        };
        match progress {
            Ok(progress) => ca_progress::log(
                ca,
                &title,
                progress,
                before.and_then(|before| before.as_ref().ok()),
            ),
            Err(problem) if before.and_then(|before| before.as_ref().err()) == Some(problem) => {}
            Err(problem) => {
                warn!(event = "ca-failed", ca, fix = %problem.fix, "{title} cannot move: {}", problem.cause)
            }
        }
        entries.authorities.insert(name.clone(), summary);
    }
}
