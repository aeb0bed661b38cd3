//! When the containers that mount a Secret started.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Running;
use certwheel_core::time::Timestamp;

use crate::cluster::{Cluster, Object};
use crate::engine::Processes;

pub struct Mounters {
    pub cluster: Arc<Cluster>,
    pub secret: Object,
}

#[async_trait]
impl Processes for Mounters {
    async fn running(&self) -> Result<Running, Problem> {
        let starts: Vec<Timestamp> = self
            .cluster
            .mounters(&self.secret, |pod| pod.started)
            .await?;
        let oldest: Option<Timestamp> = starts.into_iter().min();
        Ok(oldest.map_or(Running::Nothing, Running::Since))
    }
}
