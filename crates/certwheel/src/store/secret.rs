//! Store `secret`.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::Mark;
use certwheel_core::facts::Held;
use certwheel_core::pki::{CertSet, Fingerprint};
use serde_json::Value;

use super::contents::{Contents, Rendered, Stamp};
use crate::cluster::secret::{self, Metadata};
use crate::cluster::{Cluster, Object, text};
use crate::engine::{Store, Written};

const STAMP: &str = "certwheel.dev/stamp";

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
    async fn observe(&self) -> Result<Held, Problem> {
        let Self(settings, cluster) = self;
        let password = settings.contents.password(cluster).await?;
        let Some(content) = cluster.get(&settings.object).await? else { return Ok(Held::default()) };
        let found: Rendered = settings
            .contents
            .files()
            .filter_map(|(name, _)| Some((name.to_owned(), secret::value(&content, name)?)))
            .collect();
        let held = settings.contents.judge(&found, self.stamp(&content)?.as_ref(), &password);
        Ok(Held {
            damage: held.damage.or_else(|| settings.metadata.drift(&content)),
            rendering: held
                .rendering
                .map(|rendering| Fingerprint::of_parts([rendering.as_ref(), settings.object.to_string().as_bytes()])),
            revision: revision_of(&content).into(),
            renewal_request: secret::renewal_request(&content),
            ..held
        })
    }

    async fn publish(&self, set: &CertSet, mark: Option<&Mark>, revision: &str) -> Result<Written, Problem> {
        let Self(settings, cluster) = self;
        let (rendered, stamp) = settings.contents.render(set, mark, &settings.contents.password(cluster).await?)?;
        let mut content = cluster.get(&settings.object).await?.unwrap_or_else(|| settings.object.blank());
        if revision_of(&content) != revision {
            return Ok(Written::Conflict);
        } else if revision.is_empty() {
            content["type"] = "kubernetes.io/tls".into();
        }
        let earlier = self.stamp(&content)?;
        for name in earlier.iter().flat_map(Stamp::names).chain(settings.contents.files().map(|(name, _)| name)) {
            secret::set_value(&mut content, name, rendered.get(name).map(Vec::as_slice));
        }
        settings.metadata.apply(&mut content, cluster).await?;
        content["metadata"]["annotations"][STAMP] = stamp.to_json()?.into();
        cluster.write(&settings.object, &content).await
    }
}

impl InSecret {
    fn stamp(&self, content: &Value) -> Result<Option<Stamp>, Problem> {
        Stamp::parse(text(&content["metadata"]["annotations"][STAMP]).as_bytes())
            .map_err(|problem| problem.at(&self.0.object))
    }
}

fn revision_of(content: &Value) -> &str {
    text(&content["metadata"]["resourceVersion"])
}
