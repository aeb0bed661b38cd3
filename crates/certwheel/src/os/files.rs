//! File access that cannot hang the event loop, with errors that say what to do.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::pki::{pem, unlock};
use certwheel_core::text::printable;
use rustix::fs::OFlags;

const PATIENCE: Duration = Duration::from_secs(30);
/// On a folder, it gives the folder's group to whatever is made in it.
pub const SETGID: u32 = 0o2000;
const MAX_WORD: usize = 16 << 10;
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// Runs file work on another thread, since a dead network mount blocks for ever.
pub async fn blocking<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    /// A thread cannot be ended, so a path gets no second one while its first is stuck.
    static STUCK: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let silent = || {
        Problem::new(
            format!("{} gave no answer for 30s", shown(path)),
            "check its file system",
        )
    };
    if crate::lock::lock(&STUCK).contains(path) {
        return Err(silent());
    }
    let mut thread = tokio::task::spawn_blocking(work);
    if let Ok(outcome) = tokio::time::timeout(PATIENCE, &mut thread).await {
        return outcome.map_err(Problem::internal)?;
    }
    let stuck = path.to_owned();
    crate::lock::lock(&STUCK).insert(stuck.clone());
    tokio::spawn(async move {
        thread.await.ok();
        crate::lock::lock(&STUCK).remove(&stuck);
    });
    Err(silent())
}

/// As `read`, on another thread.
pub async fn read_apart<T: Send + 'static>(
    path: &Path,
    read: impl FnOnce(&Path) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let owned = path.to_owned();
    blocking(path, move || read(&owned)).await
}

/// Reads a regular file. It stops one byte past `limit`, so that the caller can refuse it.
pub fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    // Opening a named pipe would otherwise wait for a writer.
    let file = File::options()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open(path)?;
    match file.metadata()? {
        metadata if metadata.is_file() => read_up_to(file, limit),
        metadata if metadata.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// As [`read`], where a file that is not there counts as empty.
pub fn read_or_empty(path: &Path, limit: usize) -> Result<Vec<u8>, Problem> {
    match read(path, limit) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        other => other.map_err(|error| problem("read", path, &error)),
    }
}

pub fn read_up_to(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes: Vec<u8> = Vec::with_capacity(4096);
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a certificate or key file with `parse`, and names the file in any error.
pub fn read_pem<T>(path: &Path, parse: fn(&[u8]) -> Result<T, Problem>) -> Result<T, Problem> {
    read_unlocked(path, None, parse)
}

/// As [`read_pem`], for a file that may have a password.
pub fn read_unlocked<T>(
    path: &Path,
    password: Option<&str>,
    parse: fn(&[u8]) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let bytes = read(path, pem::MAX_BYTES).map_err(|error| problem("read", path, &error))?;
    let parsed = unlock(&bytes, password).and_then(|plain| parse(&plain));
    parsed.map_err(|problem| problem.at(shown(path)))
}

/// A password or a token, without the white space round it.
pub fn read_word(path: &Path) -> Result<String, Problem> {
    let bytes = read(path, MAX_WORD).map_err(|error| problem("read", path, &error))?;
    let word = certwheel_core::text::decode(&bytes).trim().to_owned();
    certwheel_core::text::refuse_nul(&word).map_err(|problem| problem.at(shown(path)))?;
    let refusal = || {
        Problem::new(
            "it is empty, or larger than 16 KiB",
            "put only the password or token in it",
        )
        .at(shown(path))
    };
    (!word.is_empty() && bytes.len() <= MAX_WORD)
        .then_some(word)
        .ok_or_else(refusal)
}

pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

/// Makes a folder with `mode` and its parents with 0755, whatever the umask.
pub fn create_folder(path: &Path, mode: u32) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    parent.map_or(Ok(()), |parent| create_folder(parent, 0o755))?;
    match DirBuilder::new().mode(mode).create(path) {
        Ok(()) => {
            // A umask may have left it unreadable, so it is not opened.
            let mode: u32 = mode | (fs::metadata(path)?.mode() & SETGID);
            unless_mount_decides(fs::set_permissions(path, Permissions::from_mode(mode)))?;
        }
        Err(_) if path.is_dir() => {}
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            return Err(ErrorKind::NotADirectory.into());
        }
        Err(error) => return Err(error),
    }
    parent
        .and_then(|parent| File::open(parent).ok())
        .map_or(Ok(()), |parent| parent.sync_all())
}

