//! Telling a state folder from a copy of it: an empty file, known by the time of its last change.
//! No tool can set that time, so no backup brings it back.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use certwheel_core::Problem;

use crate::os::files::{self, problem};

const PREFIX: &str = ".mark-";

pub(super) fn make(state: &Path) -> Result<String, Problem> {
    let make = || -> io::Result<String> {
        files::create_folder(state, 0o700)?;
        let draft = tempfile::Builder::new().prefix(PREFIX).tempfile_in(state);
        let (file, path): (File, PathBuf) = draft.map_err(files::without_path)?.keep()?;
        super::folder::give_to_owner(state, &file);
        file.sync_all()?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(describe(&name, &file.metadata()?))
    };
    make().map_err(|error| problem("write to", state, &error))
}

pub(super) fn is_there(state: &Path, mark: &str) -> Result<bool, Problem> {
    let Some(name) = file_name(mark) else {
        return Ok(false);
    };
    match fs::symlink_metadata(state.join(name)) {
        Ok(found) => Ok(describe(name, &found) == mark),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(problem("read", state, &error)),
    }
}

pub(super) fn remove(state: &Path, mark: &str) {
    if let Some(name) = file_name(mark) {
        fs::remove_file(state.join(name)).ok();
    }
}

fn describe(name: &str, file: &Metadata) -> String {
    format!("{name} {}.{}", file.ctime(), file.ctime_nsec())
}

fn file_name(mark: &str) -> Option<&str> {
    let (name, _) = mark.split_once(' ')?;
    (name.starts_with(PREFIX) && !name.contains('/')).then_some(name)
}
