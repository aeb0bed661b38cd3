//! Waking certificates when their files change. This only saves time: each is polled as well.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use notify::{ErrorKind, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tracing::warn;

use crate::engine::{Handle, Key};
use crate::lock::lock;
use crate::settings::{Needs, Output};
use crate::state::{is_ca_document, record_id};

pub struct Watch {
    watcher: RecommendedWatcher,
    folders: Arc<Mutex<Folders>>,
    /// The files whose folders may move, as those behind certbot's links do.
    inputs: Vec<(Key, PathBuf)>,
    has_warned: bool,
}

/// By their path as it is watched.
type Folders = BTreeMap<PathBuf, Folder>;

#[derive(Default)]
struct Folder {
    /// Set while the watch is in place.
    inode: Option<u64>,
    interests: Vec<Interest>,
}

#[derive(PartialEq)]
enum Interest {
    /// A store: any change counts.
    Everything(Key),
    File(Key, Box<OsStr>),
    /// The state folder, with the key of its CA.
    State(Key),
}

/// What a config has to be watched. To make it takes no look at any file.
#[derive(Default)]
pub struct Wanted {
    folders: Vec<(PathBuf, Interest)>,
    inputs: Vec<(Key, PathBuf)>,
}

impl Wanted {
    pub fn new(
        state: Option<(&Path, Key)>,
        certificates: impl Iterator<Item = (Key, Needs)>,
    ) -> Self {
        let mut wanted = Self::default();
        if let Some((path, authority)) = state {
            wanted
                .folders
                .push((path.into(), Interest::State(authority)));
        }
        for (key, needs) in certificates {
            let mut files: Vec<PathBuf> = needs.reads;
            for output in needs.writes {
                match output {
                    Output::Folder(path, _) => wanted
                        .folders
                        .push((path, Interest::Everything(key.clone()))),
                    Output::File(path) => files.push(path),
                    Output::Object(_) => {}
                }
            }
            wanted
                .inputs
                .extend(files.into_iter().map(|path| (key.clone(), path)));
        }
        wanted
    }
}

impl Watch {
    /// `None` if the kernel has no watch to give.
    pub fn new(scheduler: Handle) -> Option<Self> {
        let folders: Arc<Mutex<Folders>> = Arc::default();
        let shared = folders.clone();
        let handler = move |event: notify::Result<notify::Event>| {
            event
                .iter()
                .for_each(|event| dispatch(&mut lock(&shared), event, &scheduler))
        };
        let watcher = RecommendedWatcher::new(
            handler,
            notify::Config::default().with_event_kinds(EventKindMask::CORE),
        )
        .inspect_err(|_| warn_of_limit("fs.inotify.max_user_instances"))
        .ok()?;
        Some(Self {
            has_warned: false,
            watcher,
            folders,
            inputs: Vec::new(),
        })
    }

    /// In place of what it followed before. Returns who may have missed a change.
    pub fn follow(&mut self, Wanted { folders, inputs }: Wanted) -> Vec<Key> {
        let mut wanted = Folders::new();
        for (path, interest) in folders {
            add(&mut wanted, &path, interest);
        }
        self.inputs = inputs;
        let before = std::mem::replace(&mut *lock(&self.folders), wanted);
        for (path, _) in before.iter().filter(|(_, folder)| folder.inode.is_some()) {
            self.watcher.unwatch(path).ok();
        }
        self.renew()
    }

