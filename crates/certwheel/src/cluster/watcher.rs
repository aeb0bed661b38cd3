//! One list and watch for all objects of a kind. It keeps no object.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use http_body_util::BodyExt;
use hyper::StatusCode;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::watch::{LIFE, SHORTEST_PAUSE};
use super::{Cluster, Query, TIMEOUT, id_of, version};
use crate::json::text;
use crate::net::http::escape;

const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// With the object's id.
#[derive(Clone, Copy)]
pub enum WatchEvent<'a> {
    /// It may be unchanged.
    Listed(&'a str, &'a Value),
    Changed(&'a str, &'a Value),
    Gone(&'a str),
    /// For a follower that does not list: anything may have changed.
    Gap,
}

impl<'a> WatchEvent<'a> {
    /// The id, and the object unless it is gone.
    pub fn parts(self) -> Option<(&'a str, Option<&'a Value>)> {
        match self {
            Self::Listed(id, object) | Self::Changed(id, object) => Some((id, Some(object))),
            Self::Gone(id) => Some((id, None)),
            Self::Gap => None,
        }
    }
}

pub struct Watcher {
    cluster: Arc<Cluster>,
    query: Query,
    tell: Box<dyn Fn(WatchEvent<'_>) + Send + Sync>,
    /// To tell what was deleted while no watch ran. `None` for a follower that does not list.
    known: Option<BTreeSet<Box<str>>>,
    /// Where the next watch goes on. Empty if that is lost.
    version: String,
    warned_of: Option<Problem>,
}

impl Watcher {
    pub fn new(
        cluster: &Arc<Cluster>,
        query: Query,
        tell: impl Fn(WatchEvent<'_>) + Send + Sync + 'static,
    ) -> Self {
        let (cluster, tell) = (cluster.clone(), Box::new(tell));
        Self {
            cluster,
            query,
            tell,
            known: Some(BTreeSet::new()),
            version: String::new(),
            warned_of: None,
        }
    }

    /// Tells only of changes from now on, for a kind with too many objects to list.
    pub fn without_list(self) -> Self {
        Self {
            known: None,
            ..self
        }
    }

    /// Returns once every object has been told, with the watch that runs for ever.
    pub async fn start(mut self) -> impl Future<Output = ()> {
        self.catch_up().await;
        self.run()
    }

    async fn catch_up(&mut self) {
        let mut pause = SHORTEST_PAUSE;
        while self.version.is_empty() {
            if let Err(problem) = self.list().await {
                self.warn(problem);
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }

    async fn run(mut self) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            self.catch_up().await;
            let began = Instant::now();
            match timeout(LIFE + TIMEOUT, self.watch()).await {
                Ok(Err(problem)) => self.warn(problem),
                _ => self.warned_of = None,
            }
            pause = if began.elapsed() > TIMEOUT {
                SHORTEST_PAUSE
            } else {
                (pause * 2).min(LONGEST_PAUSE)
            };
            sleep(pause).await;
        }
    }

    async fn list(&mut self) -> Result<(), Problem> {
        let Some(known) = &mut self.known else {
            // Any list says what the present version is, even one that can hold nothing.
            let mut nothing = Query {
                fields: "metadata.name=-".into(),
                ..self.query.clone()
            };
            nothing.all.namespace = self.cluster.default_namespace().into();
            self.version = self.cluster.each(&nothing, |_| ()).await?;
            (self.tell)(WatchEvent::Gap);
            return Ok(());
        };
        let mut missing = known.clone();
        let visit = |object: &Value| {
            let id = id_of(object);
            (self.tell)(WatchEvent::Listed(&id, object));
            missing.remove(&*id);
            known.insert(id.into());
        };
        self.version = self.cluster.each(&self.query, visit).await?;
        for id in missing {
            (self.tell)(WatchEvent::Gone(&id));
            known.remove(&id);
        }
        Ok(())
    }

    async fn watch(&mut self) -> Result<(), Problem> {
        let from = format!(
            "allowWatchBookmarks=true&resourceVersion={}",
            escape(&self.version)
        );
        // It may come back from a backup, and would then be silent until it has reached our version again.
        let opened = self
            .cluster
            .open_watch(&self.query.all, &self.query, &from)
            .await;
        let mut body = match opened.inspect_err(|_| self.version.clear())? {
            Ok(body) => body,
            Err((status, refusal)) => {
                if matches!(status, StatusCode::GONE | StatusCode::GATEWAY_TIMEOUT) {
                    self.version.clear();
                }
                return Err(refusal);
            }
        };
        let mut line: Vec<u8> = Vec::new();
        while let Some(Ok(frame)) = body.frame().await {
            for piece in frame
                .data_ref()
                .into_iter()
                .flat_map(|data| data.split_inclusive(|byte| *byte == b'\n'))
            {
                line.extend(piece);
                if piece.ends_with(b"\n") {
                    self.take(
                        &serde_json::from_slice(&std::mem::take(&mut line)).unwrap_or_default(),
                    );
                }
                if self.version.is_empty() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, event: &Value) {
        let (object, id) = (&event["object"], id_of(&event["object"]));
        self.version = version(object).into();
        match text(&event["type"]) {
            "ADDED" | "MODIFIED" => {
                (self.tell)(WatchEvent::Changed(&id, object));
                self.known.as_mut().map(|known| known.insert(id.into()));
            }
            "DELETED" => {
                (self.tell)(WatchEvent::Gone(&id));
                self.known.as_mut().map(|known| known.remove(&*id));
            }
            "BOOKMARK" => {}
            // Mostly a version that is too old.
            _ => self.version.clear(),
        }
    }

    fn warn(&mut self, problem: Problem) {
        if self.warned_of.as_ref() != Some(&problem) {
            warn!(event = "warning", fix = %problem.fix, "cannot follow {}: {}", self.query.all, problem.cause);
        }
        self.warned_of = Some(problem);
    }
}
