//! One list and watch for all objects of a kind, by kube's watcher. It keeps no object.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::{Problem, ProblemKind};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use hyper::StatusCode;
use kube::api::WatchParams;
use kube::runtime::watcher::{Config, DefaultBackoff, Error, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tracing::warn;

use super::call::failure;
use super::decode::unreadable;
use super::outage::{outage, silence};
use super::watch::{SHORTEST_PAUSE, pause};
use super::watched::Watched;
use super::{Cluster, JsonText, Object, Query, TIMEOUT, changes};

const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// With the object's id.
pub enum WatchEvent<'a, T> {
    /// It may be unchanged.
    Listed(&'a str, &'a T),
    Changed(&'a str, &'a T),
    Gone(&'a str),
    /// For a watcher that does not list: anything may have changed.
    Gap,
}

impl<'a, T> WatchEvent<'a, T> {
    /// The id, and the object unless it is gone.
    pub fn parts(self) -> Option<(&'a str, Option<&'a T>)> {
        match self {
            Self::Listed(id, object) | Self::Changed(id, object) => Some((id, Some(object))),
            Self::Gone(id) => Some((id, None)),
            Self::Gap => None,
        }
    }
}

// A derive would ask the same of `T`.
impl<T> Copy for WatchEvent<'_, T> {}

impl<T> Clone for WatchEvent<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

/// Takes an event whose object is JSON text.
type Tell = Box<dyn Fn(WatchEvent<'_, JsonText>) -> serde_json::Result<()> + Send + Sync>;
type Events = BoxStream<'static, Result<Event<Item>, Error>>;

struct Item {
    id: String,
    json: JsonText,
}

pub struct Watcher {
    cluster: Arc<Cluster>,
    query: Query,
    tell: Tell,
    lists: bool,
    /// To tell what was deleted while no watch ran.
    known: BTreeSet<Box<str>>,
    /// Those of `known` that the list under way has not shown yet.
    unlisted: BTreeSet<Box<str>>,
    /// `None` if the next step is to list anew.
    events: Option<Events>,
    is_listing: bool,
    backoff: DefaultBackoff,
    has_new_client: bool,
    warned_of: Option<Problem>,
}

impl Watcher {
    /// An object that is no `T` gets a warning, and no event.
    pub fn new<T: DeserializeOwned>(
        cluster: &Arc<Cluster>,
        query: Query,
        tell: impl Fn(WatchEvent<'_, T>) + Send + Sync + 'static,
    ) -> Self {
        let tell: Tell = Box::new(move |event| {
            match event {
                WatchEvent::Listed(id, json) => tell(WatchEvent::Listed(id, &json.parse()?)),
                WatchEvent::Changed(id, json) => tell(WatchEvent::Changed(id, &json.parse()?)),
                WatchEvent::Gone(id) => tell(WatchEvent::Gone(id)),
                WatchEvent::Gap => tell(WatchEvent::Gap),
            }
            Ok(())
        });
        Self {
            cluster: cluster.clone(),
            query,
            tell,
            lists: true,
            known: BTreeSet::new(),
            unlisted: BTreeSet::new(),
            events: None,
            is_listing: true,
            backoff: DefaultBackoff::default(),
            has_new_client: false,
            warned_of: None,
        }
    }

    /// Tells only of changes from now on, for a kind with too many objects to list.
    pub fn without_list(self) -> Self {
        Self {
            lists: false,
            ..self
        }
    }

    /// Returns once every object has been told, with the watch that runs for ever.
    pub async fn start(mut self) -> impl Future<Output = ()> {
        while self.is_listing {
            self.step().await;
        }
        async move {
            loop {
                self.step().await;
            }
        }
    }

    async fn step(&mut self) {
        let Err(problem) = self.take_next().await else {
            return;
        };
        if problem.kind == ProblemKind::Unauthenticated {
            // The stream holds the old client.
            self.events = None;
            self.cluster.reconnect().await;
            // The first refusal is no news: the kubeconfig may just have been renewed.
            if !std::mem::replace(&mut self.has_new_client, true) {
                return pause(&mut self.backoff, SHORTEST_PAUSE).await;
            }
        }
        if self.warned_of.as_ref() != Some(&problem) {
            warn!(event = "warning", fix = %problem.fix, "cannot follow {}: {}", self.query.all, problem.cause);
        }
        self.warned_of = Some(problem);
        pause(&mut self.backoff, LONGEST_PAUSE).await;
    }

    async fn take_next(&mut self) -> Result<(), Problem> {
        let mut events: Events = match self.events.take() {
            Some(events) => events,
            None => {
                let client: kube::Client = self.cluster.client().await?;
                self.is_listing = true;
                if self.query.is_metadata_only {
                    self.open::<true>(client)
                } else {
                    self.open::<false>(client)
                }
            }
        };
        // kube has a deadline for a watch, but none for a page of a list.
        let next = if self.is_listing {
            timeout(TIMEOUT, events.next())
                .await
                .map_err(|_| silence())?
        } else {
            events.next().await
        };
        match next {
            Some(Ok(event)) => {
                self.events = Some(events);
                self.take(event);
            }
            Some(Err(error)) => {
                if can_resume(&error) {
                    self.events = Some(events);
                }
                if let Some(problem) = problem(&self.query.all, &error) {
                    return Err(problem);
                }
                pause(&mut self.backoff, LONGEST_PAUSE).await;
            }
            None => {}
        }
        Ok(())
    }

    fn open<const IS_METADATA_ONLY: bool>(&self, client: kube::Client) -> Events {
        let Query {
            all,
            labels,
            fields,
            ..
        } = &self.query;
        let api = Watched::<IS_METADATA_ONLY>::api(client.clone(), all);
        if self.lists {
            let config: Config = Config::default()
                .labels(labels)
                .fields(fields)
                .page_size(self.query.page_size());
            return watcher(api, config).map_ok(with_item).boxed();
        }
        let few = Object::new(all.kind, self.cluster.default_namespace(), "");
        let params: WatchParams = WatchParams::default().labels(labels).fields(fields);
        changes::from_now(api, Watched::api(client, &few), params)
            .map_ok(with_item)
            .boxed()
    }

    fn take(&mut self, event: Event<Item>) {
        match event {
            Event::Init => {
                self.unlisted = self.known.clone();
                // kube gives this before it has asked the server anything.
                return;
            }
            Event::InitApply(Item { id, json }) => {
                self.tell(WatchEvent::Listed(&id, &json));
                self.unlisted.remove(id.as_str());
                self.known.insert(id.into());
            }
            Event::InitDone => {
                for id in std::mem::take(&mut self.unlisted) {
                    self.tell(WatchEvent::Gone(&id));
                    self.known.remove(&id);
                }
                if !self.lists {
                    self.tell(WatchEvent::Gap);
                }
                self.is_listing = false;
            }
            Event::Apply(Item { id, json }) => {
                self.tell(WatchEvent::Changed(&id, &json));
                if self.lists {
                    self.known.insert(id.into());
                }
            }
            Event::Delete(Item { id, .. }) => {
                self.tell(WatchEvent::Gone(&id));
                self.known.remove(id.as_str());
            }
        }
        if !self.is_listing {
            self.warned_of = None;
            self.has_new_client = false;
        }
    }

    fn tell(&self, event: WatchEvent<'_, JsonText>) {
        if let Err(error) = (self.tell)(event)
            && let Some((id, _)) = event.parts()
        {
            let problem: Problem = unreadable(&self.query.all.kind.with_id(id), &error);
            warn!(event = "warning", fix = %problem.fix, "{}", problem.cause);
        }
    }
}

fn with_item<const M: bool>(event: Event<Watched<M>>) -> Event<Item> {
    let item = |object: Watched<M>| Item {
        id: object.id(),
        json: object.json,
    };
    match event {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(item(object)),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(item(object)),
        Event::Delete(object) => Event::Delete(item(object)),
    }
}

/// kube would resume after almost any error. But a server that was away may come back from a
/// backup, and would then be silent until it has reached our version again.
fn can_resume(error: &Error) -> bool {
    match error {
        Error::WatchStartFailed(kube::Error::Api(status)) => {
            status.code != StatusCode::GONE && status.code != StatusCode::GATEWAY_TIMEOUT
        }
        Error::WatchFailed(kube::Error::ReadEvents(_)) => true,
        _ => false,
    }
}

/// `None` for a watch that merely broke off, mostly since its version is too old.
fn problem(all: &Object, error: &Error) -> Option<Problem> {
    match error {
        Error::InitialListFailed(error) => Some(failure(all, "list", error)),
        Error::WatchStartFailed(error) => Some(failure(all, "watch", error)),
        Error::NoResourceVersion => Some(outage("the answer has no resource version")),
        Error::WatchError(_) | Error::WatchFailed(_) => None,
    }
}

#[cfg(test)]
mod tests;
