//! Whether what keeps a certificate is still there. A record cannot say, since at rest nothing
//! writes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::time::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub enum Keeper {
    Running(Word),
    /// With its last sign of life, if that is known.
    Gone(Option<Timestamp>),
    /// The same for the controller, without which a sidecar cannot report either.
    ControllerGone(Option<Timestamp>),
    /// Only `--once` keeps it.
    BetweenRuns,
    /// With the reason, if there should have been a way to tell.
    Unknown(Option<Problem>),
}

/// What a running `run` cannot say in a record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Word {
    /// Why it cannot write the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Problem>,
    /// Why a notifier fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<Problem>,
}

/// A sign of life for some records in one state store.
#[derive(Clone, PartialEq)]
pub struct Pulse {
    /// By their ids, each with the reason why it cannot be written.
    pub records: BTreeMap<Arc<str>, Option<Problem>>,
    pub warning: Option<Problem>,
}
