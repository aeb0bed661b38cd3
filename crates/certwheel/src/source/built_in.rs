//! Source `ca`: certwheel's own CA, kept in a ledger.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{self, Authority, Policy};
use certwheel_core::facts::Offer;
use certwheel_core::pki::{Cert, Csr, PrivateKey, Request};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use crate::engine::{Source, Written};
use crate::state::Ledger;

pub struct BuiltIn {
    pub ledger: Arc<Ledger>,
    pub bridge: bool,
}

#[async_trait]
impl Source for BuiltIn {
    async fn observe(&self, _: &Record, now: Timestamp) -> Result<Offer, Problem> {
        let found = self.ledger.authority().await?;
        Ok(found
            .map_or(Offer::NoAuthority, |(authority, _)| Offer::Signer(Box::new(authority.offer(self.bridge, now)))))
    }

    async fn create_authority(&self, key: PrivateKey, policy: Policy, now: Timestamp) -> Result<Written, Problem> {
        let consumers = self.ledger.consumers().await?;
        if self.ledger.authority().await?.is_some() {
            return Ok(Written::Conflict);
        } else if consumers
            .iter()
            .any(|consumer| consumer.record.as_ref().is_ok_and(|record| record.authority.is_some()))
        {
            return Err(authority::missing());
        }
        let is_first = self.ledger.swap_authority(&Authority::found(key, policy, now)?, None).await?;
        Ok(if is_first { Written::Yes } else { Written::Conflict })
    }

    async fn sign(&self, csr: &Csr, request: &Request, now: Timestamp) -> Result<Cert, Problem> {
        let (authority, _) = self.ledger.authority().await?.ok_or_else(authority::missing)?;
        authority.signing_root().signer().sign(csr, request, now)
    }
}
