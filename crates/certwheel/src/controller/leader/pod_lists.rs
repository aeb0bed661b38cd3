//! Which pods mount which Secrets. In a CA rotation every certificate asks, so those of one
//! namespace that ask at one time share a list.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use certwheel_core::Problem;

use crate::cluster::pod::Pod;
use crate::cluster::{Cluster, Kind, Object};
use crate::lock::lock;
use crate::reload::touch::TOUCHED;

/// By namespace. A list lasts only as long as someone waits for it.
#[derive(Default)]
pub struct PodLists(Mutex<BTreeMap<String, Weak<Shared>>>);

type Shared = tokio::sync::Mutex<Option<List>>;

struct List {
    began: Instant,
    pods: Result<Vec<Mounter>, Problem>,
}

struct Mounter {
    name: String,
    secrets: Vec<String>,
    touched: String,
}

impl PodLists {
    /// The running pods that mount `secret` and were not touched with `value`, from a list that
    /// begins after this call.
    pub async fn untouched(
        &self,
        cluster: &Cluster,
        secret: &Object,
        value: &str,
    ) -> Result<Vec<Object>, Problem> {
        let asked = Instant::now();
        let shared: Arc<Shared> = self.of(&secret.namespace);
        let mut last = shared.lock().await;
        let list: &List = match &mut *last {
            Some(list) if list.began >= asked => list,
            outdated => {
                let began = Instant::now();
                let pods = cluster.list_live_pods(secret, "", mounter).await;
                outdated.insert(List { began, pods })
            }
        };
        let pods: &[Mounter] = list.pods.as_ref().map_err(Clone::clone)?;
        let is_due = |pod: &&Mounter| pod.secrets.contains(&secret.name) && pod.touched != value;
        let object = |pod: &Mounter| Object::new(&Kind::POD, &secret.namespace, &pod.name);
        Ok(pods.iter().filter(is_due).map(object).collect())
    }

    fn of(&self, namespace: &str) -> Arc<Shared> {
        let mut all = lock(&self.0);
        all.retain(|_, shared| shared.strong_count() > 0);
        if let Some(shared) = all.get(namespace).and_then(Weak::upgrade) {
            return shared;
        }
        let shared: Arc<Shared> = Arc::default();
        all.insert(namespace.into(), Arc::downgrade(&shared));
        shared
    }
}

fn mounter(pod: &Pod) -> Option<Mounter> {
    let names = pod.spec.volumes.iter().flat_map(|volume| volume.secrets());
    let secrets: Vec<String> = names.map(Into::into).collect();
    if !pod.is_running() || secrets.is_empty() {
        return None;
    }
    Some(Mounter {
        name: pod.metadata.name.clone(),
        secrets,
        touched: pod.metadata.annotation(TOUCHED).into(),
    })
}
