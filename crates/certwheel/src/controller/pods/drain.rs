//! Stopping with no admission call cut off. The API server keeps its connections to a pod that has
//! left the Service, and refuses the object if one of them breaks during a call.
//!
//! Closing each connection after its call is no cure: new ones through a Service also fail at times
//! during a rollout.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// For a busy API server to use each connection once more, and be told to close it.
const QUIET: Duration = Duration::from_secs(2);
/// With the chart's `preStop`, it stays within a pod's usual 30 seconds of grace.
const LONGEST: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Drain {
    has_begun: AtomicBool,
    calls_in_hand: watch::Sender<usize>,
}

/// The replica stays while one exists.
pub struct Call(watch::Sender<usize>);

impl Drain {
    pub fn begin_call(&self) -> Call {
        self.calls_in_hand.send_modify(|count| *count += 1);
        Call(self.calls_in_hand.clone())
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed)
    }

    pub async fn finish(&self) {
        self.has_begun.store(true, Ordering::Relaxed);
        timeout(LONGEST, self.wait_for_quiet()).await.ok();
    }

    async fn wait_for_quiet(&self) {
        let mut calls: watch::Receiver<usize> = self.calls_in_hand.subscribe();
        loop {
            calls.wait_for(|count| *count == 0).await.ok();
            if timeout(QUIET, calls.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_waits_for_two_seconds_with_no_call_up_to_its_limit() {
        // Each call is followed by a gap of 500 ms.
        for (calls, each_ms, drain_ms) in [
            (0, 0, 2_000),
            (1, 5_000, 7_000),
            (1, 60_000, 20_000),
            (10, 100, 7_500),
            (100, 100, 20_000),
        ] {
            let (drain, began) = (Arc::new(Drain::default()), Instant::now());
            let called = drain.clone();
            tokio::spawn(async move {
                for _ in 0..calls {
                    let call = called.begin_call();
                    sleep(Duration::from_millis(each_ms)).await;
                    drop(call);
                    sleep(Duration::from_millis(500)).await;
                }
            });
            assert!(!drain.has_begun());
            drain.finish().await;
            assert!(drain.has_begun());
            assert_eq!(began.elapsed().as_millis(), drain_ms);
        }
    }
}
