//! The hooks that run before an issuance, and those that take the source's place.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::Policy;
use certwheel_core::facts::{Offer, Written};
use certwheel_core::pki::{Cert, Csr, PrivateKey, Request};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use futures_util::future::BoxFuture;

use super::Staging;
use crate::engine::{Hook, Occasion, Outside, Source, Wake};
use crate::os::command::{self, Context, DEFAULT_TIMEOUT};
use crate::os::hooks::{Hooks, Moment};

pub struct Before {
    pub hooks: Hooks,
    pub context: Arc<Context>,
}

#[async_trait]
impl Hook for Before {
    async fn before_issuance(&self, occasion: Occasion<'_>) -> Result<(), Problem> {
        let Some(script) = self.hooks.script(Moment::Before, occasion.is_first).await? else {
            return Ok(());
        };
        let ran = command::run(
            self.context.command(&script.program, occasion.reason),
            &script.name,
            DEFAULT_TIMEOUT,
        )
        .await;
        let limit = if occasion.is_first {
            ""
        } else {
            ", or until the last tenth of the certificate's life"
        };
        ran.map_err(|problem| {
            Problem::new(
                problem.cause,
                format!("the issuance waits until this hook succeeds{limit}"),
            )
        })
    }
}

/// A source whose first certificate, or whose renewals, a script may supply instead.
pub struct Instead {
    pub hooks: Hooks,
    pub context: Arc<Context>,
    pub staging: Staging,
    pub source: Box<dyn Source>,
}

impl Instead {
    async fn own_offer(&self, record: &Record, now: Timestamp) -> Option<Offer> {
        let staged = self.staging.good(now).await.map(|set| Offer::Supplied {
            set,
            renewable: true,
        });
        // A folder that cannot be read fails the issuance, which names the cause.
        let is_absent = matches!(
            self.hooks
                .script(Moment::Instead, record.stored.is_none())
                .await,
            Ok(None)
        );
        staged.or((!is_absent).then_some(Offer::OnRequest))
    }
}

#[async_trait]
impl Source for Instead {
    async fn observe(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        match self.own_offer(record, now).await {
            Some(offer) => Ok(offer),
            None => self.source.observe(record, now).await,
        }
    }

    async fn confirm(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        match self.own_offer(record, now).await {
            Some(offer) => Ok(offer),
            None => self.source.confirm(record, now).await,
        }
    }

    fn watch(&self, wake: Wake) -> Option<BoxFuture<'static, ()>> {
        self.source.watch(wake)
    }

    fn outside(&self) -> Option<&dyn Outside> {
        self.source.outside()
    }

    fn passed(&self, record: &Record) {
        self.source.passed(record);
    }

    async fn create_authority(
        &self,
        key: PrivateKey,
        policy: Policy,
        now: Timestamp,
    ) -> Result<Written, Problem> {
        self.source.create_authority(key, policy, now).await
    }

    async fn sign(&self, csr: &Csr, request: &Request, now: Timestamp) -> Result<Cert, Problem> {
        self.source.sign(csr, request, now).await
    }

    async fn ask(&self, occasion: Occasion<'_>) -> Result<(), Problem> {
        match self
            .hooks
            .script(Moment::Instead, occasion.is_first)
            .await?
        {
            Some(script) => {
                self.staging
                    .fill(
                        &script.program,
                        &script.name,
                        DEFAULT_TIMEOUT,
                        &self.context,
                        occasion.reason,
                    )
                    .await
            }
            // What a script supplied has run its course, and the source takes over.
            None if self.staging.good(occasion.now).await.is_some() => self.staging.clear().await,
            None => self.source.ask(occasion).await,
        }
    }
}
