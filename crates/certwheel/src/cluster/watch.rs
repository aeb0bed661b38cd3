//! Watching one object by name. Only the fact that something happened is used.

use std::time::Duration;

use certwheel_core::Problem;
use http_body_util::BodyExt;
use tracing::warn;

use super::{Call, Cluster, Object, TIMEOUT, escape, text};

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// The server ends a watch after this long, so one that stays longer has gone dead.
const LIFE: Duration = Duration::from_secs(300);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

impl Cluster {
    /// Runs for ever. Each watch starts from the present, so none can be too old to resume, and
    /// `wake` at its start covers whatever happened in the gap.
    pub async fn watch(&self, object: &Object, wake: impl Fn()) {
        let (mut pause, mut has_warned) = (SHORTEST_PAUSE, false);
        loop {
            let began = tokio::time::Instant::now();
            let ended = tokio::time::timeout(LIFE + TIMEOUT, self.watch_once(object, &wake)).await;
            if let (Ok(Ok(Some(refusal))), false) = (&ended, has_warned) {
                warn!(event = "warning", fix = %refusal.fix, "changes are noticed only within a minute: {}", refusal.cause);
                has_warned = true;
            }
            // While the server is away, a try costs it nothing.
            let longest = if matches!(ended, Ok(Err(_))) { LONGEST_PAUSE / 10 } else { LONGEST_PAUSE };
            pause = if began.elapsed() > TIMEOUT { SHORTEST_PAUSE } else { (pause * 2).min(longest) };
            tokio::time::sleep(pause).await;
        }
    }

    /// `Some` if the watch is not allowed.
    async fn watch_once(&self, object: &Object, wake: &impl Fn()) -> Result<Option<Problem>, Problem> {
        let query = format!(
            "watch=true&timeoutSeconds={}&fieldSelector=metadata.name%3D{}",
            LIFE.as_secs(),
            escape(&object.name)
        );
        let call =
            Call { verb: "watch", path: format!("{}?{query}", object.all(object.kind).path()), ..Call::get(object) };
        let (head, mut body) = self.send(&call, METADATA_ONLY).await?.into_parts();
        if !head.status.is_success() {
            let answer: serde_json::Value =
                serde_json::from_slice(&body.collect_bytes().await.unwrap_or_default()).unwrap_or_default();
            let refusal = call.refusal(head.status, text(&answer["message"]));
            return if head.status == hyper::StatusCode::FORBIDDEN { Ok(Some(refusal)) } else { Err(refusal) };
        }
        wake();
        while let Some(Ok(_)) = body.frame().await {
            wake();
        }
        Ok(None)
    }
}
