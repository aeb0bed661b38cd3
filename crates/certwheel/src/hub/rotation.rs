//! Moving the hub's CA: after its source, and through its gates.

use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::expiry::{End, ends_of_offer};
use certwheel_core::facts::Offer;
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, SECOND, Timestamp, TimestampExt};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::source::HubSource;
use crate::engine::{CaProgress, Issuer, Moved, Report, Staged};
use crate::enroll::hub::Hub;
use crate::report::registry::StatusRegistry;
use crate::state::attendance::Attendance;

/// A gate reads every host, so a look is followed by a rest this many times as long.
const REST: u32 = 3;

pub struct Rotation {
    hub: Arc<Hub>,
    source: Arc<HubSource>,
    registry: Arc<StatusRegistry>,
}

impl Rotation {
    pub fn new(hub: Arc<Hub>, source: Arc<HubSource>, registry: Arc<StatusRegistry>) -> Self {
        Self {
            hub,
            source,
            registry,
        }
    }

    /// So that the first host finds a CA. A failure shows at the first look.
    pub async fn found(&self) {
        found(&self.source.staged()).await.ok();
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        loop {
            let began: Instant = Instant::now();
            let next: Timestamp = self.look().await;
            sleep((began.elapsed() * REST).min(Duration::from_secs(2))).await;
            let pause: Duration = next
                .duration_since(Timestamp::now())
                .try_into()
                .unwrap_or_default();
            timeout(pause, self.source.has_changed.notified())
                .await
                .ok();
        }
    }

    /// With what only this process knows of its source and its notifiers.
    pub fn attendance(&self) -> Attendance {
        let mut attendance: Attendance = self.hub.attendance();
        let entries = self.registry.entries();
        attendance.fault = entries.issuers.values().find_map(|it| it.fault.clone());
        attendance.ends = entries
            .issuers
            .values()
            .flat_map(|it| it.ends.clone())
            .collect();
        attendance.notifier_fault = entries.failing_notifiers.values().next().cloned();
        attendance
    }

    /// Returns when the next is due.
    async fn look(&self) -> Timestamp {
        let staged: Arc<Staged> = self.source.staged();
        let name: &Arc<str> = staged.state_store.name();
        let moved: Result<Moved, Problem> = move_on(&staged).await;
        let progress = moved.as_ref().map(|it| it.progress.as_ref()).transpose();
        self.registry.authority(name, progress);
        self.hub.note_offer("").await;
        let now: Timestamp = Timestamp::now();
        let offer: Result<Offer, Problem> = staged.describe(&Record::default(), now).await;
        let refusal: Option<&Problem> = moved.as_ref().ok().and_then(|it| it.refusal.as_ref());
        let fault: Option<&Problem> = moved.as_ref().err().or(offer.as_ref().err()).or(refusal);
        let before = self
            .registry
            .entries()
            .issuers
            .get(name)
            .map(|it| it.fault.clone());
        if let Some(Problem { cause, fix, .. }) =
            fault.filter(|_| fault != before.flatten().as_ref())
        {
            warn!(event = "failed", stage = "source", fix, "{cause}");
        }
        let ends: Option<Vec<End>> = offer.as_ref().ok().map(|it| ends_of_offer(it, None));
        self.registry.issuer(name, fault, ends);
        let progress: Option<&CaProgress> = progress.and_then(Result::ok);
        let has_work = |it: &CaProgress| !it.authority.is_at_rest() || it.warning.is_some();
        let is_at_rest: bool = fault.is_none() && !progress.is_some_and(has_work);
        let poll: Timestamp = now.plus(if is_at_rest { MINUTE } else { SECOND / 2 });
        progress.map_or(poll, |progress| progress.until.min(poll))
    }
}

async fn found(staged: &Staged) -> Result<(), Problem> {
    if staged.given.is_none() && staged.state_store.authority().await?.is_none() {
        staged.create_authority(staged.policy).await?;
    }
    Ok(())
}

async fn move_on(staged: &Staged) -> Result<Moved, Problem> {
    found(staged).await?;
    staged.lead(|ca| ca.clone(), |_| false).await
}
