//! The hooks that run before an issuance, and those that take the source's place.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use futures_util::future::BoxFuture;

use super::Staging;
use crate::engine::{Hook, Occasion, Supplier, Supply, Wake};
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
    /// The source, where that is a supplier.
    pub supplier: Option<Arc<dyn Supplier>>,
}

#[async_trait]
impl Supplier for Instead {
    async fn read(&self, record: &Record, now: Timestamp) -> Result<Supply, Problem> {
        if let Some(set) = self.staging.good(now).await {
            return Ok(Supply::Renewable(set));
        }
        match (
            self.hooks
                .script(Moment::Instead, record.stored.is_none())
                .await,
            &self.supplier,
        ) {
            // A folder that cannot be read fails the issuance, which names the cause.
            (Ok(Some(_)) | Err(_), _) => Ok(Supply::OnRequest),
            (Ok(None), Some(supplier)) => supplier.read(record, now).await,
            (Ok(None), None) => Ok(Supply::Nothing),
        }
    }

    fn watch(self: Arc<Self>, wake: Wake) -> Option<BoxFuture<'static, ()>> {
        self.supplier.clone()?.watch(wake)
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
            None => match &self.supplier {
                Some(supplier) => supplier.ask(occasion).await,
                None => Ok(()),
            },
        }
    }
}
