//! What runs in the pod: `certwheel run`, with the controller as its source.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::grant::Holder;
use certwheel_core::pki::{Fingerprint, Pair, Request, Subject, Usages};
use certwheel_core::reason::Reason;
use certwheel_core::record::Record;

use certwheel_core::time::Timestamp;

use tracing::level_filters::LevelFilter;

use super::Options;
use super::trust_only::{self, RootsFolder, RootsOfController};
use crate::cluster::{Access, Cluster};
use crate::config::Config;
use crate::enroll::link::Link;
use crate::enroll::to_controller::ToController;
use crate::failure::Failure;
use crate::inject::sidecar::{Orders, decode_orders};
use crate::inject::{Settings, folders};
use crate::issuer;
use crate::model::{CertificateBuilder, Description, Origin};
use crate::os::files::problem;
use crate::os::hooks::Hooks;
use crate::os::own_signals::Signals;
use crate::reload::evict::Evict;
use crate::report::log;
use crate::settings::Mode;
use crate::state::StateStore;
use crate::store::files::Folder;

/// Well within the probe's timeout.
const PROBE_STAYS: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum Command {
    Run {
        orders: String,
        #[arg(long, env = "CERTWHEEL_POD")]
        pod: String,
        #[arg(long, env = "CERTWHEEL_POD_IP", default_value = "")]
        pod_ip: String,
    },
    /// Exits 0 once the application may start
    Ready,
    /// Copies this program to where the application's image can run it
    Install,
}

pub async fn run(command: Command) -> Result<u8, Failure> {
    match command {
        Command::Run {
            orders,
            pod,
            pod_ip,
        } => {
            let orders: Orders = decode_orders(&orders)?;
            let signals: Signals = Signals::catch(false)?;
            let settings: Settings = Settings::read(orders.annotations.clone())?;
            log::install(log::Format::Text, LevelFilter::INFO);
            let options = Options {
                config_file: None,
                once: settings.is_once,
                metrics: None,
                child: None,
                shows_life: false,
                grace: Duration::from_millis(500),
            };
            let config = Config {
                origin: Origin {
                    folder: std::env::current_dir()
                        .unwrap_or_else(|_| "/".into())
                        .into(),
                    ..Origin::of("sidecar", Fingerprint::of(b""))
                },
                notify: Vec::new(),
                source: None,
                certificates: vec![describe(settings, &orders, &pod, &pod_ip)?],
            };
            let builder = CertificateBuilder::new(
                Ok(folders::STATE.into()),
                Arc::new(Cluster::new(Access::default())),
            );
            super::run(config, builder, options, signals).await
        }
        Command::Ready => ready().await.map(|()| 0).map_err(Into::into),
        Command::Install => {
            let place = Path::new(folders::PROGRAM).join("certwheel");
            std::fs::remove_file(&place).ok();
            std::fs::copy("/proc/self/exe", &place)
                .map(|_| 0)
                .map_err(|error| problem("write", &place, &error).into())
        }
    }
}

fn describe(
    settings: Settings,
    orders: &Orders,
    pod: &str,
    pod_ip: &str,
) -> Result<Description, Problem> {
    let holder = Holder {
        namespace: &orders.namespace,
        cluster_domain: &orders.cluster_domain,
        service_account: Some(&orders.service_account),
        pod: Some(pod),
        pod_ip: Some(pod_ip),
        api_server: None,
    };
    let (names, common_name) = settings.names(&holder)?;
    let subject = common_name
        .as_ref()
        .map_or_else(|| Ok(Subject::for_names(&names)), Subject::common)?;
    let given: &Path = Path::new(folders::GIVEN);
    let hooks: Option<Hooks> = settings.has_hooks().then(|| Hooks(folders::HOOKS.into()));
    let Settings {
        key_type,
        mount_path: path,
        owner,
        mode,
        contents,
        preflight,
        reloads,
        verify,
        verify_timeout,
        escalates,
        min_proof,
        min_roots_proof,
        ..
    } = settings;
    let link = Arc::new(Link::new(ToController {
        takes_turns: orders.has_owner,
        address: orders.controller.clone(),
        folder: given.into(),
    }));
    let is_trust_only: bool = contents.is_trust_only;
    let folder = Arc::new(Folder {
        path,
        owner,
        mode,
        contents,
        set: None,
        renewal_request: Some(given.join("renew")),
    });
    let mut description = Description {
        mode: Mode::Pod(pod_ip.parse().ok()),
        request: Some(Request {
            names,
            subject,
            usages: Usages::default(),
            key_type,
            lifetime: orders.lifetime,
        }),
        store: vec![folder.clone()],
        is_trust_only,
        preflight: preflight.into_iter().collect(),
        warn_before: orders.warn_before,
        controller: orders.controller_namespace.clone(),
        reload: reloads,
        verify,
        hooks,
        verify_timeout,
        min_proof,
        min_roots_proof,
        ..Description::new(pod, Arc::new(issuer::controller::Settings(link.clone())))
    };
    if is_trust_only {
        let stand_in: Pair = trust_only::stand_in()?;
        description.request = None;
        description.store = vec![Arc::new(RootsFolder {
            folder,
            stand_in: stand_in.clone(),
        })];
        description.source = Arc::new(RootsOfController { link, stand_in });
    }
    if escalates {
        description.escalate.push(Arc::new(Evict {
            has_owner: orders.has_owner,
        }));
    }
    Ok(description)
}

/// It stays a while, so that the kubelet need not come again. Its error shows in the pod's Events.
async fn ready() -> Result<(), Problem> {
    let state_store: StateStore = StateStore::in_folder(Path::new(folders::STATE));
    let began: Instant = Instant::now();
    loop {
        let record: Record = state_store
            .consumers()
            .await?
            .pop()
            .and_then(|consumer| consumer.record.ok())
            .unwrap_or_default();
        let awaits_hook = record
            .delivery
            .as_ref()
            .is_none_or(|delivery| delivery.reason == Reason::Bootstrap && !record.reloads_done());
        if record
            .stored
            .as_ref()
            .is_some_and(|stored| Timestamp::now() < stored.not_after)
            && !awaits_hook
        {
            return Ok(());
        } else if began.elapsed() > PROBE_STAYS {
            let none_yet = || {
                Problem::new(
                    "there is no valid certificate yet",
                    "read the log of container certwheel",
                )
            };
            return Err(record
                .faults
                .first()
                .map_or_else(none_yet, |fault| fault.problem.clone()));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
