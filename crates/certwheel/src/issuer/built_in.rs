//! Source `ca`: certwheel's own CA, kept in a state store.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{self, Authority, CaVersion, Policy};
use certwheel_core::facts::{Offer, Written};
use certwheel_core::pki::{Cert, Csr, PrivateKey, Request};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use crate::engine::Source;
use crate::state::{Revision, StateStore};

pub struct BuiltIn {
    pub state_store: Arc<StateStore>,
    pub bridge: bool,
}

impl BuiltIn {
    fn offer(&self, found: Option<(Arc<Authority>, Revision)>, now: Timestamp) -> Offer {
        found.map_or(Offer::NoAuthority, |(authority, _)| {
            Offer::Signer(Box::new(authority.offer(self.bridge, now)))
        })
    }
}

#[async_trait]
impl Source for BuiltIn {
    async fn observe(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        let found = self.state_store.authority().await?;
        // A cache may be behind what the record has seen, which must not pass for a restored backup.
        let is_ahead = |seen: &CaVersion| {
            let known = found.as_ref().map(|(authority, _)| authority.ca_version());
            known.is_none_or(|known| {
                (known.founded, known.generation) < (seen.founded, seen.generation)
            })
        };
        if record.authority.as_ref().is_some_and(is_ahead) {
            return self.confirm(record, now).await;
        }
        Ok(self.offer(found, now))
    }

    async fn confirm(&self, _: &Record, now: Timestamp) -> Result<Offer, Problem> {
        self.state_store.refresh().await?;
        Ok(self.offer(self.state_store.authority().await?, now))
    }

    async fn create_authority(
        &self,
        key: PrivateKey,
        policy: Policy,
        now: Timestamp,
    ) -> Result<Written, Problem> {
        Ok(if self.state_store.found(key, policy, now).await? {
            Written::Yes
        } else {
            Written::Conflict
        })
    }

    async fn sign(&self, csr: &Csr, request: &Request, now: Timestamp) -> Result<Cert, Problem> {
        let (authority, _) = self
            .state_store
            .authority()
            .await?
            .ok_or_else(authority::missing)?;
        authority.signing_root().signer().sign(csr, request, now)
    }
}
