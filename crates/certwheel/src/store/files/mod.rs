//! Store `files`: a folder.

mod layout;
mod readers;
mod settings;

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Publication, StoreState, Written};
use certwheel_core::pki::{Fingerprint, pem};
use rustix::fs::{Mode, OFlags};

use self::layout::{Entry, Layout};
pub use self::settings::{KIND, parse_mode};
use super::contents::{Contents, Rendered};
use super::spares;
use super::stamp::Stamp;
use crate::cluster::Cluster;
use crate::engine::Store;

use crate::os::files::{self, SETGID, blocking, problem, shown};
use crate::os::users::Owner;

pub const STAMP: &str = ".certwheel.json";
const PUBLIC: u32 = 0o644;
const PRIVATE: u32 = 0o600;

#[derive(Clone, Debug, PartialEq)]
pub struct Folder {
    pub path: PathBuf,
    pub owner: Owner,
    /// Of the files that hold the key.
    pub mode: u32,
    pub contents: Contents,
    /// Tells it from the other sets in its folder. A folder's first set needs none.
    pub set: Option<String>,
    /// A file in which each new value asks for one renewal.
    pub renewal_request: Option<PathBuf>,
}

/// The cluster is for a password that is kept in a Secret.
struct InFolder(Arc<Folder>, Arc<Cluster>);

#[async_trait]
impl Store for InFolder {
    async fn observe(&self) -> Result<StoreState, Problem> {
        let folder = self.0.clone();
        let password = self.0.contents.password(&self.1).await?;
        blocking(&self.0.path, move || folder.look(&password)).await
    }

    async fn publish(&self, publication: &Publication, revision: &str) -> Result<Written, Problem> {
        let folder = self.0.clone();
        let password = self.0.contents.password(&self.1).await?;
        let publication: Publication = publication.clone();
        let revision: String = revision.to_owned();
        blocking(&self.0.path, move || {
            folder.write(&publication, &revision, &password)
        })
        .await
    }
}

