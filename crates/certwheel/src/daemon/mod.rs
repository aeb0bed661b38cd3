//! The mode behind `run`, the sidecar and Consul's command: descriptions from a config, and wakes
//! from watches and signals.

mod launch;
mod plan;
mod pulse;
mod readiness;
mod records;
mod scan;
pub mod sidecar;
mod trust_only;
mod watch;

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use self::launch::Launch;
use self::plan::Plan;
use self::pulse::Kept;
use self::records::{Entry, Records};
use self::scan::Scan;
use self::watch::{Wanted, Watch};
use crate::config::{Config, Faults};
use crate::engine::{
    self, Certificate, Certificates, Coordinator, Handle, Key, Limits, Scheduler, System, Until,
};
use crate::failure::Failure;
use crate::model::{CertificateBuilder, Child, Description, watches};
use crate::os::own_signals::Signals;
use crate::os::signal::Signal;
use crate::os::{children, open_files, systemd};
use crate::reload::child::Application;
use crate::reload::preflight;
use crate::report::metrics;
use crate::report::notify::{self, Notifications, Subscription};
use crate::report::registry::StatusRegistry;
use crate::report::remote;
use crate::state::StateStore;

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
    pub child: Option<Child>,
    /// Whether `status` is to miss this process once it is gone.
    pub shows_life: bool,
    /// How long a step that is under way gets to finish at a stop.
    pub grace: Duration,
}

/// A plan, with its records and those that it leaves over.
type Prepared = (Plan, Records, Vec<Entry>);

struct Daemon {
    options: Options,
    builder: CertificateBuilder,
    registry: Arc<StatusRegistry>,
    scheduler: Handle,
    certificates: Arc<Certificates>,
    records: Records,
    /// `None` also while another thread has it.
    file_watch: Option<Watch>,
    has_file_watch: bool,
    /// What the file watch is to follow from its next look on.
    to_follow: Option<Wanted>,
    /// The watches of objects and sources, the scan of files, and the signs of life.
    tasks: JoinSet<()>,
    notifications: Notifications,
    launch: Option<Launch>,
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
        serve_metrics(address, &registry).await?;
    }
    if rustix::process::getpid().is_init() {
        tokio::spawn(children::reap_orphans());
    }
    let prepare = async {
        let plan: Plan = Plan::build(config, builder.clone(), options.child.as_ref())?;
        claim(plan.connected().await?, Records::default(), options.once).await
    };
    let (plan, records, superseded) = prepare.await.map_err(Failure::usage)?;
    records::retire(superseded, builder.state.clone().ok()).await;
    let (scheduler, inbox) = engine::channel();
    let certificates = Certificates::new(Arc::new(System), registry.clone(), scheduler.clone());
    let certificates: Arc<Certificates> = Arc::new(certificates);
    let (until, at_the_end): (Until, Vec<Subscription>) = if options.once {
        (Until::AtRest, plan.subscriptions())
    } else {
        (Until::Stopped, Vec::new())
    };
    let mut chores: JoinSet<()> = JoinSet::new();
    chores.spawn(records.clone().sweep());
    if options.once && options.shows_life {
        chores.extend(Kept::all(&plan.certificates).into_iter().map(Kept::release));
    }
    let sources = plan.certificates.iter().map(|it| &it.source);
    let coordinators: Vec<Arc<dyn Coordinator>> = sources
        .filter_map(|it| it.coordinator.clone())
        .filter(|_| options.once)
        .collect();
    let mut daemon = Daemon {
        options,
        builder,
        registry: registry.clone(),
        scheduler,
        certificates: certificates.clone(),
        records,
        file_watch: None,
        has_file_watch: false,
        to_follow: None,
        tasks: JoinSet::new(),
        notifications: Notifications::default(),
        launch: None,
    };
    daemon.take_on(plan);
    if let Some((watch, wanted)) = daemon.file_watch.as_mut().zip(daemon.to_follow.take()) {
        watch.follow(wanted);
    }
    // With a command, that is the one to say when it is ready.
    if let Some(socket) = systemd::notify_socket().filter(|_| daemon.options.child.is_none()) {
        tokio::spawn(readiness::tell_systemd(socket, registry.clone()));
    }
    let limits = Limits::for_host(open_files::reachable());
    let mut engine = pin!(Scheduler::new(Arc::new(System), certificates, limits).run(inbox, until));
    let code = tokio::select! {
        () = &mut engine => {
            chores.join_all().await;
            let is_heard: bool = tell_hub(&coordinators).await;
            if let Some(state_store) = daemon.state_folder() {
                remote::look_at_devices(&registry, &state_store).await;
            }
            registry.send_last_events().await;
            join_all(at_the_end.iter().map(|it| notify::tell_once(&registry, it))).await;
            return Ok(registry.verdict().max((!is_heard).into()));
        }
        code = daemon.attend(&mut signals) => code,
    };
    daemon.scheduler.stop();
    let finish = engine.then(|()| registry.send_last_events());
    let give_up = sleep(daemon.options.grace).then(|()| preflight::finish_trials());
    tokio::select! {
        () = finish => {}
        () = give_up => {}
    }
    code
}

