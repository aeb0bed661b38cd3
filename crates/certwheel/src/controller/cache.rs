//! What every replica knows: the Authorities, and the labels of the namespaces.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use certwheel_core::Problem;
use certwheel_core::grant::Holder;
use certwheel_core::text::quote;
use serde::de::DeserializeOwned;
use tokio::sync::broadcast;
use tokio::task::JoinSet;

use super::Options;
use super::api::Labels;
use super::api::authority::AuthorityObject;
use super::authority::ResolvedAuthority;
use crate::cluster::{
    Cached, Cluster, Kind, MetadataOnly, Object, Query, WatchEvent, Watcher, secret,
};
use crate::engine::Issuer;
use crate::inject::{AUTOCERT_LABEL, NAMESPACE_LABEL};
use crate::lock::lock;
use crate::pool::Pool;
use crate::settings::OwnSecrets;

#[derive(Clone)]
pub enum Change {
    /// Its object or its Secret.
    Authority(Arc<str>),
    Namespace(Arc<str>),
    ServingRoots,
}

pub struct ClusterCache {
    pub cluster: Arc<Cluster>,
    pub options: Options,
    pub changes: broadcast::Sender<Change>,
    authorities: Mutex<BTreeMap<Arc<str>, Arc<ResolvedAuthority>>>,
    /// Without those that are being deleted.
    namespaces: Mutex<BTreeMap<String, Labels>>,
    /// The Secrets that Authorities use.
    secrets: Arc<Pool<Object, Cached>>,
    /// Of the controller's own certificate, in PEM.
    serving_roots: Mutex<String>,
}

impl ClusterCache {
    pub fn new(cluster: Arc<Cluster>, options: Options) -> Self {
        Self {
            cluster,
            options,
            changes: broadcast::Sender::new(1024),
            authorities: Mutex::default(),
            namespaces: Mutex::default(),
            secrets: Arc::new(Pool::new()),
            serving_roots: Mutex::default(),
        }
    }

    /// Returns once it has read everything. The watches end when the result is dropped.
    pub async fn follow(self: &Arc<Self>) -> JoinSet<()> {
        let own_secrets = secret::object(self.cluster.default_namespace(), "");
        let namespaces: Object = Kind::NAMESPACE.everywhere();
        let authorities: Object = Kind::AUTHORITY.everywhere();
        let mut watches: JoinSet<()> = JoinSet::new();
        for watcher in [
            self.watcher(Query::metadata(own_secrets), Self::note_secret),
            self.watcher(Query::metadata(namespaces), Self::note_namespace),
            self.watcher(Query::whole(authorities), Self::note_authority),
        ] {
            watches.spawn(watcher.start().await);
        }
        watches
    }

