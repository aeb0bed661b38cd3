//! A kubeconfig that certwheel rotates, and where it is kept.

mod credential;
mod document;

use std::fmt;
use std::path::{Path, PathBuf};

use certwheel_core::Problem;

pub use self::credential::Credential;
pub use self::document::Document;
use super::secret::Secret;
use super::{Cluster, Object, WithJson};
use crate::os::files::{read_apart, read_or_empty, shown};

/// In a Secret.
pub const KEY: &str = "kubeconfig";
const MAX_BYTES: usize = 4 << 20;
pub(super) const PATHS: [&str; 4] = [
    "certificate-authority",
    "client-certificate",
    "client-key",
    "tokenFile",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    File(PathBuf),
    Secret(Object),
}

impl Location {
    /// With the Secret, if it is in one. `None` if it is missing or empty.
    pub async fn read(
        &self,
        cluster: &Cluster,
        context: Option<&str>,
    ) -> Result<(Option<Document>, Option<WithJson<Secret>>), Problem> {
        let (bytes, content) = match self {
            Self::Secret(object) => {
                let secret: Option<WithJson<Secret>> = cluster.read(object).await?;
                match secret {
                    Some(secret) => (secret.value(KEY).unwrap_or_default().to_vec(), Some(secret)),
                    None => (Vec::new(), None),
                }
            }
            Self::File(path) => {
                let read = |path: &Path| read_or_empty(path, MAX_BYTES);
                (read_apart(path, read).await?, None)
            }
        };
        Ok((
            Document::parse(self, &bytes, context).map_err(|problem| problem.at(self))?,
            content,
        ))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => f.write_str(&shown(path)),
            Self::Secret(object) => object.fmt(f),
        }
    }
}
