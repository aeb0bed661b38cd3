//! The sign of life of a `run` whose records are in a folder: a file whose time of change it moves.
//!
//! The file is there from the first long-running `run` of an owner until a `--once` takes over. It
//! keeps its size, so that it can still say what is wrong when the disk is full.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use serde::{Deserialize, Serialize};

use super::life::{Keeper, Pulse, Word};
use super::presence::{file_of, is_alive};
use crate::os::files;

const SIZE: usize = 4096;
const MAX_IDS: usize = 30;
/// A process that holds its lock and is silent for this long is stopped or stuck.
const SILENCE: SignedDuration = SignedDuration::from_secs(60);

/// The records of one folder that cannot be written fail for one reason.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Content {
    #[serde(flatten)]
    word: Word,
    /// Those that the fault is of. Empty for all.
    ids: Vec<String>,
}

pub(super) fn keeper(state: &Path, owner: &str, id: &str) -> Keeper {
    let path: PathBuf = path(state, owner);
    let changed: Option<SystemTime> = path.metadata().and_then(|it| it.modified()).ok();
    let seen: Option<Timestamp> = changed.and_then(|time| time.try_into().ok());
    let is_silent: bool = seen.is_some_and(|seen| Timestamp::now() > seen.plus(SILENCE));
    match (is_alive(state, owner), seen) {
        (false, None) => return Keeper::BetweenRuns,
        (is_alive, Some(_)) if is_silent || !is_alive => return Keeper::Gone(seen),
        _ => {}
    }
    let bytes: Vec<u8> = files::read(&path, SIZE).unwrap_or_default();
    let Content { mut word, ids } = serde_json::from_slice(&bytes).unwrap_or_default();
    word.fault
        .take_if(|_| !ids.is_empty() && ids.iter().all(|it| it != id));
    Keeper::Running(word)
}

pub(super) fn pulse(state: &Path, owner: &str, pulse: &Pulse) -> io::Result<()> {
    let failing = || pulse.records.iter().filter(|(_, fault)| fault.is_some());
    let mut said = Content {
        word: Word {
            fault: pulse.records.values().find_map(Clone::clone),
            warning: pulse.warning.clone(),
        },
        ids: Vec::new(),
    };
    if failing().count() <= MAX_IDS {
        said.ids = failing().map(|(id, _)| id.to_string()).collect();
    }
    let mut content: Vec<u8> = serde_json::to_vec(&said)?;
    content.resize(SIZE, b' ');
    let mut file: File = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path(state, owner))?;
    let mut present: Vec<u8> = Vec::new();
    (&mut file).take(SIZE as u64).read_to_end(&mut present)?;
    if present == content {
        return file.set_modified(SystemTime::now());
    }
    super::folder::give_to_owner(state, &file);
    file.write_all_at(&content, 0)
}

/// For a `--once`, before it takes its own lock.
pub(super) fn release(state: &Path, owner: &str) {
    if !is_alive(state, owner) {
        fs::remove_file(path(state, owner)).ok();
    }
}

fn path(state: &Path, owner: &str) -> PathBuf {
    file_of(state, "pulse", owner)
}
