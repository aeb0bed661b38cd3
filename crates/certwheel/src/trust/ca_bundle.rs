//! Trust `caBundle`: what the API server checks a webhook or an aggregated API against.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::facts::{Trusted, Written};
use certwheel_core::pki::{Cert, Fingerprint, fingerprints, pem};
use serde_json::{Value, json};

use super::bundle::salvage;
use crate::cluster::{Cluster, Kind, Object, WithClientConfigs};
use crate::engine::Trust;
use crate::settings::{self, Environment, Fields, Needs, Output, Setting, TrustSettings, common};

pub const KINDS: [&Kind; 4] = [
    &Kind::MUTATING,
    &Kind::VALIDATING,
    &Kind::API_SERVICE,
    &Kind::CRD,
];

pub const KIND: settings::Kind<dyn TrustSettings> = settings::Kind::new("caBundle", read);

pub struct Settings {
    pub object: Object,
    /// Its absence is no fault.
    pub is_optional: bool,
    /// An annotation and its value, without which the object counts as absent.
    pub opt_in: Option<(&'static str, String)>,
}

fn read(setting: Setting<'_>) -> Option<Arc<dyn TrustSettings>> {
    let fields: Fields<'_> = setting.fields(&["kind", "name"]);
    let kind: Option<&Kind> = common::kind(&fields, &KINDS);
    let name: String = common::name(&fields)?;
    Some(Arc::new(Settings {
        object: Object::new(kind?, "", &name),
        is_optional: false,
        opt_in: None,
    }))
}

impl TrustSettings for Settings {
    fn needs(&self) -> Needs {
        Needs {
            writes: vec![Output::Object(self.object.clone())],
            ..Needs::rights(self.object.rights(&["get", "watch", "patch"]))
        }
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Trust> {
        Box::new(CaBundle {
            settings: self,
            cluster: environment.cluster.clone(),
        })
    }
}

pub struct CaBundle {
    pub settings: Arc<Settings>,
    pub cluster: Arc<Cluster>,
}

#[async_trait]
impl Trust for CaBundle {
    async fn observe(&self) -> Result<Trusted, Problem> {
        let Some(content) = self.read().await? else {
            return Ok(Trusted::Absent(
                (!self.settings.is_optional).then(|| self.settings.object.missing()),
            ));
        };
        let bundles: Vec<Vec<Cert>> = self
            .bundles(&content)
            .into_iter()
            .map(|(_, roots)| roots)
            .collect();
        if bundles.is_empty() {
            return Ok(Trusted::Absent((!self.settings.is_optional).then(|| {
                Problem::new(
                    format!("{} calls no webhook", self.settings.object),
                    "give it one, or take it out of `trust`",
                )
            })));
        }
        let found = bundles.concat();
        let in_all: Vec<Cert> = found
            .iter()
            .filter(|root| bundles.iter().all(|bundle| bundle.contains(root)))
            .cloned()
            .collect();
        Ok(Trusted::Roots {
            held: fingerprints(&in_all),
            found,
        })
    }

    /// Only that field is patched, and only in the entries that need it.
    async fn change(&self, add: &[Cert], drop: &[Fingerprint]) -> Result<Written, Problem> {
        let Some(content) = self.read().await? else {
            return Ok(Written::Conflict);
        };
        let mut patch: Vec<Value> = vec![
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": content.metadata.resource_version}),
        ];
        for (path, before) in self.bundles(&content) {
            let kept = before
                .iter()
                .filter(|root| !drop.contains(&root.fingerprint()));
            let after: Vec<Cert> = kept
                .chain(add.iter().filter(|root| !before.contains(root)))
                .cloned()
                .collect();
            if after != before {
                patch.push(json!({"op": "add", "path": path, "value": STANDARD.encode(pem::bundle(&after))}));
            }
        }
        self.cluster
            .patch(&self.settings.object, &patch.into())
            .await
    }
}

impl CaBundle {
    async fn read(&self) -> Result<Option<WithClientConfigs>, Problem> {
        let has_opted_in = |content: &WithClientConfigs| {
            self.settings
                .opt_in
                .as_ref()
                .is_none_or(|(key, value)| content.metadata.annotation(key).trim() == value)
        };
        Ok(self
            .cluster
            .read(&self.settings.object)
            .await?
            .filter(has_opted_in))
    }

    /// The path of each bundle in the object, and the roots that can be read from it.
    fn bundles(&self, content: &WithClientConfigs) -> Vec<(String, Vec<Cert>)> {
        content
            .client_configs(self.settings.object.kind)
            .into_iter()
            .map(|(parent, config)| (parent + "/caBundle", salvage(config.ca_bundle())))
            .collect()
    }
}
