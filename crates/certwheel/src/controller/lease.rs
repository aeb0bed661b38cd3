//! Choosing one replica to do the work. This saves effort only: every write is safe under two leaders.

use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use k8s_openapi::api::coordination::v1::LeaseSpec;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::warn;

use crate::cluster::{Cluster, Kind, Object, WithJson, decode};
use crate::os::this_machine;
use crate::state::{Keeper, Word};

const NAME: &str = "certwheel";
const CLOCK_SKEW_SECONDS: i64 = 5;

pub struct Lease {
    cluster: Cluster,
    object: Object,
    holder: String,
    duration: Duration,
    /// As this replica last wrote it.
    held: Option<WithJson<Stored>>,
    /// Another's lease runs from when it was seen to change, since clocks differ.
    seen: Option<(LeaseSpec, Instant)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    spec: LeaseSpec,
}

/// Whether any replica leads, by the Lease in `namespace`.
pub async fn keeper(cluster: &Cluster, namespace: &str) -> Keeper {
    let lease: Stored = match cluster
        .read(&Object::new(&Kind::LEASE, namespace, NAME))
        .await
    {
        Ok(found) => found.unwrap_or_default(),
        Err(problem) => return Keeper::Unknown(Some(problem)),
    };
    let seen: Option<Timestamp> = lease.spec.renew_time.map(|time| time.0);
    let seconds: i32 = lease.spec.lease_duration_seconds.unwrap_or_default();
    // One duration passes before another replica may take over.
    let silence = SignedDuration::from_secs(2 * i64::from(seconds) + CLOCK_SKEW_SECONDS);
    if seen.is_some_and(|seen| Timestamp::now() <= seen.plus(silence)) {
        Keeper::Running(Word::default())
    } else {
        Keeper::ControllerGone(seen)
    }
}

impl Lease {
    pub fn new(cluster: Cluster, duration: Duration) -> Self {
        let holder = format!("{}_{}", this_machine(), std::process::id());
        let object = Object::new(&Kind::LEASE, cluster.default_namespace(), NAME);
        Self {
            cluster,
            object,
            holder,
            duration,
            held: None,
            seen: None,
        }
    }

    pub async fn acquire(&mut self) {
        let mut warned_of: Option<Problem> = None;
        loop {
            match self.take().await {
                Ok(true) => return,
                Err(problem) if warned_of.as_ref() != Some(&problem) => {
                    warn!(event = "warning", fix = %problem.fix, "cannot take the Lease: {}", problem.cause);
                    warned_of = Some(problem);
                }
                _ => {}
            }
            sleep(self.pause()).await;
        }
    }

    /// Returns when it is lost, which is before any other replica may take it.
    pub async fn hold(&mut self) {
        let mut renewed = Instant::now();
        loop {
            sleep(self.pause()).await;
            let began = Instant::now();
            match timeout_at(renewed + self.duration * 4 / 5, self.take()).await {
                Ok(Ok(true)) => renewed = began,
                Ok(Err(_)) if began < renewed + self.duration * 4 / 5 => {}
                _ => return,
            }
        }
    }

    /// Lets the next replica start at once.
    pub async fn release(&mut self) {
        let release = async {
            let lease: WithJson<Stored> = self.cluster.read(&self.object).await.ok()??;
            if !self.is_holder(&lease.spec) {
                return None;
            }
            let mut content: Value = lease.json().ok()?;
            content["spec"]["holderIdentity"] = Value::Null;
            self.cluster.write(&self.object, &content).await.ok()
        };
        timeout(Duration::from_secs(2), release).await.ok();
    }

    async fn take(&mut self) -> Result<bool, Problem> {
        if let Some(lease) = self.held.take()
            && self.write(lease).await?
        {
            return Ok(true);
        }
        let lease: WithJson<Stored> = match self.cluster.read(&self.object).await? {
            Some(lease) => lease,
            None => decode(&self.object, &self.object.blank())?,
        };
        let spec: &LeaseSpec = &lease.spec;
        let since: Instant = match self.seen.take() {
            Some((seen, since)) if seen == *spec => since,
            _ => Instant::now(),
        };
        self.seen = Some((spec.clone(), since));
        let seconds: i32 = spec.lease_duration_seconds.unwrap_or_default();
        let is_over: bool = since.elapsed().as_secs() >= u64::try_from(seconds).unwrap_or_default();
        let is_vacant: bool = spec.holder_identity.as_deref().is_none_or(str::is_empty);
        let is_free: bool = is_over || is_vacant || self.is_holder(spec);
        Ok(is_free && self.write(lease).await?)
    }

    async fn write(&mut self, lease: WithJson<Stored>) -> Result<bool, Problem> {
        let now: String = format!("{:.6}", Timestamp::now());
        let is_takeover: bool = !self.is_holder(&lease.spec);
        let transitions: Option<i32> = lease.spec.lease_transitions;
        let mut content: Value = lease.json()?;
        let spec: &mut Value = &mut content["spec"];
        if is_takeover {
            spec["leaseTransitions"] =
                json!(transitions.map_or(0, |count| count.saturating_add(1)));
            spec["holderIdentity"] = json!(self.holder);
            spec["acquireTime"] = json!(now);
        }
        spec["renewTime"] = json!(now);
        spec["leaseDurationSeconds"] = json!(self.duration.as_secs());
        self.held = self.cluster.save(&self.object, &content).await?;
        Ok(self.held.is_some())
    }

    fn is_holder(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.holder)
    }

    fn pause(&self) -> Duration {
        self.duration / 7
    }
}
