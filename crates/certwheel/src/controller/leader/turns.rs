//! A namespace: let its injected pods reload in turns, and evict those that cannot.
//!
//! Only the leader does this, and each turn is written on its pod, so the next leader goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::reason::Reason;
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, TimestampExt};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::replica::{self, Move, Replica};
use super::{Leader, Next, after};
use crate::cluster::pod::Pod;
use crate::cluster::{Kind, MetadataOnly, Object, WatchEvent};
use crate::controller::state::pod_id;
use crate::engine::{Key, Urgency};
use crate::enroll::protocol::Grant;
use crate::inject::{AUTHORITY_LABEL, TURN};
use crate::lock::lock;
use crate::report::events::{Events, Notice};

/// After this, a workload that has not replaced an evicted pod is taken to have been scaled down.
const TO_REPLACE: SignedDuration = SignedDuration::from_mins(5);

/// By workload. For a moment after an eviction, no object shows that a pod is missing.
#[derive(Default)]
pub struct Evictions {
    /// How many pods it had, and when one was evicted.
    last: BTreeMap<String, (usize, Timestamp)>,
    /// Those of which a disruption budget's refusal has been told.
    held: BTreeSet<String>,
}

impl Leader {
    pub(super) fn note_pod(&self, news: WatchEvent<'_, MetadataOnly>) {
        if let Some((id, Some(pod))) = news.parts()
            && replica::needs_attention(&pod.metadata)
        {
            let namespace: String = Kind::POD.with_id(id).namespace;
            self.scheduler.wake(Key::Turns(namespace.into()));
        }
    }

    pub(super) async fn give_turns(&self, namespace: &Arc<str>) -> Result<Next, Problem> {
        let labels = self.cache.labels(namespace).await?.unwrap_or_default();
        if !self.cache.injects(namespace, &labels) {
            return Ok(None);
        }
        let pods = Object::new(&Kind::POD, namespace, "");
        let read = |pod: &Pod| Some((replica::workload_id(&pod.metadata), Replica::read(pod)));
        let cluster = &self.cache.cluster;
        let mut workloads: BTreeMap<String, Vec<Replica>> = BTreeMap::new();
        for (workload, replica) in cluster.list_live_pods(&pods, AUTHORITY_LABEL, read).await? {
            workloads.entry(workload).or_default().push(replica);
        }
        workloads.retain(|_, replicas| replicas.iter().any(Replica::is_pending));
        // One workload's trouble must not stop the others.
        let mut outcome: Result<(), Problem> = Ok(());
        for (workload, replicas) in &workloads {
            outcome = outcome.and(self.move_on(workload, replicas).await);
        }
        outcome?;
        if workloads.is_empty() {
            return Ok(None);
        }
        Ok(after(SECOND, Urgency::CHANGED))
    }

    async fn move_on(&self, workload: &str, replicas: &[Replica]) -> Result<(), Problem> {
        let now: Timestamp = Timestamp::now();
        let is_whole: bool = {
            let last = &mut lock(&self.evictions).last;
            last.retain(|_, (_, at)| now < at.plus(TO_REPLACE));
            last.get(workload)
                .is_none_or(|(count, _)| replicas.len() >= *count)
        };
        for (replica, next) in replica::plan(replicas, is_whole, now) {
            match next {
                Move::Write(grant) => self.write_turn(replica, grant).await?,
                Move::Evict => self.evict(workload, replica, replicas.len()).await?,
            }
        }
        Ok(())
    }

    async fn write_turn(&self, replica: &Replica, grant: Option<Grant>) -> Result<(), Problem> {
        let value: Option<String> = grant.map(|grant| json!(grant).to_string());
        let patch: Value = json!({"metadata": {"uid": replica.uid, "annotations": {TURN: value}}});
        let cluster = &self.cache.cluster;
        cluster.patch(&replica.pod, &patch).await.map(drop)
    }

    async fn evict(&self, workload: &str, replica: &Replica, count: usize) -> Result<(), Problem> {
        let pod: &Object = &replica.pod;
        let is_evicted: bool = self.cache.cluster.evict(pod, &replica.uid).await?;
        let mut evictions = lock(&self.evictions);
        let (reason, message): (&str, String) = if is_evicted {
            evictions.held.remove(workload);
            evictions
                .last
                .insert(workload.into(), (count, Timestamp::now()));
            let message: String = format!("evicted {pod}, so that it loads its certificate anew");
            let name: String = pod_id(&pod.namespace, &pod.name);
            let reason: &str = Reason::Stale.code();
            info!(name, event = "escalated", reason, "{message}");
            ("CertificateEscalated", message)
        } else if evictions.held.insert(workload.into()) {
            let problem = Problem::new(
                format!("{pod} needs a restart, and its disruption budget allows no eviction"),
                "add a replica, or loosen the PodDisruptionBudget",
            );
            warn!(event = "warning", fix = %problem.fix, "{}", problem.cause);
            ("CertificateFailed", problem.to_string())
        } else {
            return Ok(());
        };
        self.announce(Notice {
            to: Events::on(pod.clone()),
            uid: Some(replica.uid.clone()),
            is_warning: true,
            reason: reason.into(),
            message,
        });
        Ok(())
    }
}
