//! Showing `status` that this process lives, and what it cannot write into a record.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certwheel_core::{Problem, ProblemKind};
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::engine::Certificate;
use crate::lock::lock;
use crate::report::registry::StatusRegistry;
use crate::state::presence::Presence;
use crate::state::{Pulse, StateStore};

/// How soon a new fault is passed on, and a replaced state folder is noticed.
const LOOK_EVERY: Duration = Duration::from_secs(2);
const PULSE_EVERY: Duration = Duration::from_secs(10);
/// A Role from before there were Leases refuses every pulse.
const AFTER_REFUSAL: Duration = Duration::from_secs(600);

/// Of the records that cannot be written, and of a notifier.
type Faults = (BTreeMap<Arc<str>, Problem>, Option<Problem>);

/// The records of this process in one state store.
pub struct Kept {
    state_store: Arc<StateStore>,
    owner: String,
    ids: Vec<Arc<str>>,
}

impl Kept {
    pub fn all(certificates: &[Certificate]) -> Vec<Self> {
        let mut all: BTreeMap<&str, Self> = BTreeMap::new();
        for certificate in certificates {
            let begin = || Self {
                state_store: certificate.state_store.clone(),
                owner: certificate.spec.about.owner.clone(),
                ids: Vec::new(),
            };
            let kept: &mut Self = all
                .entry(certificate.state_store.name())
                .or_insert_with(begin);
            kept.ids.push(certificate.id.clone());
        }
        all.into_values().collect()
    }

    /// For a `--once`.
    pub async fn release(self) {
        let ids: Vec<&str> = self.ids.iter().map(|id| &**id).collect();
        self.state_store.release(&ids).await;
    }

    /// Runs until it is dropped.
    pub async fn show_life(self, registry: Arc<StatusRegistry>) {
        let mut last: Option<(Instant, Faults)> = None;
        let mut has_warned: bool = false;
        loop {
            let faults: Faults = faults(&registry);
            let is_due = |(at, told): &(Instant, _)| at.elapsed() >= PULSE_EVERY || *told != faults;
            let mut pause: Duration = LOOK_EVERY;
            if last.as_ref().is_none_or(is_due) {
                let ids = self.ids.iter();
                let (of_records, warning) = &faults;
                let pulse = Pulse {
                    records: ids
                        .map(|id| (id.clone(), of_records.get(id).cloned()))
                        .collect(),
                    warning: warning.clone(),
                };
                match self.state_store.pulse(&self.owner, pulse).await {
                    Ok(()) => last = Some((Instant::now(), faults)),
                    Err(problem) if problem.kind == ProblemKind::Forbidden => {
                        if !std::mem::replace(&mut has_warned, true) {
                            warn!(event = "warning", fix = %problem.fix, "`status` cannot tell that this is running: {}", problem.cause);
                        }
                        // An API server that is starting refuses everything for a moment.
                        pause = if last.is_some() {
                            LOOK_EVERY
                        } else {
                            AFTER_REFUSAL
                        };
                    }
                    // The records have the same fault, and report it.
                    Err(_) => {}
                }
            }
            sleep(pause).await;
        }
    }
}

/// Keeps the owner's lock in a state folder that may be replaced. Runs until it is dropped.
pub async fn stay_present(presence: Arc<Mutex<Presence>>) {
    loop {
        sleep(LOOK_EVERY).await;
        let presence: Arc<Mutex<Presence>> = presence.clone();
        tokio::task::spawn_blocking(move || lock(&presence).renew())
            .await
            .ok();
    }
}

fn faults(registry: &StatusRegistry) -> Faults {
    let entries = registry.entries();
    let all = entries.certificates.iter();
    let of_records = all.filter_map(|(id, it)| Some((id.clone(), *it.state_fault.clone()?)));
    let of_notifier: Option<&Problem> = entries.failing_notifiers.values().next();
    (of_records.collect(), of_notifier.cloned())
}
