//! The backend of the controller as a hub: a Host object for each host, and the rest in two Secrets.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use certwheel_core::facts::Written;
use certwheel_core::fleet::{Host, Title};
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use certwheel_core::{Problem, ProblemKind};
use serde_json::{Value, json};

use super::cached_secret::CachedSecret;
use crate::cluster::secret;
use crate::cluster::{Cached, Cluster, Kind, Meta, Object, Query};
use crate::controller::api::authority::AuthorityObject;
use crate::controller::api::host::{FINALIZER, HostObject, Spec, Status};
use crate::inject::AUTHORITY_LABEL;
use crate::lock::lock;
use crate::settings::OwnSecrets;
use crate::state::attendance::Attendance;
use crate::state::{
    DocumentVisitor, HUB_DOCUMENT, HUB_KEY_DOCUMENT, Revision, StateBackend, StateStore, Wanted,
    decode_host, encode_host, host_document, host_title,
};

const STATE: &str = "certwheel-hub";
const KEY: &str = "certwheel-hub-key";
/// A host calls each minute, and every such call is noted.
const SIGN_STANDS: SignedDuration = SignedDuration::from_secs(150);

pub struct OfHosts {
    cluster: Arc<Cluster>,
    /// `None` for all.
    authority: Option<String>,
    /// A command that only shows hosts needs no Secret.
    secrets: Option<Secrets>,
    /// A command goes on where the cluster has no Hosts, or its user may not see them.
    is_optional: bool,
    /// Why the last list was refused.
    hidden: Mutex<Option<Problem>>,
}

struct Secrets {
    state: CachedSecret,
    /// Only the controller reads the key.
    key: Option<CachedSecret>,
}

pub fn attendance() -> Attendance {
    Attendance {
        is_hub_running: true,
        sign_stands: SIGN_STANDS,
        ..Attendance::default()
    }
}

impl OfHosts {
    /// For the controller itself.
    pub fn in_controller(
        cluster: &Arc<Cluster>,
        own_secrets: &OwnSecrets,
        authority: Option<&str>,
    ) -> StateStore {
        let secrets = Secrets {
            state: CachedSecret::new(cluster, own_secrets(STATE)),
            key: Some(CachedSecret::new(cluster, own_secrets(KEY))),
        };
        Self::store(cluster, authority, Some(secrets), false)
    }

    /// For a command that shows hosts, or changes one.
    pub fn of_objects(cluster: &Arc<Cluster>, authority: Option<&str>) -> StateStore {
        Self::store(cluster, authority, None, true)
    }

    /// For a command that needs the invitations. The Authority tells where its controller is.
    pub async fn of_controller(
        cluster: &Arc<Cluster>,
        authority: &str,
    ) -> Result<StateStore, Problem> {
        let object: Object = Kind::AUTHORITY.with_id(authority);
        let found: AuthorityObject = cluster.read_existing(&object).await?;
        let Some(namespace) = found.status()?.controller else {
            let cause: String = format!("{object} has no status yet");
            return Err(Problem::new(cause, "check that the controller is running"));
        };
        let secret: Object = secret::object(&namespace, STATE);
        let secrets = Secrets {
            state: CachedSecret::new(cluster, Arc::new(Cached::new(cluster.clone(), secret))),
            key: None,
        };
        Ok(Self::store(cluster, Some(authority), Some(secrets), true))
    }

    fn store(
        cluster: &Arc<Cluster>,
        authority: Option<&str>,
        secrets: Option<Secrets>,
        is_optional: bool,
    ) -> StateStore {
        let backend = Self {
            cluster: cluster.clone(),
            authority: authority.map(str::to_owned),
            secrets,
            is_optional,
            hidden: Mutex::default(),
        };
        StateStore::new("the cluster", Box::new(backend))
    }

    fn secret_of(&self, name: &str) -> Option<&CachedSecret> {
        let secrets: &Secrets = self.secrets.as_ref()?;
        if name == HUB_KEY_DOCUMENT {
            return secrets.key.as_ref();
        }
        Some(&secrets.state)
    }

    async fn swap_host(
        &self,
        title: &Title,
        expected: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        let object: Object = Kind::HOST.with_id(&title.name);
        let found: Option<HostObject> = self.cluster.read(&object).await?;
        let present: Option<Vec<u8>> = found.as_ref().map(document).transpose()?;
        if present.as_deref().map(Revision::of).as_ref() != expected {
            return Ok(false);
        }
        let Some(bytes) = bytes else {
            return self.remove(&object, found).await;
        };
        let host: Host = decode_host(title, &bytes)?;
        let mut content: Value = content(&object, &host, &bytes);
        let Some(Meta {
            resource_version,
            deletion_timestamp,
            ..
        }) = found.map(|it| it.metadata)
        else {
            return Ok(self.cluster.write(&object, &content).await? == Written::Yes);
        };
        if deletion_timestamp.is_some() && host.key.is_some() {
            return Err(Problem::new(
                format!("{object} is being deleted, and stays until its leaves have ended"),
                "join under another name",
            ));
        }
        // A patch leaves the labels and annotations of others alone.
        content["metadata"] =
            json!({"resourceVersion": resource_version, "labels": content["metadata"]["labels"]});
        content["spec"]["key"] = json!(host.key);
        Ok(self.cluster.patch(&object, &content).await? == Written::Yes)
    }

