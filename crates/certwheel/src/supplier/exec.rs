//! Source `exec`: a command that fetches a pair whenever one is due.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use super::Staging;
use crate::engine::{Occasion, Source};
use crate::os::command::{Context, Program};

pub struct Exec {
    pub program: Program,
    pub timeout: Duration,
    pub context: Arc<Context>,
    pub staging: Staging,
}

#[async_trait]
impl Source for Exec {
    async fn observe(&self, _: &Record, now: Timestamp) -> Result<Offer, Problem> {
        Ok(self
            .staging
            .good(now)
            .await
            .map_or(Offer::OnRequest, |set| Offer::Supplied {
                set,
                renewable: true,
            }))
    }

    async fn ask(&self, occasion: Occasion<'_>) -> Result<(), Problem> {
        self.staging
            .fill(
                &self.program,
                &self.program.name(),
                self.timeout,
                &self.context,
                occasion.reason,
            )
            .await
    }
}
