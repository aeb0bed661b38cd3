//! The mode behind `certwheel run`: descriptions from a config, wakes from watches and signals,
//! reports to the log and the metrics.

pub mod assemble;
mod board;
pub mod log;
mod metrics;
mod signals;
mod watch;

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::health::Condition;
use certwheel_core::spec::About;
use certwheel_core::time::Timestamp;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use self::assemble::Workshop;
use self::board::Board;
use self::signals::Signals;
use self::watch::Watch;
use crate::cli::Failure;
use crate::config::Config;
use crate::engine::{self, Certificate, Engine, Handle, Key, Until};
use crate::os::command::{Context, Program};
use crate::os::signal::Signal;
use crate::os::{System, children};
use crate::reload::child::Application;
use crate::state::{Folder, Ledger, keeper};

/// How long a step that is under way gets to finish at a stop.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// The least time between two looks for folders to watch.
const WATCH_SPACING: Duration = Duration::from_millis(200);

pub struct Options {
    pub state: PathBuf,
    /// What SIGHUP reads again.
    pub config_file: Option<PathBuf>,
    pub once: bool,
    pub metrics: Option<String>,
    pub command: Option<Program>,
    pub command_signal: Option<Signal>,
}

struct Daemon {
    options: Options,
    workshop: Workshop,
    board: Arc<Board>,
    engine: Handle,
    watch: Option<Watch>,
    /// What the application is told: the paths of the first certificate.
    context: Option<Arc<Context>>,
}

/// Returns the exit code.
pub async fn run(config: Config, options: Options) -> Result<u8, Failure> {
    let mut signals = Signals::catch(options.command.is_some())?;
    let board: Arc<Board> = Arc::default();
    if let Some(address) = &options.metrics {
        let listener = metrics::listen(address).await.map_err(Failure::usage)?;
        listener.local_addr().iter().for_each(|address| info!(event = "listening", "serving metrics on {address}"));
        tokio::spawn(metrics::serve(listener, board.clone()));
    }
    if rustix::process::getpid().is_init() {
        tokio::spawn(children::reap_orphans());
    }
    Folder::prepare(&options.state)?;
    let workshop = Workshop {
        state: options.state.clone(),
        ledger: Arc::new(Ledger::in_folder(&options.state)),
        application: options.command.clone().map(|program| Arc::new(Application::new(program))),
        application_signal: options.command_signal,
    };
    let (handle, inbox) = engine::channel();
    let watch = (!options.once).then(|| Watch::new(handle.clone())).flatten();
    if watch.is_none() && !options.once {
        warn!(
            event = "warning",
            fix = "raise fs.inotify.max_user_instances",
            "files cannot be watched, so changes are noticed within a minute"
        );
    }
    let until = if options.once { Until::AtRest } else { Until::Stopped };
    let _presence = keeper::announce(&options.state, &config.keeper);
    let mut daemon = Daemon { options, workshop, board: board.clone(), engine: handle, watch, context: None };
    let (certificates, superseded) = daemon.take_on(config).await.map_err(Failure::usage)?;
    daemon.retire(superseded).await;
    let mut engine = pin!(Engine::new(Arc::new(System), board, certificates).run(inbox, until));
    let code = tokio::select! {
        () = &mut engine => return Ok(daemon.verdict()),
        code = daemon.attend(&mut signals) => code,
    };
    daemon.engine.stop();
    timeout(STOP_GRACE, engine).await.ok();
    code
}

impl Daemon {
    /// Also returns the records that are no longer anyone's.
    async fn take_on(&mut self, config: Config) -> Result<(Vec<Certificate>, Vec<String>), Problem> {
        let Workshop { state, ledger, .. } = &self.workshop;
        let certificates: Vec<Certificate> =
            config.certificates.iter().map(|description| self.workshop.certificate(&config, description)).collect();
        let mine: Vec<(&str, &About)> =
            certificates.iter().map(|certificate| (&*certificate.id, &certificate.spec.about)).collect();
        let superseded = keeper::superseded(ledger, &mine, |keeper| keeper::is_alive(state, keeper)).await?;
        if let Some(watch) = &mut self.watch {
            let keys = certificates.iter().map(|certificate| Key::Certificate(certificate.id.as_str().into()));
            watch.follow(state, Key::Authority(ledger.name().clone()), keys.zip(&config.certificates));
        }
        self.board.expect(&certificates);
        self.context = config.certificates.first().map(|first| assemble::context(&config, first));
        Ok((certificates, superseded))
    }

