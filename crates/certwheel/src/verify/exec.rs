//! Verify `exec`: the user's own client.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Observation, Seen};
use certwheel_core::pki::Cert;
use certwheel_core::spec::Target;
use tempfile::NamedTempFile;

use crate::engine::{Expected, Verify};
use crate::os::command::{self, Context, Program};
use crate::os::files::{problem, set_mode};
use crate::settings::{Environment, Mode, Needs, VerifySettings, common};

pub struct Settings(pub common::Command);

impl VerifySettings for Settings {
    fn needs(&self) -> Needs {
        Needs::running_here()
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Verify> {
        let scratch: PathBuf = match (environment.mode, environment.state_folder) {
            // A sidecar's file system may be read-only but for its state.
            (Mode::Pod(_), Ok(state)) => state.clone(),
            _ => std::env::temp_dir(),
        };
        Box::new(Exec {
            program: self.0.program.clone(),
            timeout: self.0.timeout,
            context: environment.commands.clone(),
            scratch,
        })
    }

    fn target(&self) -> Target {
        Target::Exec(self.0.program.name())
    }
}

struct Exec {
    program: Program,
    timeout: Duration,
    context: Arc<Context>,
    /// A folder for a file that lasts as long as the command.
    scratch: PathBuf,
}

#[async_trait]
impl Verify for Exec {
    async fn look(&self, expected: Expected<'_>) -> Vec<Observation> {
        vec![Observation {
            target: "the `verify` command".into(),
            seen: Seen::Command(self.run(expected).await),
        }]
    }
}

impl Exec {
    /// With both roots a client would also accept the old leaf, and pass before the old root may go.
    async fn run(&self, expected: Expected<'_>) -> Result<(), Problem> {
        let mut command: Command = self.context.command(&self.program, expected.reason);
        let new_root: Option<NamedTempFile> =
            expected.new_root.map(|root| self.write(root)).transpose()?;
        if let Some(file) = &new_root {
            command.env("CERTWHEEL_CA", file.path());
        }
        command::run(command, &self.program.name(), self.timeout).await
    }

    /// Anyone may read it, since the command may change its user.
    fn write(&self, root: &Cert) -> Result<NamedTempFile, Problem> {
        let write = || {
            let mut file: NamedTempFile = NamedTempFile::new_in(&self.scratch)?;
            set_mode(file.as_file(), 0o644)?;
            file.write_all(root.to_pem().as_bytes())?;
            Ok(file)
        };
        write().map_err(|error: io::Error| problem("write in", &self.scratch, &error))
    }
}
