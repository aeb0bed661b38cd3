//! Waking certificates when their source or their Kubernetes objects change: one watch for each, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::task::JoinSet;

use super::Description;
use crate::cluster::{Cluster, Object, Right};
use crate::engine::{Certificate, Handle, Key, Wake};

/// The watches end when the result is dropped.
pub fn start<'a>(
    cluster: &Arc<Cluster>,
    scheduler: &Handle,
    certificates: impl Iterator<Item = (&'a Certificate, &'a Description)>,
) -> JoinSet<()> {
    let mut wanted: BTreeMap<Object, BTreeSet<Key>> = BTreeMap::new();
    let mut watches = JoinSet::new();
    for (certificate, description) in certificates {
        let wake = || -> Wake {
            let scheduler: Handle = scheduler.clone();
            let key: Key = certificate.key();
            Box::new(move || scheduler.wake(key.clone()))
        };
        watches.extend(certificate.source.watches(wake));
        for Right(object, _) in description
            .needs()
            .rights
            .into_iter()
            .filter(|Right(_, verb)| *verb == "watch")
        {
            wanted.entry(object).or_default().insert(certificate.key());
        }
        if let Some(secret) = description.home().secret() {
            wanted
                .entry(secret.clone())
                .or_default()
                .insert(Key::Authority(certificate.state_store.name().clone()));
        }
    }
    let watch = |(object, keys): (Object, BTreeSet<Key>)| {
        let (cluster, scheduler) = (cluster.clone(), scheduler.clone());
        async move {
            cluster
                .watch(&object, || {
                    keys.iter().for_each(|key| scheduler.wake(key.clone()))
                })
                .await
        }
    };
    watches.extend(wanted.into_iter().map(watch));
    watches
}
