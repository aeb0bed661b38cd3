//! Source `exec`: a command that fetches a pair whenever one is due.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use super::Staging;
use crate::engine::{Occasion, Source, Supplier, Supply};
use crate::os::command::Context;
use crate::settings::common::{Command, command};
use crate::settings::{Environment, Kind, Needs, Role, Setting, SourceSettings};

pub const KIND: Kind<dyn SourceSettings> = Kind::new("exec", read);

struct Settings(Command);

fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    let command: Command = command(&setting.source_fields(&["command", "timeout"]))?;
    Some(Arc::new(Settings(command)))
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        KIND.name
    }

    fn needs(&self) -> Needs {
        Needs::running_here()
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source::supplier(Exec {
            command: self.0.clone(),
            context: environment.commands.clone(),
            staging: Staging::of("exec", environment)?,
        }))
    }

    fn role(&self) -> Role {
        Role::SuppliesOnRequest
    }
}

struct Exec {
    command: Command,
    context: Arc<Context>,
    staging: Staging,
}

#[async_trait]
impl Supplier for Exec {
    async fn read(&self, _: &Record, now: Timestamp) -> Result<Supply, Problem> {
        Ok(self
            .staging
            .good(now)
            .await
            .map_or(Supply::OnRequest, Supply::Renewable))
    }

    async fn ask(&self, occasion: Occasion<'_>) -> Result<(), Problem> {
        let Command { program, timeout } = &self.command;
        self.staging
            .fill(
                program,
                &program.name(),
                *timeout,
                &self.context,
                occasion.reason,
            )
            .await
    }
}
