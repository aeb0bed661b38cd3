//! The controller's `notify`. Only the leader sends, and the next goes on from a Secret.

use std::sync::Arc;

use certwheel_core::pki::Fingerprint;

use super::Options;
use crate::cluster::Cluster;
use crate::cluster::secret::{self, Metadata};
use crate::config::{Config, Demand, Faults, Surroundings};
use crate::report::notify::{Notifications, Notifier, Subjects, Subscription};
use crate::report::registry::StatusRegistry;
use crate::state::{InSecret, StateStore};

const LEDGERS: &str = "certwheel-notified";

pub fn read(options: &Options, cluster: &Arc<Cluster>) -> Result<Vec<Arc<Notifier>>, Faults> {
    let Some(path) = &options.notify_config else {
        return Ok(Vec::new());
    };
    let around = Surroundings {
        cluster,
        state: None,
    };
    Ok(Config::load(path, around, Demand::Nothing)?.notify)
}

/// They end when the result is dropped.
pub fn start(
    cluster: &Arc<Cluster>,
    registry: &Arc<StatusRegistry>,
    notifiers: &[Arc<Notifier>],
) -> Notifications {
    let namespace: &str = cluster.default_namespace();
    let backend = InSecret::new(
        cluster.clone(),
        secret::object(namespace, LEDGERS),
        Metadata::default(),
    );
    let state_store: Arc<StateStore> = Arc::new(StateStore::new(LEDGERS, Box::new(backend)));
    let subscribe = |notifier: &Arc<Notifier>| Subscription {
        notifier: notifier.clone(),
        subjects: Subjects::All,
        sender: format!("the controller in namespace {namespace}"),
        state_store: state_store.clone(),
        id: Fingerprint::of(notifier.identity().as_bytes()).short(),
    };
    let mut notifications = Notifications::default();
    notifications.replace(registry, notifiers.iter().map(subscribe).collect());
    notifications
}
