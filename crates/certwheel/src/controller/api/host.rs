//! The Host: a machine that has joined the controller.

use certwheel_core::time::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Resource, Time};

/// It stays until the host's leaves have ended, so that deleting the object opens no gate.
pub const FINALIZER: &str = "certwheel.dev/leaves";

pub type HostObject = Resource<Spec, Status>;

/// A machine that gets its certificates from an Authority. `certwheel join` makes it.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    /// What signs for it.
    pub authority: String,
    /// The SHA-256 digest of its public key. Without one, it is shut out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^[0-9a-f]{64}$"))]
    pub key: Option<String>,
    /// The patterns that the names in its certificates must match.
    pub names: Vec<String>,
    /// The longest that its certificates may last.
    pub max_lifetime_seconds: i64,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// When it last called, to within a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub last_heard: Option<Timestamp>,
    /// When the last of its leaves ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub valid_until: Option<Timestamp>,
    /// Its reports, and the roots that its leaves hold. `certwheel status --authority NAME` shows them.
    pub record: String,
}
