//! Stopping with no admission call cut off. The API server keeps its connections to a pod that has
//! left the Service, and refuses the object if one of them breaks during a call.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// For a busy API server to use each connection once more, and be told to close it.
const NOTICE: Duration = Duration::from_secs(1);
/// The API server waits no longer for a webhook.
const LONGEST_CALL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Drain {
    has_begun: watch::Sender<bool>,
}

/// The replica stays while one exists.
pub struct Call(watch::Receiver<bool>);

impl Drain {
    pub fn begin_call(&self) -> Call {
        Call(self.has_begun.subscribe())
    }

    pub async fn finish(&self) {
        self.has_begun.send_replace(true);
        sleep(NOTICE).await;
        timeout(LONGEST_CALL, self.has_begun.closed()).await.ok();
    }
}

impl Call {
    pub fn is_last_on_its_connection(&self) -> bool {
        *self.0.borrow()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_waits_for_the_calls_in_hand_up_to_its_limit() {
        for (call_seconds, drain_seconds) in [(0, 1), (5, 5), (60, 11)] {
            let (drain, began) = (Drain::default(), Instant::now());
            let call = drain.begin_call();
            assert!(!call.is_last_on_its_connection());
            tokio::spawn(async move {
                sleep(Duration::from_secs(call_seconds)).await;
                drop(call);
            });
            drain.finish().await;
            assert_eq!(began.elapsed().as_secs(), drain_seconds);
            assert!(drain.begin_call().is_last_on_its_connection());
        }
    }
}