    /// Watches the folders that have appeared or were replaced, and returns who may have missed a change.
    pub fn renew(&mut self) -> Vec<Key> {
        // The lock is never held over a look at a file: that may hang, and the watcher's thread needs it.
        let mut files = Folders::new();
        for (key, path) in &self.inputs {
            // A kubelet's generations never change, and its swap shows in the folder above.
            let target = path
                .canonicalize()
                .ok()
                .filter(|target| !target.to_string_lossy().contains("/.."));
            for (folder, name) in [Some(path), target.as_ref()]
                .into_iter()
                .flatten()
                .filter_map(|file| file.parent().zip(file.file_name()))
            {
                add(&mut files, folder, Interest::File(key.clone(), name.into()));
            }
        }
        let left: Vec<PathBuf> = replace_file_interests(&mut lock(&self.folders), files);
        left.iter()
            .for_each(|path| drop(self.watcher.unwatch(path)));
        let watched: Vec<(PathBuf, Option<u64>)> = lock(&self.folders)
            .iter()
            .map(|(path, folder)| (path.clone(), folder.inode))
            .collect();
        let moved = watched.into_iter().filter_map(|(path, known)| {
            let inode = path.metadata().ok()?.ino();
            (Some(inode) != known).then_some((path, inode))
        });
        let mut missed: Vec<Key> = Vec::new();
        for (path, inode) in moved {
            let outcome = self.watcher.watch(&path, RecursiveMode::NonRecursive);
            let is_at_limit: bool =
                outcome.is_err_and(|it| matches!(it.kind, ErrorKind::MaxFilesWatch));
            if is_at_limit && !std::mem::replace(&mut self.has_warned, true) {
                warn_of_limit("fs.inotify.max_user_watches");
            }
            if let Some(folder) = lock(&self.folders).get_mut(&path) {
                folder.inode = Some(inode);
                missed.extend(
                    folder
                        .interests
                        .iter()
                        .map(|interest| interest.key().clone()),
                );
            }
        }
        missed
    }
}

fn warn_of_limit(setting: &str) {
    warn!(
        event = "warning",
        fix = format!("raise {setting}, and restart certwheel"),
        "files cannot be watched, so a change or a `certwheel renew` is noticed only within a minute"
    );
}

impl Interest {
    fn key(&self) -> &Key {
        let (Self::Everything(key) | Self::File(key, _) | Self::State(key)) = self;
        key
    }
}

fn add(folders: &mut Folders, path: &Path, interest: Interest) {
    let interests = &mut folders
        .entry(crate::os::files::resolve(path))
        .or_default()
        .interests;
    if !interests.contains(&interest) {
        interests.reserve_exact(1);
        interests.push(interest);
    }
}

/// Returns the folders that are of no interest any more.
fn replace_file_interests(folders: &mut Folders, files: Folders) -> Vec<PathBuf> {
    folders.values_mut().for_each(|folder| {
        folder
            .interests
            .retain(|interest| !matches!(interest, Interest::File(..)))
    });
    files.into_iter().for_each(|(path, folder)| {
        folders
            .entry(path)
            .or_default()
            .interests
            .extend(folder.interests)
    });
    folders
        .extract_if(.., |_, folder| folder.interests.is_empty())
        .map(|(path, _)| path)
        .collect()
}

fn dispatch(folders: &mut Folders, event: &notify::Event, scheduler: &Handle) {
    for path in &event.paths {
        if let Some(folder) = folders.get_mut(path) {
            // A folder made anew may get the same inode, and would then seem to be watched.
            folder
                .inode
                .take_if(|_| matches!(event.kind, EventKind::Remove(_)));
            folder
                .interests
                .iter()
                .for_each(|interest| scheduler.wake(interest.key().clone()));
        }
        let Some((folder, name)) = path
            .parent()
            .and_then(|parent| folders.get(parent))
            .zip(path.file_name())
        else {
            continue;
        };
        let text = name.to_string_lossy();
        for interest in &folder.interests {
            let is_wanted = match interest {
                Interest::Everything(_) => true,
                Interest::File(_, wanted) => **wanted == *name || text.starts_with(".."),
                Interest::State(_) => {
                    record_id(&text)
                        .into_iter()
                        .for_each(|id| scheduler.wake(Key::Certificate(id.into())));
                    is_ca_document(&text) || record_id(&text).is_some()
                }
            };
            if is_wanted {
                scheduler.wake(interest.key().clone());
            }
        }
    }
}
