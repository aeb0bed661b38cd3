//! A watch from the present on. kube's watcher always starts by listing what it watches.

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::runtime::watcher::{Error, Event};
use kube::{Api, ResourceExt};
use tokio::time::{sleep, timeout};

use super::watch::{LONGEST_WATCH, SHORTEST_PAUSE};
use super::watched::Watched;

struct Changes<const M: bool> {
    api: Api<Watched<M>>,
    /// Of one namespace, so that the server has little to go through.
    few: Api<Watched<M>>,
    params: WatchParams,
    /// Where the next watch goes on.
    version: Option<String>,
    watch: Option<BoxStream<'static, kube::Result<WatchEvent<Watched<M>>>>>,
}

/// The events that kube's watcher would give if its list were empty.
pub(super) fn from_now<const M: bool>(
    api: Api<Watched<M>>,
    few: Api<Watched<M>>,
    params: WatchParams,
) -> impl Stream<Item = Result<Event<Watched<M>>, Error>> + Send {
    let changes = Changes {
        api,
        few,
        params,
        version: None,
        watch: None,
    };
    stream::unfold(changes, |mut changes| async move {
        let event = changes.next().await;
        Some((event, changes))
    })
}

impl<const M: bool> Changes<M> {
    async fn next(&mut self) -> Result<Event<Watched<M>>, Error> {
        loop {
            let Some(version) = &self.version else {
                self.version = Some(self.present_version().await?);
                return Ok(Event::InitDone);
            };
            let Some(watch) = &mut self.watch else {
                let opening = self.api.watch(&self.params, version);
                if let Ok(opened) = timeout(LONGEST_WATCH, opening).await {
                    self.watch = Some(opened.map_err(Error::WatchStartFailed)?.boxed());
                }
                continue;
            };
            let Ok(Some(event)) = timeout(LONGEST_WATCH, watch.next()).await else {
                self.watch = None;
                sleep(SHORTEST_PAUSE).await;
                continue;
            };
            match event.map_err(Error::WatchFailed)? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    self.version = object.resource_version();
                    return Ok(Event::Apply(object));
                }
                WatchEvent::Deleted(object) => {
                    self.version = object.resource_version();
                    return Ok(Event::Delete(object));
                }
                WatchEvent::Bookmark(bookmark) => {
                    self.version = Some(bookmark.metadata.resource_version)
                }
                WatchEvent::Error(status) => return Err(Error::WatchError(status)),
            }
        }
    }

    /// Any list tells it, even one that can hold nothing.
    async fn present_version(&mut self) -> Result<String, Error> {
        let nothing: ListParams = ListParams::default().fields("metadata.name=-");
        let list = self
            .few
            .list(&nothing)
            .await
            .map_err(Error::InitialListFailed)?;
        list.metadata
            .resource_version
            .ok_or(Error::NoResourceVersion)
    }
}
