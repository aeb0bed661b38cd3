//! Stopping with no admission call cut off. The API server refuses the object if a call breaks,
//! and calls go on arriving until the Service has lost the pod on every node.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// A replica that has had no call for this long is taken to have left the Service.
const QUIET: Duration = Duration::from_secs(1);
/// With the chart's `preStop`, it stays within a pod's usual 30 seconds of grace.
const LONGEST: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Drain {
    calls_in_hand: watch::Sender<usize>,
}

/// The replica stays while one exists.
pub struct Call(watch::Sender<usize>);

impl Drain {
    pub fn begin_call(&self) -> Call {
        self.calls_in_hand.send_modify(|count| *count += 1);
        Call(self.calls_in_hand.clone())
    }

    pub async fn finish(&self) {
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
    async fn it_waits_for_a_second_with_no_call_up_to_its_limit() {
        // Each call is followed by a gap of 500 ms.
        for (calls, each_ms, drain_ms) in [
            (0, 0, 1_000),
            (1, 5_000, 6_000),
            (1, 60_000, 20_000),
            (10, 100, 6_500),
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
            drain.finish().await;
            assert_eq!(began.elapsed().as_millis(), drain_ms);
        }
    }
}
