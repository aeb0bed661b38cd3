//! Trust `file`: a bundle that clients read.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Trusted, Written};
use certwheel_core::pki::{Cert, Fingerprint, pem};

use super::bundle::Bundle;
use super::container::Container;
use crate::engine::Trust;
use crate::os::files::{self, blocking, problem, read_word, shown};
use crate::settings::{Environment, Fields, Kind, Needs, Output, Setting, TrustSettings};

pub const KIND: Kind<dyn TrustSettings> = Kind::new("file", read_settings);

#[derive(Clone)]
pub struct TrustFile {
    pub path: PathBuf,
    /// Of a PKCS#12 truststore.
    pub password: Option<PathBuf>,
}

enum Content {
    Pem(Bundle),
    Other(Container),
}

fn read_settings(setting: Setting<'_>) -> Option<Arc<dyn TrustSettings>> {
    let fields: Fields<'_> = setting.fields(&["path", "passwordFile"]);
    Some(Arc::new(TrustFile {
        password: fields.get("passwordFile").and_then(Setting::path),
        path: fields.require("path", "clients/ca.crt")?.path()?,
    }))
}

impl TrustSettings for TrustFile {
    fn needs(&self) -> Needs {
        Needs {
            writes: vec![Output::File(self.path.clone())],
            ..Needs::reading(self.password.iter().cloned().collect())
        }
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Box<dyn Trust> {
        Box::new(Self::clone(&self))
    }
}

#[async_trait]
impl Trust for TrustFile {
    async fn observe(&self) -> Result<Trusted, Problem> {
        let file: Self = self.clone();
        let observe = move || {
            Ok(Trusted::shared(match file.read(&file.path)? {
                Content::Pem(bundle) => bundle.roots(),
                Content::Other(container) => container.roots(),
            }))
        };
        blocking(&self.path, observe).await
    }

    async fn change(&self, add: &[Cert], drop: &[Fingerprint]) -> Result<Written, Problem> {
        let file: Self = self.clone();
        let add: Vec<Cert> = add.to_vec();
        let drop: Vec<Fingerprint> = drop.to_vec();
        blocking(&self.path, move || file.write(&add, &drop)).await
    }
}

impl TrustFile {
    fn read(&self, path: &Path) -> Result<Content, Problem> {
        let bytes: Vec<u8> = files::read_or_empty(path, pem::MAX_BYTES)?;
        let password: Option<String> = self.password.as_deref().map(read_word).transpose()?;
        let parse = || match Container::parse(&bytes, password.as_deref())? {
            Some(container) => Ok(Content::Other(container)),
            None => Bundle::parse(&bytes).map(Content::Pem),
        };
        parse().map_err(|problem: Problem| problem.at(shown(path)))
    }

    fn write(&self, add: &[Cert], drop: &[Fingerprint]) -> Result<Written, Problem> {
        let path: PathBuf = files::resolve(&self.path);
        let cannot_write = |error: io::Error| problem("write", &path, &error);
        let folder: &Path = path.parent().unwrap_or(&path);
        let lock: File = files::create_folder(folder, 0o755)
            .and_then(|()| File::open(folder))
            .map_err(cannot_write)?;
        files::lock(&lock).map_err(cannot_write)?;
        let changed: Vec<u8> = match self.read(&path)? {
            Content::Pem(bundle) => bundle.changed(add, drop).into(),
            Content::Other(container) => container.changed(add, drop)?,
        };
        files::replace(&path, changed, 0o644)
            .and_then(|()| lock.sync_all())
            .map_err(cannot_write)?;
        Ok(Written::Yes)
    }
}
