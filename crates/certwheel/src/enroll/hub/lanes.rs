//! How much of a hub's work goes on at once. Each authority has its own lanes, so that a source that
//! hangs holds up no other.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The calls that are worked on at once. The rest hold only their question.
pub(super) const WIDTH: usize = 16;
/// A host that hears of a new stage makes several calls. If all heard at once, those would queue
/// for longer than a host waits, and fill the memory.
const PUSHES: usize = 768;
/// So that slow hosts keep the news from no other.
pub(super) const LONGEST_PUSH: Duration = Duration::from_secs(3);

/// It lasts until the host waits again.
pub(super) type Push = OwnedSemaphorePermit;

pub(super) struct Lanes {
    pub calls: Semaphore,
    pub signatures: Semaphore,
    pub pushes: Arc<Semaphore>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            calls: Semaphore::new(WIDTH),
            signatures: Semaphore::new(WIDTH),
            pushes: Arc::new(Semaphore::new(PUSHES)),
        }
    }
}
