//! Hearing of what the commands write. This only saves time: everything is read each minute too.

use std::path::PathBuf;
use std::sync::Arc;

use notify::{Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tracing::warn;

use super::source::HubSource;
use crate::enroll::hub::Hub;
use crate::state::{host_title, is_ca_document};

/// Runs until it is dropped.
pub async fn follow(state: PathBuf, hub: Arc<Hub>, source: Arc<HubSource>) {
    let handler = move |event: notify::Result<Event>| {
        for path in event.iter().flat_map(|event| &event.paths) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if let Some(title) = host_title(&name) {
                hub.note_change(title);
            } else if is_ca_document(&name) {
                source.has_changed.notify_one();
            }
        }
    };
    let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
    let watching = RecommendedWatcher::new(handler, config).and_then(|mut watcher| {
        watcher.watch(&state, RecursiveMode::NonRecursive)?;
        Ok(watcher)
    });
    if watching.is_err() {
        warn!(
            event = "warning",
            fix = "raise fs.inotify.max_user_instances and max_user_watches, and restart certwheel",
            "the state folder cannot be watched, so hosts hear of a command only within a minute"
        );
    }
    std::future::pending::<()>().await;
}
