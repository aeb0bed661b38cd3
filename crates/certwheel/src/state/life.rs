//! Whether what keeps a certificate is still there. A record cannot say, since at rest nothing
//! writes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::time::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub enum Keeper {
    /// With the reason why it cannot write this record, if it cannot.
    Running(Option<Problem>),
    /// With its last sign of life, if that is known.
    Gone(Option<Timestamp>),
    /// The same for the controller, without which a sidecar cannot report either.
    ControllerGone(Option<Timestamp>),
    /// Only `--once` keeps it.
    BetweenRuns,
    /// With the reason, if there should have been a way to tell.
    Unknown(Option<Problem>),
}

/// What a long-running `run` gives as a sign of life: the ids of its records in one state store,
/// each with the reason why it cannot be written.
pub type Pulse = BTreeMap<Arc<str>, Option<Problem>>;
