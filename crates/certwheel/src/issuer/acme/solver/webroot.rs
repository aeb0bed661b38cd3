//! http-01 by a file in a folder that the user's own server serves.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::pki::Name;

use super::{Challenge, Publisher, WELL_KNOWN};
use crate::os::files::{self, problem, read_apart};
use crate::settings::{Needs, Setting};

#[derive(Debug)]
enum Webroot {
    One(PathBuf),
    ByName(BTreeMap<String, PathBuf>),
}

pub fn read(setting: Setting<'_>) -> Option<Arc<dyn Publisher>> {
    if !setting.is_map() {
        return Some(Arc::new(Webroot::One(setting.path()?)));
    }
    let mut folders: BTreeMap<String, PathBuf> = BTreeMap::new();
    for entry in setting.entries() {
        let name: Name = entry.check(entry.key().parse())?;
        folders.insert(name.to_string(), entry.path()?);
    }
    Some(Arc::new(Webroot::ByName(folders)))
}

impl Webroot {
    fn folder(&self, name: &str) -> Result<&Path, Problem> {
        match self {
            Self::One(folder) => Ok(folder),
            Self::ByName(folders) => folders.get(name).map(PathBuf::as_path).ok_or_else(|| {
                Problem::new(format!("`webroot` has no folder for {name}"), "add one")
            }),
        }
    }
}

/// The token may come from a journal that someone else can write.
fn file_in(webroot: &Path, token: &str) -> PathBuf {
    let name = Path::new(token).file_name().unwrap_or_default();
    webroot.join(&WELL_KNOWN[1..]).join(name)
}

#[async_trait]
impl Publisher for Webroot {
    fn identity(&self) -> String {
        match self {
            Self::One(folder) => format!("webroot {}", folder.display()),
            Self::ByName(folders) => {
                let all = folders
                    .iter()
                    .map(|(name, it)| format!(" {name}={}", it.display()));
                format!("webroots{}", all.collect::<String>())
            }
        }
    }

    async fn add(&self, challenge: &Challenge) -> Result<(), Problem> {
        let Challenge {
            token,
            key_authorization,
            ..
        } = challenge.clone();
        let write = move |webroot: &Path| {
            // A mistyped one must not come into being.
            webroot
                .metadata()
                .map_err(|it| problem("use the webroot", webroot, &it))?;
            let path: PathBuf = file_in(webroot, &token);
            write(&path, &key_authorization)
                .map_err(|it| problem("write to the webroot", webroot, &it))
        };
        read_apart(self.folder(&challenge.name)?, write).await
    }

    async fn remove(&self, challenge: &Challenge) -> Result<(), Problem> {
        let token: String = challenge.token.clone();
        let remove = move |webroot: &Path| {
            let path: PathBuf = file_in(webroot, &token);
            match fs::remove_file(&path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    Err(problem("remove", &path, &error))
                }
                _ => Ok(()),
            }
        };
        read_apart(self.folder(&challenge.name)?, remove).await
    }

    fn needs(&self) -> Needs {
        Needs::running_here()
    }

    fn check_name(&self, name: &str) -> Result<(), Problem> {
        self.folder(name).map(drop)
    }
}

/// With no draft, which a kill would leave behind, and never through a link that is in its place.
fn write(path: &Path, text: &str) -> io::Result<()> {
    if files::read(path, text.len()).is_ok_and(|found| found == text.as_bytes()) {
        return Ok(());
    }
    files::create_folder(path.parent().unwrap_or(path), 0o755)?;
    fs::remove_file(path).ok();
    let mut file: File = File::create_new(path)?;
    files::set_mode(&file, 0o644)?;
    file.write_all(text.as_bytes())
}
