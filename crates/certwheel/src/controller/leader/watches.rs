//! The leader's watches, one for each kind. They only wake keys.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinSet;

use super::Leader;
use super::targets::INJECT;
use crate::cert_manager::{INJECT_API_SERVER, INJECT_FROM, INJECT_FROM_SECRET};
use crate::cluster::{Kind, MetadataOnly, Query, WatchEvent, Watcher};
use crate::controller::cache::Change;
use crate::controller::state::injected_pods;
use crate::engine::Key;
use crate::inject::AUTHORITY_LABEL;
use crate::lock::lock;
use crate::trust::ca_bundle;

impl Leader {
    /// Returns once everything has been listed. The watches end when the result is dropped.
    pub(super) async fn watch(self: &Arc<Self>) -> JoinSet<()> {
        let mut watches = JoinSet::new();
        watches.spawn(self.clone().follow_cache());
        let everywhere = |kind: &'static Kind| Query::metadata(kind.everywhere());
        let mut watchers: Vec<Watcher> = Vec::new();
        for kind in ca_bundle::KINDS {
            watchers.push(self.watcher(everywhere(kind), move |leader, news| {
                leader.note_target(kind, news)
            }));
        }
        watchers.extend([
            // An external Secret has no label of ours, so all are watched. None is listed or kept.
            self.watcher(everywhere(&Kind::SECRET), Self::note_secret)
                .without_list(),
            self.watcher(
                Query::whole(Kind::CERTIFICATE.everywhere()),
                |leader, news| {
                    lock(&leader.index).note_certificate(news, &leader.scheduler);
                    leader.note_generated(news);
                },
            ),
            self.watcher(
                everywhere(&Kind::CONFIG_MAP).labelled(AUTHORITY_LABEL),
                Self::note_bundle,
            ),
            self.watcher(Query::whole(Kind::CSR.everywhere()), Self::note_request),
        ]);
        if self.cache.options.pods.sidecar_image.is_some() {
            watchers.push(self.watcher(injected_pods("", None), |leader, news| {
                leader.note_pod(news);
                leader.summarise_pod(news);
            }));
        }
        for watcher in watchers {
            watches.spawn(watcher.start().await);
        }
        self.watch_front_ends(&mut watches).await;
        watches
    }

    pub(super) fn watcher<T: DeserializeOwned>(
        self: &Arc<Self>,
        query: Query,
        note: impl Fn(&Self, WatchEvent<'_, T>) + Send + Sync + 'static,
    ) -> Watcher {
        let leader = self.clone();
        Watcher::new(&self.cache.cluster, query, move |news| note(&leader, news))
    }

    async fn follow_cache(self: Arc<Self>) {
        let mut changes = self.cache.changes.subscribe();
        let mut change: Result<Change, RecvError> = Err(RecvError::Lagged(0));
        loop {
            match change {
                Ok(Change::Authority(name)) => {
                    self.scheduler.wake(Key::Authority(name));
                    self.wake_issuers("");
                }
                Ok(Change::Namespace(name)) => {
                    lock(&self.index).wake_namespace(&name, &self.scheduler);
                    self.wake_bundles(Some(&name));
                    self.wake_issuers(&name);
                }
                Ok(Change::ServingRoots) => self.wake_bundles(None),
                Err(_) => {
                    self.wake_issuers("");
                    self.wake_bundles(None);
                    let mut names: Vec<Arc<str>> = std::mem::take(&mut *lock(&self.offers))
                        .into_keys()
                        .collect();
                    names.extend(self.cache.authority_names());
                    for name in names {
                        self.scheduler.wake(Key::Authority(name));
                    }
                }
            }
            change = changes.recv().await;
        }
    }

    fn wake_issuers(&self, namespace: &str) {
        if self.cache.options.front_ends.replaces() {
            self.scheduler.wake(Key::Issuers(namespace.into()));
        }
    }

    fn note_secret(&self, news: WatchEvent<'_, MetadataOnly>) {
        lock(&self.index).note_secret(news, &self.scheduler);
        match news.parts() {
            Some((id, found)) => {
                // Every replica watches those of the controller's own namespace.
                if Kind::SECRET.with_id(id).namespace != self.cache.cluster.default_namespace() {
                    self.cache.note_secret(id, found);
                }
                self.note_issuers_secret(id);
            }
            None => self.cache.forget_secrets(),
        }
    }

    fn note_target(&self, kind: &'static Kind, news: WatchEvent<'_, MetadataOnly>) {
        let Some((name, found)) = news.parts() else {
            return;
        };
        self.note_extension(&kind.with_id(name), found.is_some());
        let keys: &[&str] = if self.cache.options.front_ends.replaces() {
            &[INJECT, INJECT_FROM_SECRET, INJECT_FROM, INJECT_API_SERVER]
        } else if self.cache.options.front_ends.follows() {
            &[INJECT, INJECT_FROM_SECRET, INJECT_FROM]
        } else if self.cache.options.cert_manager_annotation {
            &[INJECT, INJECT_FROM]
        } else {
            &[INJECT]
        };
        let opt_in = |target: &MetadataOnly| {
            let (key, id) = keys
                .iter()
                .map(|key| (*key, target.metadata.annotation(key).trim()))
                .find(|(_, id)| !id.is_empty())?;
            Some((key, id.to_owned()))
        };
        lock(&self.index).note_target(kind.with_id(name), found.and_then(opt_in), &self.scheduler);
    }
}
