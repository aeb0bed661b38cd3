//! Who can read the key that should not, and who loses access when a folder is taken over.
//!
//! The old key's owner and mode are not copied: whoever can write to the folder could then put a
//! file of their own there, and be given the next key.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use certwheel_core::Problem;

use super::{Folder, PRIVATE};
use crate::os::files::shown;
use crate::os::users::Owner;
use crate::store::stamp::Stamp;

impl Folder {
    /// For the next stamp, where `stamp` is the present one. `None` once the settings have spoken.
    pub(super) fn former_readers(&self, stamp: Option<&Stamp>) -> Option<String> {
        if let Some(stamp) = stamp {
            return stamp.former_readers.clone().filter(|_| self.is_unset());
        }
        let key: Metadata = self.path.join(&*self.contents.names.key).metadata().ok()?;
        let is_others: bool = ![0, rustix::process::geteuid().as_raw()].contains(&key.uid());
        let readers: String = if key.mode() & 0o004 != 0 {
            "every user".into()
        } else if key.mode() & 0o040 != 0 {
            format!("group {}", key.gid())
        } else if is_others {
            format!("user {}", key.uid())
        } else {
            return None;
        };
        self.is_unset().then_some(readers)
    }

    pub(super) fn warning_of_readers(&self, stamp: &Stamp) -> Option<Problem> {
        let readers: String = self.former_readers(Some(stamp))?;
        Some(Problem::new(
            format!(
                "{readers} could read the key that was in {}, and cannot read the new one, so a server may fail at its next start",
                shown(&self.path)
            ),
            "set `owner` and `mode` (--owner, --mode), as in root:ssl-cert and 0640. \
             If no one else needs the key, set `owner` to the user that certwheel runs as",
        ))
    }

    pub(super) fn warning_of_open_key(&self) -> Option<Problem> {
        let key: Metadata = self.path.join(&*self.contents.names.key).metadata().ok()?;
        let mode: u32 = key.mode() & 0o777;
        let is_more_open: bool = mode & 0o066 & !self.mode != 0;
        (is_more_open && self.layout().ignores_modes()).then(|| {
            Problem::new(
                format!(
                    "the file system of {} keeps no modes, so the key has {mode:04o} and not {:04o}",
                    shown(&self.path),
                    self.mode
                ),
                "close it with the mount's options, such as file_mode or fmask, or set `mode` to what it has",
            )
        })
    }

    fn is_unset(&self) -> bool {
        self.owner == Owner::default() && self.mode == PRIVATE
    }
}
