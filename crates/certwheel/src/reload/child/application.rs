//! The application of `run -- COMMAND`: starting it, restarting it, and seeing it end.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Reloaded, Running};
use certwheel_core::reason::Reason;
use certwheel_core::time::Timestamp;
use futures_util::future::join_all;
use rustix::process::Pid;
use tokio::sync::Notify;

use crate::engine::Processes;
use crate::lock::lock;
use crate::os::children::{self, Child};
use crate::os::command::{Context, Program, cannot_run};
use crate::os::processes::Process;
use crate::os::signal::Signal;

/// How long the application gets to stop at a restart, before it is killed.
const GRACE: Duration = Duration::from_secs(10);

pub struct Application {
    program: Program,
    state: Mutex<State>,
    /// Held during a restart, so that the end which it causes is not taken for the application's.
    restarting: tokio::sync::Mutex<()>,
    started: Notify,
}

#[derive(Default)]
struct State {
    running: Option<(Arc<Child>, Timestamp)>,
    context: Option<Arc<Context>>,
    is_stopping: bool,
    /// What the application was seen to have started.
    descendants: Vec<Process>,
    failed_restart: Option<Problem>,
}

impl Application {
    pub fn new(program: Program) -> Self {
        Self {
            program,
            state: Mutex::default(),
            restarting: tokio::sync::Mutex::new(()),
            started: Notify::new(),
        }
    }

    pub fn start(&self, context: Arc<Context>) -> Result<(), Problem> {
        let mut command = context.command(&self.program, &Reason::Bootstrap);
        command.env_remove("CERTWHEEL_REASON").current_dir(".");
        // Only certwheel's own group may read the terminal. Without one, a signal to that group would arrive twice.
        if !std::io::stdin().is_terminal() {
            command.process_group(0);
        }
        let began = Timestamp::now();
        let child = children::spawn(&mut command)
            .map_err(|error| cannot_run(&self.program.name(), &error))?;
        let mut state = self.state();
        state.running = Some((Arc::new(child), began));
        state.context = Some(context);
        self.started.notify_one();
        Ok(())
    }

    pub fn name(&self) -> String {
        self.program.name()
    }

    pub fn has_started(&self) -> bool {
        self.state().running.is_some()
    }

    pub async fn forward(&self, signal: Signal) {
        let is_stop = [Signal::TERM, Signal::INT].contains(&signal);
        self.state().is_stopping |= is_stop;
        let Some(pid) = self.child().and_then(|child| child.pid()) else {
            return;
        };
        self.note_descendants(pid);
        // Ctrl-C has reached it already. To PID 1, INT may also be a container's stop signal.
        if signal != Signal::INT
            || !std::io::stdin().is_terminal()
            || rustix::process::getpid().is_init()
        {
            signal.send(pid).await.ok();
        }
    }

    /// Waits until the application, and what it had started, end for good. It fails if that is
    /// because it could not be started again. Not cancel safe.
    pub async fn ended(&self) -> Result<ExitStatus, Problem> {
        loop {
            let Some(child) = self.child() else {
                self.started.notified().await;
                continue;
            };
            let status = child.wait().await.unwrap_or_default();
            let _settled = self.restarting.lock().await;
            if self
                .child()
                .is_some_and(|present| Arc::ptr_eq(&present, &child))
            {
                self.end_descendants().await;
                return self.state().failed_restart.take().map_or(Ok(status), Err);
            }
        }
    }

    pub(super) async fn restart(&self, since: Timestamp) -> Result<Reloaded, Problem> {
        let _restarting = self.restarting.lock().await;
        let (running, context) = {
            let state = self.state();
            (state.running.clone(), state.context.clone())
        };
        let (Some((child, began)), Some(context)) = (running, context) else {
            return Ok(Reloaded::Skipped);
        };
        if began > since {
            return Ok(Reloaded::Done);
        }
        for signal in [Signal::TERM, Signal::KILL] {
            let Some(pid) = child.pid() else { break };
            self.note_descendants(pid);
            signal.send(pid).await.ok();
            tokio::time::timeout(GRACE, child.wait()).await.ok();
        }
        self.end_descendants().await;
        if self.state().is_stopping {
            return Ok(Reloaded::Skipped);
        }
        let started: Result<(), Problem> = self.start(context);
        self.state().failed_restart = started.clone().err();
        started.map(|()| Reloaded::Done)
    }

    /// Before each signal, since any may end a start script, and then nothing shows whose they were.
    pub(super) fn note_descendants(&self, pid: Pid) {
        let present: Vec<Process> = Process::descendants(pid);
        let descendants: &mut Vec<Process> = &mut self.state().descendants;
        descendants
            .retain(|known| known.is_alive() && present.iter().all(|it| it.pid != known.pid));
        descendants.extend(present);
    }

    /// A start script that does not `exec` leaves its server behind, on the port and the old certificate.
    async fn end_descendants(&self) {
        let descendants = std::mem::take(&mut self.state().descendants);
        let alive = || {
            descendants
                .iter()
                .filter(|process| process.is_alive())
                .map(|process| process.pid)
                .collect::<Vec<Pid>>()
        };
        for signal in [Signal::TERM, Signal::KILL] {
            join_all(alive().into_iter().map(|pid| signal.send(pid))).await;
            let gone = async {
                while !alive().is_empty() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            };
            tokio::time::timeout(GRACE, gone).await.ok();
        }
    }

    pub(super) fn child(&self) -> Option<Arc<Child>> {
        self.state()
            .running
            .as_ref()
            .map(|(child, _)| child.clone())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

#[async_trait]
impl Processes for Arc<Application> {
    async fn running(&self) -> Result<Running, Problem> {
        let began: Option<Timestamp> = self.state().running.as_ref().map(|(_, began)| *began);
        Ok(began.map_or(Running::Nothing, Running::Since))
    }
}
