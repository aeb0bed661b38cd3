//! The escalation of `discover`: a rollout of each workload that has a stale pod, and has asked.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use certwheel_core::record::{Shows, Sighting};
use certwheel_core::time::MINUTE;

use crate::cert_manager::asks_for_restart;
use crate::cluster::{Cluster, Kind, MetadataOnly, Object};
use crate::engine::{Change, Reload};
use crate::reload::restart::Restart;
use crate::settings::{Environment, Needs, ReloadSettings};
use crate::verify::pods::is_of_pod;

#[derive(Clone)]
pub struct Settings {
    pub secret: Object,
    /// The certificate asks on behalf of every pod.
    pub is_for_all: bool,
    /// The ids of the pods that ask themselves.
    pub askers: Vec<Arc<str>>,
}

impl ReloadSettings for Settings {
    /// So it runs again for one that asks later. No workload is restarted twice for one content.
    fn identity(&self) -> String {
        format!("restart {} {}", self.is_for_all, self.askers.join(" "))
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Reload> {
        Box::new(RestartStale {
            settings: Self::clone(&self),
            cluster: environment.cluster.clone(),
            id: environment.id.into(),
        })
    }
}

struct RestartStale {
    settings: Settings,
    cluster: Arc<Cluster>,
    id: String,
}

#[async_trait]
impl Reload for RestartStale {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        let due = |MetadataOnly { metadata: pod }: &MetadataOnly| {
            let is_its = |it: &Sighting| it.shows == Shows::Stale && is_of_pod(&it.target, pod);
            let asks: bool = self.settings.is_for_all || asks_for_restart(&pod.annotations);
            (asks && change.sightings.iter().any(is_its))
                .then(|| pod.workload().unwrap_or_else(|| pod.object(&Kind::POD)))
        };
        let found = self.cluster.list_live_pods(&self.settings.secret, "", due);
        let (pods, workloads): (BTreeSet<Object>, BTreeSet<Object>) = found
            .await?
            .into_iter()
            .partition(|it| *it.kind == Kind::POD);
        let mut outcome: Reloaded = Reloaded::Skipped;
        for workload in workloads {
            let restart = Restart {
                cluster: self.cluster.clone(),
                workload,
                interval: MINUTE,
                id: self.id.clone(),
            };
            let own: Reloaded = restart.reload(change).await?;
            // It is over once the slowest of them is.
            if matches!(outcome, Reloaded::Skipped | Reloaded::Restarted) {
                outcome = own;
            }
        }
        match pods.first() {
            Some(pod) => Err(Problem::new(
                format!("no Deployment, StatefulSet or DaemonSet would replace {pod}"),
                "restart it yourself",
            )),
            None => Ok(outcome),
        }
    }
}
