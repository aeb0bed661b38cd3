//! Reload `restart`: a rollout of a workload.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Reloaded, Written};
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};
use serde_json::json;

use crate::cluster::workload::{Spec, Status, Workload};
use crate::cluster::{Cluster, Kind, Meta, MetadataOnly, Object, label_selector};
use crate::engine::{Change, Reload};
use crate::settings::common::{kind, named};
use crate::settings::{self, Environment, Fields, Needs, ReloadSettings, Setting};

pub const KINDS: [&Kind; 3] = [&Kind::DEPLOYMENT, &Kind::STATEFUL_SET, &Kind::DAEMON_SET];
/// With a digest of the certificate's id after it.
pub const CONTENT: &str = "internal.certwheel.dev/content-";
const RESTARTED_AT: &str = "internal.certwheel.dev/restarted-at";
/// A rollout that takes longer is reported, and still waited for.
const SLOW_ROLLOUT: SignedDuration = SignedDuration::from_mins(10);

pub const KIND: settings::Kind<dyn ReloadSettings> = settings::Kind::new("restart", read);

pub struct Settings {
    pub workload: Object,
    /// The least time between two rollouts.
    pub interval: Option<SignedDuration>,
}

fn read(setting: Setting<'_>) -> Option<Arc<dyn ReloadSettings>> {
    let fields: Fields<'_> = setting.fields(&["kind", "namespace", "name", "interval"]);
    Some(Arc::new(Settings {
        interval: fields
            .get("interval")
            .and_then(|it| it.duration(SignedDuration::ZERO)),
        workload: named(&fields, kind(&fields, &KINDS)?)?,
    }))
}

impl ReloadSettings for Settings {
    fn identity(&self) -> String {
        format!("restart {}", self.workload)
    }

    fn needs(&self) -> Needs {
        let mut needs: Needs = Needs::rights(self.workload.rights(&["get", "patch"]));
        needs
            .rights
            .extend(self.workload.all(&Kind::POD).rights(&["list"]));
        needs
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Reload> {
        Box::new(Restart {
            cluster: environment.cluster.clone(),
            workload: self.workload.clone(),
            interval: self.interval.unwrap_or(MINUTE),
            id: environment.id.into(),
        })
    }
}

pub struct Restart {
    pub cluster: Arc<Cluster>,
    pub workload: Object,
    pub interval: SignedDuration,
    /// Of the certificate, since several may restart one workload.
    pub id: String,
}

#[async_trait]
impl Reload for Restart {
    /// The pod template says which content it was restarted for. So neither a second replica nor
    /// a crash before the record is saved causes a second rollout.
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        let Some(content) = self.cluster.read::<Workload>(&self.workload).await? else {
            return Ok(Reloaded::Absent(self.workload.missing()));
        };
        let key = format!("{CONTENT}{}", Fingerprint::of(self.id.as_bytes()).short());
        let digest: String = Fingerprint::of_parts(&change.delivery.contents).short();
        let now: Timestamp = Timestamp::now();
        let template: &Meta = &content.spec.template.metadata;
        let last: Option<Timestamp> = template
            .annotation(RESTARTED_AT)
            .parse::<Timestamp>()
            .ok()
            .filter(|last| *last <= now.plus(self.interval));
        if template.annotation(&key) == digest {
            return Ok(match self.progress(&content, last.unwrap_or(now), now) {
                Reloaded::Restarted if self.has_leaving_pod(&content, &key, &digest).await => {
                    Reloaded::Later(now.plus(SECOND))
                }
                progress => progress,
            });
        }
        let next: Option<Timestamp> = last
            .filter(|last| !is_hurried(change, *last))
            .map(|last| last.plus(self.interval));
        if let Some(next) = next.filter(|next| *next > now) {
            return Ok(Reloaded::Later(next));
        }
        let patch = json!({
            "metadata": {"resourceVersion": content.metadata.resource_version},
            "spec": {"template": {"metadata": {"annotations": {key: digest, RESTARTED_AT: now}}}},
        });
        Ok(match self.cluster.patch(&self.workload, &patch).await? {
            Written::Yes => Reloaded::Begun(now.plus(SECOND / 4)),
            Written::Conflict => Reloaded::Later(now.plus(SECOND / 10)),
        })
    }
}

/// After `ca rotate --force` the old pods may be failing already, so no interval is kept.
fn is_hurried(change: Change<'_>, last_restart: Timestamp) -> bool {
    change
        .forced_at
        .is_some_and(|forced| last_restart < forced || change.delivery.since < forced.plus(MINUTE))
}

impl Restart {
    /// A Deployment's status leaves out the old pods that are still shutting down. One that is past
    /// its grace period may never go. A Role made for an earlier release may not list them at all.
    async fn has_leaving_pod(&self, workload: &Workload, key: &str, digest: &str) -> bool {
        let selector: String = label_selector(&workload.spec.selector.match_labels);
        let leaving = |pod: &MetadataOnly| {
            let gone_at: Timestamp = pod.metadata.deletion_timestamp?;
            let is_old: bool = pod.metadata.annotation(key) != digest;
            let is_its: bool = pod.metadata.workload().as_ref() == Some(&self.workload);
            (is_its && is_old && Timestamp::now() < gone_at).then_some(())
        };
        let pods = self
            .cluster
            .list_live_pods(&self.workload, &selector, leaving);
        pods.await.is_ok_and(|pods| !pods.is_empty())
    }

    /// Of a rollout that began at `began`. It counts once no pod from before is left.
    fn progress(&self, workload: &Workload, began: Timestamp, now: Timestamp) -> Reloaded {
        let status: &Status = &workload.status;
        let (all, updated): (i64, i64) = if *self.workload.kind == Kind::DAEMON_SET {
            (
                status.current_number_scheduled,
                status.updated_number_scheduled,
            )
        } else {
            (status.replicas, status.updated_replicas)
        };
        let is_observed: bool = status.observed_generation >= workload.metadata.generation;
        if is_observed && updated >= all {
            return Reloaded::Restarted;
        }
        let taken: SignedDuration = now.duration_since(began);
        let has_old_pods: bool = is_observed && updated < all;
        let hindrance: Option<(&str, &str)> = match hindrance(&workload.spec) {
            Some(hindrance) if has_old_pods => Some(hindrance),
            _ if taken > SLOW_ROLLOUT => Some((
                "has been rolling out for over 10m",
                "see why with `kubectl rollout status`",
            )),
            _ => None,
        };
        match hindrance {
            Some((cause, fix)) => Reloaded::Held(Problem::new(
                format!("{} {cause}, so its old pods still run", self.workload),
                fix,
            )),
            None => Reloaded::Later(now.plus((taken / 8).clamp(SECOND / 4, SECOND * 10))),
        }
    }
}

/// What keeps a changed template from reaching the pods, and its fix.
fn hindrance(spec: &Spec) -> Option<(&'static str, &'static str)> {
    if spec.paused {
        Some(("is paused", "resume it with `kubectl rollout resume`"))
    } else if spec.update_strategy.kind == "OnDelete" {
        Some((
            "has the update strategy OnDelete",
            "delete its pods one by one, or use RollingUpdate",
        ))
    } else if spec.update_strategy.rolling_update.partition > 0 {
        Some((
            "updates only a partition",
            "lower `updateStrategy.rollingUpdate.partition` to 0",
        ))
    } else {
        None
    }
}
