//! A backend in a Secret: each document is one of its keys.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Written;
use certwheel_core::pki::Fingerprint;
use certwheel_core::spec::About;
use certwheel_core::time::Timestamp;
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use super::{DocumentVisitor, Keeper, Pulse, Revision, StateBackend, Wanted, lease};
use crate::cluster::secret::{self, Metadata, Secret};
use crate::cluster::{Cluster, Meta, Object, WithJson, decode};

/// A write to another document is a conflict for the Secret, but not for this document.
const MAX_TRIES: usize = 8;

pub struct InSecret {
    cluster: Arc<Cluster>,
    secret: Object,
    metadata: Metadata,
    writing: Mutex<()>,
    /// As `status` found it, once for all records.
    lease: OnceCell<Result<Meta, Problem>>,
}

impl InSecret {
    pub fn new(cluster: Arc<Cluster>, secret: Object, metadata: Metadata) -> Self {
        Self {
            cluster,
            secret,
            metadata,
            writing: Mutex::new(()),
            lease: OnceCell::new(),
        }
    }

    async fn load(&self) -> Result<WithJson<Secret>, Problem> {
        match self.cluster.read::<WithJson<Secret>>(&self.secret).await? {
            Some(found) if !found.is_opaque() => Err(Problem::new(
                format!(
                    "{} holds something else than certwheel's state",
                    self.secret
                ),
                "name a Secret that does not exist yet; certwheel creates it",
            )),
            Some(found) => Ok(found),
            None => decode(&self.secret, &self.secret.blank()),
        }
    }
}

#[async_trait]
impl StateBackend for InSecret {
    fn place(&self, name: &str) -> String {
        format!("key {name} of {}", self.secret)
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        Ok(self.load().await?.value(name).map(Vec::from))
    }

    async fn swap(
        &self,
        name: &str,
        expected: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        let _turn = self.writing.lock().await;
        for _ in 0..MAX_TRIES {
            let found: WithJson<Secret> = self.load().await?;
            if found.value(name).map(Revision::of).as_ref() != expected {
                break;
            }
            let mut content: Value = found.json()?;
            secret::set_value(&mut content, name, bytes.as_deref());
            if self.metadata.missing_from(&found.metadata).is_some() {
                self.metadata.apply(&mut content, &self.cluster).await?;
            }
            if self.cluster.write(&self.secret, &content).await? == Written::Yes {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn each_document(
        &self,
        is_wanted: Wanted,
        visit: DocumentVisitor<'_>,
    ) -> Result<(), Problem> {
        for (name, bytes) in self.load().await?.entries() {
            if is_wanted(name) {
                visit(name, Ok(bytes.to_vec()));
            }
        }
        Ok(())
    }

    fn has_members(&self) -> bool {
        true
    }

    async fn keeper(&self, id: &str, _: &About) -> Keeper {
        let read = || lease::read(&self.cluster, &self.secret);
        match self.lease.get_or_init(read).await {
            Ok(found) => lease::keeper(found, id, Timestamp::now()),
            Err(problem) => Keeper::Unknown(Some(problem.clone())),
        }
    }

    async fn pulse(&self, _: &str, pulse: Pulse) -> Result<(), Problem> {
        lease::pulse(&self.cluster, &self.secret, &pulse).await
    }

    /// A Role from before there were Leases allows none, and then there is nothing to release.
    async fn release(&self, ids: &[&str]) {
        lease::release(&self.cluster, &self.secret, ids).await.ok();
    }

    async fn rotation_request(&self) -> Result<Option<Fingerprint>, Problem> {
        Ok(self.load().await?.metadata.renewal_request())
    }
}
