//! Reload `restart`: a rollout of a workload.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, TimestampExt};
use serde_json::json;

use crate::cluster::{Cluster, Kind, Object};
use crate::engine::{Change, Reload, Written};
use crate::json::text;

pub const KINDS: [&Kind; 3] = [&Kind::DEPLOYMENT, &Kind::STATEFUL_SET, &Kind::DAEMON_SET];
/// With a digest of the certificate's id after it.
pub const CONTENT: &str = "internal.certwheel.dev/content-";
const RESTARTED_AT: &str = "internal.certwheel.dev/restarted-at";

pub struct Restart {
    pub cluster: Arc<Cluster>,
    pub workload: Object,
    /// The least time between two rollouts.
    pub interval: SignedDuration,
    /// Of the certificate, since several may restart one workload.
    pub id: String,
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
            return Ok(Reloaded::Done);
        } else if let Some(next) = last
            .map(|last| last.plus(self.interval))
            .filter(|next| *next > now)
        {
            return Ok(Reloaded::Later(next));
        }
        let patch = json!({
            "metadata": {"resourceVersion": content["metadata"]["resourceVersion"]},
            "spec": {"template": {"metadata": {"annotations": {key: digest, RESTARTED_AT: now}}}},
        });
        Ok(match self.cluster.patch(&self.workload, &patch).await? {
            Written::Yes => Reloaded::Done,
            Written::Conflict => Reloaded::Later(now.plus(SECOND / 10)),
        })
    }
}
