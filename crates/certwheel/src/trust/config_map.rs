//! Trust `configMap`: a bundle for pods to mount.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Trusted, Written};
use certwheel_core::pki::{Cert, Fingerprint, pem};
use serde_json::Value;

use super::bundle::{Bundle, salvage};
use crate::cluster::{self, Cluster, Object};
use crate::engine::Trust;
use crate::json::text;
use crate::settings::common::{named, parse_key, touch_pods};
use crate::settings::{Environment, Fields, Kind, Needs, Output, Setting, TrustSettings};

pub const KIND: Kind<dyn TrustSettings> = Kind::new("configMap", read);

struct Settings {
    object: Object,
    key: String,
    touch_pods: bool,
}

fn read(setting: Setting<'_>) -> Option<Arc<dyn TrustSettings>> {
    let fields: Fields<'_> = setting.fields(&["namespace", "name", "key", "touchPods"]);
    let key: Option<String> = fields.get("key").and_then(|key| key.with(parse_key));
    Some(Arc::new(Settings {
        key: key.unwrap_or_else(|| "ca.crt".into()),
        touch_pods: touch_pods(&fields),
        object: named(&fields, &cluster::Kind::CONFIG_MAP)?,
    }))
}

impl TrustSettings for Settings {
    fn needs(&self) -> Needs {
        let mut needs: Needs =
            Needs::rights(self.object.rights(&["get", "watch", "create", "update"]));
        needs.writes.push(Output::Object(self.object.clone()));
        if self.touch_pods {
            needs.mounted.push(self.object.clone());
        }
        needs
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Trust> {
        Box::new(ConfigMap {
            cluster: environment.cluster.clone(),
            object: self.object.clone(),
            key: self.key.clone(),
        })
    }
}

struct ConfigMap {
    cluster: Arc<Cluster>,
    object: Object,
    key: String,
}

#[async_trait]
impl Trust for ConfigMap {
    async fn observe(&self) -> Result<Trusted, Problem> {
        Ok(Trusted::shared(
            self.read()
                .await?
                .1
                .map_or_else(|_| Vec::new(), |bundle| bundle.roots()),
        ))
    }

    async fn change(&self, add: &[Cert], drop: &[Fingerprint]) -> Result<Written, Problem> {
        let (mut content, bundle) = self.read().await?;
        let whole_roots = |_| {
            Bundle::parse(
                pem::bundle(&salvage(text(&content["data"][&self.key]).as_bytes())).as_bytes(),
            )
        };
        content["data"][&self.key] = bundle.or_else(whole_roots)?.changed(add, drop).into();
        self.cluster.write(&self.object, &content).await
    }
}

impl ConfigMap {
    /// Clients refuse a bundle with junk in it, so that counts as holding nothing, and is mended.
    async fn read(&self) -> Result<(Value, Result<Bundle, Problem>), Problem> {
        let content = self
            .cluster
            .get(&self.object)
            .await?
            .unwrap_or_else(|| self.object.blank());
        let bundle = Bundle::parse(text(&content["data"][&self.key]).as_bytes());
        Ok((content, bundle))
    }
}
