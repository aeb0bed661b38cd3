//! When the containers that mount a Secret started.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Running;
use certwheel_core::time::Timestamp;

use crate::cluster::pod::{Pod, oldest_start};
use crate::cluster::{Cluster, Object};
use crate::engine::Processes;

pub struct Mounters {
    pub cluster: Arc<Cluster>,
    pub secret: Object,
}

#[async_trait]
impl Processes for Mounters {
    async fn running(&self) -> Result<Running, Problem> {
        let start = |pod: &Pod| {
            if !pod.mounts(&self.secret) {
                return None;
            }
            let containers = pod.status.container_statuses.iter();
            oldest_start(containers.chain(&pod.status.init_container_statuses))
        };
        let starts: Vec<Timestamp> = self.cluster.list_live_pods(&self.secret, "", start).await?;
        let oldest: Option<Timestamp> = starts.into_iter().min();
        Ok(oldest.map_or(Running::Nothing, Running::Since))
    }
}
