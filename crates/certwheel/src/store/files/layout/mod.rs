//! Where the files of a set lie in its folder.
//!
//! Each version of a set is a hidden folder, a *generation*, and `..data` says which is the present
//! one. The visible names are links through it, or on a file system with no links, copies.

mod copies;
mod generation;
mod links;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use certwheel_core::time::Timestamp;

pub use self::generation::Entry;
use crate::os::files::{self, names_in};
use crate::os::users::Owner;
use crate::store::spares;

/// Besides the first. A rival that keeps writing must not fill the disk.
const KEPT_REPLACED: usize = 9;
/// How long an outdated generation stays for a reader that is in the middle of it.
const LINGER: Duration = Duration::from_secs(10);
const DATA: &str = "data";
const LOCK: &str = "lock";
const DRAFT: &str = "link";
const GENERATION: &str = "set-";
const REPLACED: &str = "replaced-";

#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub folder: &'a Path,
    /// Where several sets share the folder, it keeps the hidden names of each apart.
    pub set: Option<&'a str>,
}

impl Layout<'_> {
    /// The name of the present generation, if `..data` is as it should be.
    pub fn generation(self) -> Option<String> {
        let data: PathBuf = self.hidden_path(DATA);
        let name: String = match fs::read_link(&data) {
            Ok(target) => target.to_str()?.into(),
            Err(_) => String::from_utf8(files::read(&data, 255).ok()?).ok()?,
        };
        (name.starts_with(&self.hidden(GENERATION)) && !name.contains('/')).then_some(name)
    }

    /// The folder of the present generation.
    pub fn data(self) -> PathBuf {
        match self.generation() {
            Some(name) if self.has_copies() => self.folder.join(name),
            _ => self.hidden_path(DATA),
        }
    }

    pub fn lock(self) -> PathBuf {
        self.hidden_path(LOCK)
    }

    /// Whether a visible name is still the link, or the plain file, that a swap leaves.
    pub fn is_in_place(self, name: &str) -> bool {
        let is_file = || fs::symlink_metadata(self.folder.join(name)).is_ok_and(|it| it.is_file());
        self.generation().is_some() && (self.is_linked(name) || (self.has_copies() && is_file()))
    }

    /// Whether the folder holds nothing but sets of certwheel's.
    pub fn is_all_ours(self) -> bool {
        let is_hidden = |name: &str| name.starts_with("..");
        let is_ours = |name: &String| {
            let target: PathBuf = fs::read_link(self.folder.join(name)).unwrap_or_default();
            let via: &str = target.parent().and_then(Path::to_str).unwrap_or_default();
            is_hidden(name) || (is_hidden(via) && via.ends_with(DATA))
        };
        names_in(self.folder).is_ok_and(|names| names.iter().all(is_ours))
    }

    /// Whether the file system gave the files another mode or owner than was asked for.
    pub fn ignores_modes(self) -> bool {
        self.data().join(generation::IGNORES_MODES).exists()
    }

    /// Puts `entries` in place. Names that start with a dot stay hidden. With `keep_old` off,
    /// earlier generations go at once, since their keys may be more open than is now asked.
    pub fn swap(self, entries: &[Entry<'_>], owner: Owner, keep_old: bool) -> io::Result<()> {
        let is_visible = |entry: &&Entry<'_>| !entry.name.starts_with('.');
        let visible: Vec<&Entry<'_>> = entries.iter().filter(is_visible).collect();
        let previous: Option<String> = self.generation();
        let next: String = self.unique_name(GENERATION);
        let place = || {
            generation::write(&self.folder.join(&next), entries, owner)?;
            if self.can_link()? {
                self.link_to(&next, &visible)
            } else {
                self.copy_from(&next, &visible, owner)
            }
        };
        if let Err(error) = place() {
            if self.generation().as_ref() != Some(&next) {
                fs::remove_dir_all(self.folder.join(&next)).ok();
            }
            return Err(error);
        }
        File::open(self.folder)?.sync_all()?;
        self.remove_links_but(&visible)?;
        self.remove_old(&next, previous.as_deref(), keep_old)
    }

    fn remove_old(self, present: &str, previous: Option<&str>, keep_old: bool) -> io::Result<()> {
        let mut names: Vec<String> = names_in(self.folder)?;
        names.sort();
        let of_kind = |kind: &str| {
            let prefix: String = self.hidden(kind);
            names.iter().filter(move |name| name.starts_with(&prefix))
        };
        // The first holds what the user had there.
        let replaced: Vec<&String> = of_kind(REPLACED).skip(1).collect();
        for name in replaced.iter().rev().skip(KEPT_REPLACED) {
            fs::remove_dir_all(self.folder.join(name)).ok();
        }
        for name in of_kind(GENERATION).filter(|name| *name != present) {
            let path: PathBuf = self.folder.join(name);
            let modified = path.metadata().and_then(|metadata| metadata.modified());
            let is_young: bool =
                modified.is_ok_and(|it| it.elapsed().is_ok_and(|age| age < LINGER));
            if keep_old && (previous == Some(name) || is_young) {
                // No application reads it, and it holds a still older key.
                fs::remove_file(path.join(spares::NAME)).ok();
            } else {
                fs::remove_dir_all(path).ok();
            }
        }
        Ok(())
    }

    /// A free name to write under, before a rename.
    fn draft(self) -> PathBuf {
        let draft: PathBuf = self.hidden_path(DRAFT);
        if fs::remove_file(&draft).is_err() {
            fs::remove_dir_all(&draft).ok();
        }
        draft
    }

    fn hidden(self, name: &str) -> String {
        match self.set {
            Some(set) => format!("..{set}-{name}"),
            None => format!("..{name}"),
        }
    }

    fn hidden_path(self, name: &str) -> PathBuf {
        self.folder.join(self.hidden(name))
    }

    fn unique_name(self, kind: &str) -> String {
        let now = Timestamp::now().strftime("%Y%m%dT%H%M%S.%N");
        format!("{}{now}", self.hidden(kind))
    }
}
