//! Swapping on a file system with no symlinks. `..data` is a file there, with a generation's name.
//!
//! Each file is replaced whole by a rename, but one after the other.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use certwheel_core::pki::pem;

use super::{DATA, Entry, Layout, REPLACED, generation};
use crate::os::files::{self, create_folder, names_in};
use crate::os::users::Owner;

impl Layout<'_> {
    pub(super) fn has_copies(self) -> bool {
        fs::symlink_metadata(self.hidden_path(DATA)).is_ok_and(|data| data.is_file())
    }

    pub(super) fn copy_from(
        self,
        next: &str,
        visible: &[&Entry<'_>],
        owner: Owner,
    ) -> io::Result<()> {
        let previous: PathBuf = self.data();
        self.copy_strangers_aside(&previous, visible)?;
        // All are on disk before the first rename, so that the moment of a mixed set is short.
        let drafts: PathBuf = self.draft();
        generation::write(&drafts, visible.iter().copied(), owner)?;
        let mut pointer: File = File::create_new(drafts.join(self.hidden(DATA)))?;
        pointer.write_all(next.as_bytes())?;
        pointer.sync_all()?;
        drop(pointer);
        // The chain is the first entry. It goes last, since a server that watches it expects the key.
        let names = visible.iter().rev().map(|entry| entry.name.to_owned());
        for name in names.chain([self.hidden(DATA)]) {
            fs::rename(drafts.join(&name), self.folder.join(name))?;
        }
        fs::remove_dir_all(drafts)?;
        for name in names_in(&previous).unwrap_or_default() {
            let is_wanted: bool = visible.iter().any(|entry| entry.name == name);
            if !is_wanted && self.is_copy_from(&previous, &name) {
                fs::remove_file(self.folder.join(name))?;
            }
        }
        Ok(())
    }

    fn copy_strangers_aside(self, previous: &Path, visible: &[&Entry<'_>]) -> io::Result<()> {
        let aside: PathBuf = self.folder.join(self.unique_name(REPLACED));
        for name in visible.iter().map(|entry| entry.name) {
            let path: PathBuf = self.folder.join(name);
            if !path.exists() || self.is_copy_from(previous, name) {
                continue;
            }
            create_folder(&aside, 0o700)?;
            if path.is_file() {
                io::copy(
                    &mut File::open(path)?,
                    &mut File::create_new(aside.join(name))?,
                )?;
            } else {
                fs::rename(path, aside.join(name))?;
            }
        }
        Ok(())
    }

    fn is_copy_from(self, generation: &Path, name: &str) -> bool {
        let read = |folder: &Path| files::read(&folder.join(name), pem::MAX_BYTES).ok();
        read(self.folder).is_some_and(|bytes| Some(bytes) == read(generation))
    }
}