    async fn remove(&self, object: &Object, found: Option<HostObject>) -> Result<bool, Problem> {
        let version: Option<String> = found.map(|it| it.metadata.resource_version);
        let release: Value = json!({"metadata": {"resourceVersion": version, "finalizers": null}});
        if self.cluster.patch(object, &release).await? == Written::Conflict {
            return Ok(false);
        }
        self.cluster.delete(object).await.map(|()| true)
    }
}

#[async_trait]
impl StateBackend for OfHosts {
    fn place(&self, name: &str) -> String {
        match (host_title(name), self.secret_of(name)) {
            (Some(title), _) => Kind::HOST.with_id(&title.name).to_string(),
            (None, Some(secret)) => secret.direct.place(name),
            (None, None) => name.into(),
        }
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        if let Some(title) = host_title(name) {
            let found: Option<HostObject> = match title.is_device {
                true => None,
                false => self.cluster.read(&Kind::HOST.with_id(&title.name)).await?,
            };
            return found.as_ref().map(document).transpose();
        }
        match self.secret_of(name) {
            Some(secret) => secret.read(name, name == HUB_DOCUMENT).await,
            None => Ok(None),
        }
    }

    async fn swap(
        &self,
        name: &str,
        expected: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        if let Some(title) = host_title(name) {
            return self.swap_host(&title, expected, bytes).await;
        }
        let unreachable = || Problem::internal(format!("{name} cannot be written from here"));
        let secret: &CachedSecret = self.secret_of(name).ok_or_else(unreachable)?;
        secret.swap(name, expected, bytes).await
    }

    async fn each_document(
        &self,
        is_wanted: Wanted,
        visit: DocumentVisitor<'_>,
    ) -> Result<(), Problem> {
        if !is_wanted(&host_document(&Title::host("any"))) {
            return match &self.secrets {
                Some(secrets) => secrets.state.direct.each_document(is_wanted, visit).await,
                None => Ok(()),
            };
        }
        // Not by its label, which anybody who edits the object could take off.
        let add = |found: HostObject| {
            let is_other = |spec: Spec| self.authority.iter().any(|it| *it != spec.authority);
            if !found.spec().is_ok_and(is_other) {
                visit(
                    &host_document(&Title::host(&found.metadata.name)),
                    document(&found),
                );
            }
        };
        let is_hidden = |kind| matches!(kind, ProblemKind::Forbidden | ProblemKind::NotInstalled);
        match self
            .cluster
            .list(&Query::whole(Kind::HOST.everywhere()), add)
            .await
        {
            Err(problem) if self.is_optional && is_hidden(problem.kind) => {
                *lock(&self.hidden) = Some(problem).filter(|it| it.kind == ProblemKind::Forbidden);
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    fn has_hosts(&self) -> bool {
        true
    }

    async fn attendance(&self) -> Arc<Attendance> {
        Arc::new(Attendance {
            warning: lock(&self.hidden)
                .clone()
                .map(|it| it.at("hosts, if there are any, are left out")),
            ..attendance()
        })
    }

    async fn refresh(&self) -> Result<(), Problem> {
        match &self.secrets {
            Some(secrets) => secrets.state.refresh().await,
            None => Ok(()),
        }
    }

    /// An object that is restored has another uid.
    async fn make_mark(&self) -> Result<Option<String>, Problem> {
        let Some(key) = self.secret_of(HUB_KEY_DOCUMENT) else {
            return Ok(None);
        };
        Ok(key
            .cached
            .get()
            .await?
            .map(|secret| secret.metadata.uid.clone()))
    }

    async fn has_mark(&self, mark: &str) -> Result<bool, Problem> {
        Ok(self.make_mark().await?.is_none_or(|own| own == mark))
    }
}

/// The object's spec has the last word, and one that is being deleted is forgotten.
fn document(object: &HostObject) -> Result<Vec<u8>, Problem> {
    let metadata: &Meta = &object.metadata;
    let title: Title = Title::host(&metadata.name);
    let spec: Spec = object.spec()?;
    let record: String = object.status().unwrap_or_default().record;
    let mut host: Host = decode_host(&title, record.as_bytes())?;
    host.authority = spec.authority;
    host.names = spec.names;
    host.max_lifetime = SignedDuration::from_secs(spec.max_lifetime_seconds);
    if std::mem::take(&mut host.is_lost) {
        // When it was lost is not known, so the next sweep sets the limit.
        host.unknown_until = Some(Timestamp::MAX);
    }
    host.key = spec.key.and_then(|key| key.try_into().ok());
    let has_certificates: bool = !host.certificates.is_empty();
    if let Some(at) = metadata.deletion_timestamp.or(metadata.creation_timestamp)
        && (metadata.is_being_deleted() || (host.key.is_none() && has_certificates))
    {
        host.shut_out(at);
    }
    encode_host(&host)
}

fn content(object: &Object, host: &Host, bytes: &[u8]) -> Value {
    let heard = host.certificates.values().map(|entry| entry.heard_at);
    let mut content: Value = object.blank();
    content["metadata"]["labels"] = json!({AUTHORITY_LABEL: host.authority});
    content["metadata"]["finalizers"] = json!([FINALIZER]);
    content["spec"] = json!(Spec {
        authority: host.authority.clone(),
        key: host.key.map(|key| key.to_string()),
        names: host.names.clone(),
        max_lifetime_seconds: host.max_lifetime.as_secs(),
    });
    content["status"] = json!(Status {
        last_heard: heard.max().flatten().map(TimestampExt::whole),
        valid_until: host.valid_until,
        record: String::from_utf8_lossy(bytes).into(),
    });
    content
}
