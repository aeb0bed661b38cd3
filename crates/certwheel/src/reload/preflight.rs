//! `preflight`: the user's commands that say whether the application would take what is stored.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use certwheel_core::reason::Reason;
use certwheel_core::time::Timestamp;
use tokio::sync::RwLock;
use tokio::time::timeout;

use super::shared::{Pool, Purpose, Runner};
use crate::engine::{Change, Preflight, Reload, Trial};
use crate::os::command::{self, Context};
use crate::settings::common::{self, Command};
use crate::settings::{Kind, Setting};

/// Another certificate's reload may hang, and no renewal waits for that.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// A little over a check's usual time limit.
const LONGEST_WAIT_ALONE: Duration = Duration::from_secs(70);

/// Each trial reads it.
static OPEN_TRIALS: RwLock<()> = RwLock::const_new(());

pub const KINDS: &[&Kind<Command>] = &[&Kind::new("exec", read)];

fn read(setting: Setting<'_>) -> Option<Arc<Command>> {
    common::command(&setting.fields(&["command", "timeout"])).map(Arc::new)
}

/// Certificates with the same preflight are one server's. Trials read this lock, and reloads
/// write it, so that no reload meets another certificate's pair before that has been checked.
#[derive(Clone)]
pub struct Server(Arc<RwLock<()>>);

impl Server {
    pub fn of(commands: &[Command]) -> Option<Self> {
        static ALL: Pool<RwLock<()>> = Pool::new();
        let identity: String = commands.first()?.program.identity();
        Some(Self(ALL.get(identity, RwLock::default)))
    }
}

pub struct Checks {
    commands: Vec<(Command, Arc<Runner>)>,
    context: Arc<Context>,
    server: Server,
}

impl Checks {
    pub fn new(commands: &[Command], context: &Arc<Context>) -> Option<Self> {
        let with_runner = |command: &Command| {
            let place = (command.program.clone(), context.folder.clone());
            (
                command.clone(),
                Runner::of(command.program.identity(), Some(place)),
            )
        };
        Some(Self {
            server: Server::of(commands)?,
            commands: commands.iter().map(with_runner).collect(),
            context: context.clone(),
        })
    }
}

#[async_trait]
impl Preflight for Checks {
    async fn check(&self, reason: &Reason) -> Result<(), Problem> {
        for (
            Command {
                program,
                timeout: limit,
            },
            runner,
        ) in &self.commands
        {
            let work = async {
                let command = self.context.command(program, reason);
                command::run(command, &program.name(), *limit).await?;
                Ok(Reloaded::Done)
            };
            // No earlier run will do, since the config may have changed.
            runner.run(Purpose::Preflight, Timestamp::MAX, work).await?;
        }
        Ok(())
    }

    async fn begin_trial(&self) -> Trial {
        let reading = self.server.0.clone().read_owned();
        let place = timeout(LONGEST_WAIT, reading).await;
        Box::new((place, OPEN_TRIALS.read().await))
    }

    async fn begin_trial_alone(&self) -> Trial {
        let writing = self.server.0.clone().write_owned();
        let place = timeout(LONGEST_WAIT_ALONE, writing).await;
        Box::new((place, OPEN_TRIALS.read().await))
    }
}

/// For a process that is about to end, and must not leave a pair on trial. No other begins.
pub async fn finish_trials() {
    timeout(LONGEST_WAIT_ALONE, OPEN_TRIALS.write()).await.ok();
}

pub struct BetweenTrials(pub Server, pub Box<dyn Reload>);

#[async_trait]
impl Reload for BetweenTrials {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        let Self(Server(trials), reload) = self;
        let alone = trials.write().await;
        let mut work = reload.reload(change);
        // By then the server has read its files, and a reload that hangs holds up no other.
        if let Ok(outcome) = timeout(LONGEST_WAIT, &mut work).await {
            return outcome;
        }
        drop(alone);
        work.await
    }
}
