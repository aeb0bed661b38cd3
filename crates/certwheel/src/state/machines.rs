//! Refusing a second machine that mounts the same state folder and has the same config.
//!
//! A record is known by its store's path, so the two would share one, and no gate would wait for
//! the one that is down. A container has another name at each start, and is no second machine.

use std::path::{Path, PathBuf};

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Fingerprint, pem};
use certwheel_core::record::Record;
use certwheel_core::spec::Place;
use certwheel_core::text::{decode, quote};

use super::presence::{file_of, is_alive};
use crate::os::files;
use crate::os::this_machine;

const REMEMBERED: usize = 8;

/// The machines on which an owner has run, the latest last.
pub struct Machines {
    path: PathBuf,
    names: Vec<String>,
    own: String,
    is_other_running: bool,
}

impl Machines {
    /// Before this process takes the owner's lock.
    pub fn of(state: &Path, owner: &str) -> Self {
        let path: PathBuf = file_of(state, "machines", owner);
        let text: String = decode(&files::read(&path, 4096).unwrap_or_default());
        Self {
            names: text.lines().map(str::to_owned).collect(),
            own: this_machine(),
            is_other_running: is_alive(state, owner),
            path,
        }
    }

    /// Whether another machine was last, and this one runs beside it or takes turns with it.
    pub fn has_rival(&self) -> bool {
        let is_other_last: bool = self.names.last().is_some_and(|last| *last != self.own);
        is_other_last && (self.is_other_running || self.names.contains(&self.own))
    }

    /// A rival is none if it writes to the same disk.
    pub fn check(&self, record: &Record) -> Result<(), Problem> {
        let issued: Option<Fingerprint> = record.issued_leaf();
        let stored: Option<Fingerprint> = record.stored_leaf();
        let Some(Place::Files { dir, cert, .. }) = record.about.stores.first() else {
            return Ok(());
        };
        let chain: Vec<Cert> =
            files::read_pem(&Path::new(dir).join(cert), pem::certificates).unwrap_or_default();
        let here: Option<Fingerprint> = chain.first().map(Cert::fingerprint);
        if issued.or(stored).is_none() || (here.is_some() && [issued, stored].contains(&here)) {
            return Ok(());
        }
        Err(Problem::new(
            format!(
                "{}: the machine {} keeps a {dir} of its own with this state folder, and the two would share one record",
                record.about.name,
                quote(self.names.last().map_or("", String::as_str))
            ),
            "give each machine's config and store a path of their own, such as one with its name",
        ))
    }

    /// It only serves a later check, so a failure is passed over.
    pub fn note_own(mut self) {
        if self.names.last() == Some(&self.own) {
            return;
        }
        self.names.retain(|name| *name != self.own);
        self.names.push(self.own);
        let recent: &[String] = &self.names[self.names.len().saturating_sub(REMEMBERED)..];
        files::replace(&self.path, recent.join("\n"), 0o644).ok();
    }
}
