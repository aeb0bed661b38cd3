//! Whether an owner is alive. While it runs, it holds a shared lock on a file named after it.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;

use crate::os::files;

/// Shows that an owner is alive, until it is dropped.
pub struct Presence {
    path: PathBuf,
    state: PathBuf,
    version: Fingerprint,
    lock: Option<File>,
}

/// Refuses to join a running owner that read another `version` of the config, since the two
/// would undo each other. A read-only or full state folder shows as a fault of each certificate.
pub fn announce(state: &Path, owner: &str, version: Fingerprint) -> Result<Presence, Problem> {
    let path = lock_path(state, owner);
    let differs = || {
        std::fs::read_to_string(&path)
            .is_ok_and(|running| !running.is_empty() && running != version.to_string())
    };
    // Twice, since another's look at the lock also holds it for a moment.
    if (0..2).all(|_| differs() && is_alive(state, owner)) {
        return Err(Problem::new(
            format!("another running certwheel has an earlier version of {owner}"),
            "send that one SIGHUP, or stop it first",
        ));
    }
    let mut presence = Presence {
        path,
        state: state.into(),
        version,
        lock: None,
    };
    presence.renew();
    Ok(presence)
}

/// Only one `serve` may grant turns. It is that one until the file is dropped.
pub fn claim_hub(state: &Path) -> Result<File, Problem> {
    let path: PathBuf = state.join(".hub-lock");
    let file: File = File::create(&path).map_err(|error| files::problem("write", &path, &error))?;
    super::folder::give_to_owner(state, &file);
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(_) => Err(Problem::new(
            format!(
                "another `certwheel serve` is running with {}",
                files::shown(state)
            ),
            "stop that one first, or give another --state",
        )),
    }
}

/// For a `--once`, before it announces itself: no long-running `run` of this owner is missed now.
pub fn take_over_by_once(state: &Path, owner: &str) {
    super::pulse_file::release(state, owner);
}

impl Presence {
    pub fn update(&mut self, version: Fingerprint) {
        self.version = version;
        if let Some(file) = &self.lock {
            file.write_all_at(version.to_string().as_bytes(), 0).ok();
        }
    }

    /// Takes the lock anew if its file has been replaced, as when the folder was restored.
    pub fn renew(&mut self) {
        let identity = |found: std::fs::Metadata| (found.dev(), found.ino());
        let held = self.lock.as_ref().and_then(|file| file.metadata().ok());
        if held.is_some() && held.map(identity) == self.path.metadata().ok().map(identity) {
            return;
        }
        self.lock = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(&self.path)
            .or_else(|_| File::open(&self.path))
            .ok();
        if let Some(file) = &self.lock {
            super::folder::give_to_owner(&self.state, file);
        }
        self.update(self.version);
        self.lock.take_if(|file| file.lock_shared().is_err());
    }
}

pub(super) fn is_alive(state: &Path, owner: &str) -> bool {
    File::open(lock_path(state, owner)).is_ok_and(|file| file.try_lock().is_err())
}

fn lock_path(state: &Path, owner: &str) -> PathBuf {
    file_of(state, "keeper", owner)
}

pub(super) fn file_of(state: &Path, kind: &str, owner: &str) -> PathBuf {
    let digest: String = Fingerprint::of(owner.as_bytes()).short();
    state.join(format!(".{kind}-{digest}"))
}
