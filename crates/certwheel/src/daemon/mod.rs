//! The mode behind `run`, the sidecar and Consul's command: descriptions from a config, and wakes
//! from watches and signals.

mod scan;
pub mod sidecar;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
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

use crate::failure::Failure;
use crate::model::{CertificateBuilder, Description, watches};
use crate::os::own_signals::Signals;
use crate::report::metrics;
use crate::report::registry::StatusRegistry;
use crate::settings::Home;
use crate::supplier::Staging;

use self::scan::Scan;
use self::watch::Watch;
use crate::config::{Config, Surroundings};
use crate::engine::System;
use crate::engine::{self, Certificate, Certificates, Handle, Key, Limits, Scheduler, Until};
use crate::os::command::Context;
use crate::os::signal::Signal;
use crate::os::{children, open_files};
use crate::state::owner::{self, Presence};
use crate::state::{Folder, StateStore};

/// The least time between two looks for folders to watch.
const WATCH_SPACING: Duration = Duration::from_millis(200);
/// A look is followed by a rest this many times as long, since it visits every folder.
const WATCH_REST: u32 = 1_000;
const LONGEST_WATCH_REST: Duration = Duration::from_secs(60);

pub struct Options {
    /// What SIGHUP reads again.
    pub config_file: Option<PathBuf>,
    pub once: bool,
    pub metrics: Option<String>,
    /// How long a step that is under way gets to finish at a stop.
    pub grace: Duration,
}

/// A record, by its state store and id.
type Entry = (Arc<StateStore>, Arc<str>);

