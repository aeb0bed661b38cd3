//! A kubeconfig's `exec` plugin. It can be slow or open a browser, so the whole process runs it
//! once for each expiry, as client-go does.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certwheel_core::pki::{Pair, pem};
use certwheel_core::text::printable;
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};
use kube::config::{ExecConfig, ExecInteractiveMode};
use rustix::process::{Signal, kill_process};
use serde::Deserialize;
use serde_json::{Value, json};

use super::login::Grant;
use crate::lock::lock;
use crate::os::children::{self, Child};
use crate::os::command::{cannot_run, ending, in_memory};
use crate::os::files::read_up_to;

/// Someone may be logging in with a browser.
const PATIENCE: Duration = Duration::from_secs(300);
/// The requests that waited for a run share its failure.
const FAILURE_LASTS: Duration = Duration::from_secs(5);

pub(super) struct Plugin {
    config: ExecConfig,
    last: Arc<tokio::sync::Mutex<Option<Run>>>,
}

struct Run {
    ended: Instant,
    outcome: Result<Arc<Grant>, Problem>,
}

#[derive(Deserialize)]
struct Answer {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Plugin {
    pub fn shared(config: ExecConfig) -> Arc<Self> {
        static ALL: Mutex<BTreeMap<String, Arc<Plugin>>> = Mutex::new(BTreeMap::new());
        let key: String = json!([config, config.cluster]).to_string();
        let new = || {
            Arc::new(Self {
                config,
                last: Arc::default(),
            })
        };
        lock(&ALL).entry(key).or_insert_with(new).clone()
    }

    pub async fn grant(&self) -> Result<Arc<Grant>, Problem> {
        let mut last = self.last.clone().lock_owned().await;
        if let Some(run) = last.as_ref().filter(|run| run.still_holds()) {
            return run.outcome.clone();
        }
        let config: ExecConfig = self.config.clone();
        // In a task of its own, so that a request that gives up does not waste the login.
        let running = tokio::spawn(async move {
            let outcome = run(&config).await.map(Arc::new).map_err(|problem| {
                problem
                    .at("the kubeconfig's `exec`")
                    .of_kind(ProblemKind::Unauthenticated)
            });
            let ended: Instant = Instant::now();
            last.insert(Run { ended, outcome }).outcome.clone()
        });
        running.await.map_err(Problem::internal)?
    }

    /// Unless a newer one has taken its place.
    pub async fn forget(&self, refused: &Arc<Grant>) {
        let is_refused = |run: &mut Run| {
            run.outcome
                .as_ref()
                .is_ok_and(|it| Arc::ptr_eq(it, refused))
        };
        self.last.lock().await.take_if(is_refused);
    }
}

impl Run {
    fn still_holds(&self) -> bool {
        match &self.outcome {
            Ok(grant) => !grant.has_ended(),
            Err(_) => self.ended.elapsed() < FAILURE_LASTS,
        }
    }
}

async fn run(config: &ExecConfig) -> Result<Grant, Problem> {
    let name: String = printable(config.command.as_deref().unwrap_or_default());
    let refuse = |cause: String| {
        Problem::new(
            format!("`{name}` {cause}"),
            "check that kubectl works with it",
        )
    };
    let cannot_run = |error: io::Error| match &config.install_hint {
        Some(hint) => cannot_run(&name, &error).with_fix(printable(hint.trim())),
        None => cannot_run(&name, &error),
    };
    let mut output: File = in_memory(&[]).map_err(cannot_run)?;
    let mut command: Command = command(config);
    command.stdout(output.try_clone().map_err(cannot_run)?);
    let child: Child = children::spawn(&mut command).map_err(cannot_run)?;
    let Ok(status) = tokio::time::timeout(PATIENCE, child.wait()).await else {
        child.pid().map(|pid| kill_process(pid, Signal::KILL));
        child.wait().await.ok();
        return Err(refuse("did not end within 5m".into()));
    };
    let status: ExitStatus = status.map_err(cannot_run)?;
    if !status.success() {
        return Err(refuse(ending(status)));
    }
    output.rewind().map_err(cannot_run)?;
    let answer: Vec<u8> = read_up_to(output, pem::MAX_BYTES).map_err(cannot_run)?;
    // The parser's own message would quote the token.
    let answer: Option<Answer> = serde_saphyr::from_slice(&answer).ok();
    let answer: Answer =
        answer.ok_or_else(|| refuse("printed no ExecCredential with a status".into()))?;
    answer.status.grant()
}

fn command(config: &ExecConfig) -> Command {
    let may_ask: bool = config.interactive_mode != Some(ExecInteractiveMode::Never);
    let is_interactive: bool = may_ask && io::stdin().is_terminal();
    let mut spec: Value = json!({"interactive": is_interactive});
    if let Some(cluster) = &config.cluster {
        spec["cluster"] = json!(cluster);
    }
    let question: Value =
        json!({"apiVersion": config.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = config.env.iter().flatten();
    let mut command = Command::new(config.command.as_deref().unwrap_or_default());
    command
        .args(config.args.iter().flatten())
        .envs(variables.filter_map(|it| it.get("name").zip(it.get("value"))))
        .env("KUBERNETES_EXEC_INFO", question.to_string());
    if !is_interactive {
        command.stdin(Stdio::null());
    }
    command
}

impl Status {
    fn grant(self) -> Result<Grant, Problem> {
        let given = |field: Option<String>| field.filter(|text| !text.is_empty());
        let mut grant: Grant = match given(self.token) {
            Some(token) => Grant::bearer("exec", &token)?,
            None => Grant::default(),
        };
        if let (Some(chain), Some(key)) =
            (given(self.client_certificate_data), self.client_key_data)
        {
            let chain = pem::certificates(chain.as_bytes())?;
            grant.identity = Some(Pair::assemble(pem::private_key(key.as_bytes())?, &chain)?);
        }
        grant.ends = self.expiration_timestamp;
        Ok(grant)
    }
}
