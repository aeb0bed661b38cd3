//! Naming a source, so that it can be found again after the config has changed.
//!
//! These are parts of stored formats.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::pki::Fingerprint;
use crate::time::Timestamp;

/// The same for every setting that reaches one CA, whatever its role or login.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SourceId {
    #[default]
    BuiltIn,
    Given(Fingerprint),
}

impl SourceId {
    /// On a host, its hub's CA. No state folder has a document for it.
    pub fn of_hub() -> Self {
        Self::Given(Fingerprint::of(crate::fleet::SOURCE.as_bytes()))
    }

    pub fn is_built_in(&self) -> bool {
        *self == Self::BuiltIn
    }

    pub(super) fn built_in_goal() -> Fingerprint {
        Fingerprint::of(b"")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceRef {
    pub id: SourceId,
    /// As the user wrote them, in JSON. They name passwords and tokens, and hold none.
    pub settings: Arc<str>,
}

/// Where a certificate of a config stands among the CAs of its state store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Seat {
    pub ca: SourceId,
    pub newest_root: Option<Fingerprint>,
    /// Its own settings for the source that signs in this stage.
    pub signer: SourceRef,
    /// Of the [`Arrival`](super::Arrival) in which it is a guest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guest_since: Option<Timestamp>,
    /// Its config names another source.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_leaving: bool,
}