struct Daemon {
    options: Options,
    builder: CertificateBuilder,
    registry: Arc<StatusRegistry>,
    scheduler: Handle,
    certificates: Arc<Certificates>,
    file_watch: Option<Watch>,
    /// The watches of objects and sources, and the scan of files.
    wakers: JoinSet<()>,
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
    let (scheduler, inbox) = engine::channel();
    let until: Until = if options.once {
        Until::AtRest
    } else {
        Until::Stopped
    };
    let certificates = Arc::new(Certificates::new(
        Arc::new(System),
        registry.clone(),
        scheduler.clone(),
    ));
    let limits = Limits::for_host(open_files::reachable());
    let mut daemon = Daemon {
        options,
        builder,
        registry: registry.clone(),
        scheduler,
        certificates: certificates.clone(),
        file_watch: None,
        wakers: JoinSet::new(),
        presence: None,
        kept_in_cluster: Vec::new(),
        context: None,
    };
    let (built, superseded) = daemon.take_on(config).await.map_err(Failure::usage)?;
    daemon.retire(superseded).await;
    certificates.replace(built);
    let sweeping = tokio::spawn(sweep(daemon.kept_in_cluster.clone()));
    let mut engine = pin!(Scheduler::new(Arc::new(System), certificates, limits).run(inbox, until));
    let code = tokio::select! {
        () = &mut engine => {
            sweeping.await.ok();
            registry.send_last_events().await;
            return Ok(registry.verdict());
        }
        code = daemon.attend(&mut signals) => code,
    };
    daemon.scheduler.stop();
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
        let Config {
            origin,
            certificates: descriptions,
        } = &config;
        if descriptions.iter().any(|it| !it.needs().rights.is_empty()) {
            self.builder.cluster.connect().await?;
        }
        if descriptions.len() > open_files::FEW_CERTIFICATES {
            open_files::raise();
        }
        let mut certificates: Vec<Certificate> = Vec::with_capacity(descriptions.len());
        for description in descriptions {
            let identity = self.builder.identity(origin, description)?;
            certificates.push(self.builder.build(origin, description, identity)?);
        }
        let mut local: Vec<(&str, &About)> = Vec::new();
        let mut in_cluster: Vec<Entry> = Vec::new();
        for (certificate, description) in certificates.iter().zip(descriptions) {
            match description.home() {
                Home::StateFolder => local.push((&certificate.id, &certificate.spec.about)),
                Home::Secret(_) => {
                    in_cluster.push((certificate.state_store.clone(), certificate.id.clone()))
                }
            }
        }
        let mut superseded: Vec<Entry> = self.take_state_folder(&config, &local).await?;
        superseded.extend(self.replace_kept_in_cluster(in_cluster));
        if !self.options.once {
            self.watch(&mut certificates, descriptions);
        }
        if let Some(presence) = &self.presence {
            presence.update(origin.version);
        }
        let events = descriptions.iter().map(|it| it.events.clone());
        self.registry.expect(certificates.iter().zip(events));
        self.context = descriptions.first().map(|first| origin.commands(first));
        Ok((certificates, superseded))
    }

    /// Returns the records there that `mine` leave over.
    async fn take_state_folder(
        &mut self,
        config: &Config,
        mine: &[(&str, &About)],
    ) -> Result<Vec<Entry>, Problem> {
        let is_needed: bool = config
            .certificates
            .iter()
            .any(Description::needs_state_folder);
        if self.presence.is_none() && !is_needed {
            return Ok(Vec::new());
        }
        let state: PathBuf = self.builder.state.clone()?;
        let state_store: Arc<StateStore> = self.builder.state_store(Home::StateFolder)?;
        let origin = &config.origin;
        Folder::prepare(&state)?;
        if self.presence.is_none() {
            self.presence = Some(owner::announce(&state, &origin.owner, origin.version)?);
        }
        let ids: Vec<String> = owner::superseded(&state_store, &origin.owner, mine).await?;
        Ok(ids
            .into_iter()
            .map(|id| (state_store.clone(), id.into()))
            .collect())
    }

    /// Returns those that have left the config.
    fn replace_kept_in_cluster(&mut self, kept: Vec<Entry>) -> Vec<Entry> {
        let mut before: Vec<Entry> = std::mem::replace(&mut self.kept_in_cluster, kept);
        let staying: BTreeSet<(&str, &str)> = self
            .kept_in_cluster
            .iter()
            .map(|(store, id)| (&**store.name(), &**id))
            .collect();
        before.retain(|(store, id)| !staying.contains(&(&**store.name(), &**id)));
        before
    }

    fn watch(&mut self, certificates: &mut [Certificate], descriptions: &[Description]) {
        self.wakers = watches::start(
            &self.builder.cluster,
            &self.scheduler,
            certificates.iter().zip(descriptions),
        );
        let state: Option<&Path> = self.builder.state.as_deref().ok();
        if let Some(scan) = state.and_then(|state| Scan::take_on(state, certificates, descriptions))
        {
            self.wakers.spawn(scan.run(self.scheduler.clone()));
        }
        if self.presence.is_none() && !descriptions.iter().any(|it| it.needs().uses_this_machine())
        {
            return;
        }
        self.file_watch = self
            .file_watch
            .take()
            .or_else(|| Watch::new(self.scheduler.clone()));
        let Some(watch) = &mut self.file_watch else {
            return warn!(
                event = "warning",
                fix = "raise fs.inotify.max_user_instances",
                "files cannot be watched, so changes are noticed within a minute"
            );
        };
        let in_folder: Option<&Arc<StateStore>> = self.builder.state_stores.get(&None);
        let authority: Option<Key> = in_folder.map(|it| Key::Authority(it.name().clone()));
        let needs = descriptions.iter().map(Description::needs);
        watch.follow(
            state.zip(authority),
            certificates.iter().map(Certificate::key).zip(needs),
        );
    }

    fn retire(&self, entries: Vec<Entry>) -> impl Future<Output = ()> + use<> {
        let state = self.builder.state.clone();
        async move {
            for (state_store, id) in entries {
                state
                    .iter()
                    .for_each(|state| Staging::remove_all(state, &id));
                if let Err(problem) = owner::retire(&state_store, &id, Timestamp::now()).await {
                    warn!(event = "warning", fix = %format!("{}; then use `certwheel forget {id}`", problem.fix), "{}", problem.cause);
                }
            }
        }
    }

    /// Runs beside the engine until it is time to exit.
    async fn attend(&mut self, signals: &mut Signals) -> Result<u8, Failure> {
        let (application, registry) = (self.builder.application.clone(), self.registry.clone());
        let mut next_look: Option<Instant> = None;
        let mut rest: Duration = WATCH_SPACING;
        let mut looking: JoinSet<(Watch, Vec<Key>, Duration)> = JoinSet::new();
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
                    next_look.get_or_insert_with(|| Instant::now() + rest);
                    self.start_application()?;
                }
                Some(()) = async { sleep_until(next_look?).await; Some(()) }, if looking.is_empty() => {
                    next_look = None;
                    // On another thread, since a dead mount would stop this one.
                    if let Some(mut watch) = self.file_watch.take() {
                        looking.spawn_blocking(move || {
                            let began = Instant::now();
                            let missed = watch.renew();
                            (watch, missed, began.elapsed())
                        });
                    }
                }
                Some(Ok((watch, missed, took))) = looking.join_next() => {
                    rest = (took * WATCH_REST).clamp(WATCH_SPACING, LONGEST_WATCH_REST);
                    self.file_watch.get_or_insert(watch);
                    missed.into_iter().for_each(|key| self.scheduler.wake(key));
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
        let outcome = match Config::load(path, Surroundings::of(&self.builder)) {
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
                let dropped: Vec<Key> = self.certificates.replace(certificates);
                let retire = self.retire(superseded);
                tokio::spawn(self.scheduler.settle(dropped).then(|_| retire));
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
    let mine: Vec<String> = kept.iter().map(|(_, id)| id.to_string()).collect();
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
