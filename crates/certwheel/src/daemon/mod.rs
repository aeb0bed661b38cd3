//! The mode behind `run`, the sidecar and Consul's command: descriptions from a config, and wakes
//! from watches and signals.

pub mod assemble;
mod watch;
mod watch_objects;

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::spec::About;
use certwheel_core::time::Timestamp;
use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use self::assemble::CertificateBuilder;
use crate::failure::Failure;
use crate::os::own_signals::Signals;
use crate::report::metrics;
use crate::report::registry::StatusRegistry;

use self::watch::Watch;
use crate::config::{Config, Description, Home};
use crate::engine::System;
use crate::engine::{self, Certificate, Engine, Handle, Key, Until};
use crate::os::children;
use crate::os::command::Context;
use crate::os::signal::Signal;
use crate::state::owner::{self, Presence};
use crate::state::{Folder, StateStore};

/// The least time between two looks for folders to watch.
const WATCH_SPACING: Duration = Duration::from_millis(200);

pub struct Options {
    /// What SIGHUP reads again.
    pub config_file: Option<PathBuf>,
    pub once: bool,
    pub metrics: Option<String>,
    /// How long a step that is under way gets to finish at a stop.
    pub grace: Duration,
}

/// A record, by its state store and id.
type Entry = (Arc<StateStore>, String);

struct Daemon {
    options: Options,
    builder: CertificateBuilder,
    registry: Arc<StatusRegistry>,
    engine: Handle,
    file_watch: Option<Watch>,
    object_watches: JoinSet<()>,
    presence: Option<Presence>,
    /// The records in Secrets that this process keeps. Only it knows when they leave its config.
    kept_in_cluster: Vec<Entry>,
    /// What the application is told: the paths of the first certificate.
    context: Option<Arc<Context>>,
}

/// Returns the exit code.
pub async fn run(
    config: Config,
    builder: CertificateBuilder,
    options: Options,
    mut signals: Signals,
) -> Result<u8, Failure> {
    let registry = Arc::new(StatusRegistry::new(builder.cluster.clone()));
    if let Some(address) = &options.metrics {
        let asked = registry.clone();
        let unready = move || {
            asked
                .unready()
                .map(|name| format!("{name} has no valid certificate stored"))
        };
        metrics::start(address, registry.clone(), Arc::new(unready))
            .await
            .map_err(Failure::usage)?;
    }
    if rustix::process::getpid().is_init() {
        tokio::spawn(children::reap_orphans());
    }
    let ((handle, inbox), until) = (
        engine::channel(),
        if options.once {
            Until::AtRest
        } else {
            Until::Stopped
        },
    );
    let mut daemon = Daemon {
        options,
        builder,
        registry: registry.clone(),
        engine: handle,
        file_watch: None,
        object_watches: JoinSet::new(),
        presence: None,
        kept_in_cluster: Vec::new(),
        context: None,
    };
    let (certificates, superseded) = daemon.take_on(config).await.map_err(Failure::usage)?;
    daemon.retire(superseded).await;
    let sweeping = tokio::spawn(sweep(daemon.kept_in_cluster.clone()));
    let mut engine =
        pin!(Engine::new(Arc::new(System), registry.clone(), certificates).run(inbox, until));
    let code = tokio::select! {
        () = &mut engine => {
            sweeping.await.ok();
            registry.send_last_events().await;
            return Ok(registry.verdict());
        }
        code = daemon.attend(&mut signals) => code,
    };
    daemon.engine.stop();
    timeout(
        daemon.options.grace,
        engine.then(|()| registry.send_last_events()),
    )
    .await
    .ok();
    code
}

impl Daemon {
    /// Also returns the records that are no longer anyone's. Nothing changes if it fails.
    async fn take_on(&mut self, config: Config) -> Result<(Vec<Certificate>, Vec<Entry>), Problem> {
        if config
            .certificates
            .iter()
            .any(|description| !description.rights().is_empty())
        {
            self.builder.cluster.connect().await?;
        }
        let certificates: Vec<Certificate> = config
            .certificates
            .iter()
            .map(|description| self.builder.certificate(&config, description))
            .collect::<Result<_, _>>()?;
        let (local, remote): (Vec<_>, Vec<_>) = certificates
            .iter()
            .zip(&config.certificates)
            .partition(|(_, description)| description.home() == Home::StateFolder);
        let mut superseded: Vec<Entry> = Vec::new();
        if self.presence.is_some()
            || config
                .certificates
                .iter()
                .any(Description::needs_state_folder)
        {
            let (state, state_store) = (
                self.builder.state.clone()?,
                self.builder.state_store(Home::StateFolder)?,
            );
            Folder::prepare(&state)?;
            if self.presence.is_none() {
                self.presence = Some(owner::announce(&state, &config.owner, config.version)?);
            }
            let mine: Vec<(&str, &About)> = local
                .iter()
                .map(|(certificate, _)| (&*certificate.id, &certificate.spec.about))
                .collect();
            superseded.extend(
                owner::superseded(&state_store, &config.owner, &mine)
                    .await?
                    .into_iter()
                    .map(|id| (state_store.clone(), id)),
            );
        }
        let kept: Vec<Entry> = remote
            .iter()
            .map(|(certificate, _)| (certificate.state_store.clone(), certificate.id.clone()))
            .collect();
        self.kept_in_cluster.retain(|(state_store, id)| {
            kept.iter()
                .all(|(still, same)| !Arc::ptr_eq(state_store, still) || id != same)
        });
        superseded.extend(std::mem::replace(&mut self.kept_in_cluster, kept));
        if !self.options.once {
            self.watch(&certificates, &config.certificates);
        }
        self.presence
            .iter()
            .for_each(|presence| presence.update(config.version));
        self.registry.expect(&certificates, &config.certificates);
        self.context = config
            .certificates
            .first()
            .map(|first| assemble::context(&config, first));
        Ok((certificates, superseded))
    }

