//! certwheel's own CA, kept in a state store.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{self, Authority, CaVersion, Policy};
use certwheel_core::facts::{Offer, Written};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, PrivateKey};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use crate::engine::{Issuer, Order, Reply, Source};
use crate::settings::{Environment, Home, Needs, SourceSettings};
use crate::state::{Revision, StateStore};

pub struct Settings {
    pub policy: Policy,
    pub bridge: bool,
    pub home: Home,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            bridge: true,
            home: Home::StateFolder,
        }
    }
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        super::KIND.name
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source::issuer(BuiltIn {
            state_store: environment.state_store.clone(),
            bridge: self.bridge,
        }))
    }

    fn built_in(&self) -> Option<(Home, Policy)> {
        Some((self.home.clone(), self.policy))
    }
}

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
impl Issuer for BuiltIn {
    async fn describe(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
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

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let (authority, _) = self
            .state_store
            .authority()
            .await?
            .ok_or_else(authority::missing)?;
        let leaf: Cert =
            authority
                .signing_root()
                .signer()
                .sign(order.csr, order.request, order.now)?;
        Ok(Reply::Issued(Answer {
            chain: vec![leaf],
            roots: Vec::new(),
        }))
    }
}
