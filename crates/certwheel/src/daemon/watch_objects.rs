//! Waking certificates when their source or their Kubernetes objects change: one watch for each, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::task::JoinSet;

use crate::cluster::{Cluster, Object, Right};
use crate::config::{Description, Home};
use crate::engine::{Certificate, Handle, Key};

/// The watches end when the result is dropped.
pub fn start<'a>(
    cluster: &Arc<Cluster>,
    engine: &Handle,
    certificates: impl Iterator<Item = (&'a Certificate, &'a Description)>,
) -> JoinSet<()> {
    let mut wanted: BTreeMap<Object, BTreeSet<Key>> = BTreeMap::new();
    let mut watches = JoinSet::new();
    for (certificate, description) in certificates {
        let (waker, key) = (engine.clone(), certificate.key());
        watches.extend(
            certificate
                .source
                .watch(Box::new(move || waker.wake(key.clone()))),
        );
        for Right(object, _) in description
            .rights()
            .into_iter()
            .filter(|Right(_, verb)| *verb == "watch")
        {
            wanted.entry(object).or_default().insert(certificate.key());
        }
        if let Home::Secret(home) = description.home() {
            wanted
                .entry(home.0)
                .or_default()
                .insert(Key::Authority(certificate.state_store.name().clone()));
        }
    }
    let watch = |(object, keys): (Object, BTreeSet<Key>)| {
        let (cluster, engine) = (cluster.clone(), engine.clone());
        async move {
            cluster
                .watch(&object, || {
                    keys.iter().for_each(|key| engine.wake(key.clone()))
                })
                .await
        }
    };
    watches.extend(wanted.into_iter().map(watch));
    watches
}
