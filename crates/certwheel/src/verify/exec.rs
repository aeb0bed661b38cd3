//! Verify `exec`: the user's own client.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::facts::{Seen, Sighting};

use crate::engine::{Expected, Verify};
use crate::os::command::{self, Context, Program};

pub struct Exec {
    pub program: Program,
    pub timeout: Duration,
    pub context: Arc<Context>,
}

#[async_trait]
impl Verify for Exec {
    async fn look(&self, expected: Expected<'_>) -> Vec<Sighting> {
        let command = self.context.command(&self.program, expected.reason);
        let outcome = command::run(command, &self.program.name(), self.timeout).await;
        vec![Sighting {
            target: "the `verify` command".into(),
            seen: Seen::Command(outcome),
        }]
    }
}
