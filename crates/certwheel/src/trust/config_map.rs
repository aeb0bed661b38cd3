//! Trust `configMap`: a bundle for pods to mount.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Trusted, Written};
use certwheel_core::pki::{Cert, Fingerprint, pem};
use serde_json::Value;

use super::bundle::{Bundle, salvage};
use crate::cluster::{self, Cluster, Object, WithJson, config_map};
use crate::engine::Trust;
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
        let found: Option<config_map::ConfigMap> = self.cluster.read(&self.object).await?;
        // Clients refuse a bundle with junk in it, so that counts as holding nothing, and is mended.
        let roots: Vec<Fingerprint> = match Bundle::parse(self.bundle_in(found.as_ref())) {
            Ok(bundle) => bundle.roots(),
            Err(_) => Vec::new(),
        };
        Ok(Trusted::shared(roots))
    }

    async fn change(&self, add: &[Cert], drop: &[Fingerprint]) -> Result<Written, Problem> {
        let found: Option<WithJson<config_map::ConfigMap>> =
            self.cluster.read(&self.object).await?;
        let before: &[u8] = self.bundle_in(found.as_deref());
        let whole_roots = |_| Bundle::parse(pem::bundle(&salvage(before)).as_bytes());
        let bundle: Bundle = Bundle::parse(before).or_else(whole_roots)?;
        let mut content: Value = WithJson::json_or_blank(found.as_ref(), &self.object)?;
        content["data"][&self.key] = bundle.changed(add, drop).into();
        self.cluster.write(&self.object, &content).await
    }
}

impl ConfigMap {
    fn bundle_in<'a>(&self, found: Option<&'a config_map::ConfigMap>) -> &'a [u8] {
        found.map_or("", |found| found.text(&self.key)).as_bytes()
    }
}
