//! What a sidecar is told when its pod is admitted.

use certwheel_core::Problem;
use certwheel_core::time::SignedDuration;
use serde::{Deserialize, Serialize};

use super::Annotations;
use crate::enroll::to_controller::Address;

/// What admission tells the sidecar. It stays in the pod, so a new field needs a default.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Orders {
    pub version: u32,
    pub annotations: Annotations,
    pub controller: Address,
    pub lifetime: SignedDuration,
    pub namespace: String,
    pub service_account: String,
    pub cluster_domain: String,
    /// A workload would replace the pod, and may have other replicas.
    #[serde(default)]
    pub has_owner: bool,
    /// Of its Authority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warn_before: Option<SignedDuration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller_namespace: Option<String>,
}

impl Orders {
    pub const VERSION: u32 = 1;
}

pub fn decode_orders(text: &str) -> Result<Orders, Problem> {
    let other = || {
        Problem::new(
            "this certwheel cannot read what the controller told it at admission",
            "give the controller a --sidecar-image of its own version",
        )
    };
    serde_json::from_str(text)
        .ok()
        .filter(|orders: &Orders| orders.version <= Orders::VERSION)
        .ok_or_else(other)
}
