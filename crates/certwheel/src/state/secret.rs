//! A backend in a Secret: each document is one of its keys.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Written;
use certwheel_core::pki::Fingerprint;
use serde_json::Value;
use tokio::sync::Mutex;

use super::{DocumentVisitor, Revision, StateBackend, record_id};
use crate::cluster::secret::{self, Metadata};
use crate::cluster::{Cluster, Object};

/// A write to another document is a conflict for the Secret, but not for this document.
const MAX_TRIES: usize = 8;

pub struct InSecret {
    cluster: Arc<Cluster>,
    secret: Object,
    metadata: Metadata,
    writing: Mutex<()>,
}

impl InSecret {
    pub fn new(cluster: Arc<Cluster>, secret: Object, metadata: Metadata) -> Self {
        Self {
            cluster,
            secret,
            metadata,
            writing: Mutex::new(()),
        }
    }

    async fn load(&self) -> Result<Value, Problem> {
        match self.cluster.get(&self.secret).await? {
            Some(found) if found["type"] != "Opaque" => Err(Problem::new(
                format!(
                    "{} holds something else than certwheel's state",
                    self.secret
                ),
                "name a Secret that does not exist yet; certwheel creates it",
            )),
            found => Ok(found.unwrap_or_else(|| self.secret.blank())),
        }
    }
}

#[async_trait]
impl StateBackend for InSecret {
    fn place(&self, name: &str) -> String {
        format!("key {name} of {}", self.secret)
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        Ok(secret::value(&self.load().await?, name))
    }

    async fn swap(
        &self,
        name: &str,
        expected: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        let _turn = self.writing.lock().await;
        for _ in 0..MAX_TRIES {
            let mut content = self.load().await?;
            if secret::value(&content, name)
                .map(|bytes| Revision::of(&bytes))
                .as_ref()
                != expected
            {
                break;
            }
            secret::set_value(&mut content, name, bytes.as_deref());
            if self.metadata.drift(&content).is_some() {
                self.metadata.apply(&mut content, &self.cluster).await?;
            }
            if self.cluster.write(&self.secret, &content).await? == Written::Yes {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn each_record(&self, visit: DocumentVisitor<'_>) -> Result<(), Problem> {
        let content: Value = self.load().await?;
        let names = content["data"]
            .as_object()
            .into_iter()
            .flat_map(|data| data.keys());
        for name in names.filter(|name| record_id(name).is_some()) {
            visit(name, Ok(secret::value(&content, name).unwrap_or_default()));
        }
        Ok(())
    }

    async fn rotation_request(&self) -> Result<Option<Fingerprint>, Problem> {
        Ok(secret::renewal_request(&self.load().await?))
    }
}
