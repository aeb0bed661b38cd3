//! Reload `exec`.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;

use crate::engine::{Change, Reload};
use crate::os::command::{self, Context};
use crate::settings::common::{self, Command};
use crate::settings::{Environment, Kind, Needs, ReloadSettings, Setting, Sharing};

pub const KIND: Kind<dyn ReloadSettings> = Kind::new("exec", read);

pub struct Settings(pub Command);

fn read(setting: Setting<'_>) -> Option<Arc<dyn ReloadSettings>> {
    let command: Command = common::command(&setting.fields(&["command", "timeout"]))?;
    Some(Arc::new(Settings(command)))
}

impl ReloadSettings for Settings {
    fn identity(&self) -> String {
        self.0.program.identity()
    }

    fn sharing(&self) -> Sharing {
        Sharing::Command(self.0.program.clone())
    }

    fn needs(&self) -> Needs {
        Needs::running_here()
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Reload> {
        Box::new(Exec {
            command: self.0.clone(),
            context: environment.commands.clone(),
        })
    }
}

struct Exec {
    command: Command,
    context: Arc<Context>,
}

#[async_trait]
impl Reload for Exec {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        let Command { program, timeout } = &self.command;
        command::run(
            self.context.command(program, change.reason),
            &program.name(),
            *timeout,
        )
        .await?;
        Ok(Reloaded::Done)
    }
}