    fn watch(&mut self, certificates: &[Certificate], descriptions: &[Description]) {
        self.object_watches = watch_objects::start(
            &self.builder.cluster,
            &self.engine,
            certificates.iter().zip(descriptions),
        );
        if self.presence.is_none() && !descriptions.iter().any(Description::uses_this_machine) {
            return;
        }
        self.file_watch = self
            .file_watch
            .take()
            .or_else(|| Watch::new(self.engine.clone()));
        let Some(watch) = &mut self.file_watch else {
            return warn!(
                event = "warning",
                fix = "raise fs.inotify.max_user_instances",
                "files cannot be watched, so changes are noticed within a minute"
            );
        };
        let state_store = self
            .builder
            .state_stores
            .iter()
            .find(|(home, _)| *home == Home::StateFolder)
            .map(|(_, state_store)| Key::Authority(state_store.name().clone()));
        watch.follow(
            self.builder.state.as_deref().ok().zip(state_store),
            certificates.iter().map(Certificate::key).zip(descriptions),
        );
    }

    fn retire(&self, entries: Vec<Entry>) -> impl Future<Output = ()> + use<> {
        let state = self.builder.state.clone();
        async move {
            for (state_store, id) in entries {
                state
                    .iter()
                    .for_each(|state| assemble::remove_staging(state, &id));
                if let Err(problem) = owner::retire(&state_store, &id, Timestamp::now()).await {
                    warn!(event = "warning", fix = %format!("{}; then use `certwheel forget {id}`", problem.fix), "{}", problem.cause);
                }
            }
        }
    }

    /// Runs beside the engine until it is time to exit.
    async fn attend(&mut self, signals: &mut Signals) -> Result<u8, Failure> {
        let (application, registry) = (self.builder.application.clone(), self.registry.clone());
        let (mut next_look, mut looking): (Option<Instant>, JoinSet<(Watch, Vec<Key>)>) =
            (None, JoinSet::new());
        loop {
            let running = application
                .as_ref()
                .filter(|application| application.has_started());
            tokio::select! {
                Some(signal) = signals.next() => {
                    match running {
                        Some(application) => application.forward(signal).await,
                        None if signals.is_stop(signal) => return Ok(if self.options.once { registry.verdict() } else { 0 }),
                        None => {}
                    }
                    if signal == Signal::HUP {
                        self.reread().await;
                    }
                }
                Some(status) = async { Some(running?.ended().await) } => return Ok(exit_code(status)),
                () = registry.changed.notified() => {
                    next_look.get_or_insert_with(|| Instant::now() + WATCH_SPACING);
                    self.start_application()?;
                }
                Some(()) = async { sleep_until(next_look?).await; Some(()) }, if looking.is_empty() => {
                    next_look = None;
                    // On another thread, since a dead mount would stop this one.
                    if let Some(mut watch) = self.file_watch.take() {
                        looking.spawn_blocking(move || {
                            let missed = watch.renew();
                            (watch, missed)
                        });
                    }
                }
                Some(Ok((watch, missed))) = looking.join_next() => {
                    self.file_watch.get_or_insert(watch);
                    missed.into_iter().for_each(|key| self.engine.wake(key));
                }
            }
        }
    }

    fn start_application(&self) -> Result<(), Failure> {
        let waiting =
            self.builder.application.as_ref().filter(|application| {
                !application.has_started() && self.registry.unready().is_none()
            });
        waiting
            .zip(self.context.clone())
            .map_or(Ok(()), |(application, context)| {
                application
                    .start(context)
                    .map_err(|problem| Failure::with_code(127, problem))
            })
    }

    async fn reread(&mut self) {
        let Some(path) = &self.options.config_file else {
            return;
        };
        let outcome = match Config::load(path, self.builder.surroundings()) {
            Ok(config) => self.take_on(config).await.map_err(|problem| vec![problem]),
            Err(faults) => Err(faults.0),
        };
        match outcome {
            Ok((certificates, superseded)) => {
                info!(
                    event = "config-reread",
                    "read the config again: {} certificate(s)",
                    certificates.len()
                );
                // A pass that is still under way would take its record out of retirement again.
                let (dropped, retire) = (self.engine.keep(certificates), self.retire(superseded));
                tokio::spawn(dropped.then(|_| retire));
            }
            Err(problems) => {
                for Problem { cause, fix, .. } in problems.iter().take(20) {
                    warn!(event = "config-refused", %fix, "the config stays as it was: {cause}");
                }
            }
        }
    }
}

/// A Secret holds 1 MiB, and each replaced machine leaves a record in it. What fails waits for the next start.
async fn sweep(kept: Vec<Entry>) {
    let mine: Vec<String> = kept.iter().map(|(_, id)| id.clone()).collect();
    let state_stores: BTreeMap<&Arc<str>, &Arc<StateStore>> = kept
        .iter()
        .map(|(state_store, _)| (state_store.name(), state_store))
        .collect();
    for state_store in state_stores.into_values() {
        owner::sweep(state_store, &mine, Timestamp::now())
            .await
            .ok();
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
