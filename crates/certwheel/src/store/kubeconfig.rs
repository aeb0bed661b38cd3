//! Store `kubeconfig`: the client certificate of one context, in a file or a Secret.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Publication, StoreState, Written};
use certwheel_core::pki::{Fingerprint, Pair};
use certwheel_core::spec::Place;
use certwheel_core::text::{decode, quote};

use crate::cluster::kubeconfig::{Credential, Document, KEY, Location};
use crate::cluster::secret::{self, Secret};
use crate::cluster::{Cluster, WithJson};
use crate::engine::Store;
use crate::os::files::{self, blocking, problem};
use crate::settings::{Environment, Kind, Needs, Output, StoreSettings};

const GARDENER_OPERATION: &str = "gardener.cloud/operation";
/// A lock this old was left by a writer that died.
const STALE_LOCK: Duration = Duration::from_secs(10);

/// Source `csr` reads its keys, since the two share the credential.
pub const KIND: Kind<dyn StoreSettings> = Kind::new("kubeconfig", |setting| {
    setting.refuse(
        "it must be the only store, and needs source `csr`",
        "write `source: {csr: {}}`",
    )
});

impl StoreSettings for Credential {
    fn needs(&self) -> Needs {
        let mut needs: Needs = Needs::rights(self.rights());
        if let Location::Secret(secret) = &self.location {
            needs.writes.push(Output::Object(secret.clone()));
        }
        needs
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Store> {
        Box::new(InKubeconfig(self, environment.cluster.clone()))
    }

    fn place(&self) -> Place {
        Place::Kubeconfig(match &self.context {
            Some(context) => format!("{} (context {context})", self.location),
            None => self.location.to_string(),
        })
    }

    fn identity(&self, _: &[u8]) -> (String, Fingerprint) {
        let place: String = match &self.location {
            Location::File(path) => files::shown(&files::resolve(path)),
            Location::Secret(_) => self.location.to_string(),
        };
        let context: String = self.context.clone().unwrap_or_default();
        ("kubeconfig".into(), Fingerprint::of_parts([place, context]))
    }
}

struct InKubeconfig(Arc<Credential>, Arc<Cluster>);

#[async_trait]
impl Store for InKubeconfig {
    async fn observe(&self) -> Result<StoreState, Problem> {
        let Self(credential, cluster) = self;
        let (document, content) = credential
            .location
            .read(cluster, credential.context.as_deref())
            .await?;
        // With another way in, a broken certificate is replaced like a missing one.
        let pair = match document.as_ref().map_or(Ok(None), Document::pair) {
            Err(_) if credential.bootstrap.is_some() => None,
            pair => pair.map_err(|problem| problem.at(&credential.location))?,
        };
        Ok(StoreState {
            pair,
            bundle: Some(Vec::new()),
            revision: revision(document.as_ref(), content.as_deref()),
            renewal_request: content
                .as_ref()
                .and_then(|secret| secret.metadata.renewal_request()),
            wants_renewal: content
                .is_some_and(|secret| secret.metadata.annotation(GARDENER_OPERATION) == "renew"),
            is_credential: true,
            ..StoreState::default()
        })
    }

    async fn publish(
        &self,
        Publication { set, .. }: &Publication,
        expected: &str,
    ) -> Result<Written, Problem> {
        let Self(credential, cluster) = self;
        let way = self.try_out(&set.pair).await?;
        let (document, content) = credential
            .location
            .read(cluster, credential.context.as_deref())
            .await?;
        if revision(document.as_ref(), content.as_deref()) != expected {
            return Ok(Written::Conflict);
        }
        let before = document.unwrap_or_else(|| {
            Document::empty(
                &credential.location,
                credential.context.as_deref().unwrap_or_default(),
            )
        });
        let text = before.with(
            &set.pair,
            &way,
            if credential.is_gardeners {
                "gardenlet"
            } else {
                "certwheel"
            },
        )?;
        match credential.location.clone() {
            Location::File(path) => {
                let place = path.clone();
                blocking(&place, move || {
                    write(&path, &before.text, &text)
                        .map_err(|error| problem("write", &path, &error))
                })
                .await
            }
            Location::Secret(object) => {
                let mut content = WithJson::json_or_blank(content.as_ref(), &object)?;
                secret::set_value(&mut content, KEY, Some(text.as_bytes()));
                if let Some(annotations) = content["metadata"]["annotations"].as_object_mut() {
                    annotations.remove(GARDENER_OPERATION);
                }
                cluster.write(&object, &content).await
            }
        }
    }
}

impl InKubeconfig {
    /// Gives the kubeconfig by whose server and CA the new certificate was accepted.
    async fn try_out(&self, pair: &Pair) -> Result<Document, Problem> {
        let own: String = pair.leaf().subject().common_name().unwrap_or_default();
        let mut cause: String = "there is no kubeconfig to try it with".into();
        for (way, _) in self.0.candidates(&self.1).await? {
            cause = match async { way.connect(Some(pair))?.user().await }.await {
                Ok(user) if user == own => return Ok(way),
                Ok(user) => format!("the API server takes it for {}", quote(&user)),
                Err(problem) => problem.cause,
            };
        }
        Err(Problem::new(
            format!("the new certificate is not stored, since it does not work: {cause}"),
            "use a signer whose CA the API server trusts for clients",
        ))
    }
}

fn revision(document: Option<&Document>, secret: Option<&Secret>) -> String {
    let digest = || {
        document
            .map(|document| Fingerprint::of(document.text.as_bytes()).to_string())
            .unwrap_or_default()
    };
    secret.map_or_else(digest, |secret| secret.metadata.resource_version.clone())
}

/// Under the lock that kubectl takes, so that neither loses the other's change.
fn write(path: &Path, before: &str, after: &str) -> io::Result<Written> {
    let lock = path.with_added_extension("lock");
    files::create_folder(path.parent().unwrap_or(path), 0o700)?;
    match File::create_new(&lock) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            if lock
                .metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|made| {
                    made.elapsed().unwrap_or_else(|ahead| ahead.duration()) > STALE_LOCK
                })
            {
                fs::remove_file(&lock)?;
            }
            return Ok(Written::Conflict);
        }
        other => other?,
    };
    let is_unchanged = decode(&fs::read(path).unwrap_or_default()).trim() == before.trim();
    let written = if is_unchanged {
        files::replace(&files::resolve(path), after, 0o600).map(|()| Written::Yes)
    } else {
        Ok(Written::Conflict)
    };
    fs::remove_file(&lock).and(written)
}
