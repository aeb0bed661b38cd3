//! Trust `file`: a PEM bundle that clients read.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Trusted, Written};
use certwheel_core::pki::{Cert, Fingerprint, pem};

use super::bundle::Bundle;
use crate::engine::Trust;
use crate::os::files::{self, blocking, problem, shown};
use crate::settings::{Environment, Kind, Needs, Output, Setting, TrustSettings};

pub const KIND: Kind<dyn TrustSettings> = Kind::new("file", read_settings);

pub struct TrustFile(pub PathBuf);

fn read_settings(setting: Setting<'_>) -> Option<Arc<dyn TrustSettings>> {
    let path: PathBuf = setting
        .fields(&["path"])
        .require("path", "clients/ca.crt")?
        .path()?;
    Some(Arc::new(TrustFile(path)))
}

impl TrustSettings for TrustFile {
    fn needs(&self) -> Needs {
        Needs {
            writes: vec![Output::File(self.0.clone())],
            ..Needs::default()
        }
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Box<dyn Trust> {
        Box::new(Self(self.0.clone()))
    }
}

#[async_trait]
impl Trust for TrustFile {
    async fn observe(&self) -> Result<Trusted, Problem> {
        let path = self.0.clone();
        blocking(&self.0, move || Ok(Trusted::shared(read(&path)?.roots()))).await
    }

    async fn change(&self, add: &[Cert], drop: &[Fingerprint]) -> Result<Written, Problem> {
        let path = self.0.clone();
        let add: Vec<Cert> = add.to_vec();
        let drop = drop.to_vec();
        let change = move || {
            let path = files::resolve(&path);
            let cannot_write = |error: io::Error| problem("write", &path, &error);
            let folder = path.parent().unwrap_or(&path);
            let lock = files::create_folder(folder, 0o755)
                .and_then(|()| File::open(folder))
                .map_err(cannot_write)?;
            files::lock(&lock).map_err(cannot_write)?;
            files::replace(&path, &read(&path)?.changed(&add, &drop), 0o644)
                .and_then(|()| lock.sync_all())
                .map_err(cannot_write)?;
            Ok(Written::Yes)
        };
        blocking(&self.0, change).await
    }
}

fn read(path: &Path) -> Result<Bundle, Problem> {
    let bytes = match files::read(path, pem::MAX_BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        other => other.map_err(|error| problem("read", path, &error))?,
    };
    Bundle::parse(&bytes).map_err(|problem| problem.at(shown(path)))
}
