//! The work of the replica that leads: one reconciler for every kind of key.

mod authority;
mod authority_status;
mod bundle;
mod certificate;
mod conditions;
mod context;
mod describe;
mod event_budget;
mod front;
mod index;
mod owned;
mod replica;
mod request;
mod restart_stale;
mod rotation;
mod self_signed;
mod source;
mod targets;
mod turns;
mod watches;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use async_trait::async_trait;
use certwheel_core::Problem;

use certwheel_core::record::Record;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use tokio::sync::Notify;
use tracing::warn;

use self::event_budget::EventBudget;
use self::front::Front;
use self::index::CertificateIndex;
use self::turns::Evictions;
use super::cache::ClusterCache;
use super::notifications;
use crate::engine::System;
use crate::engine::{
    self, Handle, Key, Limits, ReconcileState, Reconciler, Requeue, Scheduler, Slot, Until, Urgency,
};
use crate::lock::lock;
use crate::model::CertificateBuilder;
use crate::report::events::Notice;
use crate::report::notify::Notifier;
use crate::report::registry::StatusRegistry;

struct Leader {
    cache: Arc<ClusterCache>,
    registry: Arc<StatusRegistry>,
    scheduler: Handle,
    builder: CertificateBuilder,
    states: Mutex<BTreeMap<Key, ReconcileState>>,
    index: Mutex<CertificateIndex>,
    /// As the consumers of each Authority were last told.
    offers: Mutex<BTreeMap<Arc<str>, authority::Offered>>,
    /// The ids of the ConfigMaps that carry an Authority's label.
    bundles: Mutex<BTreeSet<Arc<str>>>,
    event_budget: Mutex<EventBudget>,
    evictions: Mutex<Evictions>,
    unstored_cas: Arc<self_signed::Unstored>,
    front: Mutex<Front>,
    /// Fires when the CRD of a front end's kind has come or gone, or its objects have been listed.
    cluster_changed: Notify,
    webhooks_changed: Notify,
}

/// Runs until it is dropped.
pub async fn lead(
    cache: Arc<ClusterCache>,
    registry: Arc<StatusRegistry>,
    notifiers: &[Arc<Notifier>],
) {
    let (scheduler, inbox) = engine::channel();
    let mut builder = CertificateBuilder::without_state_folder(cache.cluster.clone());
    builder.cluster_for_applications = Arc::new(cache.cluster.with_own_queue());
    let leader = Arc::new(Leader {
        cache,
        registry: registry.clone(),
        scheduler,
        builder,
        states: Mutex::default(),
        index: Mutex::default(),
        offers: Mutex::default(),
        bundles: Mutex::default(),
        event_budget: Mutex::default(),
        evictions: Mutex::default(),
        unstored_cas: Arc::default(),
        front: Mutex::default(),
        cluster_changed: Notify::new(),
        webhooks_changed: Notify::new(),
    });
    let _watches = leader.watch().await;
    // Only now: one that cannot list some kind does no work, and must set off the alert.
    registry.entries().is_leading = true;
    let _notifications = notifications::start(&leader.cache.cluster, &registry, notifiers);
    Scheduler::new(Arc::new(System), leader, Limits::CONTROLLER)
        .run(inbox, Until::Stopped)
        .await;
}

#[async_trait]
impl Reconciler for Leader {
    async fn reconcile(&self, key: &Key, slot: &Slot) -> Option<Requeue> {
        let known: Option<ReconcileState> = lock(&self.states).remove(key);
        let mut state = known.unwrap_or_else(|| ReconcileState::new(Timestamp::now()));
        let (name, outcome) = match key {
            Key::Certificate(id) => (id, self.keep_certificate(id, slot, &mut state).await),
            Key::Authority(name) => (name, self.keep_authority(name, slot).await),
            Key::Bundle(id) => (id, self.keep_bundle(id).await),
            Key::Request(name) => (name, self.answer_request(name, slot).await),
            Key::Turns(namespace) => (namespace, self.give_turns(namespace).await),
            Key::Declared(id) => (id, self.keep_declared(id).await),
            Key::Issuers(namespace) => (namespace, self.keep_issuers(namespace).await),
            Key::Routes(namespace) => (namespace, self.keep_routes(namespace).await),
            Key::Injections(id) => (id, self.keep_injections(id).await),
        };
        let requeue: Requeue = match outcome {
            Ok(next) => {
                // A certificate's pass keeps its own count.
                if !matches!(key, Key::Certificate(_)) {
                    state.succeed();
                }
                next?
            }
            Err(problem) => Requeue::at(retry(name, problem, &mut state), Urgency::CHANGED),
        };
        lock(&self.states).insert(key.clone(), state);
        Some(requeue)
    }
}

/// When a key is next due, if it is.
type Next = Option<Requeue>;

fn after(pause: SignedDuration, urgency: Urgency) -> Next {
    Some(Requeue::at(Timestamp::now().plus(pause), urgency))
}

impl Leader {
    fn announce(&self, notice: Notice) {
        let is_allowed: bool = if notice.is_warning {
            let namespace: &str = &notice.to.object.namespace;
            lock(&self.event_budget).spend_on_warning(namespace, Instant::now())
        } else {
            lock(&self.event_budget).spend_on_normal(Instant::now())
        };
        if is_allowed {
            self.registry.send(notice);
        }
    }
}

fn retry(name: &str, problem: Problem, state: &mut ReconcileState) -> Timestamp {
    warn!(name, event = "failed", stage = "state", fix = %problem.fix, "{}", problem.cause);
    let mut record = Record::default();
    record.about.name = name.into();
    state.fail(&mut record, problem, Timestamp::now())
}
