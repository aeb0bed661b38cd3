//! Something that a source reads anew at each use: a password, a token or roots.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Fingerprint, pem};
use certwheel_core::text::decode;

use super::common::secret_key;
use super::{Fields, Needs, Setting};
use crate::cluster::secret::Secret;
use crate::cluster::{Cached, Object};
use crate::net;
use crate::os::files::{problem, read_apart, read_pem, read_word};

#[derive(Clone)]
pub enum Input {
    File(PathBuf),
    /// With the key in it.
    Secret(Arc<Cached>, String),
    Text(String),
}

impl Input {
    /// From `NAMEFile` or `NAMESecret`, of which one must be there.
    pub fn credential(fields: &Fields<'_>, name: &str) -> Option<Self> {
        let in_secret: String = format!("{name}Secret");
        let in_file: String = format!("{name}File");
        let Some(setting) = fields.get(&in_secret) else {
            if fields.whole.is_on_authority() {
                return fields.require(&in_secret, "{name: my-secret}").and(None);
            }
            return fields.require(&in_file, name)?.path().map(Self::File);
        };
        fields.forbid(&[&in_file], &format!("`{in_secret}` is given too"));
        let (object, key) = secret_key(setting, name)?;
        Some(Self::Secret(setting.secret(object), key))
    }

    pub fn roots(setting: Setting<'_>) -> Option<Self> {
        if !setting.is_on_authority() {
            return setting.path().map(Self::File);
        }
        let text: &str = setting.text()?;
        setting.check(pem::certificates(text.as_bytes()))?;
        Some(Self::Text(text.into()))
    }

    pub fn needs(&self) -> Needs {
        match self {
            Self::File(path) => Needs::reading(vec![path.clone()]),
            Self::Secret(secret, _) => Needs::rights(secret.object.rights(&["get"])),
            Self::Text(_) => Needs::default(),
        }
    }

    /// A password or a token, without the white space round it.
    pub async fn word(&self) -> Result<String, Problem> {
        match self {
            Self::File(path) => read_apart(path, read_word).await,
            Self::Secret(secret, key) => Ok(decode(&value(secret, key).await?).trim().into()),
            Self::Text(text) => Ok(text.trim().into()),
        }
    }

    pub async fn certificates(&self) -> Result<Vec<Cert>, Problem> {
        match self {
            Self::File(path) => read_apart(path, |path| read_pem(path, pem::certificates)).await,
            Self::Secret(secret, key) => pem::certificates(&value(secret, key).await?),
            Self::Text(text) => pem::certificates(text.as_bytes()),
        }
    }

    /// The roots for a server's own address.
    pub async fn roots_or_system(given: Option<&Self>) -> Result<Arc<[Cert]>, Problem> {
        match given {
            Some(roots) => Ok(roots.certificates().await?.into()),
            None => Ok(net::system_roots()),
        }
    }

    /// As [`Self::certificates`], where one of them must be a root.
    pub async fn root_certificates(&self) -> Result<Vec<Cert>, Problem> {
        let roots: Vec<Cert> = self.certificates().await?;
        if roots.iter().any(Cert::is_self_signed) {
            return Ok(roots);
        }
        Err(Problem::new(
            "`roots` holds only intermediates, and most clients need a root",
            "give the self-signed certificate at the top of the chain",
        ))
    }

    /// Where it is read from. Stored state is named by it, so it must never change.
    pub fn name(&self) -> String {
        match self {
            Self::File(path) => path.to_string_lossy().into(),
            Self::Secret(secret, key) => {
                format!("{}/{}/{key}", secret.object.namespace, secret.object.name)
            }
            Self::Text(_) => String::new(),
        }
    }

    /// Differs after it was written anew, and says nothing of its content.
    pub async fn revision(&self) -> Option<Fingerprint> {
        let revision: String = match self {
            Self::File(path) => read_apart(path, time_of_change).await.ok()?,
            Self::Secret(secret, _) => secret.get().await.ok()??.metadata.resource_version.clone(),
            Self::Text(_) => return None,
        };
        Some(Fingerprint::of(revision.as_bytes()))
    }
}

impl PartialEq for Input {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(own), Self::File(other)) => own == other,
            (Self::Secret(own, key), Self::Secret(other, other_key)) => {
                Arc::ptr_eq(own, other) && key == other_key
            }
            (Self::Text(own), Self::Text(other)) => own == other,
            _ => false,
        }
    }
}

fn time_of_change(path: &Path) -> Result<String, Problem> {
    let found = path
        .metadata()
        .map_err(|error| problem("read", path, &error))?;
    Ok(format!("{}.{}", found.ctime(), found.ctime_nsec()))
}

/// A Secret that no watch follows may have changed, so it is read afresh.
async fn value(cached: &Cached, key: &str) -> Result<Vec<u8>, Problem> {
    let secret: &Object = &cached.object;
    let content: Arc<Secret> = cached.afresh().await?.ok_or_else(|| secret.missing())?;
    let bytes: Option<&[u8]> = content.value(key).filter(|bytes| !bytes.is_empty());
    bytes.map(Vec::from).ok_or_else(|| {
        Problem::new(
            format!("{secret} has no key {key}"),
            "add it, or name another `key`",
        )
    })
}
