//! How a command waits: how often it looks, and how it outlasts an outage of the API server.

use std::io::Write;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::time::{SECOND, Timestamp, TimestampExt};

use crate::cluster::is_outage;

/// How often a command that waits looks again.
pub const LOOK_EVERY: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_millis(500);

/// Tries `look` until it succeeds, fails for another reason, or `deadline` has passed.
pub async fn through_outages<T>(
    deadline: Timestamp,
    look: impl AsyncFn() -> Result<T, Problem>,
) -> Result<T, Problem> {
    let mut last_away: Option<Timestamp> = None;
    loop {
        let (problem, now) = match look().await {
            Ok(seen) => return Ok(seen),
            Err(problem) => (problem, Timestamp::now()),
        };
        if is_outage(&problem) && last_away.replace(now).is_none() {
            writeln!(std::io::stderr(), "still waiting: {}", problem.cause).ok();
        }
        // A server that is starting also refuses rights that it has not read yet.
        if now > deadline || last_away.is_none_or(|away| now > away.plus(SECOND * 10)) {
            return Err(problem);
        }
        tokio::time::sleep(PAUSE).await;
    }
}
