//! Reload `restart`: a rollout of a workload.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Reloaded, Written};
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Kind, Object, annotation, selector, workload_of};
use crate::engine::{Change, Reload};
use crate::json::text;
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

struct Restart {
    cluster: Arc<Cluster>,
    workload: Object,
    interval: SignedDuration,
    /// Of the certificate, since several may restart one workload.
    id: String,
}

#[async_trait]
impl Reload for Restart {
    /// The pod template says which content it was restarted for. So neither a second replica nor
    /// a crash before the record is saved causes a second rollout.
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        let Some(content) = self.cluster.get(&self.workload).await? else {
            return Ok(Reloaded::Absent(self.workload.missing()));
        };
        let key = format!("{CONTENT}{}", Fingerprint::of(self.id.as_bytes()).short());
        let (digest, now) = (
            Fingerprint::of_parts(&change.delivery.contents).short(),
            Timestamp::now(),
        );
        let annotations = &content["spec"]["template"]["metadata"]["annotations"];
        let last = text(&annotations[RESTARTED_AT])
            .parse::<Timestamp>()
            .ok()
            .filter(|last| *last <= now.plus(self.interval));
        if annotations[&key] == digest {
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
            "metadata": {"resourceVersion": content["metadata"]["resourceVersion"]},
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
    async fn has_leaving_pod(&self, workload: &Value, key: &str, digest: &str) -> bool {
        let selector: String = selector(&workload["spec"]["selector"]["matchLabels"]);
        let leaving = |pod: &Value| {
            let gone_at: Timestamp = text(&pod["metadata"]["deletionTimestamp"]).parse().ok()?;
            let is_old: bool = annotation(pod, key) != digest;
            let is_its: bool = workload_of(pod).as_ref() == Some(&self.workload);
            (is_its && is_old && Timestamp::now() < gone_at).then_some(())
        };
        let pods = self.cluster.live_pods(&self.workload, &selector, leaving);
        pods.await.is_ok_and(|pods| !pods.is_empty())
    }

    /// Of a rollout that began at `began`. It counts once no pod from before is left.
    fn progress(&self, workload: &Value, began: Timestamp, now: Timestamp) -> Reloaded {
        let status: &Value = &workload["status"];
        let count = |field: &str| status[field].as_u64().unwrap_or_default();
        let (all, updated): (u64, u64) = if *self.workload.kind == Kind::DAEMON_SET {
            (
                count("currentNumberScheduled"),
                count("updatedNumberScheduled"),
            )
        } else {
            (count("replicas"), count("updatedReplicas"))
        };
        let generation: Option<u64> = workload["metadata"]["generation"].as_u64();
        let is_observed: bool = status["observedGeneration"].as_u64() >= generation;
        if is_observed && updated >= all {
            return Reloaded::Restarted;
        }
        let taken: SignedDuration = now.duration_since(began);
        let has_old_pods: bool = is_observed && updated < all;
        let hindrance: Option<(&str, &str)> = match hindrance(&workload["spec"]) {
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
fn hindrance(spec: &Value) -> Option<(&'static str, &'static str)> {
    let strategy: &Value = &spec["updateStrategy"];
    if spec["paused"] == true {
        Some(("is paused", "resume it with `kubectl rollout resume`"))
    } else if strategy["type"] == "OnDelete" {
        Some((
            "has the update strategy OnDelete",
            "delete its pods one by one, or use RollingUpdate",
        ))
    } else if strategy["rollingUpdate"]["partition"].as_u64() > Some(0) {
        Some((
            "updates only a partition",
            "lower `updateStrategy.rollingUpdate.partition` to 0",
        ))
    } else {
        None
    }
}