/// In one rename. A file that is there keeps its owner and mode, and a new one gets `mode`.
pub fn replace(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> io::Result<()> {
    // Hidden and without the usual ending, so that nothing takes it for a bundle.
    let mut draft = tempfile::Builder::new()
        .prefix(".certwheel-")
        .tempfile_in(path.parent().unwrap_or(path))
        .map_err(without_path)?;
    let before = fs::metadata(path).ok();
    if let Some(before) = &before {
        fchown(draft.as_file(), Some(before.uid()), Some(before.gid())).ok();
    }
    set_mode(
        draft.as_file(),
        before.map_or(mode, |before| before.mode() & 0o777),
    )?;
    draft.as_file_mut().write_all(content.as_ref())?;
    draft.as_file().sync_all()?;
    draft
        .persist(path)
        .map(drop)
        .map_err(|failure| failure.error)
}

pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

/// For a folder that was just made. It keeps the setgid bit that it has inherited.
pub fn set_folder_mode(folder: &File, mode: u32) -> io::Result<()> {
    let inherited: u32 = folder.metadata()?.mode() & SETGID;
    unless_mount_decides(set_mode(folder, mode | inherited))
}

/// To its maker, only a file system with no modes refuses to set one.
fn unless_mount_decides(outcome: io::Result<()>) -> io::Result<()> {
    match outcome.as_ref().map_err(io::Error::kind) {
        Err(ErrorKind::PermissionDenied | ErrorKind::Unsupported) => Ok(()),
        _ => outcome,
    }
}

/// Takes an exclusive lock, which the kernel frees if this process dies.
pub fn lock(file: &File) -> io::Result<()> {
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_PATIENCE => {
                return Err(ErrorKind::WouldBlock.into());
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

/// One spelling for a path, whether or not it exists yet: symlinks in the part that does are followed.
pub fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)
        .unwrap_or_else(|_| path.into())
        .components()
    {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    resolved
}

pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// tempfile names its random draft in failures, which would make each repeat look like a new fault.
pub fn without_path(error: io::Error) -> io::Error {
    error.kind().into()
}

pub fn problem(verb: &str, path: &Path, error: &io::Error) -> Problem {
    if let Some(known) = error
        .get_ref()
        .and_then(|inner| inner.downcast_ref::<Problem>())
    {
        return known.clone().at(format!("cannot {verb} {}", shown(path)));
    }
    let text = error.to_string();
    let (cause, fix): (&str, String) = match error.kind() {
        ErrorKind::NotFound => ("it does not exist", "check the path".into()),
        ErrorKind::PermissionDenied => (
            "permission denied",
            format!(
                "give user {} access to it",
                rustix::process::geteuid().as_raw()
            ),
        ),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => (
            "no space is left",
            "free some space on its file system".into(),
        ),
        ErrorKind::ReadOnlyFilesystem => {
            ("the file system is read-only", "mount it writable".into())
        }
        ErrorKind::NotADirectory => (
            "a part of the path is not a folder",
            "move that file away".into(),
        ),
        ErrorKind::IsADirectory => ("it is a folder", "give the path of a file".into()),
        ErrorKind::ResourceBusy => (
            "it is a mount point",
            "mount the folder that holds it instead".into(),
        ),
        ErrorKind::WouldBlock => (
            "another process holds its lock",
            "check for a stopped certwheel".into(),
        ),
        _ => (
            text.split(" (os error").next().unwrap_or(&text),
            "check the path and its file system".into(),
        ),
    };
    Problem::new(format!("cannot {verb} {}: {cause}", shown(path)), fix)
}