    fn watcher<T: DeserializeOwned + 'static>(
        self: &Arc<Self>,
        query: Query,
        note: fn(&Self, &str, Option<&T>),
    ) -> Watcher {
        let cache: Arc<Self> = self.clone();
        Watcher::new(&self.cluster, query, move |event: WatchEvent<'_, T>| {
            if let Some((id, found)) = event.parts() {
                note(&cache, id, found);
            }
        })
    }

    pub fn authority(&self, name: &str) -> Result<Arc<ResolvedAuthority>, Problem> {
        lock(&self.authorities)
            .get(name)
            .cloned()
            .ok_or_else(|| no_authority(name))
    }

    pub async fn authority_afresh(
        &self,
        cluster: &Cluster,
        name: &str,
    ) -> Result<Arc<ResolvedAuthority>, Problem> {
        let found: Option<AuthorityObject> = cluster
            .read(&Object::new(&Kind::AUTHORITY, "", name))
            .await?;
        found
            .map(|object| Arc::new(ResolvedAuthority::new(self, &object)))
            .ok_or_else(|| no_authority(name))
    }

    pub fn authorities(&self) -> Vec<Arc<ResolvedAuthority>> {
        lock(&self.authorities).values().cloned().collect()
    }

    pub fn authority_names(&self) -> Vec<Arc<str>> {
        lock(&self.authorities).keys().cloned().collect()
    }

    /// `None` if it does not exist, or is being deleted.
    pub async fn labels(&self, namespace: &str) -> Result<Option<Labels>, Problem> {
        if let Some(labels) = lock(&self.namespaces).get(namespace) {
            return Ok(Some(labels.clone()));
        }
        // The watch may be a moment behind.
        self.labels_afresh(&self.cluster, namespace).await
    }

    pub async fn labels_afresh(
        &self,
        cluster: &Cluster,
        namespace: &str,
    ) -> Result<Option<Labels>, Problem> {
        Ok(cluster
            .read(&Object::new(&Kind::NAMESPACE, "", namespace))
            .await?
            .as_ref()
            .and_then(labels_of))
    }

    /// Never in the controller's own namespace, whose pods must start without it.
    pub fn injects(&self, namespace: &str, labels: &Labels) -> bool {
        let is_enabled = |key: &str| labels.get(key).is_some_and(|value| value == "enabled");
        let pods = &self.options.pods;
        let has_opted_in =
            is_enabled(NAMESPACE_LABEL) || (pods.autocert && is_enabled(AUTOCERT_LABEL));
        has_opted_in
            && pods.sidecar_image.is_some()
            && namespace != self.cluster.default_namespace()
    }

    pub fn serving_roots(&self) -> String {
        lock(&self.serving_roots).clone()
    }

    pub fn set_serving_roots(&self, roots: String) {
        if std::mem::replace(&mut *lock(&self.serving_roots), roots.clone()) != roots {
            self.changes.send(Change::ServingRoots).ok();
        }
    }

    pub fn namespaces(&self, is_wanted: impl Fn(&str, &Labels) -> bool) -> Vec<String> {
        let all = lock(&self.namespaces);
        all.iter()
            .filter(|(name, labels)| is_wanted(name, labels))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn holder<'a>(&'a self, namespace: &'a str) -> Holder<'a> {
        let Options {
            cluster_domain,
            api_server,
            ..
        } = &self.options;
        Holder {
            namespace,
            cluster_domain,
            api_server: *api_server,
            ..Holder::default()
        }
    }

    pub fn own_secrets(&self) -> Box<OwnSecrets> {
        self.secrets_of(self.cluster.default_namespace())
    }

    /// Outside the controller's namespace, only the leader hears of their changes.
    pub fn secrets_of(&self, namespace: &str) -> Box<OwnSecrets> {
        let (cluster, secrets) = (self.cluster.clone(), self.secrets.clone());
        let namespace: String = namespace.into();
        Box::new(move |name: &str| {
            let object: Object = secret::object(&namespace, name);
            secrets.get(object.clone(), || Cached::new(cluster.clone(), object))
        })
    }

    pub fn note_secret(&self, id: &str, _: Option<&MetadataOnly>) {
        let object: Object = Kind::SECRET.with_id(id);
        let Some(secret) = self.secrets.find(&object) else {
            return;
        };
        secret.invalidate();
        for authority in self
            .authorities()
            .iter()
            .filter(|authority| authority.reads(&object))
        {
            self.changes
                .send(Change::Authority(authority.name.clone()))
                .ok();
        }
    }

    /// After a gap in a watch.
    pub fn forget_secrets(&self) {
        for secret in self.secrets.all() {
            secret.invalidate();
        }
    }

    fn note_namespace(&self, name: &str, found: Option<&MetadataOnly>) {
        let labels: Option<Labels> = found.and_then(labels_of);
        let mut namespaces = lock(&self.namespaces);
        if namespaces.remove(name) != labels {
            self.changes.send(Change::Namespace(name.into())).ok();
        }
        if let Some(labels) = labels {
            namespaces.insert(name.into(), labels);
        }
    }

    fn note_authority(&self, name: &str, found: Option<&AuthorityObject>) {
        let after: Option<Arc<ResolvedAuthority>> =
            found.map(|object| Arc::new(ResolvedAuthority::new(self, object)));
        let before: Option<Arc<ResolvedAuthority>> = match after.clone() {
            Some(after) => lock(&self.authorities).insert(after.name.clone(), after),
            None => lock(&self.authorities).remove(name),
        };
        // Nothing else would remove the challenges of its open orders.
        if let Some(before) = before.filter(|it| it.is_acme())
            && !after.is_some_and(|it| it.is_acme())
        {
            tokio::spawn(async move { before.close().await });
        }
        self.changes.send(Change::Authority(name.into())).ok();
    }
}

fn no_authority(name: &str) -> Problem {
    Problem::new(
        format!("there is no Authority {}", quote(name)),
        "create it, or name another",
    )
}

fn labels_of(namespace: &MetadataOnly) -> Option<Labels> {
    if namespace.metadata.is_being_deleted() {
        return None;
    }
    Some(namespace.metadata.labels.clone())
}
