//! Keystores and truststores for Java, and their password.

use std::path::{Path, PathBuf};

use certwheel_core::Problem;
use certwheel_core::pki::pkcs12::{self, Protection, Truststore};
use certwheel_core::pki::{Cert, Pair};
use certwheel_core::text::{decode, refuse_nul};

use crate::cluster::secret::Secret;
use crate::cluster::{Cluster, Object};
use crate::os::files::{self, problem, read_apart, shown};

const DEFAULT_PASSWORD: &str = "changeit";
const DEFAULT_ALIAS: &str = "certificate";
const MAX_PASSWORD: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Pkcs12 {
    pub password: Password,
    /// Of the key's entry.
    pub alias: Option<String>,
    /// With the ciphers that old Java reads.
    pub is_legacy: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Password {
    Default,
    File(PathBuf),
    /// With the key in it.
    Secret(Object, String),
}

impl Pkcs12 {
    pub(super) fn keystore(&self, pair: &Pair, password: &str) -> Result<Vec<u8>, Problem> {
        let alias: &str = self.alias.as_deref().unwrap_or(DEFAULT_ALIAS);
        pkcs12::keystore(pair, alias, &self.protection(password))
    }

    pub(super) fn truststore(&self, roots: &[Cert], password: &str) -> Result<Vec<u8>, Problem> {
        Truststore::of(roots, &self.protection(password))?.encode()
    }

    fn protection(&self, password: &str) -> Protection {
        Protection {
            password: password.into(),
            is_legacy: self.is_legacy,
        }
    }
}

impl Password {
    pub(super) async fn read(&self, cluster: &Cluster) -> Result<String, Problem> {
        let (bytes, place): (Vec<u8>, String) = match self {
            Self::Default => return Ok(DEFAULT_PASSWORD.into()),
            Self::File(path) => {
                let read = |path: &Path| {
                    files::read(path, MAX_PASSWORD).map_err(|error| problem("read", path, &error))
                };
                (read_apart(path, read).await?, shown(path))
            }
            Self::Secret(object, key) => {
                let content: Secret = cluster.read_existing(object).await?;
                (
                    content.value(key).unwrap_or_default().to_vec(),
                    format!("key {key} of {object}"),
                )
            }
        };
        let text: String = decode(&bytes);
        refuse_nul(&text).map_err(|problem| problem.at(&place))?;
        let password: &str = text.trim();
        let is_plain: bool = password.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if password.is_empty() || bytes.len() > MAX_PASSWORD || !is_plain {
            let problem = Problem::new(
                "it holds no password that Java can use",
                "write one line of up to 1,024 printable ASCII characters",
            );
            return Err(problem.at(place));
        }
        Ok(password.into())
    }
}

/// A truststore for Java, with the default password.
pub fn java_truststore(roots: &[Cert]) -> Result<Vec<u8>, Problem> {
    let protection = Protection {
        password: DEFAULT_PASSWORD.into(),
        is_legacy: false,
    };
    Truststore::of(roots, &protection)?.encode()
}
