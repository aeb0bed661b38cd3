//! dns-01 by a command of the user's.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;

use super::{Challenge, Publisher};
use crate::os::command;
use crate::settings::common::{self, Command};
use crate::settings::{Needs, Setting};

struct Exec {
    command: Command,
    folder: PathBuf,
}

pub fn read(setting: Setting<'_>) -> Option<Arc<dyn Publisher>> {
    Some(Arc::new(Exec {
        command: common::command(&setting.fields(&["command", "timeout"]))?,
        folder: setting.folder().into(),
    }))
}

impl Exec {
    async fn run(&self, action: &str, challenge: &Challenge) -> Result<(), Problem> {
        let Command { program, timeout } = &self.command;
        let mut command: std::process::Command = program.command();
        command
            .current_dir(&self.folder)
            .env("CERTWHEEL_ACTION", action)
            .env("CERTWHEEL_DOMAIN", &challenge.name)
            .env("CERTWHEEL_RECORD", challenge.record())
            .env("CERTWHEEL_VALUE", challenge.dns_value());
        command::run(command, &program.name(), *timeout).await
    }
}

#[async_trait]
impl Publisher for Exec {
    fn identity(&self) -> String {
        format!(
            "exec {} {}",
            self.folder.display(),
            self.command.program.identity()
        )
    }

    async fn add(&self, challenge: &Challenge) -> Result<(), Problem> {
        self.run("add", challenge).await
    }

    async fn remove(&self, challenge: &Challenge) -> Result<(), Problem> {
        self.run("remove", challenge).await
    }

    fn needs(&self) -> Needs {
        Needs::running_here()
    }
}
