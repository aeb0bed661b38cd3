//! Source `ca`: certwheel's own CA, kept in a ledger.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{self, Authority, Mark, Policy};
use certwheel_core::facts::Offer;
use certwheel_core::pki::{Cert, Csr, PrivateKey, Request};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use crate::engine::{Source, Written};
use crate::state::{Ledger, Revision};

pub struct BuiltIn {
    pub ledger: Arc<Ledger>,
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
        let found = self.ledger.authority().await?;
        // A cache may be behind what the record has seen, which must not pass for a restored backup.
        let is_ahead = |seen: &Mark| {
            let known = found.as_ref().map(|(authority, _)| authority.mark());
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
        self.ledger.refresh().await?;
        Ok(self.offer(self.ledger.authority().await?, now))
    }

    async fn create_authority(
        &self,
        key: PrivateKey,
        policy: Policy,
        now: Timestamp,
    ) -> Result<Written, Problem> {
        Ok(if self.ledger.found(key, policy, now).await? {
            Written::Yes
        } else {
            Written::Conflict
        })
    }

    async fn sign(&self, csr: &Csr, request: &Request, now: Timestamp) -> Result<Cert, Problem> {
        let (authority, _) = self
            .ledger
            .authority()
            .await?
            .ok_or_else(authority::missing)?;
        authority.signing_root().signer().sign(csr, request, now)
    }
}
