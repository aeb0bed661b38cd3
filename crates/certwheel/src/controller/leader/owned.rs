//! A RotatingCertificate's own Secret for the length of one pass. It is read at most once, and
//! written only if it is the controller's to write.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Publication, Reloaded, StoreState, Written};
use certwheel_core::pki::Fingerprint;
use certwheel_core::reason::Reason;
use certwheel_core::record::Delivery;
use certwheel_core::spec::{Place, Repeat};
use serde_json::Value;

use super::describe;
use super::front::generated::{Origin, PASSED_RENEW};
use crate::cert_manager::{ALLOW_INJECTION, CERTIFICATE_NAME};
use crate::cluster::secret::{self, ADOPT, RENEW};
use crate::cluster::{Cluster, Kind, Meta, Object, WithJson};
use crate::controller::api::certificate::{
    REVOKE, ROLLBACK, RotatingCertificate, Spec, named_leaf,
};
use crate::controller::state::OWNER;
use crate::engine::{Change, Reload, Store};
use crate::inject::AUTHORITY_LABEL;
use crate::lock::lock;
use crate::reload::touch::touch;
use crate::settings::{Environment, Needs, ReloadSettings, StoreSettings};
use crate::store::secret::Secret;

pub struct Owned {
    cluster: Arc<Cluster>,
    settings: Secret,
    /// These three are from annotations on the RotatingCertificate.
    renewal_requests: Vec<Fingerprint>,
    rollback_request: Option<Fingerprint>,
    revocation_request: Option<Fingerprint>,
    is_unverified: bool,
    /// In cert-manager's place: the name of the Certificate that it fulfils.
    fulfils: Option<String>,
    state: Mutex<State>,
}

/// `None` if the Secret does not exist.
type Content = Option<Arc<WithJson<secret::Secret>>>;

#[derive(Default)]
struct State {
    /// `None` until it is read. A failure stays too, so that no pass goes on from a guess.
    content: Option<Result<Content, Problem>>,
    was_created: bool,
    last_written: u64,
}

impl Owned {
    /// `object` is the RotatingCertificate.
    pub fn new(
        cluster: Arc<Cluster>,
        object: &Object,
        certificate: &RotatingCertificate,
        spec: &Spec,
        is_acted_on: bool,
    ) -> Self {
        let metadata: &Meta = &certificate.metadata;
        let origin: Option<Origin> = Origin::of(metadata);
        // A new one most likely has no Secret, so none is read; if it has, creating it is a conflict.
        // A CA that is there must not be passed over.
        let is_presumed_absent: bool =
            !certificate.has_status() && origin.is_none() && spec.authority().is_some();
        let state = State {
            content: is_presumed_absent.then_some(Ok(None)),
            ..State::default()
        };
        let fulfils: Option<&str> = match origin {
            Some(Origin::Certificate) if is_acted_on => Origin::Certificate.stem(&object.name),
            _ => None,
        };
        Self {
            cluster,
            settings: describe::store(object, spec),
            renewal_requests: [RENEW, PASSED_RENEW]
                .iter()
                .filter_map(|key| metadata.annotations.get(*key))
                .map(|value| Fingerprint::of(value.as_bytes()))
                .collect(),
            rollback_request: named_leaf(metadata, ROLLBACK),
            revocation_request: named_leaf(metadata, REVOKE),
            is_unverified: spec.verify.is_empty(),
            fulfils: fulfils.map(Into::into),
            state: state.into(),
        }
    }

    pub fn last_written(&self) -> u64 {
        lock(&self.state).last_written
    }

    /// Whether a caBundle may name the Secret itself.
    pub async fn allows_injection(&self) -> bool {
        let asked: Option<&String> = self.settings.metadata.annotations.get(ALLOW_INJECTION);
        let found: Content = self.content().await.unwrap_or_default();
        asked.is_some_and(|value| value == "true")
            || found.is_some_and(|it| it.metadata.annotation(ALLOW_INJECTION) == "true")
    }

    /// cert-manager has left it, or a chart has made it empty for cert-manager to fill.
    fn is_inherited(&self, found: &secret::Secret) -> bool {
        let is_blank: bool = found.entries().all(|(_, bytes)| bytes.is_empty());
        let mut certificate = self.fulfils.iter();
        certificate.any(|name| is_blank || found.metadata.annotation(CERTIFICATE_NAME) == name)
    }

    async fn content(&self) -> Result<Content, Problem> {
        if let Some(content) = lock(&self.state).content.clone() {
            return content;
        }
        let found: Result<Content, Problem> = self.read().await;
        lock(&self.state).content.insert(found).clone()
    }

