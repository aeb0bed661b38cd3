//! The mode behind `certwheel serve`: a hub whose documents are in a state folder.

mod address;
mod rotation;
mod source;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::fleet::HubState;
use certwheel_core::pki::{Fingerprint, Pair};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;
use tracing::info;

use self::rotation::Rotation;
use self::source::HubSource;
use crate::config::{Config, Demand, Faults, Surroundings};
use crate::engine::{Staged, System};
use crate::enroll::hub::Hub;
use crate::failure::Failure;
use crate::model::CertificateBuilder;
use crate::net;
use crate::os::files::shown;
use crate::os::open_files;
use crate::os::own_signals::Signals;
use crate::os::signal::Signal;
use crate::os::this_machine;
use crate::report::metrics;
use crate::report::notify::{Notifications, Notifier, Subjects, Subscription};
use crate::report::registry::StatusRegistry;
use crate::settings::Home;
use crate::state::attendance::{self, Attendance};
use crate::state::{Folder, HUB_OWNER, StateStore, is_joined, presence};

pub struct Options {
    pub listen: String,
    pub advertise: Option<String>,
    /// What SIGHUP reads again.
    pub config_file: Option<PathBuf>,
    pub metrics: Option<String>,
}

struct Serve {
    options: Options,
    builder: CertificateBuilder,
    state_store: Arc<StateStore>,
    registry: Arc<StatusRegistry>,
    source: Arc<HubSource>,
    notifications: Notifications,
}

/// Runs until it is told to stop.
pub async fn run(
    mut builder: CertificateBuilder,
    options: Options,
    mut signals: Signals,
) -> Result<u8, Failure> {
    let config: Config = read_config(&options, &builder)?;
    let state: PathBuf = builder.state.clone().map_err(Failure::usage)?;
    if is_joined(&state) {
        let cause: String = format!("{} has joined a hub, so it cannot be one", shown(&state));
        return Err(Failure::usage(Problem::new(cause, "give another --state")));
    }
    Folder::prepare(&state).map_err(Failure::usage)?;
    let _only_hub = presence::claim_hub(&state).map_err(Failure::usage)?;
    open_files::raise();
    let socket = net::listen("--listen", &options.listen).await;
    let socket: TcpListener = socket.map_err(Failure::usage)?;
    let state_store: Arc<StateStore> = builder.state_store(Home::StateFolder)?;
    let staged = source::build(&config, &builder, &state_store).await;
    let staged: Arc<Staged> = staged.map_err(Failure::usage)?;
    let mut serve = Serve {
        registry: Arc::new(StatusRegistry::new(builder.cluster.clone())),
        source: Arc::new(HubSource::new(&config, staged)),
        notifications: Notifications::default(),
        options,
        builder,
        state_store,
    };
    let _tasks: JoinSet<()> = serve.start(&config, socket, state.clone()).await?;
    let _presence = presence::announce(&state, HUB_OWNER, Fingerprint::of(b""))?;
    while let Some(signal) = signals.next().await {
        if signals.is_stop(signal) {
            break;
        } else if signal == Signal::HUP {
            serve.reread().await;
        }
    }
    Ok(0)
}

fn read_config(options: &Options, builder: &CertificateBuilder) -> Result<Config, Faults> {
    match &options.config_file {
        Some(path) => Config::load(path, Surroundings::of(builder), Demand::Hub),
        None => Ok(Config::empty(HUB_OWNER)),
    }
}

impl Serve {
    /// The work ends when the result is dropped.
    async fn start(
        &mut self,
        config: &Config,
        socket: TcpListener,
        state: PathBuf,
    ) -> Result<JoinSet<()>, Failure> {
        let running = Attendance {
            is_hub_running: true,
            ..Attendance::default()
        };
        let (state_store, source) = (self.state_store.clone(), self.source.clone());
        let hub: Arc<Hub> = Arc::new(Hub::new(state_store, source, Arc::new(System), running));
        let identity: Pair = hub.identity().await.map_err(Failure::usage)?;
        let address: String = match &self.options.advertise {
            Some(address) => address.clone(),
            None => address::guess(socket.local_addr().map_err(Problem::internal)?),
        };
        let staged: Arc<Staged> = self.source.staged();
        let describe = |hub: &mut HubState| {
            hub.address = Some(address.clone());
            source::describe(hub, config, &staged);
        };
        hub.start(describe).await?;
        if let Some(address) = &self.options.metrics {
            let started = metrics::start(address, self.registry.clone(), Arc::new(|| None));
            started.await.map_err(Failure::usage)?;
        }
        let rotation = Arc::new(Rotation::new(
            hub.clone(),
            self.source.clone(),
            self.registry.clone(),
        ));
        rotation.found().await;
        let questions: UnixListener = attendance::listen(&state)?;
        let mut tasks: JoinSet<()> = JoinSet::new();
        tasks.spawn(hub.clone().listen(socket, &identity)?);
        tasks.spawn(watch::follow(state, hub.clone(), self.source.clone()));
        tasks.spawn(rotation.clone().run());
        tasks.spawn(attendance::answer(questions, move || rotation.attendance()));
        let registry: Arc<StatusRegistry> = self.registry.clone();
        tasks.spawn(async move { hub.keep(&*registry).await });
        self.subscribe(config);
        info!(
            event = "serving",
            "the hub is at {address}; `certwheel invite` lets a host join"
        );
        Ok(tasks)
    }

    async fn reread(&mut self) {
        let reading = async {
            let config: Config = read_config(&self.options, &self.builder)?;
            let staged: Arc<Staged> =
                source::build(&config, &self.builder, &self.state_store).await?;
            let describe = |hub: &mut HubState| source::describe(hub, &config, &staged);
            self.state_store.update_hub_state(describe).await?;
            self.source.replace(&config, staged);
            Ok::<Config, Faults>(config)
        };
        match reading.await {
            Ok(config) => {
                self.subscribe(&config);
                info!(event = "config-reread", "read the config again");
            }
            Err(faults) => faults.log_refusal(),
        }
    }

    fn subscribe(&mut self, config: &Config) {
        let subscribe = |notifier: &Arc<Notifier>| Subscription {
            notifier: notifier.clone(),
            subjects: Subjects::All,
            sender: format!("the hub on {}", this_machine()),
            state_store: self.state_store.clone(),
            id: Fingerprint::of_parts([HUB_OWNER, &notifier.identity()]).short(),
        };
        let subscriptions: Vec<Subscription> = config.notify.iter().map(subscribe).collect();
        self.notifications.replace(&self.registry, subscriptions);
    }
}
