//! The mode behind `certwheel controller`: descriptions from Kubernetes objects, wakes from one
//! watch for each kind, and reports to the objects' status.
//!
//! Every replica keeps a [`ClusterCache`], and admits and signs for pods. The one
//! that holds the Lease also runs the engine.

pub mod api;
mod authority;
mod cache;
mod challenges;
mod front_ends;
mod hub;
mod issuer;
mod leader;
pub mod lease;
mod notifications;
mod pods;
mod relay;
mod rival;
pub mod state;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use certwheel_core::time::parse_duration;
use futures_util::future::OptionFuture;
use tokio::task::JoinSet;
use tracing::{info, warn};

use self::cache::ClusterCache;
use self::lease::Lease;
use self::pods::Serving;
use crate::cluster::{Cluster, parse_name};
use crate::enroll::hub::Hub;
use crate::failure::Failure;
use crate::net;
use crate::os::own_signals::Signals;
use crate::report::metrics::{self, Unready};
use crate::report::notify::Notifier;
use crate::report::registry::StatusRegistry;

#[derive(Clone, clap::Args)]
pub struct Options {
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// Answer ACME's http-01 challenges here
    #[arg(long, value_name = "ADDR")]
    acme_listen: Option<String>,
    /// What {clusterDomain} stands for
    #[arg(long, default_value = "cluster.local", value_parser = parse_name, value_name = "DOMAIN")]
    cluster_domain: String,
    /// How long a leader may be silent before another replica takes over
    #[arg(long, default_value = "15s", value_parser = parse_lease, value_name = "DURATION")]
    lease_duration: Duration,
    /// Also honour cert-manager.io/inject-ca-from. Only for clusters without cert-manager's injector
    #[arg(long)]
    cert_manager_annotation: bool,
    /// A file with `version: 1` and `notify`, whose notifiers the leader tells what is wrong
    #[arg(long, value_name = "FILE")]
    notify_config: Option<PathBuf>,
    #[arg(skip = std::env::var("KUBERNETES_SERVICE_HOST").ok().and_then(|host| host.parse::<IpAddr>().ok()))]
    api_server: Option<IpAddr>,
    #[command(flatten)]
    pods: pods::Options,
    #[command(flatten)]
    hub: hub::Options,
    #[command(flatten)]
    front_ends: front_ends::Options,
}

/// Runs until it is told to stop.
pub async fn run(
    cluster: Arc<Cluster>,
    options: Options,
    mut signals: Signals,
) -> Result<u8, Failure> {
    let notifiers: Vec<Arc<Notifier>> = notifications::read(&options, &cluster)?;
    if options.cert_manager_annotation && options.front_ends.follows() {
        return Err(Failure::usage(certwheel_core::Problem::new(
            "--cert-manager-annotation would fight the injector of the cert-manager that is followed",
            "leave it out, or in the chart set certManagerAnnotation to false",
        )));
    }
    cluster.connect().await.map_err(Failure::usage)?;
    crate::os::open_files::raise();
    let registry: Arc<StatusRegistry> = Arc::new(StatusRegistry::large(cluster.clone()));
    let is_informed: Arc<AtomicBool> = Arc::default();
    let (listener, serving) = match options.pods.sidecar_image {
        Some(_) => {
            let listener = net::listen("--listen", &options.pods.listen)
                .await
                .map_err(Failure::usage)?;
            (Some(listener), Some(Arc::<Serving>::default()))
        }
        None => (None, None),
    };
    if let Some(address) = &options.metrics {
        let unready: Unready = readiness_check(is_informed.clone(), serving.clone());
        metrics::start(address, registry.clone(), unready)
            .await
            .map_err(Failure::usage)?;
    }
    let hub_socket = match &options.hub.hub_listen {
        Some(address) => Some(
            net::listen("--hub-listen", address)
                .await
                .map_err(Failure::usage)?,
        ),
        None => None,
    };
    let mut lease = Lease::new(
        cluster.with_own_queue().without_retries(),
        options.lease_duration,
    );
    let cache = Arc::new(ClusterCache::new(cluster, options));
    challenges::start(&cache).await.map_err(Failure::usage)?;
    let start = async {
        if cache.options.front_ends.replaces() {
            rival::refuse(&cache.cluster)
                .await
                .map_err(Failure::usage)?;
        }
        let watches = cache.follow().await;
        let server = match listener.zip(serving) {
            Some((listener, serving)) => {
                Some(pods::serve(cache.clone(), registry.clone(), serving, listener).await?)
            }
            None => None,
        };
        Ok::<_, Failure>((watches, server))
    };
    let (_watches, server) = tokio::select! {
        started = start => started?,
        () = signals.stop() => return Ok(0),
    };
    let hub: Option<Arc<Hub>> = hub_socket.is_some().then(|| hub::new(&cache));
    let mut hosts: JoinSet<()> = JoinSet::new();
    if let Some((hub, socket)) = hub.clone().zip(hub_socket) {
        hosts.spawn(hub::serve(hub, cache.clone(), socket));
    }
    is_informed.store(true, Ordering::Relaxed);
    tokio::select! {
        () = lead_when_elected(&mut lease, &cache, &registry, &notifiers, hub.as_deref()) => {}
        () = signals.stop() => {}
    }
    tokio::join!(
        OptionFuture::from(server.map(pods::Running::stop)),
        lease.release()
    );
    Ok(0)
}

fn readiness_check(is_informed: Arc<AtomicBool>, serving: Option<Arc<Serving>>) -> Unready {
    Arc::new(move || match &serving {
        _ if !is_informed.load(Ordering::Relaxed) => {
            Some("the Authorities are not read yet".into())
        }
        Some(serving) if !serving.is_valid() => {
            Some("there is no valid certificate to serve".into())
        }
        _ => None,
    })
}

/// Leads whenever this replica holds the Lease. Never returns.
async fn lead_when_elected(
    lease: &mut Lease,
    cache: &Arc<ClusterCache>,
    registry: &Arc<StatusRegistry>,
    notifiers: &[Arc<Notifier>],
    hub: Option<&Hub>,
) {
    loop {
        lease.acquire().await;
        info!(event = "leading", "this replica leads");
        let keep_hosts = async |hub: &Hub| {
            hub::start(hub, cache).await;
            hub.keep(&**registry).await;
        };
        tokio::select! {
            Some(()) = OptionFuture::from(hub.map(keep_hosts)) => {}
            () = leader::lead(cache.clone(), registry.clone(), notifiers) => {}
            () = lease.hold() => {}
        }
        warn!(
            event = "following",
            "this replica has lost the Lease, and stands by"
        );
        // What is left is the controller's own certificate and CA.
        let mut entries = registry.entries();
        entries.certificates.retain(|id, _| !id.contains('/'));
        entries.authorities.retain(|name, _| name.contains('/'));
        entries.issuers.clear();
        entries.pods.clear();
        entries.remote.clear();
        entries.is_leading = false;
    }
}

fn parse_lease(text: &str) -> Result<Duration, certwheel_core::Problem> {
    let seconds = parse_duration(text)?.as_secs().unsigned_abs();
    let refusal = || certwheel_core::Problem::new("it is out of range", "use 2s to 1h");
    (2..=3_600)
        .contains(&seconds)
        .then(|| Duration::from_secs(seconds))
        .ok_or_else(refusal)
}
