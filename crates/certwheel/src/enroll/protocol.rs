//! What a sidecar and the controller say to each other: JSON, by POST, with the pod's token.
//!
//! Sidecars outlive upgrades. Fields may be added with defaults; anything else needs new routes.
//! A refusal is a [`certwheel_core::Problem`].

use certwheel_core::facts::{Issuing, Signing};
use certwheel_core::pki::{Cert, Fingerprint};
use certwheel_core::time::Timestamp;
use serde::{Deserialize, Serialize};

pub const AUDIENCE: &str = "certwheel.dev";
/// Records a report, and then reads the CA.
pub const REPORT: &str = "/v1/report";
/// Answers when the offer is no longer the known one, or after [`LONGEST_WAIT`].
pub const WAIT: &str = "/v1/wait";
pub const SIGN: &str = "/v1/sign";
pub const LONGEST_WAIT: std::time::Duration = std::time::Duration::from_secs(300);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    /// In its stored format.
    pub record: Option<String>,
    /// The digest of the last answer.
    pub known: Option<Fingerprint>,
    /// In PEM.
    pub request: Option<String>,
    /// It keeps its leaf by itself while only a root that is still spreading signs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub waits: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub offer: Offered,
    pub digest: Fingerprint,
    /// For a request: its leaf first, and from an outside issuer the rest of its chain and its roots.
    pub chain: Vec<Cert>,
    pub roots: Vec<Cert>,
    /// For a report: when the oldest of the pod's own containers started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Offered {
    Signer(Box<Signing>),
    Issuer(Issuing),
}

/// A pod's turn to reload. The leader writes it on the pod, and the kubelet hands it to the sidecar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// The request that it answers, as the sidecar's record has it. The rest is the leader's own.
    pub asked: Timestamp,
    /// When it was given, or given back.
    pub since: Timestamp,
    pub is_returned: bool,
    pub was_ready: bool,
    pub restarts: u64,
}
