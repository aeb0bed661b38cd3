//! The reconciler for a set of certificates that is held in memory, and for their CAs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use certwheel_core::authority::{CaVersion, Stage};
use certwheel_core::step::LONGEST_STAY;
use certwheel_core::time::{MINUTE, SECOND, Timestamp, TimestampExt};

use super::pass::{self, Passed};
use super::siblings::Siblings;
use super::{
    CaProgress, Certificate, Handle, Key, Platform, Push, ReconcileState, Reconciler, Report,
    Requeue, Slot, Urgency, advance,
};
use crate::lock::lock;
use crate::state::StateStore;

pub struct Certificates {
    platform: Arc<dyn Platform>,
    report: Arc<dyn Report>,
    scheduler: Handle,
    certificates: Mutex<BTreeMap<Arc<str>, Entry>>,
    authorities: Mutex<BTreeMap<Arc<str>, Ca>>,
    siblings: Mutex<Arc<Siblings>>,
}

struct Entry {
    certificate: Arc<Certificate>,
    state: ReconcileState,
}

struct Ca {
    state_store: Arc<StateStore>,
    /// As its consumers were last told.
    version: Option<CaVersion>,
}

impl Certificates {
    pub fn new(platform: Arc<dyn Platform>, report: Arc<dyn Report>, scheduler: Handle) -> Self {
        Self {
            platform,
            report,
            scheduler,
            certificates: Mutex::default(),
            authorities: Mutex::default(),
            siblings: Mutex::default(),
        }
    }

    /// Takes these in place of the ones before, and wakes them. Returns the keys that are dropped.
    pub fn replace(&self, certificates: Vec<Certificate>) -> Vec<Key> {
        let now: Timestamp = self.platform.now();
        let mut entries = lock(&self.certificates);
        let mut before: BTreeMap<Arc<str>, Entry> = std::mem::take(&mut entries);
        let mut authorities = lock(&self.authorities);
        authorities.clear();
        for certificate in certificates {
            let state_store: Arc<StateStore> = certificate.state_store.clone();
            let ca = Ca {
                state_store,
                version: None,
            };
            authorities.insert(certificate.state_store.name().clone(), ca);
            let state: ReconcileState = match before.remove(&certificate.id) {
                Some(entry) => entry.state.only_its_order(now),
                None => ReconcileState::new(now),
            };
            self.scheduler.wake(certificate.key());
            let certificate: Arc<Certificate> = Arc::new(certificate);
            entries.insert(certificate.id.clone(), Entry { certificate, state });
        }
        let all = entries.values().map(|entry| entry.certificate.clone());
        *lock(&self.siblings) = Arc::new(Siblings::new(all.collect()));
        for name in authorities.keys() {
            self.scheduler.wake(Key::Authority(name.clone()));
        }
        before.into_keys().map(Key::Certificate).collect()
    }

    async fn reconcile_certificate(&self, id: &str, slot: &Slot) -> Option<Requeue> {
        let (certificate, mut state) = {
            let entries = lock(&self.certificates);
            let entry: &Entry = entries.get(id)?;
            (entry.certificate.clone(), entry.state.clone())
        };
        state.siblings = Some(lock(&self.siblings).clone());
        let passed: Passed = pass::run(
            &certificate,
            &*self.platform,
            &*self.report,
            slot,
            &mut state,
        )
        .await;
        if passed.has_saved {
            let name: Arc<str> = certificate.state_store.name().clone();
            self.scheduler.wake(Key::Authority(name));
        }
        let mut entries = lock(&self.certificates);
        let entry: &mut Entry = entries.get_mut(id)?;
        entry.state = state.restarted_as(&entry.state);
        Some(passed.requeue)
    }

    async fn reconcile_authority(&self, name: &str) -> Option<Requeue> {
        let state_store: Arc<StateStore> = lock(&self.authorities).get(name)?.state_store.clone();
        let outcome = advance(&state_store, &*self.platform, Push::None).await;
        let now: Timestamp = self.platform.now();
        let progress: Option<CaProgress> = match outcome {
            Ok(progress) => progress,
            Err(problem) => {
                self.report.authority(&state_store, Err(&problem));
                self.note_version(name, None);
                return Some(Requeue::at(now.plus(SECOND * 5), Urgency::CHANGED));
            }
        };
        self.note_version(name, progress.as_ref().map(|it| it.authority.ca_version()));
        let Some(progress) = progress else {
            return Some(Requeue::at(now.plus(MINUTE), Urgency::CHANGED));
        };
        self.report.authority(&state_store, Ok(&progress));
        let is_rotating: bool = progress.authority.stage != Stage::Steady;
        let poll: Timestamp = now.plus(if is_rotating { SECOND * 5 } else { MINUTE });
        let moves_soon: bool =
            progress.blockers.is_empty() && progress.until <= now.plus(LONGEST_STAY);
        Some(Requeue {
            at: progress.until.min(poll),
            urgency: Urgency::CHANGED,
            is_busy: is_rotating && moves_soon,
        })
    }

    /// Wakes the consumers of a CA that has moved.
    fn note_version(&self, name: &str, version: Option<CaVersion>) {
        match lock(&self.authorities).get_mut(name) {
            Some(ca) if ca.version != version => ca.version = version,
            _ => return,
        }
        for Entry { certificate, .. } in lock(&self.certificates).values() {
            if **certificate.state_store.name() == *name {
                self.scheduler.wake_as(certificate.key(), Urgency::ROUTINE);
            }
        }
    }
}

#[async_trait]
impl Reconciler for Certificates {
    async fn reconcile(&self, key: &Key, slot: &Slot) -> Option<Requeue> {
        match key {
            Key::Certificate(id) => self.reconcile_certificate(id, slot).await,
            Key::Authority(name) => self.reconcile_authority(name).await,
            Key::Bundle(_) | Key::Request(_) | Key::Turns(_) => None,
        }
    }
}
