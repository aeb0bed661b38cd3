//! A sidecar's `escalate: restart`. The controller reads it in the record, and evicts the pod.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use certwheel_core::reason::Reason;
use certwheel_core::record::Delivery;

use crate::engine::{Change, Reload};
use crate::settings::{Environment, Needs, ReloadSettings};

#[derive(Clone, Debug)]
pub struct Evict {
    /// Whether a workload would replace the pod.
    pub has_owner: bool,
}

impl ReloadSettings for Evict {
    fn identity(&self) -> String {
        "evict".into()
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Box<dyn Reload> {
        Box::new(Self::clone(&self))
    }
}

#[async_trait]
impl Reload for Evict {
    async fn reload(&self, _: Change<'_>) -> Result<Reloaded, Problem> {
        if self.has_owner {
            return Ok(Reloaded::Requested);
        }
        Err(Problem::new(
            "no workload would replace this pod, so it is not evicted",
            "create it anew yourself, or run it from a Deployment, StatefulSet or DaemonSet",
        ))
    }

    /// A pod that started with this very certificate would be replaced by one that does no better.
    fn is_needless(&self, delivery: &Delivery) -> bool {
        delivery.reason == Reason::Bootstrap
    }
}
