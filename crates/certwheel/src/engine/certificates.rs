//! The reconciler for a set of certificates that is held in memory, and for their CAs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use certwheel_core::authority::{CaVersion, SourceId, Stage};
use certwheel_core::step::LONGEST_STAY;
use certwheel_core::time::{MINUTE, SECOND, Timestamp, TimestampExt};

use super::pass::{self, Passed};
use super::siblings::Siblings;
use super::{
    CaProgress, Certificate, Handle, Key, Keys, Platform, Push, ReconcileState, Reconciler, Report,
    Requeue, Slot, Urgency, advance,
};
use crate::lock::lock;
use crate::state::StateStore;

pub struct Certificates {
    platform: Arc<dyn Platform>,
    report: Arc<dyn Report>,
    scheduler: Handle,
    certificates: Mutex<BTreeMap<Arc<str>, Entry>>,
    authorities: Mutex<BTreeMap<Arc<str>, Cas>>,
    siblings: Mutex<Arc<Siblings>>,
}

struct Entry {
    certificate: Arc<Certificate>,
    state: ReconcileState,
}

/// Those of one state store.
struct Cas {
    state_store: Arc<StateStore>,
    keys: Keys,
    /// Of each of its CAs, as their consumers were last told.
    versions: BTreeMap<SourceId, CaVersion>,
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

    /// Takes these in place of the ones before, and wakes them. Returns those that are dropped.
    pub fn replace(&self, certificates: Vec<Certificate>) -> Vec<Arc<Certificate>> {
        let now: Timestamp = self.platform.now();
        let mut entries = lock(&self.certificates);
        let mut before: BTreeMap<Arc<str>, Entry> = std::mem::take(&mut entries);
        let mut authorities = lock(&self.authorities);
        let mut earlier: BTreeMap<Arc<str>, Cas> = std::mem::take(&mut authorities);
        for certificate in certificates {
            let name: &Arc<str> = certificate.state_store.name();
            let cas: &mut Cas = authorities.entry(name.clone()).or_insert_with(|| Cas {
                state_store: certificate.state_store.clone(),
                keys: Keys::default(),
                versions: earlier
                    .remove(name)
                    .map(|it| it.versions)
                    .unwrap_or_default(),
            });
            if let Some(staged) = certificate
                .source
                .staged
                .as_ref()
                .filter(|_| cas.keys.signer.is_none())
            {
                cas.keys = staged.keys.clone();
            }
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
        before.into_values().map(|it| it.certificate).collect()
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
        if passed.has_saved || self.has_unseen_ca(&certificate.state_store) {
            let name: Arc<str> = certificate.state_store.name().clone();
            self.scheduler.wake(Key::Authority(name));
        }
        let mut entries = lock(&self.certificates);
        let entry: &mut Entry = entries.get_mut(id)?;
        entry.state = state.restarted_as(&entry.state);
        Some(passed.requeue)
    }

    /// The CA of another source is known only once a pass has read it.
    fn has_unseen_ca(&self, state_store: &StateStore) -> bool {
        let all = lock(&self.authorities);
        let is_unseen = |cas: &Cas| {
            let mut homes = state_store.given_cas().into_iter();
            homes.any(|home| !cas.versions.contains_key(&home))
        };
        all.get(state_store.name()).is_some_and(is_unseen)
    }

    async fn reconcile_authorities(&self, name: &str) -> Option<Requeue> {
        let (state_store, keys, before) = {
            let all = lock(&self.authorities);
            let cas: &Cas = all.get(name)?;
            (
                cas.state_store.clone(),
                cas.keys.clone(),
                cas.versions.clone(),
            )
        };
        let mut homes: BTreeSet<SourceId> = before.into_keys().collect();
        homes.extend(state_store.given_cas());
        homes.insert(SourceId::BuiltIn);
        let mut versions: BTreeMap<SourceId, CaVersion> = BTreeMap::new();
        let mut next: Requeue = Requeue::at(self.platform.now().plus(MINUTE), Urgency::CHANGED);
        // The built-in CA is last, since a rotation of another may retire its key.
        for home in homes.into_iter().rev() {
            let outcome = advance(&state_store, home, &keys, &*self.platform, Push::None).await;
            let progress = outcome.as_ref().map(Option::as_ref).transpose();
            let is_vacant: bool = matches!(progress, Some(Ok(it)) if it.authority.is_vacant());
            self.report.authority(
                &state_store.name_of_ca(home),
                progress.filter(|_| !is_vacant),
            );
            let now: Timestamp = self.platform.now();
            match progress {
                None => {}
                Some(Err(_)) => next.at = next.at.min(now.plus(SECOND * 5)),
                Some(Ok(progress)) => {
                    versions.insert(home, progress.authority.ca_version());
                    next.at = next.at.min(next_look(progress, now));
                    next.is_busy |= moves_soon(progress, now);
                    if progress.authority.needs_new_root() {
                        self.look_for_new_root(name, home);
                    }
                }
            }
        }
        self.note_versions(name, versions);
        Some(next)
    }

    /// Only a certificate's pass asks the source, and one is enough.
    fn look_for_new_root(&self, name: &str, home: SourceId) {
        let is_its = |certificate: &&Arc<Certificate>| {
            let mut staged = certificate.source.staged.iter();
            **certificate.state_store.name() == *name && staged.any(|it| it.source_id() == home)
        };
        let entries = lock(&self.certificates);
        let mut certificates = entries.values().map(|entry| &entry.certificate);
        if let Some(certificate) = certificates.find(is_its) {
            self.scheduler.wake_as(certificate.key(), Urgency::ROUTINE);
        }
    }

    /// Wakes the consumers of a state store in which a CA has moved.
    fn note_versions(&self, name: &str, versions: BTreeMap<SourceId, CaVersion>) {
        match lock(&self.authorities).get_mut(name) {
            Some(cas) if cas.versions != versions => cas.versions = versions,
            _ => return,
        }
        for Entry { certificate, .. } in lock(&self.certificates).values() {
            if **certificate.state_store.name() == *name {
                self.scheduler.wake_as(certificate.key(), Urgency::ROUTINE);
            }
        }
    }
}

fn next_look(progress: &CaProgress, now: Timestamp) -> Timestamp {
    let is_at_rest: bool = progress.authority.is_at_rest() && progress.warning.is_none();
    progress
        .until
        .min(now.plus(if is_at_rest { MINUTE } else { SECOND * 5 }))
}

fn moves_soon(progress: &CaProgress, now: Timestamp) -> bool {
    progress.authority.stage != Stage::Steady
        && progress.blockers.is_empty()
        && progress.until <= now.plus(LONGEST_STAY)
}

#[async_trait]
impl Reconciler for Certificates {
    async fn reconcile(&self, key: &Key, slot: &Slot) -> Option<Requeue> {
        match key {
            Key::Certificate(id) => self.reconcile_certificate(id, slot).await,
            Key::Authority(name) => self.reconcile_authorities(name).await,
            Key::Bundle(_)
            | Key::Request(_)
            | Key::Turns(_)
            | Key::Declared(_)
            | Key::Issuers(_)
            | Key::Routes(_)
            | Key::Injections(_) => None,
        }
    }
}
