//! When the containers that mount a Secret started.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Running;
use certwheel_core::time::Timestamp;
use serde_json::Value;

use crate::cluster::{Cluster, Object, is_mounted_by, oldest_start};
use crate::engine::Processes;

pub struct Mounters {
    pub cluster: Arc<Cluster>,
    pub secret: Object,
}

#[async_trait]
impl Processes for Mounters {
    async fn running(&self) -> Result<Running, Problem> {
        let start = |pod: &Value| {
            ["containerStatuses", "initContainerStatuses"]
                .into_iter()
                .filter_map(|list| oldest_start(&pod["status"][list]))
                .min()
                .filter(|_| is_mounted_by(&self.secret, pod))
        };
        let starts: Vec<Timestamp> = self.cluster.live_pods(&self.secret, "", start).await?;
        let oldest: Option<Timestamp> = starts.into_iter().min();
        Ok(oldest.map_or(Running::Nothing, Running::Since))
    }
}
