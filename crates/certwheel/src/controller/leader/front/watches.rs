//! The watches of the front ends. With all of them off there are none.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::warn;

use super::generated::is_shim;
use crate::cluster::pod::Pod;
use crate::cluster::route::{Route, RouteObject};
use crate::cluster::{Kind, MetadataOnly, NOT_ENDED, Object, Query, WatchEvent, Watcher};
use crate::controller::leader::Leader;
use crate::controller::rival;
use crate::engine::Key;
use crate::lock::lock;

/// Their CRDs may come later, or never.
const OPTIONAL: [&Kind; 4] = [
    &Kind::CERT_MANAGER_CERTIFICATE,
    &Kind::ISSUER,
    &Kind::CLUSTER_ISSUER,
    &Kind::GATEWAY,
];
/// One of them that cannot be listed must not keep every certificate from its renewal.
const TO_LIST: Duration = Duration::from_secs(20);
const RIVAL_EVERY: Duration = Duration::from_secs(30);

impl Leader {
    /// The CRDs must have been listed.
    pub async fn watch_front_ends(self: &Arc<Self>, watches: &mut JoinSet<()>) {
        let options = &self.cache.options.front_ends;
        let whole = |kind: &'static Kind| Query::whole(kind.everywhere());
        let of_routes = |kind: &'static Kind| {
            self.watcher(whole(kind), move |leader, news| {
                leader.note_route(kind, news)
            })
        };
        let mut optional: Vec<(&'static Kind, Watcher)> = Vec::new();
        if options.discovers() {
            let pods = Query {
                fields: NOT_ENDED.into(),
                ..whole(&Kind::POD)
            };
            watches.spawn(self.watcher(pods, Self::note_mounter).start().await);
        }
        if options.has_routes() {
            watches.spawn(of_routes(&Kind::INGRESS).start().await);
            optional.push((&Kind::GATEWAY, of_routes(&Kind::GATEWAY)));
        }
        if options.cert_manager.is_some() {
            let kind: &Kind = &Kind::CERT_MANAGER_CERTIFICATE;
            let all = Query::metadata(kind.everywhere());
            optional.push((kind, self.watcher(all, Self::note_declared)));
        }
        if options.replaces() {
            for kind in [&Kind::ISSUER, &Kind::CLUSTER_ISSUER] {
                optional.push((kind, self.watcher(whole(kind), Self::note_issuer)));
            }
            self.look_for_rival().await;
            watches.spawn(self.clone().follow_rival());
        }
        let kinds: Vec<&Kind> = optional.iter().map(|(kind, _)| *kind).collect();
        for (kind, watcher) in optional {
            watches.spawn(self.clone().watch_once_installed(kind, watcher));
        }
        let listed = self.until(|| kinds.iter().all(|kind| lock(&self.front).knows(kind)));
        timeout(TO_LIST, listed).await.ok();
    }

    async fn watch_once_installed(self: Arc<Self>, kind: &'static Kind, watcher: Watcher) {
        self.until(|| lock(&self.front).installed.contains(kind))
            .await;
        let watch = watcher.start().await;
        lock(&self.front).listed.insert(kind);
        self.cluster_changed.notify_waiters();
        watch.await;
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let changed = self.cluster_changed.notified();
            if holds() {
                return;
            }
            changed.await;
        }
    }

    /// For a CRD or a webhook's configuration.
    pub fn note_extension(&self, object: &Object, exists: bool) {
        let is_defined = |kind: &&Kind| object.name == format!("{}.{}", kind.resource, kind.group);
        let defined = OPTIONAL.into_iter().find(is_defined);
        match defined.filter(|_| *object.kind == Kind::CRD) {
            Some(kind) if exists => lock(&self.front).installed.insert(kind),
            Some(kind) => lock(&self.front).installed.remove(kind),
            None if *object.kind == Kind::VALIDATING => return self.webhooks_changed.notify_one(),
            None => return,
        };
        self.cluster_changed.notify_waiters();
    }

    async fn follow_rival(self: Arc<Self>) {
        loop {
            timeout(RIVAL_EVERY, self.webhooks_changed.notified())
                .await
                .ok();
            self.look_for_rival().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn look_for_rival(&self) {
        let Ok(rival) = rival::find(&self.cache.cluster).await else {
            return;
        };
        if std::mem::replace(&mut lock(&self.front).rival, rival.clone()) == rival {
            return;
        }
        if let Some(problem) = rival {
            warn!(event = "warning", fix = %problem.fix, "no Certificate is kept, since {}", problem.cause);
        }
        let index = lock(&self.index);
        for id in index.declared(None) {
            self.scheduler.wake(Key::Certificate(id));
        }
    }

    fn note_mounter(&self, news: WatchEvent<'_, Pod>) {
        if let Some((id, pod)) = news.parts() {
            let secrets: Vec<String> = lock(&self.front).users.note_pod(id, pod);
            lock(&self.index).wake_discoverers(&secrets, &self.scheduler);
        }
    }

    fn note_route(&self, kind: &'static Kind, news: WatchEvent<'_, RouteObject>) {
        let Some((id, found)) = news.parts() else {
            return;
        };
        let object: Object = kind.with_id(id);
        let route: Option<Route> = found.and_then(|found| found.route(kind));
        let secrets: Vec<String> = lock(&self.front).users.note_route(&object, route);
        if !secrets.is_empty() {
            lock(&self.index).wake_discoverers(&secrets, &self.scheduler);
            self.scheduler.wake(Key::Routes(object.namespace.into()));
        }
    }

    fn note_declared(&self, news: WatchEvent<'_, MetadataOnly>) {
        let Some((id, found)) = news.parts() else {
            return;
        };
        self.scheduler.wake(Key::Declared(id.into()));
        if !self.cache.options.front_ends.replaces() {
            return;
        }
        let is_shim: bool = found.is_some_and(|found| is_shim(&found.metadata));
        let shims = &mut lock(&self.front).shims;
        let was_shim: bool = shims.remove(id);
        if is_shim {
            shims.insert(id.into());
        }
        if is_shim || was_shim || found.is_none() {
            let namespace: String = Kind::CERT_MANAGER_CERTIFICATE.with_id(id).namespace;
            self.scheduler.wake(Key::Routes(namespace.into()));
        }
    }
}
