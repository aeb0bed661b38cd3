//! Store `secret`.

mod settings;

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Publication, StoreState, Written};
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::Timestamp;
use serde_json::Value;

pub use self::settings::KIND;
use super::contents::{Contents, Rendered};
use super::spares;
use super::stamp::Stamp;
use crate::cluster::secret::{self, Metadata};
use crate::cluster::{Cluster, Meta, Object, WithJson};
use crate::engine::Store;

pub const STAMP: &str = "internal.certwheel.dev/stamp";
/// How the keys end under which other tools keep the same pair or roots in another format.
const COPIES: [&str; 8] = [
    ".jks",
    ".p12",
    ".pfx",
    ".pkcs12",
    "keystore",
    "truststore",
    "combined.pem",
    "key.der",
];
const MAX_NAMED: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Secret {
    pub object: Object,
    pub metadata: Metadata,
    pub contents: Contents,
    pub touch_pods: bool,
}

pub struct InSecret(pub Arc<Secret>, pub Arc<Cluster>);

#[async_trait]
impl Store for InSecret {
    async fn observe(&self) -> Result<StoreState, Problem> {
        let Self(settings, cluster) = self;
        let found: Option<secret::Secret> = cluster.read(&settings.object).await?;
        settings.judge(found.as_ref(), cluster).await
    }

    async fn publish(&self, publication: &Publication, revision: &str) -> Result<Written, Problem> {
        let Self(settings, cluster) = self;
        let found: Option<WithJson<secret::Secret>> = cluster.read(&settings.object).await?;
        let present: &str = found
            .as_ref()
            .map_or("", |found| &found.metadata.resource_version);
        if present != revision {
            return Ok(Written::Conflict);
        }
        let content: Value = settings.fill(found.as_ref(), publication, cluster).await?;
        cluster.write(&settings.object, &content).await
    }
}

impl Secret {
    pub async fn judge(
        &self,
        content: Option<&secret::Secret>,
        cluster: &Cluster,
    ) -> Result<StoreState, Problem> {
        let password = self.contents.password(cluster).await?;
        let Some(content) = content else {
            return Ok(StoreState::default());
        };
        let found: Rendered = self
            .contents
            .files()
            .filter_map(|(name, _)| Some((name.to_owned(), content.value(name)?.to_vec())))
            .collect();
        let held = self
            .contents
            .judge(&found, self.stamp(&content.metadata)?.as_ref(), &password);
        Ok(StoreState {
            damage: held
                .damage
                .or_else(|| self.metadata.missing_from(&content.metadata)),
            rendering: held.rendering.map(|rendering| {
                Fingerprint::of_parts([rendering.as_ref(), self.object.to_string().as_bytes()])
            }),
            revision: content.metadata.resource_version.clone(),
            renewal_request: content.metadata.renewal_request(),
            spares: spares::parse(content.value(spares::NAME).unwrap_or_default()),
            warning: self.leftovers(content),
            ..held
        })
    }

    /// What is to be written over `found`.
    pub async fn fill(
        &self,
        found: Option<&WithJson<secret::Secret>>,
        publication: &Publication,
        cluster: &Cluster,
    ) -> Result<Value, Problem> {
        let (rendered, stamp) = self
            .contents
            .render(publication, &self.contents.password(cluster).await?)?;
        let mut content: Value = WithJson::json_or_blank(found, &self.object)?;
        let earlier: Option<Stamp> = match found {
            Some(found) => self.stamp(&found.metadata)?,
            None => {
                content["type"] = "kubernetes.io/tls".into();
                None
            }
        };
        for name in earlier
            .iter()
            .flat_map(Stamp::names)
            .chain(self.contents.files().map(|(name, _)| name))
            .chain([spares::NAME])
        {
            secret::set_value(&mut content, name, rendered.get(name).map(Vec::as_slice));
        }
        self.metadata.apply(&mut content, cluster).await?;
        content["metadata"]["annotations"][STAMP] = stamp.to_json()?.into();
        Ok(content)
    }

    /// They are not removed, since certwheel cannot know that they are not someone's own.
    fn leftovers(&self, content: &secret::Secret) -> Option<Problem> {
        let is_left = |name: &&str| {
            let is_copy: bool = COPIES
                .iter()
                .any(|ending| name.to_lowercase().ends_with(ending));
            is_copy && self.contents.files().all(|(own, _)| own != *name)
        };
        let names = content.entries().map(|(name, _)| name);
        let left: Vec<&str> = names.filter(is_left).take(MAX_NAMED).collect();
        let cause: String = format!(
            "{} also holds {}, which certwheel did not write and does not renew",
            self.object,
            left.join(", ")
        );
        let fix: &str = "remove that from the Secret. If an application reads it, \
                         have it read what `formats` writes: pkcs12 or combined";
        (!left.is_empty()).then(|| Problem::new(cause, fix))
    }

    fn stamp(&self, secret: &Meta) -> Result<Option<Stamp>, Problem> {
        Stamp::parse(secret.annotation(STAMP).as_bytes())
            .map_err(|problem| problem.at(&self.object))
    }
}

/// The root and the end of the leaf that certwheel put in a Secret, from its metadata alone.
pub fn stamped_leaf(secret: &Meta) -> Option<(Fingerprint, Timestamp)> {
    Stamp::parse(secret.annotation(STAMP).as_bytes())
        .ok()??
        .leaf
}
