//! A backend in a folder, which several processes may share.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::spec::About;
use tokio::sync::Mutex;

use super::attendance::{self, Attendance};
use super::{
    CA_DOCUMENT, DocumentVisitor, Keeper, Pulse, Revision, StateBackend, Wanted, mark, pulse_file,
};
use crate::os::files::{self, blocking, problem};
use crate::os::{systemd, users};

const DRAFT_PREFIX: &str = ".draft-";
const SIGNED_LOG: &str = "signed.log";
const ANSWER_STANDS: Duration = Duration::from_secs(1);
const MAX_DOCUMENT: usize = 8 << 20;
/// So that a gate never holds all records in memory.
const READ_AT_ONCE: usize = 128;

pub struct Folder {
    path: Arc<Path>,
    attendance: Mutex<Option<(Instant, Arc<Attendance>)>>,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            attendance: Mutex::default(),
        }
    }

    /// `$STATE_DIRECTORY` as systemd sets it, or else the XDG state folder or the package's.
    pub fn default_path() -> Result<PathBuf, Problem> {
        let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
        variable("STATE_DIRECTORY")
            .and_then(|list| std::env::split_paths(&list).next())
            .or_else(|| {
                variable("XDG_STATE_HOME")
                    .map(PathBuf::from)
                    .filter(|base| base.is_absolute())
                    .map(|base| base.join("certwheel"))
            })
            .or_else(|| {
                let own: Option<PathBuf> =
                    users::home().map(|it| it.join(".local/state/certwheel"));
                match own {
                    // It may hold a CA from before the package came.
                    Some(own) if own.exists() => Some(own),
                    own => systemd::packaged_state().or(own),
                }
            })
            .ok_or_else(|| {
                Problem::new(
                    "there is no home folder to keep the state in",
                    "give one with --state",
                )
            })
    }

    /// Makes the folder if need be, and removes what killed writers left.
    pub fn prepare(path: &Path) -> Result<(), Problem> {
        files::create_folder(path, 0o700).map_err(|error| {
            let Problem { cause, fix, .. } = problem("create the state folder", path, &error);
            Problem::new(cause, format!("{fix}, or choose another with --state"))
        })?;
        sweep(path);
        Ok(())
    }
}

#[async_trait]
impl StateBackend for Folder {
    fn place(&self, name: &str) -> String {
        files::shown(&self.path.join(name))
    }

    fn is_alive(&self, owner: &str) -> Option<bool> {
        Some(super::presence::is_alive(&self.path, owner))
    }

    fn is_own(&self) -> bool {
        let user: u32 = rustix::process::geteuid().as_raw();
        let is_closed =
            |found: fs::Metadata| [0, user].contains(&found.uid()) && found.mode() & 0o022 == 0;
        fs::metadata(&self.path).is_ok_and(is_closed)
    }

    fn has_members(&self) -> bool {
        true
    }

    async fn keeper(&self, id: &str, about: &About) -> Keeper {
        pulse_file::keeper(&self.path, &about.owner, id)
    }

    async fn pulse(&self, owner: &str, pulse: Pulse) -> Result<(), Problem> {
        let owner: String = owner.into();
        let write = move |state: &Path| {
            pulse_file::pulse(state, &owner, &pulse).map_err(|it| problem("write to", state, &it))
        };
        files::read_apart(&self.path, write).await
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        let path = self.path.join(name);
        blocking(&self.path, move || read(&path)).await
    }

    async fn swap(
        &self,
        name: &str,
        expected: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        let folder = self.path.clone();
        let path: PathBuf = self.path.join(name);
        let expected: Option<Revision> = expected.copied();
        let write = move || {
            swap(&folder, &path, expected, bytes.as_deref())
                .map_err(|error| problem("write", &path, &error))
        };
        blocking(&self.path, write).await
    }

    fn has_hosts(&self) -> bool {
        true
    }

    /// A command asks for each certificate, so one answer stands for a moment.
    async fn attendance(&self) -> Arc<Attendance> {
        let mut last = self.attendance.lock().await;
        if let Some((_, known)) = last.as_ref().filter(|(at, _)| at.elapsed() < ANSWER_STANDS) {
            return known.clone();
        }
        let asked: Arc<Attendance> = Arc::new(attendance::ask(&self.path).await);
        *last = Some((Instant::now(), asked.clone()));
        asked
    }

    async fn make_mark(&self) -> Result<Option<String>, Problem> {
        files::read_apart(&self.path, mark::make).await.map(Some)
    }

    async fn has_mark(&self, name: &str) -> Result<bool, Problem> {
        let name: String = name.into();
        files::read_apart(&self.path, move |state| mark::is_there(state, &name)).await
    }

    async fn remove_mark(&self, name: &str) {
        mark::remove(&self.path, name);
    }

    async fn log_signed(&self, line: String) -> Result<(), Problem> {
        let append = move |state: &Path| {
            append(state, &line).map_err(|error| problem("write", &state.join(SIGNED_LOG), &error))
        };
        files::read_apart(&self.path, append).await
    }