impl Folder {
    fn layout(&self) -> Layout<'_> {
        Layout {
            folder: &self.path,
            set: self.set.as_deref(),
        }
    }

    fn look(&self, password: &str) -> Result<StoreState, Problem> {
        if self.path.exists() && !self.path.is_dir() {
            return Err(Problem::new(
                format!("{} is not a folder", shown(&self.path)),
                "move it away, or choose another folder",
            ));
        }
        // A rival's swap in the middle of this would look like damage.
        let mut revision = self.revision();
        for _ in 0..3 {
            let held = self.read(password)?;
            match self.revision() {
                now if now == revision => return Ok(StoreState { revision, ..held }),
                now => revision = now,
            }
        }
        Ok(StoreState {
            revision: "unsettled".into(),
            ..self.read(password)?
        })
    }

    fn revision(&self) -> String {
        self.layout().generation().unwrap_or_default()
    }

    /// Reads through the visible names, as the application does.
    fn read(&self, password: &str) -> Result<StoreState, Problem> {
        let read = |path: PathBuf| files::read(&path, pem::MAX_BYTES).ok();
        let found: Rendered = self
            .contents
            .files()
            .filter_map(|(name, _)| Some((name.to_owned(), read(self.path.join(name))?)))
            .collect();
        let stamp: Option<Stamp> = self.stamp()?;
        let spares: Option<Vec<u8>> = read(self.layout().data().join(spares::NAME));
        let held = self.contents.judge(&found, stamp.as_ref(), password);
        let files = self
            .contents
            .files()
            .filter(|(name, _)| found.contains_key(*name));
        let damage = held.damage.or_else(|| {
            files
                .into_iter()
                .find_map(|(name, has_key)| self.misplacement(name, has_key))
        });
        let damage = damage.or_else(|| {
            self.mode_to_enter()
                .map(|_| "the folder cannot be entered".into())
        });
        let rendering = held.rendering.map(|rendering| {
            Fingerprint::of_parts([rendering.as_ref(), self.path.as_os_str().as_encoded_bytes()])
        });
        let request = self
            .renewal_request
            .clone()
            .and_then(read)
            .filter(|value| !value.is_empty());
        Ok(StoreState {
            damage,
            rendering,
            spares: spares::parse(&spares.unwrap_or_default()),
            warning: self
                .warning_of_open_key()
                .or_else(|| self.warning_of_readers(&stamp?)),
            renewal_request: request.map(|value| Fingerprint::of(&value)),
            ..held
        })
    }

    fn stamp(&self) -> Result<Option<Stamp>, Problem> {
        let bytes = files::read(&self.layout().data().join(STAMP), pem::MAX_BYTES);
        Stamp::parse(&bytes.unwrap_or_default()).map_err(|problem| problem.at(shown(&self.path)))
    }

    fn misplacement(&self, name: &str, has_key: bool) -> Option<String> {
        let metadata = self.path.join(name).metadata().ok()?;
        let wanted: u32 = if has_key { self.mode } else { PUBLIC };
        let generation = self.layout().data().metadata().ok();
        if !self.layout().is_in_place(name) {
            Some(format!("{name} was replaced"))
        } else if self.layout().ignores_modes() {
            None
        } else if metadata.mode() & 0o7777 != wanted {
            Some(format!(
                "{name} has mode {:04o}, not {wanted:04o}",
                metadata.mode() & 0o7777
            ))
        } else if !self.expected_owner().has(&metadata) {
            Some(format!("{name} has another owner"))
        } else {
            generation
                .filter(|folder| folder.mode() & 0o777 != 0o755)
                .map(|_| "the mode of ..data was changed".into())
        }
    }

    /// In a setgid folder, the files have the group that their generation was given.
    fn expected_owner(&self) -> Owner {
        let is_setgid: bool = self.path.metadata().is_ok_and(|it| it.mode() & SETGID != 0);
        let generation: Option<Metadata> =
            self.layout().data().metadata().ok().filter(|_| is_setgid);
        Owner {
            group: self.owner.group.or(generation.map(|it| it.gid())),
            ..self.owner
        }
    }

    /// The mode that the folder needs for us, and the files' owner, to get in. A folder that
    /// someone has closed to others stays closed, unless `owner` names one of those others.
    fn mode_to_enter(&self) -> Option<u32> {
        let folder: Metadata = self.path.metadata().ok()?;
        let us = rustix::process::geteuid();
        let is_closed_to_owner =
            self.owner.user.is_some_and(|user| user != folder.uid()) && folder.mode() & 0o011 == 0;
        let mode = folder.mode()
            | 0o700
            | if is_closed_to_owner && self.layout().is_all_ours() {
                0o011
            } else {
                0
            };
        (mode != folder.mode() && (us.is_root() || us.as_raw() == folder.uid())).then_some(mode)
    }

    fn write(
        &self,
        publication: &Publication,
        revision: &str,
        password: &str,
    ) -> Result<Written, Problem> {
        let (rendered, mut stamp) = self.contents.render(publication, password)?;
        stamp.former_readers = self.former_readers(self.stamp()?.as_ref());
        let stamp = stamp.to_json()?;
        let entry = |(name, has_key)| {
            Some(Entry {
                name,
                bytes: rendered.get(name)?,
                mode: if has_key { self.mode } else { PUBLIC },
            })
        };
        let entries: Vec<Entry<'_>> = self
            .contents
            .files()
            .chain([(spares::NAME, true)])
            .filter_map(entry)
            .chain([Entry {
                name: STAMP,
                bytes: stamp.as_bytes(),
                mode: PUBLIC,
            }])
            .collect();
        let write = || {
            let _lock = self.open()?;
            if self.revision() != revision {
                return Ok(Written::Conflict);
            }
            let is_sound = self.read(password).is_ok_and(|held| held.damage.is_none());
            self.layout().swap(&entries, self.owner, is_sound)?;
            Ok(Written::Yes)
        };
        write().map_err(|error: io::Error| problem("write to", &self.path, &error))
    }

    /// Makes the folder usable, and locks it against other writers.
    fn open(&self) -> io::Result<File> {
        files::create_folder(&self.path, 0o755)?;
        if let Some(mode) = self.mode_to_enter() {
            fs::set_permissions(&self.path, Permissions::from_mode(mode))?;
        }
        let path = self.layout().lock();
        let open = || {
            Ok(File::from(rustix::fs::open(
                &path,
                OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::RUSR | Mode::WUSR,
            )?))
        };
        let lock: File = open().or_else(|error: io::Error| {
            match fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)) {
                Ok(()) => open(),
                Err(_) => Err(error),
            }
        })?;
        files::lock(&lock).map(|()| lock)
    }
}
