//! Swapping the files of a folder together, the way the kubelet does.
//!
//! Each visible name is a link to `..data/NAME`, and `..data` is a link to the folder of one
//! generation. One rename of `..data` changes them all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};
use rustix::fs::{Mode, OFlags};

use super::spares;
use crate::os::files::{create_folder, names_in, set_mode};
use crate::os::users::Owner;

pub const DATA: &str = "..data";
pub const LOCK: &str = "..lock";
const NEXT_LINK: &str = "..link";
const GENERATION: &str = "..set-";
const REPLACED: &str = "..replaced-";
/// Besides the first. A rival that keeps writing must not fill the disk.
const KEPT_REPLACED: usize = 9;
/// How long an outdated generation stays for a reader that is in the middle of it.
const LINGER: Duration = Duration::from_secs(10);

pub struct Entry<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
    pub mode: u32,
}

pub fn is_linked(folder: &Path, name: &str) -> bool {
    fs::read_link(folder.join(name)).is_ok_and(|target| target == Path::new(DATA).join(name))
}

/// The name of the present generation, if `..data` is as it should be.
pub fn generation(folder: &Path) -> Option<String> {
    fs::read_link(folder.join(DATA))
        .ok()?
        .to_str()
        .filter(|name| name.starts_with(GENERATION))
        .map(str::to_owned)
}

/// Puts `entries` in place. Names that start with a dot get no visible link. With `keep_old` off,
/// earlier generations go at once, since their keys may be more open than is now asked.
pub fn swap(folder: &Path, entries: &[Entry<'_>], owner: Owner, keep_old: bool) -> io::Result<()> {
    let visible: Vec<&str> = entries
        .iter()
        .map(|entry| entry.name)
        .filter(|name| !name.starts_with('.'))
        .collect();
    let previous = generation(folder);
    let next: String = unique_name(GENERATION);
    let placed = write_generation(&folder.join(&next), entries, owner).and_then(|()| {
        set_strangers_aside(folder, &visible)?;
        // New links dangle until the swap, so a first set also appears all at once.
        visible
            .iter()
            .filter(|name| !is_linked(folder, name))
            .try_for_each(|name| link(folder, name, &Path::new(DATA).join(name)))?;
        link(folder, DATA, Path::new(&next))
    });
    if let Err(error) = placed {
        fs::remove_dir_all(folder.join(&next)).ok();
        return Err(error);
    }
    File::open(folder)?.sync_all()?;
    let mut names = names_in(folder)?;
    names.sort();
    // The first holds what the user had there.
    for name in names
        .iter()
        .filter(|name| name.starts_with(REPLACED))
        .skip(1)
        .collect::<Vec<_>>()
        .iter()
        .rev()
        .skip(KEPT_REPLACED)
    {
        fs::remove_dir_all(folder.join(name)).ok();
    }
    for name in names {
        let path = folder.join(&name);
        let is_young = || {
            path.metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age < LINGER))
        };
        if name.starts_with(GENERATION)
            && name != next
            && !(keep_old && (previous.as_ref() == Some(&name) || is_young()))
        {
            fs::remove_dir_all(path).ok();
        } else if name.starts_with(GENERATION) && name != next {
            // No application reads it, and it holds a still older key.
            fs::remove_file(path.join(spares::NAME)).ok();
        } else if !visible.contains(&name.as_str()) && is_linked(folder, &name) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// Writes through one handle, so that whoever owns the folder cannot send the files elsewhere.
fn write_generation(path: &Path, entries: &[Entry<'_>], owner: Owner) -> io::Result<()> {
    rustix::fs::mkdir(path, Mode::RWXU)?;
    let folder = File::from(rustix::fs::open(
        path,
        OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )?);
    set_mode(&folder, 0o755)?;
    let mut written: Vec<File> = Vec::new();
    for entry in entries {
        let mut file = File::from(rustix::fs::openat(
            &folder,
            entry.name,
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            Mode::empty(),
        )?);
        if owner != Owner::default() {
            fchown(&file, owner.user, owner.group).map_err(|_| {
                io::Error::other(
                    Problem::new(
                        "this user may not give files to the owner asked for",
                        "run as root, or leave the owner out",
                    )
                    .of_kind(ProblemKind::MayNotGiveFiles),
                )
            })?;
        }
        set_mode(&file, entry.mode)?;
        file.write_all(entry.bytes)?;
        written.push(file);
    }
    // Whoever owns the store must be able to remove it later.
    if let Some(Ok(store)) = path.parent().map(Path::metadata) {
        fchown(&folder, Some(store.uid()), None).ok();
    }
    written.iter().chain([&folder]).try_for_each(File::sync_all)
}

/// Keeps whatever else has taken our names. It becomes a generation first, so that a reader sees
/// the old files until the swap, and never a mix.
fn set_strangers_aside(folder: &Path, visible: &[&str]) -> io::Result<()> {
    let kind = |name: &str| {
        folder
            .join(name)
            .symlink_metadata()
            .ok()
            .map(|metadata| metadata.file_type())
    };
    let has_foreign_data = kind(DATA).is_some_and(|kind| !kind.is_symlink());
    if !has_foreign_data
        && visible
            .iter()
            .all(|name| kind(name).is_none() || is_linked(folder, name))
    {
        return Ok(());
    }
    let name = unique_name(REPLACED);
    let aside: PathBuf = folder.join(&name);
    create_folder(&aside, 0o755)?;
    for name in visible {
        let from: PathBuf = folder.join(name);
        let to: PathBuf = aside.join(name);
        match (kind(name), from.canonicalize()) {
            (None, _) => {}
            (Some(kind), Ok(target)) if kind.is_symlink() => symlink(target, to)?,
            (Some(kind), _) if kind.is_file() && fs::hard_link(&from, &to).is_ok() => {}
            (Some(_), _) => fs::rename(from, to)?,
        }
    }
    if has_foreign_data {
        fs::rename(folder.join(DATA), aside.join(DATA))?;
    }
    link(folder, DATA, Path::new(&name))
}

fn link(folder: &Path, name: &str, target: &Path) -> io::Result<()> {
    let draft = folder.join(NEXT_LINK);
    fs::remove_file(&draft)
        .or_else(|_| fs::remove_dir_all(&draft))
        .ok();
    symlink(target, &draft)?;
    fs::rename(draft, folder.join(name))
}

fn unique_name(prefix: &str) -> String {
    format!("{prefix}{}", Timestamp::now().strftime("%Y%m%dT%H%M%S.%N"))
}
