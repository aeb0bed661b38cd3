//! The backend of an Authority's CA.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Policy};
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::SignedDuration;

use super::cached_secret::CachedSecret;
use super::consumers::ConsumerList;
use crate::cluster::{Cached, Cluster};
use crate::state::{
    ConsumerVisitor, DocumentVisitor, Revision, StateBackend, StateStore, Wanted, is_ca_document,
};

pub struct OfAuthority {
    pub cluster: Arc<Cluster>,
    pub name: Arc<str>,
    pub secret: CachedSecret,
    pub request: Option<Fingerprint>,
    pub policy: Policy,
    /// No leaf has lasted longer.
    pub longest: SignedDuration,
    /// Set where the controller is a hub.
    pub hosts: Option<StateStore>,
}

impl OfAuthority {
    pub fn new(cluster: Arc<Cluster>, name: &str, cached: Arc<Cached>) -> Self {
        Self {
            secret: CachedSecret::new(&cluster, cached),
            cluster,
            name: name.into(),
            request: None,
            policy: Policy::default(),
            longest: SignedDuration::MAX,
            hosts: None,
        }
    }
}

#[async_trait]
impl StateBackend for OfAuthority {
    fn place(&self, name: &str) -> String {
        self.secret.direct.place(name)
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        self.secret.read(name, is_ca_document(name)).await
    }

    async fn swap(
        &self,
        name: &str,
        expected: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        self.secret.swap(name, expected, bytes).await
    }

    async fn each_document(
        &self,
        is_wanted: Wanted,
        visit: DocumentVisitor<'_>,
    ) -> Result<(), Problem> {
        self.secret.direct.each_document(is_wanted, visit).await
    }

    async fn rotation_request(&self) -> Result<Option<Fingerprint>, Problem> {
        Ok(self.request)
    }

    async fn refresh(&self) -> Result<(), Problem> {
        self.secret.refresh().await
    }

    fn policy(&self) -> Policy {
        self.policy
    }

    async fn each_elsewhere(
        &self,
        gate: Option<&Authority>,
        visit: ConsumerVisitor<'_>,
    ) -> Result<(), Problem> {
        if let Some(hosts) = &self.hosts {
            hosts.each_remote(gate, visit).await?;
        }
        ConsumerList {
            cluster: &self.cluster,
            authority: &self.name,
            gate,
            longest: self.longest,
            visit,
        }
        .take()
        .await
    }
}
