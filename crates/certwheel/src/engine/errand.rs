//! Work for a mode with too many certificates to hold: the engine keeps only a key and a time,
//! and the mode describes each certificate anew for its pass.

use async_trait::async_trait;
use certwheel_core::time::Timestamp;

use super::{Key, ReconcileState, Urgency};

#[async_trait]
pub trait Errands: Send + Sync {
    /// `None` if there is nothing more to do for this key until it is woken.
    async fn run(&self, key: &Key, memory: ReconcileState) -> Option<Again>;
}

pub struct Again {
    pub at: Timestamp,
    pub urgency: Urgency,
    pub memory: ReconcileState,
}

impl Again {
    pub fn at(at: Timestamp, memory: ReconcileState) -> Self {
        Self {
            at,
            urgency: Urgency::FIRST,
            memory,
        }
    }
}
