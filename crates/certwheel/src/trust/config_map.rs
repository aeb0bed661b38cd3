//! Trust `configMap`: a bundle for pods to mount.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Trusted, Written};
use certwheel_core::pki::{Cert, Fingerprint, pem};
use serde_json::Value;

use super::bundle::{Bundle, salvage};
use crate::cluster::{Cluster, Object};
use crate::engine::Trust;
use crate::json::text;

pub struct ConfigMap {
    pub cluster: Arc<Cluster>,
    pub object: Object,
    pub key: String,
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
