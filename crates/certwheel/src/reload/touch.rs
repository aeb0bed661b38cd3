//! Making the kubelet deliver a Secret or ConfigMap now. Left alone it takes a minute or more,
//! but any change to a pod makes it look at that pod's volumes at once.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Kind, Object, is_mounted_by};
use crate::engine::{Change, Reload};
use crate::json::text;

const TOUCHED: &str = "internal.certwheel.dev/touched";
const AT_ONCE: usize = 8;

pub struct Touch {
    pub cluster: Arc<Cluster>,
    pub mounted: Object,
}

#[async_trait]
impl Reload for Touch {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        // The same for every replica, and new for each repeat.
        let or_leave_it = |Problem { cause, fix, .. }| {
            Problem::new(cause, format!("{fix}; or set `touchPods: false`"))
        };
        self.touch(&change.delivery.since.to_string())
            .await
            .map(|()| Reloaded::Nudged)
            .map_err(or_leave_it)
    }
}

impl Touch {
    /// Pods that have been touched with this `value` are passed over.
    pub async fn touch(&self, value: &str) -> Result<(), Problem> {
        let is_due = |pod: &&Value| {
            pod["status"]["phase"] == "Running"
                && is_mounted_by(&self.mounted, pod)
                && pod["metadata"]["annotations"][TOUCHED] != value
        };
        let to_touch = |pod: &Value| {
            Some(pod).filter(is_due).map(|pod| {
                Object::new(
                    &Kind::POD,
                    &self.mounted.namespace,
                    text(&pod["metadata"]["name"]),
                )
            })
        };
        let patch = &json!({"metadata": {"annotations": {TOUCHED: value}}});
        let pods = self.cluster.live_pods(&self.mounted, "", to_touch).await?;
        stream::iter(pods)
            .map(|pod| async move { self.cluster.patch(&pod, patch).await.map(drop) })
            .buffer_unordered(AT_ONCE)
            .try_collect()
            .await
    }
}
