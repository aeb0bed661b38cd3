//! Watching one object by name. Only the fact that something happened is used.

use std::pin::pin;
use std::time::Duration;

use certwheel_core::{Problem, ProblemKind};
use futures_util::StreamExt;
use kube::api::WatchParams;
use kube::runtime::watcher::DefaultBackoff;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::call::failure;
use super::watched::Watched;
use super::{Cluster, Object, TIMEOUT};

/// kube has the server end a watch after 290 s, so one that stays longer has gone dead.
pub(super) const LONGEST_WATCH: Duration = Duration::from_secs(305);
pub(super) const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// While the server is away, a try costs it nothing.
const LONGEST_PAUSE_IN_OUTAGE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// An API server that is starting refuses everyone, until it has read its roles.
pub(super) const BELIEVED_REFUSALS: u64 = 4;

impl Cluster {
    /// Runs for ever. Each watch starts from the present, so none can be too old to resume, and
    /// `wake` at its start covers whatever happened in the gap.
    ///
    /// It needs no right to `list`, as kube's `watch_object` would.
    pub async fn watch(&self, object: &Object, wake: impl Fn()) {
        let mut backoff = DefaultBackoff::default();
        let mut refusals: u64 = 0;
        loop {
            let began: Instant = Instant::now();
            let ended = timeout(LONGEST_WATCH, self.watch_once(object, &wake)).await;
            let problem: Option<Problem> = ended.ok().and_then(Result::err);
            match &problem {
                Some(refusal) if refusal.kind == ProblemKind::Forbidden => {
                    refusals += 1;
                    if refusals == BELIEVED_REFUSALS {
                        warn!(event = "warning", fix = %refusal.fix, "changes are noticed only within a minute: {}", refusal.cause);
                    }
                }
                Some(problem) if problem.kind == ProblemKind::Unauthenticated => {
                    refusals = 0;
                    self.reconnect().await;
                }
                _ => refusals = 0,
            }
            let longest: Duration = if began.elapsed() > TIMEOUT {
                backoff = DefaultBackoff::default();
                SHORTEST_PAUSE
            } else if refusals < BELIEVED_REFUSALS {
                LONGEST_PAUSE_IN_OUTAGE
            } else {
                LONGEST_PAUSE
            };
            pause(&mut backoff, longest).await;
        }
    }

    /// It is an error only if the watch does not start.
    async fn watch_once(&self, object: &Object, wake: &impl Fn()) -> Result<(), Problem> {
        let api = Watched::<true>::api(self.client().await?, object);
        let params: WatchParams = WatchParams::default()
            .fields(&format!("metadata.name={}", object.name))
            .disable_bookmarks();
        let opened = api.watch(&params, "").await;
        let mut events = pin!(opened.map_err(|error| failure(object, "watch", &error))?);
        wake();
        while let Some(Ok(_)) = events.next().await {
            wake();
        }
        Ok(())
    }
}

/// kube's own backoff grows to 30 s and more, which would delay the return from an outage.
pub(super) async fn pause(backoff: &mut DefaultBackoff, longest: Duration) {
    sleep(backoff.next().unwrap_or(longest).min(longest)).await;
}
