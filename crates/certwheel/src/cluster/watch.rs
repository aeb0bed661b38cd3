//! Watching one object by name. Only the fact that something happened is used.

use std::time::Duration;

use certwheel_core::Problem;
use http_body_util::BodyExt;
use hyper::StatusCode;
use kube::client::Body;
use tracing::warn;

use super::{Call, Cluster, METADATA, Object, Query, TIMEOUT, WHOLE};
use crate::json::text;

/// The server ends a watch after this long, so one that stays longer has gone dead.
pub(super) const LIFE: Duration = Duration::from_secs(300);
pub(super) const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// An API server that is starting refuses everyone, until it has read its roles.
pub(super) const BELIEVED_REFUSALS: u64 = 4;

impl Cluster {
    /// Runs for ever. Each watch starts from the present, so none can be too old to resume, and
    /// `wake` at its start covers whatever happened in the gap.
    pub async fn watch(&self, object: &Object, wake: impl Fn()) {
        let (mut pause, mut refusals) = (SHORTEST_PAUSE, 0);
        loop {
            let began = tokio::time::Instant::now();
            let ended = tokio::time::timeout(LIFE + TIMEOUT, self.watch_once(object, &wake)).await;
            refusals = if matches!(ended, Ok(Ok(Some(_)))) {
                refusals + 1
            } else {
                0
            };
            if let (Ok(Ok(Some(refusal))), BELIEVED_REFUSALS) = (&ended, refusals) {
                warn!(event = "warning", fix = %refusal.fix, "changes are noticed only within a minute: {}", refusal.cause);
            }
            // While the server is away, a try costs it nothing.
            let is_away = matches!(ended, Ok(Err(_))) || (1..BELIEVED_REFUSALS).contains(&refusals);
            let longest = if is_away {
                LONGEST_PAUSE / 10
            } else {
                LONGEST_PAUSE
            };
            pause = if began.elapsed() > TIMEOUT {
                SHORTEST_PAUSE
            } else {
                (pause * 2).min(longest)
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// `Some` if the watch is not allowed.
    async fn watch_once(
        &self,
        object: &Object,
        wake: &impl Fn(),
    ) -> Result<Option<Problem>, Problem> {
        let query = Query {
            fields: format!("metadata.name={}", object.name),
            ..Query::metadata(object.all(object.kind))
        };
        let mut body = match self.open_watch(object, &query, "").await? {
            Ok(body) => body,
            Err((StatusCode::FORBIDDEN, refusal)) => return Ok(Some(refusal)),
            Err((_, refusal)) => return Err(refusal),
        };
        wake();
        while let Some(Ok(_)) = body.frame().await {
            wake();
        }
        Ok(None)
    }

    /// The inner error is the server's refusal. Messages name `object`.
    pub(super) async fn open_watch(
        &self,
        object: &Object,
        query: &Query,
        more: &str,
    ) -> Result<Result<Body, (StatusCode, Problem)>, Problem> {
        let path = query.path(&format!(
            "watch=true&timeoutSeconds={}&{more}",
            LIFE.as_secs()
        ));
        let accept = if query.is_metadata_only {
            METADATA
        } else {
            WHOLE
        };
        let call = Call {
            verb: "watch",
            path,
            accept,
            ..Call::get(object)
        };
        let (head, body) = self.send(&call).await?.into_parts();
        if head.status.is_success() {
            return Ok(Ok(body));
        }
        let answer: serde_json::Value =
            serde_json::from_slice(&body.collect_bytes().await.unwrap_or_default())
                .unwrap_or_default();
        Ok(Err((
            head.status,
            call.refusal(head.status, text(&answer["message"])),
        )))
    }
}