    async fn each_document(
        &self,
        is_wanted: Wanted,
        visit: DocumentVisitor<'_>,
    ) -> Result<(), Problem> {
        let list = move |folder: &Path| documents(folder, is_wanted);
        let mut names: Vec<String> = files::read_apart(&self.path, list).await?;
        for hidden in names.extract_if(.., |name| name.starts_with('.')) {
            visit(&hidden, Ok(Vec::new()));
        }
        for batch in names.chunks(READ_AT_ONCE) {
            let paths: Vec<PathBuf> = batch.iter().map(|name| self.path.join(name)).collect();
            let read_all = move || Ok(paths.iter().map(|path| read(path)).collect());
            let contents: Vec<Result<Option<Vec<u8>>, Problem>> =
                blocking(&self.path, read_all).await?;
            for (name, content) in batch.iter().zip(contents) {
                if let Some(bytes) = content.transpose() {
                    visit(name, bytes);
                }
            }
        }
        Ok(())
    }
}

/// It is opened for each line, so that it can be rotated by renaming it.
fn append(folder: &Path, line: &str) -> io::Result<()> {
    let mut log: File = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(folder.join(SIGNED_LOG))?;
    give_to_owner(folder, &log);
    log.write_all(format!("{line}\n").as_bytes())?;
    log.sync_data()
}

fn documents(folder: &Path, is_wanted: Wanted) -> Result<Vec<String>, Problem> {
    let mut names: Vec<String> = match files::names_in(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        other => other.map_err(|error| unreadable("list", folder, &error))?,
    };
    names.retain(|name| is_wanted(name));
    names.sort_unstable();
    Ok(names)
}

fn read(path: &Path) -> Result<Option<Vec<u8>>, Problem> {
    match files::read(path, MAX_DOCUMENT) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other
            .map(Some)
            .map_err(|error| unreadable("read", path, &error)),
    }
}

/// The lock is on the document itself and spans no slow step, so a stopped writer holds up little.
fn swap(
    folder: &Path,
    path: &Path,
    expected: Option<Revision>,
    bytes: Option<&[u8]>,
) -> io::Result<bool> {
    let draft = bytes.map(|bytes| write_draft(folder, bytes)).transpose()?;
    let outcome = match (expected, draft) {
        (None, None) => Ok(true),
        (None, Some(draft)) => draft
            .persist_noclobber(path)
            .map(|_| true)
            .map_err(|failure| failure.error),
        (Some(expected), draft) => {
            File::options()
                .read(true)
                .write(true)
                .open(path)
                .and_then(|present| {
                    files::lock(&present)?;
                    let mut content: Vec<u8> = Vec::new();
                    (&present)
                        .take(MAX_DOCUMENT as u64 + 1)
                        .read_to_end(&mut content)?;
                    if present.metadata()?.ino() != fs::metadata(path)?.ino()
                        || Revision::of(&content) != expected
                    {
                        return Ok(false);
                    }
                    draft.map_or_else(
                        || fs::remove_file(path),
                        |draft| {
                            draft
                                .persist(path)
                                .map(drop)
                                .map_err(|failure| failure.error)
                        },
                    )?;
                    Ok(true)
                })
        }
    };
    match outcome {
        Ok(true) => File::open(folder)?.sync_all()?,
        Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) => {
            return Ok(false);
        }
        other => return other,
    }
    if path.ends_with(CA_DOCUMENT) {
        sweep(folder);
    }
    Ok(true)
}

fn write_draft(folder: &Path, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    files::create_folder(folder, 0o700)?;
    let mut draft = tempfile::Builder::new()
        .prefix(DRAFT_PREFIX)
        .tempfile_in(folder)
        .map_err(files::without_path)?;
    draft.as_file().try_lock().ok();
    files::set_mode(draft.as_file(), 0o600)?;
    give_to_owner(folder, draft.as_file());
    draft.as_file_mut().write_all(bytes)?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

/// So that `sudo certwheel renew` does not lock the service's own user out.
pub(super) fn give_to_owner(folder: &Path, file: &File) {
    if let (true, Ok(owner)) = (rustix::process::geteuid().is_root(), fs::metadata(folder)) {
        fchown(file, Some(owner.uid()), Some(owner.gid())).ok();
    }
}

/// A draft whose writer died may hold a CA key that has since been destroyed.
fn sweep(folder: &Path) {
    for name in files::names_in(folder)
        .unwrap_or_default()
        .iter()
        .filter(|name| name.starts_with(DRAFT_PREFIX))
    {
        let path = folder.join(name);
        if File::open(&path).is_ok_and(|draft| draft.try_lock().is_ok()) {
            fs::remove_file(path).ok();
        }
    }
}

/// It holds keys, so opening it to more users is no cure.
fn unreadable(verb: &str, path: &Path, error: &io::Error) -> Problem {
    let mut problem: Problem = problem(verb, path, error);
    if error.kind() == io::ErrorKind::PermissionDenied {
        problem.fix = "run this as the state folder's owner, such as with sudo".into();
    }
    problem
}