    fn retire(&self, ids: Vec<String>) -> impl Future<Output = ()> + use<> {
        let (state, ledger) = (self.workshop.state.clone(), self.workshop.ledger.clone());
        async move {
            for id in ids {
                assemble::remove_staging(&state, &id);
                if let Err(problem) = keeper::retire(&ledger, &id, Timestamp::now()).await {
                    warn!(event = "warning", fix = %problem.fix, "{}", problem.cause);
                }
            }
        }
    }

    /// Runs beside the engine until it is time to exit.
    async fn attend(&mut self, signals: &mut Signals) -> Result<u8, Failure> {
        let (application, board) = (self.workshop.application.clone(), self.board.clone());
        let mut next_look: Option<Instant> = None;
        loop {
            let running = application.as_ref().filter(|application| application.has_started());
            tokio::select! {
                Some(signal) = signals.next() => {
                    match running {
                        Some(application) => application.forward(signal).await,
                        None if [Signal::TERM, Signal::INT].contains(&signal) => {
                            info!(event = "stopping", "{signal} received, stopping");
                            return Ok(if self.options.once { self.verdict() } else { 0 });
                        }
                        None => {}
                    }
                    if signal == Signal::HUP {
                        self.reread().await;
                    }
                }
                Some(status) = async { Some(running?.ended().await) } => return Ok(exit_code(status)),
                () = board.changed.notified() => {
                    next_look.get_or_insert_with(|| Instant::now() + WATCH_SPACING);
                    let waiting = application.as_ref().filter(|application| !application.has_started() && board.unready().is_none());
                    if let Some((application, context)) = waiting.zip(self.context.clone()) {
                        application.start(context).map_err(|problem| Failure::with_code(127, problem))?;
                    }
                }
                Some(()) = async { sleep_until(next_look?).await; Some(()) } => {
                    next_look = None;
                    self.watch.iter_mut().flat_map(Watch::renew).for_each(|key| self.engine.wake(key));
                }
            }
        }
    }

    async fn reread(&mut self) {
        let Some(path) = &self.options.config_file else { return };
        let outcome = match Config::load(path, Some(&self.options.state)) {
            Ok(config) => self.take_on(config).await.map_err(|problem| vec![problem]),
            Err(faults) => Err(faults.0),
        };
        match outcome {
            Ok((certificates, superseded)) => {
                info!(event = "config-reread", "read the config again: {} certificate(s)", certificates.len());
                // A pass that is still under way would take its record out of retirement again.
                let (dropped, retire) = (self.engine.keep(certificates), self.retire(superseded));
                tokio::spawn(dropped.then(|_| retire));
            }
            Err(problems) => {
                problems.iter().take(20).for_each(|problem| warn!(event = "config-refused", fix = %problem.fix, "the config stays as it was: {}", problem.cause));
            }
        }
    }

    /// The exit code of a one-shot run. An application that has not started yet is no failure.
    fn verdict(&self) -> u8 {
        let entries = self.board.entries();
        let unwell = entries
            .certificates
            .values()
            .filter(|summary| !matches!(summary.condition, Some(Condition::Ok | Condition::Waiting)));
        let explain = |summary: &&board::Summary| {
            let condition = summary.condition.unwrap_or(Condition::Missing).name();
            warn!(name = %summary.name, event = "unfinished", fix = "`certwheel status` says more", "this run leaves it {condition}");
        };
        u8::from(unwell.inspect(explain).count() > 0)
    }
}

/// As a shell reports it.
fn exit_code(status: ExitStatus) -> u8 {
    status
        .code()
        .or_else(|| status.signal().map(|signal| 128 + signal))
        .and_then(|code| code.try_into().ok())
        .unwrap_or(1)
}
