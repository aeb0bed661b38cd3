//! When a hub last heard from each certificate of its hosts.
//!
//! `serve` keeps this in memory, so that it writes nothing at rest. Commands ask it through a socket
//! in the state folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::expiry::End;
use certwheel_core::fleet::Remote;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::{Keeper, Word};
use crate::os::files::problem;

const SOCKET: &str = ".hub.sock";
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attendance {
    pub is_hub_running: bool,
    /// By the consumer's id.
    pub contacts: BTreeMap<String, Contact>,
    /// How long a stored sign of life stands. Zero where none are stored.
    pub sign_stands: SignedDuration,
    /// Of the hub's source.
    pub fault: Option<Problem>,
    pub ends: Vec<End>,
    pub notifier_fault: Option<Problem>,
    /// Why the hosts cannot be seen from here.
    pub warning: Option<Problem>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Contact {
    pub at: Timestamp,
    /// With no further call by then, it is silent.
    pub due: Timestamp,
}

impl Attendance {
    /// `stored` is when it was heard by its entry.
    pub fn last_heard(&self, id: &str, stored: Option<Timestamp>) -> Option<Timestamp> {
        self.contacts.get(id).map(|contact| contact.at).max(stored)
    }

    pub fn is_silent(&self, id: &str, stored: Option<Timestamp>, now: Timestamp) -> bool {
        let by_sign: Option<Timestamp> = stored.map(|at| at.plus(self.sign_stands));
        let due: Option<Timestamp> = self.contacts.get(id).map(|contact| contact.due);
        due.max(by_sign).is_none_or(|due| now > due)
    }

    pub fn keeper(&self, id: &str, remote: &Remote, now: Timestamp) -> Keeper {
        let last_heard: Option<Timestamp> = self.last_heard(id, remote.heard_at);
        if remote.title.is_device || last_heard.is_none() {
            Keeper::Unknown(None)
        } else if !self.is_hub_running {
            Keeper::ControllerGone(last_heard)
        } else if remote.is_once {
            Keeper::BetweenRuns
        } else if self.is_silent(id, remote.heard_at, now) {
            Keeper::Gone(last_heard)
        } else {
            Keeper::Running(Word::default())
        }
    }
}

/// A hub that does not answer is not running.
pub(super) async fn ask(state: &Path) -> Attendance {
    let ask = async {
        let folder: File = File::open(state).ok()?;
        let mut stream: UnixStream = UnixStream::connect(socket_in(&folder)).await.ok()?;
        let mut bytes: Vec<u8> = Vec::new();
        stream.read_to_end(&mut bytes).await.ok()?;
        serde_json::from_slice(&bytes).ok()
    };
    timeout(PATIENCE, ask)
        .await
        .ok()
        .flatten()
        .unwrap_or_default()
}

/// For the one hub of this folder.
pub fn listen(state: &Path) -> Result<UnixListener, Problem> {
    let listen = || -> io::Result<UnixListener> {
        let folder: File = File::open(state)?;
        let path: PathBuf = socket_in(&folder);
        fs::remove_file(&path).ok();
        let listener: UnixListener = UnixListener::bind(&path)?;
        // So that the folder's owner can ask a hub that runs as root.
        let owner: fs::Metadata = folder.metadata()?;
        chown(&path, Some(owner.uid()), Some(owner.gid())).ok();
        Ok(listener)
    };
    listen().map_err(|error| problem("create", &state.join(SOCKET), &error))
}

/// Runs until it is dropped.
pub async fn answer(listener: UnixListener, present: impl Fn() -> Attendance) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let bytes: Vec<u8> = serde_json::to_vec(&present()).unwrap_or_default();
        tokio::spawn(async move { timeout(PATIENCE, stream.write_all(&bytes)).await });
    }
}

/// A socket's path must be short, and the folder's may be long.
fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into()
}
