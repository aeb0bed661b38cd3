//! The thread that reads the files again whenever their folders change, and now and then besides.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use certwheel_core::Problem;
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use rustls::crypto::CryptoProvider;

use crate::material::Shared;
use crate::{Error, Files};

/// Lets a writer finish both files, and bounds the work that a busy folder can cause.
const DEBOUNCE: Duration = Duration::from_millis(10);
/// While the files are refused their folder may be gone, and its watch with it.
const POLL_WHILE_REFUSED: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Follower {
    pub shared: Arc<Shared>,
    alive: Option<Arc<()>>,
    nudge: SyncSender<()>,
}

impl Follower {
    pub fn start(mut files: Files, provider: Arc<CryptoProvider>) -> Result<Self, Error> {
        // The program may change its working folder later.
        for path in files
            .pair
            .iter_mut()
            .flat_map(|(cert, key)| [cert, key])
            .chain(&mut files.roots)
        {
            *path = std::path::absolute(&*path).unwrap_or_else(|_| path.clone());
        }
        let shared = Arc::new(Shared::load(files, provider)?);
        let (nudge, nudges) = sync_channel::<()>(1);
        let alive: Arc<()> = Arc::new(());
        let followed = shared.clone();
        let is_wanted = Arc::downgrade(&alive);
        let on_event = nudge.clone();
        let work = move || {
            // Without the mask, reading a file would itself be an event. Without a watcher, polling remains.
            let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
            let watcher =
                RecommendedWatcher::new(move |_| on_event.try_send(()).unwrap_or(()), config).ok();
            follow(&followed, watcher, &nudges, || is_wanted.strong_count() > 0);
        };
        let no_thread = |error| {
            Error(Problem::new(
                format!("no thread can be started to follow the files: {error}"),
                "raise the process limit",
            ))
        };
        thread::Builder::new()
            .name("certwheel-reload".into())
            .spawn(work)
            .map_err(no_thread)?;
        Ok(Self {
            shared,
            alive: Some(alive),
            nudge,
        })
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.alive = None;
        self.nudge.try_send(()).ok();
    }
}

fn follow(
    shared: &Shared,
    mut watcher: Option<RecommendedWatcher>,
    nudges: &Receiver<()>,
    is_wanted: impl Fn() -> bool,
) {
    let mut watched: BTreeSet<PathBuf> = BTreeSet::new();
    while is_wanted() {
        if let Some(watcher) = &mut watcher {
            // Asking again each time picks up a folder that was deleted and made anew.
            let wanted = folders(&shared.files);
            for gone in watched.difference(&wanted) {
                watcher.unwatch(gone).ok();
            }
            watched = wanted
                .into_iter()
                .filter(|folder| watcher.watch(folder, RecursiveMode::NonRecursive).is_ok())
                .collect();
        }
        shared.refresh();
        let poll = if shared.status().present_error.is_some() {
            shared.files.poll.min(POLL_WHILE_REFUSED)
        } else {
            shared.files.poll
        };
        nudges.recv_timeout(poll).ok();
        if is_wanted() {
            thread::sleep(DEBOUNCE);
            nudges.try_recv().ok();
        }
    }
}

/// The folder of each file, and of what it links to.
fn folders(files: &Files) -> BTreeSet<PathBuf> {
    let paths = files
        .pair
        .iter()
        .flat_map(|(cert, key)| [cert, key])
        .chain(&files.roots);
    let both = paths
        .flat_map(|path| [Some(path.clone()), path.canonicalize().ok()])
        .flatten();
    both.filter_map(|file| file.parent().map(Path::canonicalize)?.ok())
        .collect()
}
