//! Reading what a store holds, from the place that its record names.

use std::path::{Path, PathBuf};

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Pair, PrivateKey, pem};
use certwheel_core::spec::Place;

use crate::cluster::secret::{self, Secret};
use crate::cluster::{Cluster, Object};
use crate::os::files::{read_unlocked, read_word};

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Chain,
    Roots,
}

/// The chain in a store, or the roots that it gives its clients.
pub async fn read(cluster: &Cluster, place: &Place, what: Content) -> Result<Vec<Cert>, Problem> {
    let password: Option<String> = password_of(place)?;
    let read_file = |path: &Path| read_unlocked(path, password.as_deref(), pem::certificates);
    match (place, what) {
        (
            Place::Files {
                dir, cert: name, ..
            },
            Content::Chain,
        )
        | (Place::Files { dir, ca: name, .. }, Content::Roots) => {
            read_file(&Path::new(dir).join(name))
        }
        (Place::Supplied { cert, .. }, Content::Chain) => read_file(Path::new(cert)),
        (Place::Supplied { ca, .. }, Content::Roots) => ca
            .as_ref()
            .map_or(Ok(Vec::new()), |ca| read_file(Path::new(ca))),
        (Place::Kubeconfig(_), _) => Ok(Vec::new()),
        (
            Place::Secret {
                namespace, name, ..
            },
            _,
        ) => {
            let object: Object = secret::object(namespace, name);
            let key: &str = match what {
                Content::Chain => "tls.crt",
                Content::Roots => "ca.crt",
            };
            let content: Secret = cluster.read_existing(&object).await?;
            pem::certificates(content.value(key).unwrap_or_default())
                .map_err(|problem| problem.at(format!("{object}: {key}")))
        }
    }
}

/// The key in a store, with its chain.
pub async fn read_pair(cluster: &Cluster, place: &Place) -> Result<Pair, Problem> {
    let (cert, key): (PathBuf, PathBuf) = match place {
        Place::Files { dir, cert, key, .. } => {
            let key: &str = key.as_deref().unwrap_or("tls.key");
            (Path::new(dir).join(cert), Path::new(dir).join(key))
        }
        Place::Supplied { cert, key, .. } => (cert.into(), key.as_ref().unwrap_or(cert).into()),
        Place::Secret {
            namespace, name, ..
        } => {
            let object = secret::object(namespace, name);
            let content: Secret = cluster.read_existing(&object).await?;
            let bytes = |key: &str| content.value(key).unwrap_or_default();
            let key: PrivateKey = pem::private_key(bytes("tls.key"))?;
            return Pair::assemble(key, &pem::certificates(bytes("tls.crt"))?);
        }
        Place::Kubeconfig(place) => {
            return Err(Problem::new(
                format!("{place} is a kubeconfig"),
                "use it as one",
            ));
        }
    };
    let password: Option<String> = password_of(place)?;
    let password: Option<&str> = password.as_deref();
    let read = || {
        let key: PrivateKey = read_unlocked(&key, password, pem::private_key)?;
        Pair::assemble(key, &read_unlocked(&cert, password, pem::certificates)?)
    };
    // The set may be swapped between the two files.
    read().or_else(|_| read())
}

fn password_of(place: &Place) -> Result<Option<String>, Problem> {
    let Place::Supplied { password_file, .. } = place else {
        return Ok(None);
    };
    password_file
        .as_deref()
        .map(Path::new)
        .map(read_word)
        .transpose()
}
