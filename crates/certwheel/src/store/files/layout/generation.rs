//! Writing the folder of one generation.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use certwheel_core::{Problem, ProblemKind};
use rustix::fs::{Mode, OFlags};

use crate::os::files::{set_folder_mode, set_mode};
use crate::os::users::Owner;

/// An empty file, left where the mount decides the modes and owners. No repair would help there.
pub const IGNORES_MODES: &str = ".certwheel-ignores-modes";

pub struct Entry<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
    pub mode: u32,
}

/// Writes through one handle, so that whoever owns the folder cannot send the files elsewhere.
pub fn write<'a>(
    path: &Path,
    entries: impl IntoIterator<Item = &'a Entry<'a>>,
    owner: Owner,
) -> io::Result<()> {
    rustix::fs::mkdir(path, Mode::RWXU)?;
    let flags: OFlags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let mut written: Vec<File> = Vec::new();
    let mut is_as_asked: bool = true;
    for entry in entries {
        let mut file: File = create(&folder, entry.name)?;
        is_as_asked &= give(&file, owner, entry.mode)?;
        file.write_all(entry.bytes)?;
        written.push(file);
    }
    if !is_as_asked {
        written.push(create(&folder, IGNORES_MODES)?);
    }
    // Only now: it takes the setgid bit from a folder whose group this user is not in.
    set_folder_mode(&folder, 0o755)?;
    // Whoever owns the store must be able to remove it later.
    if let Some(Ok(store)) = path.parent().map(Path::metadata) {
        fchown(&folder, Some(store.uid()), None).ok();
    }
    written.iter().chain([&folder]).try_for_each(File::sync_all)
}

/// Where a mount decides the modes, a file that its owner cannot write cannot be replaced.
fn create(folder: &File, name: &str) -> io::Result<File> {
    let flags: OFlags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::WUSR)?.into())
}

/// Returns whether the file has that owner and mode now.
fn give(file: &File, owner: Owner, mode: u32) -> io::Result<bool> {
    if owner != Owner::default() && fchown(file, owner.user, owner.group).is_err() {
        let problem = Problem::new(
            "this user may not give files to the owner asked for",
            "run as root, or leave the owner out",
        );
        return Err(io::Error::other(
            problem.of_kind(ProblemKind::MayNotGiveFiles),
        ));
    }
    let outcome: io::Result<()> = set_mode(file, mode);
    let found: Metadata = file.metadata()?;
    // It was made unreadable, so any right to read it comes from the mount.
    if found.mode() & 0o400 == 0 {
        outcome?;
    }
    Ok(found.mode() & 0o7777 == mode && owner.has(&found))
}