/// At the end of a `--once`. Returns whether the hub, if there is one, has all the records.
async fn tell_hub(coordinators: &[Arc<dyn Coordinator>]) -> bool {
    let outcomes = join_all(coordinators.iter().map(|it| it.finish())).await;
    let Some(Problem { cause, fix, .. }) = outcomes.into_iter().find_map(Result::err) else {
        return true;
    };
    warn!(
        event = "unfinished",
        fix, "the last report was not made: {cause}"
    );
    false
}

async fn serve_metrics(address: &str, registry: &Arc<StatusRegistry>) -> Result<(), Failure> {
    let asked: Arc<StatusRegistry> = registry.clone();
    let unready = move || {
        let name: Option<String> = asked.unready();
        name.map(|name| format!("{name} has no valid certificate stored"))
    };
    let started = metrics::start(address, registry.clone(), Arc::new(unready));
    started.await.map_err(Failure::usage)
}

async fn claim(mut plan: Plan, before: Records, is_once: bool) -> Result<Prepared, Problem> {
    let (records, superseded) = before.of(&mut plan, is_once).await?;
    Ok((plan, records, superseded))
}

impl Daemon {
    /// It waits for nothing, and looks at no file. Returns the certificates that are dropped.
    fn take_on(&mut self, mut plan: Plan) -> Vec<Arc<Certificate>> {
        self.builder = plan.builder.clone();
        let descriptions: &[Description] = &plan.config.certificates;
        let events = descriptions.iter().map(|it| it.events.clone());
        self.registry.expect(plan.certificates.iter().zip(events));
        if !self.options.once {
            self.watch(&mut plan.certificates, descriptions);
            self.show_life(&plan.certificates);
            self.notifications
                .replace(&self.registry, plan.subscriptions());
            if let Some(state_store) = self.state_folder() {
                self.tasks
                    .spawn(remote::follow_devices(self.registry.clone(), state_store));
            }
        } else {
            for certificate in &mut plan.certificates {
                certificate.is_one_shot = true;
            }
            // A host stays in touch with its hub for as long as it runs.
            let is_host = |it: &Certificate| it.source.coordinator.iter().any(|it| it.run_once());
            let hosts = plan
                .certificates
                .iter()
                .zip(descriptions)
                .filter(|(it, _)| is_host(it));
            self.tasks = watches::start(&self.builder.cluster, &self.scheduler, hosts);
        }
        let first = descriptions
            .first()
            .filter(|_| self.options.child.is_some());
        self.launch = first.map(|first| Launch {
            context: plan.config.origin.commands(first),
            uses: plan.of_child,
        });
        self.certificates.replace(plan.certificates)
    }

    /// If it is in use, and a user's commands can reach it.
    fn state_folder(&self) -> Option<Arc<StateStore>> {
        let in_folder: Option<&Arc<StateStore>> = self.builder.state_stores.get(&None);
        in_folder.filter(|_| self.options.shows_life).cloned()
    }

    fn watch(&mut self, certificates: &mut [Certificate], descriptions: &[Description]) {
        self.tasks = watches::start(
            &self.builder.cluster,
            &self.scheduler,
            certificates.iter().zip(descriptions),
        );
        let state: Option<&Path> = self.builder.state.as_deref().ok();
        if let Some(scan) = state.and_then(|state| Scan::take_on(state, certificates, descriptions))
        {
            self.tasks.spawn(scan.run(self.scheduler.clone()));
        }
        let has_files: bool = descriptions.iter().any(|it| it.needs().uses_this_machine());
        if self.records.presence.is_none() && !has_files {
            return;
        }
        if !self.has_file_watch {
            self.file_watch = Watch::new(self.scheduler.clone());
            self.has_file_watch = self.file_watch.is_some();
        }
        let in_folder = self.builder.state_stores.get(&None);
        let authority: Option<Key> = in_folder.map(|it| Key::Authority(it.name().clone()));
        let needs = descriptions.iter().map(Description::needs);
        self.to_follow = Some(Wanted::new(
            state.zip(authority),
            certificates.iter().map(Certificate::key).zip(needs),
        ));
    }

