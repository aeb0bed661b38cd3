//! The hook that runs after a change.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use certwheel_core::reason::Reason;

use crate::engine::{Change, Reload};
use crate::os::command::{self, Context, DEFAULT_TIMEOUT};
use crate::os::hooks::{Hooks, Moment};

pub struct After {
    pub hooks: Hooks,
    pub context: Arc<Context>,
}

#[async_trait]
impl Reload for After {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        let Some(script) = self
            .hooks
            .script(Moment::After, change.delivery.reason == Reason::Bootstrap)
            .await?
        else {
            return Ok(Reloaded::Skipped);
        };
        command::run(
            self.context.command(&script.program, change.reason),
            &script.name,
            DEFAULT_TIMEOUT,
        )
        .await?;
        Ok(Reloaded::Done)
    }
}
