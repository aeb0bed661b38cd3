//! The work of the replica that leads: five kinds of errand on one engine.

mod authority;
pub mod bundle;
mod certificate;
mod conditions;
mod context;
mod describe;
mod index;
mod owned;
mod replica;
mod request;
mod turns;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;
use tracing::warn;

use self::index::CertificateIndex;
use self::turns::Evictions;
use super::budget::{Budget, Rate};
use super::cache::ClusterCache;
use crate::engine::System;
use crate::engine::{self, Again, Engine, Errands, Handle, Key, ReconcileState, Until};
use crate::lock::lock;
use crate::report::events::Notice;
use crate::report::registry::StatusRegistry;

/// For normal Events, and again for warnings. Those beyond it are only logged.
const EVENTS: Rate = Rate {
    burst: 25,
    then_one_every: Duration::from_secs(1),
};

struct Leader {
    cache: Arc<ClusterCache>,
    registry: Arc<StatusRegistry>,
    engine: Handle,
    index: Mutex<CertificateIndex>,
    /// A digest of what each Authority last offered its consumers.
    offers: Mutex<BTreeMap<Arc<str>, Fingerprint>>,
    /// The ids of the ConfigMaps that carry an Authority's label.
    bundles: Mutex<BTreeSet<Arc<str>>>,
    event_budgets: Mutex<[Budget; 2]>,
    evictions: Mutex<Evictions>,
}

/// Runs until it is dropped.
pub async fn lead(cache: Arc<ClusterCache>, registry: Arc<StatusRegistry>) {
    let ((engine, inbox), (index, offers, bundles, event_budgets)) =
        (engine::channel(), Default::default());
    let leader = Arc::new(Leader {
        cache,
        registry: registry.clone(),
        engine,
        index,
        offers,
        bundles,
        event_budgets,
        evictions: Mutex::default(),
    });
    let _watches = leader.watch().await;
    // Only now: one that cannot list some kind does no work, and must set off the alert.
    registry.entries().is_leading = true;
    Engine::new(Arc::new(System), registry, Vec::new())
        .with_errands(leader)
        .run(inbox, Until::Stopped)
        .await;
}

#[async_trait]
impl Errands for Leader {
    async fn run(&self, key: &Key, mut memory: ReconcileState) -> Option<Again> {
        let (name, outcome) = match key {
            Key::Certificate(id) => (id, self.keep_certificate(id, &mut memory).await),
            Key::Authority(name) => (name, self.keep_authority(name).await),
            Key::Bundle(id) => (id, self.keep_bundle(id).await),
            Key::Request(name) => (name, self.answer_request(name).await),
            Key::Turns(namespace) => (namespace, self.give_turns(namespace).await),
        };
        match outcome {
            Ok(next) => {
                // A certificate's pass keeps its own count.
                if !matches!(key, Key::Certificate(_)) {
                    memory.succeed();
                }
                next.map(|(at, urgency)| Again {
                    at,
                    urgency,
                    memory,
                })
            }
            Err(problem) => Some(Again::at(retry(name, problem, &mut memory), memory)),
        }
    }
}

/// When an errand is next due, if it is.
type Next = Option<(Timestamp, engine::Urgency)>;

impl Leader {
    fn announce(&self, notice: Notice) {
        if lock(&self.event_budgets)[usize::from(notice.is_warning)].spend(EVENTS, Instant::now()) {
            self.registry.send(notice);
        }
    }
}

fn retry(name: &str, problem: Problem, memory: &mut ReconcileState) -> Timestamp {
    warn!(name, event = "failed", stage = "state", fix = %problem.fix, "{}", problem.cause);
    let mut record = Record::default();
    record.about.name = name.into();
    memory.fail(&mut record, problem, Timestamp::now())
}
