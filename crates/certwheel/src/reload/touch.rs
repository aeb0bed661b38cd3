//! Making the kubelet deliver a Secret or ConfigMap now. Left alone it takes a minute or more,
//! but any change to a pod makes it look at that pod's volumes at once.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::cluster::mounters::{Mounter, TOUCHED};
use crate::cluster::{Cluster, Kind, Object};
use crate::engine::{Change, Reload};

const AT_ONCE: usize = 8;

pub struct Touch {
    pub cluster: Arc<Cluster>,
    pub mounted: Object,
    /// Its user can turn it off.
    pub is_optional: bool,
}

#[async_trait]
impl Reload for Touch {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        // The same for every replica, and new for each repeat.
        let value: String = change.delivery.since.to_string();
        match touch(&self.cluster, &self.mounted, &value).await {
            Ok(()) => Ok(Reloaded::Nudged),
            Err(problem) if self.is_optional => {
                let fix: String = format!("{}; or set `touchPods: false`", problem.fix);
                Err(problem.with_fix(fix))
            }
            Err(problem) => Err(problem),
        }
    }
}

/// Pods that have been touched with this `value` are passed over.
pub async fn touch(cluster: &Cluster, mounted: &Object, value: &str) -> Result<(), Problem> {
    let to_touch = |pod: &Mounter| {
        let is_due: bool = pod.is_running && pod.touched != value;
        is_due.then(|| Object::new(&Kind::POD, &mounted.namespace, &pod.name))
    };
    let pods: Vec<Object> = cluster.mounters(mounted, to_touch).await?;
    let patch = &json!({"metadata": {"annotations": {TOUCHED: value}}});
    stream::iter(pods)
        .map(|pod| async move { cluster.patch(&pod, patch).await.map(drop) })
        .buffer_unordered(AT_ONCE)
        .try_collect()
        .await
}
