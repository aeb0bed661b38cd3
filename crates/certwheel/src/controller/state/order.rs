//! The key of a RotatingCertificate's pending order. A status is no place for a key, and pods mount
//! the certificate's own Secret. So it has one in the controller's namespace while it is pending.

use certwheel_core::Problem;
use certwheel_core::facts::Written;
use certwheel_core::pki::Fingerprint;
use serde_json::Value;

use crate::cluster::secret::{self, Secret};
use crate::cluster::{Cluster, Object, WithJson};

const KEY: &str = "order.json";

pub struct OrderSecret<'a> {
    cluster: &'a Cluster,
    object: Object,
}

impl<'a> OrderSecret<'a> {
    /// `id` is the RotatingCertificate's.
    pub fn of(cluster: &'a Cluster, id: &str) -> Self {
        let digest: String = Fingerprint::of(id.as_bytes()).to_string();
        let name: String = format!("certwheel-order-{digest:.32}");
        Self {
            object: secret::object(cluster.default_namespace(), &name),
            cluster,
        }
    }

    pub async fn read(&self) -> Result<Option<Vec<u8>>, Problem> {
        let found: Option<Secret> = self.cluster.read(&self.object).await?;
        Ok(found.and_then(|content| content.value(KEY).map(Vec::from)))
    }

    /// `None` deletes it. Returns false if a rival was first.
    pub async fn write(&self, bytes: Option<&[u8]>) -> Result<bool, Problem> {
        if bytes.is_none() {
            self.cluster.delete(&self.object).await?;
            return Ok(true);
        }
        let found: Option<WithJson<Secret>> = self.cluster.read(&self.object).await?;
        let mut content: Value = WithJson::json_or_blank(found.as_ref(), &self.object)?;
        secret::set_value(&mut content, KEY, bytes);
        Ok(self.cluster.write(&self.object, &content).await? == Written::Yes)
    }
}