    fn show_life(&mut self, certificates: &[Certificate]) {
        if !self.options.shows_life {
            return;
        }
        for kept in Kept::all(certificates) {
            self.tasks.spawn(kept.show_life(self.registry.clone()));
        }
        if let Some(presence) = self.records.presence.clone() {
            self.tasks.spawn(pulse::stay_present(presence));
        }
    }

    /// Runs beside the engine until it is time to exit.
    async fn attend(&mut self, signals: &mut Signals) -> Result<u8, Failure> {
        let application = self.options.child.clone().map(|child| child.application);
        let registry: Arc<StatusRegistry> = self.registry.clone();
        let mut next_look: Option<Instant> = None;
        let mut rest: Duration = WATCH_SPACING;
        let mut looking: JoinSet<(Watch, Vec<Key>, Duration)> = JoinSet::new();
        let mut rereading: JoinSet<Result<Prepared, Faults>> = JoinSet::new();
        // Made once: if another event dropped it, a server could outlive certwheel.
        let mut ended = pin!(
            async {
                let application: &Application = application.as_ref()?;
                Some(launch::conclude(application).await)
            }
            .fuse()
        );
        loop {
            if let Some((launch, application)) = self.launch.as_ref().zip(application.as_ref()) {
                launch.start_if_ready(application, &registry)?;
            }
            let running = application.as_ref().filter(|it| it.has_started());
            tokio::select! {
                Some(signal) = signals.next() => {
                    match running {
                        Some(application) => application.forward(signal).await,
                        None if signals.is_stop(signal) => return Ok(if self.options.once { registry.verdict() } else { 0 }),
                        None => {}
                    }
                    if signal == Signal::HUP {
                        // In place of one that is still under way.
                        rereading = self.reread();
                    }
                }
                Some(Ok(outcome)) = rereading.join_next() => {
                    self.take_reread(outcome);
                    next_look = Some(Instant::now());
                }
                Some(outcome) = &mut ended => return outcome,
                () = registry.changed.notified() => {
                    next_look.get_or_insert_with(|| Instant::now() + rest);
                }
                Some(()) = async { sleep_until(next_look?).await; Some(()) }, if looking.is_empty() => {
                    next_look = None;
                    self.look_for_folders(&mut looking);
                }
                Some(Ok((watch, missed, took))) = looking.join_next() => {
                    rest = (took * WATCH_REST).clamp(WATCH_SPACING, LONGEST_WATCH_REST);
                    self.file_watch = Some(watch);
                    missed.into_iter().for_each(|key| self.scheduler.wake(key));
                }
            }
        }
    }

    /// On another thread, since a dead mount would stop this one.
    fn look_for_folders(&mut self, looking: &mut JoinSet<(Watch, Vec<Key>, Duration)>) {
        let wanted: Option<Wanted> = self.to_follow.take();
        let Some(mut watch) = self.file_watch.take() else {
            return;
        };
        looking.spawn_blocking(move || {
            let began = Instant::now();
            let missed: Vec<Key> = match wanted {
                Some(wanted) => watch.follow(wanted),
                None => watch.renew(),
            };
            (watch, missed, began.elapsed())
        });
    }

    fn reread(&self) -> JoinSet<Result<Prepared, Faults>> {
        let mut rereading = JoinSet::new();
        if let Some(path) = self.options.config_file.clone() {
            let reading = Plan::reread(path, self.builder.clone(), self.options.child.clone());
            let (records, is_once) = (self.records.clone(), self.options.once);
            rereading.spawn(async move { Ok(claim(reading.await?, records, is_once).await?) });
        }
        rereading
    }

    fn take_reread(&mut self, outcome: Result<Prepared, Faults>) {
        let (plan, records, superseded) = match outcome {
            Ok(prepared) => prepared,
            Err(faults) => return faults.log_refusal(),
        };
        let count: usize = plan.certificates.len();
        info!(
            event = "config-reread",
            "read the config again: {count} certificate(s)"
        );
        self.records = records;
        // A pass that is still under way would take its record out of retirement again.
        let dropped: Vec<Arc<Certificate>> = self.take_on(plan);
        let keys: Vec<Key> = dropped.iter().map(|it| it.key()).collect();
        let settled = self.scheduler.settle(keys);
        let retire = records::retire(superseded, self.builder.state.clone().ok());
        tokio::spawn(async move {
            settled.await.ok();
            for certificate in dropped {
                cancel_order(&certificate).await;
            }
            retire.await;
        });
    }
}

/// So that a certificate that leaves the config leaves no challenge or request behind.
async fn cancel_order(certificate: &Certificate) {
    let Some(issuer) = &certificate.source.issuer else {
        return;
    };
    if let Ok((record, _)) = certificate.state_store.record(&certificate.id).await
        && let Some(pending) = record.pending
    {
        issuer.cancel(&pending.ticket).await;
    }
}