    async fn read(&self) -> Result<Content, Problem> {
        let found: Content = self.cluster.read(&self.settings.object).await?;
        if let Some(content) = &found {
            self.check_owner(content).await?;
        }
        Ok(found)
    }

    async fn check_owner(&self, found: &secret::Secret) -> Result<(), Problem> {
        let secret: &Object = &self.settings.object;
        let owner: &str = found.metadata.annotation(OWNER);
        if owner.is_empty()
            && found.metadata.annotation(ADOPT) != "true"
            && !self.is_inherited(found)
        {
            return Err(Problem::new(
                format!("{secret} exists, and certwheel did not create it"),
                format!(
                    "choose another secretName, annotate the Secret {ADOPT}=true to have it overwritten, or use source external"
                ),
            ));
        } else if owner.is_empty()
            || Some(owner)
                == self
                    .settings
                    .metadata
                    .annotations
                    .get(OWNER)
                    .map(String::as_str)
        {
            return Ok(());
        }
        let rival = Object::new(&Kind::CERTIFICATE, &secret.namespace, owner);
        // One whose spec cannot be read may still want it.
        let wants_it = |rival: &RotatingCertificate| match rival.outline() {
            Ok(outline) => outline.secret_name == secret.name,
            Err(_) => true,
        };
        match self.cluster.read(&rival).await? {
            Some(found) if wants_it(&found) => Err(Problem::new(
                format!("{secret} belongs to {rival}"),
                "choose another secretName",
            )),
            _ => Ok(()),
        }
    }
}

impl StoreSettings for Owned {
    fn needs(&self) -> Needs {
        self.settings.needs()
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Box<dyn Store> {
        Box::new(self)
    }

    fn place(&self) -> Place {
        self.settings.place()
    }

    fn identity(&self, machine: &[u8]) -> (String, Fingerprint) {
        self.settings.identity(machine)
    }
}

impl ReloadSettings for Owned {
    fn identity(&self) -> String {
        "touch".into()
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Box<dyn Reload> {
        Box::new(self)
    }

    fn repeat(&self) -> Repeat {
        Repeat::WhileStale
    }
}

#[async_trait]
impl Store for Arc<Owned> {
    async fn observe(&self) -> Result<StoreState, Problem> {
        let content: Content = self.content().await?;
        let found: Option<&secret::Secret> = content.as_deref().map(Deref::deref);
        let held = self.settings.judge(found, &self.cluster).await?;
        // A Secret that is taken over from another CA has that one's CA version.
        let label = self
            .settings
            .metadata
            .labels
            .get(AUTHORITY_LABEL)
            .map(String::as_str);
        let is_ours = found.is_some_and(|found| found.metadata.label(AUTHORITY_LABEL) == label);
        let requests: Vec<Fingerprint> = held
            .renewal_request
            .into_iter()
            .chain(self.renewal_requests.iter().copied())
            .collect();
        let renewal_request = (!requests.is_empty()).then(|| Fingerprint::of_parts(requests));
        Ok(StoreState {
            ca_version: held.ca_version.filter(|_| is_ours),
            renewal_request,
            rollback_request: self.rollback_request,
            revocation_request: self.revocation_request,
            ..held
        })
    }

    async fn publish(&self, publication: &Publication, _: &str) -> Result<Written, Problem> {
        let found = self.content().await?;
        let is_new = found.is_none();
        let content: Value = self
            .settings
            .fill(found.as_deref(), publication, &self.cluster)
            .await?;
        let stored: Content = self.cluster.save(&self.settings.object, &content).await?;
        let Some(stored) = stored else {
            return Ok(Written::Conflict);
        };
        let last_written = stored.metadata.resource_version.parse().unwrap_or_default();
        *lock(&self.state) = State {
            content: Some(Ok(Some(stored))),
            was_created: is_new,
            last_written,
        };
        Ok(Written::Yes)
    }
}

#[async_trait]
impl Reload for Arc<Owned> {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        let value: String = change.delivery.since.to_string();
        touch(&self.cluster, &self.settings.object, &value).await?;
        Ok(Reloaded::Nudged)
    }

    fn is_harmless(&self) -> bool {
        true
    }

    /// With `verify`, pods that outlived an earlier Secret of this name are worth a list.
    fn is_needless(&self, delivery: &Delivery) -> bool {
        self.is_unverified && delivery.reason == Reason::Bootstrap && lock(&self.state).was_created
    }
}
