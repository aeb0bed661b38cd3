//! What every replica serves for pods: admission, and the sidecars' calls.

mod admission;
mod caller;
mod drain;
mod listener;
mod serving;
mod signing;

use std::sync::{Arc, Mutex};

use certwheel_core::Problem;
use certwheel_core::time::{SignedDuration, parse_duration};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use self::drain::Drain;
pub use self::serving::Serving;
use super::cache::ClusterCache;
use crate::cluster::service::Service;
use crate::cluster::{Cluster, Existence, Kind, Object, parse_name};
use crate::enroll::budget::Budgets;
use crate::enroll::http::with_long_backlog;
use crate::enroll::to_controller::Address;
use crate::report::registry::StatusRegistry;

/// Of the chart's Service and MutatingWebhookConfiguration.
const NAME: &str = "certwheel";
/// Calls that wait for the API server. More are refused, and their sidecars come again.
const MAX_PENDING: usize = 2_048;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Pods")]
#[group(id = "pods")]
pub struct Options {
    /// Inject pods, with this image for the sidecar
    #[arg(long, value_name = "IMAGE")]
    pub sidecar_image: Option<String>,
    /// The sidecar's `resources`
    #[arg(long, default_value = "{}", value_parser = parse_json, value_name = "JSON")]
    sidecar_resources: Value,
    /// A Secret to add to the imagePullSecrets of injected pods. It may be given several times
    #[arg(long, value_parser = parse_name, value_name = "NAME")]
    sidecar_pull_secret: Vec<String>,
    /// Where admission and signing are served
    #[arg(long, default_value = ":8443", value_name = "ADDR")]
    pub listen: String,
    /// Serve the certificate in this Secret, and not one from the controller's own CA
    #[arg(long, value_parser = parse_name, value_name = "NAME")]
    serving_secret: Option<String>,
    /// How long a new root of that certificate spreads before it is used
    #[arg(long, default_value = "2m", value_parser = parse_duration, value_name = "DURATION")]
    serving_settle: SignedDuration,
    /// Also honour autocert's namespace label and annotations
    #[arg(long)]
    pub autocert: bool,
}

struct Server {
    cache: Arc<ClusterCache>,
    /// So that callers cannot hold up the leader's requests.
    cluster: Cluster,
    address: Address,
    pending: Semaphore,
    /// By the pod's uid.
    budgets: Mutex<Budgets>,
    drain: Drain,
}

/// The work ends when this is dropped.
pub struct Running {
    server: Arc<Server>,
    _work: JoinSet<()>,
}

impl Running {
    pub async fn stop(self) {
        self.server.drain.finish().await;
    }
}

pub async fn serve(
    cache: Arc<ClusterCache>,
    registry: Arc<StatusRegistry>,
    serving: Arc<Serving>,
    listener: TcpListener,
) -> Result<Running, Problem> {
    let listener: TcpListener = with_long_backlog(listener).map_err(Problem::internal)?;
    let cluster: Cluster = cache.cluster.with_own_queue();
    let namespace: &str = cache.cluster.default_namespace();
    let object = Object::new(&Kind::SERVICE, namespace, NAME);
    let service: Option<Service> = loop {
        match cluster.read(&object).await {
            Err(_) if cluster.settled_existence(&object).await == Existence::Present => {}
            found => break found.unwrap_or_default(),
        }
    };
    let ip = service.and_then(|service| service.spec.cluster_ip);
    let address = Address {
        host: format!("{NAME}.{namespace}.svc"),
        ip,
    };
    let mut work = serving.keep(&cache, registry, &address.host)?;
    let server = Arc::new(Server {
        cache,
        cluster,
        address,
        pending: Semaphore::new(MAX_PENDING),
        budgets: Mutex::default(),
        drain: Drain::default(),
    });
    work.spawn(server.clone().listen(listener, serving));
    Ok(Running {
        server,
        _work: work,
    })
}

fn parse_json(text: &str) -> Result<Value, serde_json::Error> {
    serde_json::from_str::<serde_json::Map<String, Value>>(text).map(Value::Object)
}
