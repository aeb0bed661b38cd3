//! Which pods mount a Secret or a ConfigMap. When many change together, as in a CA rotation,
//! those of one namespace that ask at one time share a list.

use std::sync::Arc;
use std::time::Instant;

use certwheel_core::Problem;
use certwheel_core::time::Timestamp;

use super::pod::{Pod, oldest_start};
use super::{Cluster, Kind, Object};
use crate::pool::Pool;

pub const TOUCHED: &str = "internal.certwheel.dev/touched";

/// By namespace. A list lasts only as long as someone waits for it.
pub(super) type PodLists = Pool<String, Shared>;

type Shared = tokio::sync::Mutex<Option<List>>;

pub(super) struct List {
    began: Instant,
    pods: Result<Vec<Mounter>, Problem>,
}

/// A pod that has not ended.
pub struct Mounter {
    pub name: String,
    pub is_running: bool,
    /// Its annotation [`TOUCHED`].
    pub touched: String,
    /// Of the container that has run longest.
    pub started: Option<Timestamp>,
    secrets: Vec<String>,
    config_maps: Vec<String>,
}

impl Cluster {
    /// What `pick` makes of each, from a list that begins after this call.
    pub async fn mounters<T>(
        &self,
        mounted: &Object,
        pick: impl Fn(&Mounter) -> Option<T>,
    ) -> Result<Vec<T>, Problem> {
        let asked = Instant::now();
        let shared: Arc<Shared> = self
            .pod_lists
            .get(mounted.namespace.clone(), Shared::default);
        let mut last = shared.lock().await;
        let list: &List = match &mut *last {
            Some(list) if list.began >= asked => list,
            outdated => {
                let began = Instant::now();
                let pods = self.list_live_pods(mounted, "", Mounter::of).await;
                outdated.insert(List { began, pods })
            }
        };
        let pods: &[Mounter] = list.pods.as_ref().map_err(Clone::clone)?;
        let mounters = pods.iter().filter(|pod| pod.mounts(mounted));
        Ok(mounters.filter_map(pick).collect())
    }
}

impl Mounter {
    fn of(pod: &Pod) -> Option<Self> {
        let volumes = || pod.spec.volumes.iter();
        let secrets: Vec<String> = volumes()
            .flat_map(|it| it.secrets())
            .map(Into::into)
            .collect();
        let config_maps: Vec<String> = volumes()
            .flat_map(|it| it.config_maps())
            .map(Into::into)
            .collect();
        if secrets.is_empty() && config_maps.is_empty() {
            return None;
        }
        let containers = pod.status.container_statuses.iter();
        Some(Self {
            name: pod.metadata.name.clone(),
            is_running: pod.is_running(),
            touched: pod.metadata.annotation(TOUCHED).into(),
            started: oldest_start(containers.chain(&pod.status.init_container_statuses)),
            secrets,
            config_maps,
        })
    }

    fn mounts(&self, object: &Object) -> bool {
        if *object.kind == Kind::SECRET {
            self.secrets.contains(&object.name)
        } else {
            self.config_maps.contains(&object.name)
        }
    }
}
