//! Swapping the files of a set together, the way the kubelet does.
//!
//! Each visible name is a link to `..data/NAME`, and `..data` is a link to one generation. One
//! rename of `..data` changes them all.

use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::{DATA, Entry, Layout, REPLACED};
use crate::os::files::{create_folder, names_in};

impl Layout<'_> {
    /// FAT answers that it is not permitted, and SMB and FUSE that it is not supported.
    pub(super) fn can_link(self) -> io::Result<bool> {
        if self.hidden_path(DATA).is_symlink() {
            return Ok(true);
        }
        let draft: PathBuf = self.draft();
        match symlink(".", &draft) {
            Ok(()) => fs::remove_file(draft).map(|()| true),
            Err(error) => match error.kind() {
                ErrorKind::PermissionDenied | ErrorKind::Unsupported => Ok(false),
                _ => Err(error),
            },
        }
    }

    pub(super) fn is_linked(self, name: &str) -> bool {
        fs::read_link(self.folder.join(name)).is_ok_and(|target| target == self.target(name))
    }

    pub(super) fn link_to(self, generation: &str, visible: &[&Entry<'_>]) -> io::Result<()> {
        let names: Vec<&str> = visible.iter().map(|entry| entry.name).collect();
        self.set_strangers_aside(&names)?;
        // New links dangle until the swap, so a first set also appears all at once.
        for name in names.iter().filter(|name| !self.is_linked(name)) {
            self.link(name, &self.target(name))?;
        }
        self.link(&self.hidden(DATA), Path::new(generation))
    }

    pub(super) fn remove_links_but(self, visible: &[&Entry<'_>]) -> io::Result<()> {
        for name in names_in(self.folder)? {
            if visible.iter().all(|entry| entry.name != name) && self.is_linked(&name) {
                fs::remove_file(self.folder.join(name))?;
            }
        }
        Ok(())
    }

    /// Keeps whatever else has taken our names. It becomes a generation first, so that a reader
    /// sees the old files until the swap, and never a mix.
    fn set_strangers_aside(self, visible: &[&str]) -> io::Result<()> {
        let kind = |name: &str| -> Option<FileType> {
            let metadata = self.folder.join(name).symlink_metadata().ok()?;
            Some(metadata.file_type())
        };
        let data: String = self.hidden(DATA);
        let has_foreign_data: bool = kind(&data).is_some_and(|kind| !kind.is_symlink());
        let is_ours = |name: &&str| kind(name).is_none() || self.is_linked(name);
        if !has_foreign_data && visible.iter().all(is_ours) {
            return Ok(());
        }
        let name: String = self.unique_name(REPLACED);
        let aside: PathBuf = self.folder.join(&name);
        create_folder(&aside, 0o755)?;
        for name in visible {
            let from: PathBuf = self.folder.join(name);
            let to: PathBuf = aside.join(name);
            match (kind(name), from.canonicalize()) {
                (None, _) => {}
                (Some(kind), Ok(target)) if kind.is_symlink() => symlink(target, to)?,
                (Some(kind), _) if kind.is_file() && fs::hard_link(&from, &to).is_ok() => {}
                (Some(_), _) => fs::rename(from, to)?,
            }
        }
        if has_foreign_data {
            fs::rename(self.folder.join(&data), aside.join(&data))?;
        }
        self.link(&data, Path::new(&name))
    }

    fn target(self, name: &str) -> PathBuf {
        Path::new(&self.hidden(DATA)).join(name)
    }

    fn link(self, name: &str, target: &Path) -> io::Result<()> {
        let draft: PathBuf = self.draft();
        symlink(target, &draft)?;
        fs::rename(draft, self.folder.join(name))
    }
}
