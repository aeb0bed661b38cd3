//! `preflight`: the user's commands that say whether the application would take what is stored.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use certwheel_core::reason::Reason;
use certwheel_core::record::Delivery;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use tokio::sync::RwLock;
use tokio::time::timeout;

use super::shared::{Purpose, Runner};
use crate::engine::{Change, Preflight, Reload, Trial};
use crate::lock::lock;
use crate::os::command::{self, Context};
use crate::pool::Pool;
use crate::settings::common::{self, Command};
use crate::settings::{Kind, Setting};

/// A little over the usual time limit of a check or a reload.
const LONGEST_WAIT: Duration = Duration::from_secs(70);
const BEFORE_CHECKING_AGAIN: SignedDuration = SignedDuration::from_millis(200);

/// Each trial reads it.
static OPEN_TRIALS: RwLock<()> = RwLock::const_new(());

pub const KINDS: &[&Kind<Command>] = &[&Kind::new("exec", read)];

fn read(setting: Setting<'_>) -> Option<Arc<Command>> {
    common::command(&setting.fields(&["command", "timeout"])).map(Arc::new)
}

/// Certificates with the same preflight are one server's.
#[derive(Default)]
pub struct Server {
    /// Trials read it and reloads write it, so that no reload meets a pair that is on trial.
    turns: Arc<RwLock<()>>,
    writes: Mutex<Writes>,
}

/// Counts the writes to a server's stores.
#[derive(Default)]
struct Writes {
    made: u64,
    /// How many came before a check that passed. `None` after one that failed.
    cleared: Option<u64>,
}

impl Server {
    pub fn of(commands: &[Command]) -> Option<Arc<Self>> {
        static ALL: Pool<String, Server> = Pool::new();
        let identity: String = commands.first()?.program.identity();
        Some(ALL.get(identity, Self::default))
    }

    fn is_cleared(&self) -> bool {
        let writes = lock(&self.writes);
        writes.cleared == Some(writes.made)
    }
}

pub struct Checks {
    commands: Vec<(Command, Arc<Runner>)>,
    context: Arc<Context>,
    server: Arc<Server>,
}

impl Checks {
    pub fn new(commands: &[Command], context: &Arc<Context>) -> Option<Self> {
        let with_runner = |command: &Command| {
            let place = (command.program.clone(), context.folder.clone());
            // A reload with the same command must not share its runner: each waits for the other.
            let identity: String = format!("preflight {}", command.program.identity());
            (command.clone(), Runner::of(identity, Some(place)))
        };
        Some(Self {
            server: Server::of(commands)?,
            commands: commands.iter().map(with_runner).collect(),
            context: context.clone(),
        })
    }

    async fn run_all(&self, reason: &Reason) -> Result<(), Problem> {
        for (check, runner) in &self.commands {
            let work = async {
                let command = self.context.command(&check.program, reason);
                command::run(command, &check.program.name(), check.timeout).await?;
                Ok(Reloaded::Done)
            };
            // No earlier run will do, since the config may have changed.
            runner.run(Purpose::Preflight, Timestamp::MAX, work).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Preflight for Checks {
    async fn check(&self, reason: &Reason) -> Result<(), Problem> {
        let covered: u64 = lock(&self.server.writes).made;
        let outcome: Result<(), Problem> = self.run_all(reason).await;
        let mut writes = lock(&self.server.writes);
        writes.cleared = match outcome {
            Ok(()) => writes.cleared.max(Some(covered)),
            Err(_) => None,
        };
        outcome
    }

    async fn begin_trial(&self) -> Trial {
        let reading = self.server.turns.clone().read_owned();
        let place = timeout(LONGEST_WAIT, reading).await;
        Box::new((place, OPEN_TRIALS.read().await))
    }

    async fn begin_trial_alone(&self) -> Trial {
        let writing = self.server.turns.clone().write_owned();
        let place = timeout(LONGEST_WAIT, writing).await;
        Box::new((place, OPEN_TRIALS.read().await))
    }

    fn note_stored(&self) {
        lock(&self.server.writes).made += 1;
    }
}

/// For a process that is about to end, and must not leave a pair on trial. No other begins.
pub async fn finish_trials() {
    timeout(LONGEST_WAIT, OPEN_TRIALS.write()).await.ok();
}

pub struct BetweenTrials(pub Arc<Server>, pub Box<dyn Reload>);

#[async_trait]
impl Reload for BetweenTrials {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        let Self(server, reload) = self;
        // To its end, which is when a restart reads the files.
        let _alone = server.turns.write().await;
        if change.is_cleared && !server.is_cleared() {
            let next_pass: Timestamp = Timestamp::now().plus(BEFORE_CHECKING_AGAIN);
            return Ok(Reloaded::Later(next_pass));
        }
        reload.reload(change).await
    }

    fn is_needless(&self, delivery: &Delivery) -> bool {
        self.1.is_needless(delivery)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::reload::evict::Evict;

    #[test]
    fn a_pod_with_a_preflight_is_not_evicted_over_its_first_certificate() {
        let evict = BetweenTrials(Arc::default(), Box::new(Evict { has_owner: true }));
        for (reason, is_needless) in [(Reason::Bootstrap, true), (Reason::Stale, false)] {
            let delivery = json!({
                "contents": [], "reason": reason, "since": Timestamp::now(), "reloads": [],
                "acknowledged": false, "repeats": 0, "escalations": [],
            });
            let delivery: Delivery = serde_json::from_value(delivery).unwrap();
            assert_eq!(evict.is_needless(&delivery), is_needless);
        }
    }
}
