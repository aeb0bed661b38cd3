//! Store `secret`.

mod settings;

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::CaVersion;
use certwheel_core::facts::{StoreState, Written};
use certwheel_core::pki::{CertSet, Fingerprint};
use certwheel_core::time::Timestamp;
use serde_json::Value;

pub use self::settings::KIND;
use super::contents::{Contents, Rendered, Stamp};
use crate::cluster::secret::{self, Metadata};
use crate::cluster::{Cluster, Meta, Object, WithJson};
use crate::engine::Store;

pub const STAMP: &str = "internal.certwheel.dev/stamp";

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

    async fn publish(
        &self,
        set: &CertSet,
        ca_version: Option<&CaVersion>,
        revision: &str,
    ) -> Result<Written, Problem> {
        let Self(settings, cluster) = self;
        let found: Option<WithJson<secret::Secret>> = cluster.read(&settings.object).await?;
        let present: &str = found
            .as_ref()
            .map_or("", |found| &found.metadata.resource_version);
        if present != revision {
            return Ok(Written::Conflict);
        }
        let content: Value = settings
            .fill(found.as_ref(), set, ca_version, cluster)
            .await?;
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
            ..held
        })
    }

    /// What is to be written over `found`.
    pub async fn fill(
        &self,
        found: Option<&WithJson<secret::Secret>>,
        set: &CertSet,
        ca_version: Option<&CaVersion>,
        cluster: &Cluster,
    ) -> Result<Value, Problem> {
        let (rendered, stamp) =
            self.contents
                .render(set, ca_version, &self.contents.password(cluster).await?)?;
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
        {
            secret::set_value(&mut content, name, rendered.get(name).map(Vec::as_slice));
        }
        self.metadata.apply(&mut content, cluster).await?;
        content["metadata"]["annotations"][STAMP] = stamp.to_json()?.into();
        Ok(content)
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
