//! Choosing one replica to do the work. This saves effort only: every write is safe under two leaders.

use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::time::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::warn;

use crate::cluster::{Cluster, Kind, Object};
use crate::json::text;

pub struct Lease {
    cluster: Cluster,
    object: Object,
    holder: String,
    duration: Duration,
    /// As this replica last wrote it.
    held: Option<Value>,
    /// Another's lease runs from when it was seen to change, since clocks differ.
    seen: Option<(Value, Instant)>,
}

impl Lease {
    pub fn new(cluster: Cluster, duration: Duration) -> Self {
        let holder = format!(
            "{}_{}",
            rustix::system::uname().nodename().to_string_lossy(),
            std::process::id()
        );
        let object = Object::new(&Kind::LEASE, cluster.default_namespace(), "certwheel");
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
            let mut content = self.cluster.get(&self.object).await.ok()??;
            (content["spec"]["holderIdentity"].take() == self.holder).then_some(())?;
            self.cluster.write(&self.object, &content).await.ok()
        };
        timeout(Duration::from_secs(2), release).await.ok();
    }

    async fn take(&mut self) -> Result<bool, Problem> {
        if let Some(content) = self.held.take()
            && self.write(content).await?
        {
            return Ok(true);
        }
        let content = self
            .cluster
            .get(&self.object)
            .await?
            .unwrap_or_else(|| self.object.blank());
        let spec = &content["spec"];
        let since = self
            .seen
            .take()
            .filter(|(seen, _)| seen == spec)
            .map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((spec.clone(), since));
        let is_over =
            since.elapsed().as_secs() >= spec["leaseDurationSeconds"].as_u64().unwrap_or_default();
        let is_free = is_over || ["", &self.holder].contains(&text(&spec["holderIdentity"]));
        Ok(is_free && self.write(content).await?)
    }

    async fn write(&mut self, mut content: Value) -> Result<bool, Problem> {
        let (spec, now) = (
            &mut content["spec"],
            json!(format!("{:.6}", Timestamp::now())),
        );
        if spec["holderIdentity"] != self.holder {
            spec["leaseTransitions"] = spec["leaseTransitions"]
                .as_u64()
                .map_or(0, |count| count + 1)
                .into();
            (spec["holderIdentity"], spec["acquireTime"]) =
                (self.holder.clone().into(), now.clone());
        }
        (spec["renewTime"], spec["leaseDurationSeconds"]) = (now, self.duration.as_secs().into());
        self.held = self.cluster.put(&self.object, &content).await?;
        Ok(self.held.is_some())
    }

    fn pause(&self) -> Duration {
        self.duration / 7
    }
}
