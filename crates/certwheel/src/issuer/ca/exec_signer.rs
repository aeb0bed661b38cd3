//! Signer `exec`: a command that holds the built-in CA's keys.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::pki::Fingerprint;
use certwheel_core::{Problem, ProblemKind};
use tokio::sync::Semaphore;

use crate::engine::KeySigner;
use crate::os::command;
use crate::settings::common::{self, Command};
use crate::settings::{Kind, Needs, Setting, SignerSettings};

pub const KIND: Kind<dyn SignerSettings> = Kind::new("exec", read);

struct Exec {
    command: Command,
    folder: PathBuf,
}

fn read(setting: Setting<'_>) -> Option<Arc<dyn SignerSettings>> {
    Some(Arc::new(Exec {
        command: common::command(&setting.fields(&["command", "timeout"]))?,
        folder: setting.folder().into(),
    }))
}

impl SignerSettings for Exec {
    fn id(&self) -> Fingerprint {
        Fingerprint::of(self.command.program.identity().as_bytes())
    }

    fn needs(&self) -> Needs {
        Needs::running_here()
    }

    fn build(self: Arc<Self>) -> Arc<dyn KeySigner> {
        self
    }
}

impl Exec {
    async fn call(&self, call: &str, key: &str, input: &[u8]) -> Result<Vec<u8>, Problem> {
        // A rotation asks for every leaf at once, and a token has few sessions.
        static AT_ONCE: Semaphore = Semaphore::const_new(4);
        let _turn = AT_ONCE.acquire().await;
        let Command { program, timeout } = &self.command;
        let mut command = program.command();
        command
            .current_dir(&self.folder)
            .env("CERTWHEEL_SIGNER_CALL", call)
            .env("CERTWHEEL_SIGNER_KEY", key);
        let output = command::output(command, input, &program.name(), *timeout).await;
        output.map_err(|problem| {
            problem
                .at(format!("the signer cannot {call}"))
                .of_kind(ProblemKind::Unavailable)
        })
    }
}

#[async_trait]
impl KeySigner for Exec {
    async fn create(&self, name: &str) -> Result<Vec<u8>, Problem> {
        self.call("create", name, &[]).await
    }

    async fn sign(&self, name: &str, message: &[u8]) -> Result<Vec<u8>, Problem> {
        self.call("sign", name, message).await
    }

    async fn destroy(&self, name: &str) -> Result<(), Problem> {
        self.call("destroy", name, &[]).await.map(drop)
    }
}
