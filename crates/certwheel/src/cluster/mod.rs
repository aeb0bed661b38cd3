//! What the Kubernetes kinds share: a thin client, with a deadline on every request.
//!
//! Objects are read as types, and written as JSON: a patch, or the JSON that came with the read
//! ([`WithJson`]). So fields which this version does not know survive a write. No type that can
//! hold a Secret has a `Debug`.

mod cached;
mod call;
mod changes;
mod client;
mod client_config;
pub mod config_map;
mod connect;
pub mod csr;
mod decode;
pub mod editable_pod;
mod existence;
mod json_text;
pub mod kubeconfig;
mod login;
mod meta;
pub mod mounters;
mod object;
mod outage;
mod page;
mod plugin;
pub mod pod;
mod query;
mod read;
pub mod route;
pub mod secret;
mod send;
pub mod service;
mod tunnel;
mod watch;
mod watched;
mod watcher;
pub mod workload;
mod write;

use std::sync::OnceLock;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::time::Timestamp;
use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};
use tokio::sync::{Mutex, Semaphore};

pub use self::cached::Cached;
pub use self::client_config::{ClientConfig, WithClientConfigs};
pub use self::connect::Access;
pub use self::decode::{WithJson, decode};
pub use self::existence::Existence;
pub use self::json_text::JsonText;
pub use self::meta::{
    Condition, Conditions, Meta, MetadataOnly, OwnerReference, label_selector, within,
};
pub use self::object::{Kind, Object, Right, parse_name, service_account};
pub use self::outage::is_outage;
pub use self::query::{NOT_ENDED, Query};
pub use self::tunnel::Tunnel;
pub use self::watcher::{WatchEvent, Watcher};

const TIMEOUT: Duration = Duration::from_secs(15);
/// As many as client-go makes.
const RETRIES: u32 = 10;
/// Watches do not count.
const REQUESTS_AT_ONCE: usize = 24;
const WHOLE: &str = "application/json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// It connects at its first use, so a config with no Kubernetes object needs no cluster.
pub struct Cluster {
    access: Access,
    client: Mutex<Option<kube::Client>>,
    namespace: OnceLock<String>,
    turns: Semaphore,
    /// How often a request is sent again that the server has put off.
    retries: u32,
    pod_lists: mounters::PodLists,
}

impl Cluster {
    pub fn new(access: Access) -> Self {
        Self {
            access,
            client: Mutex::new(None),
            namespace: OnceLock::new(),
            turns: Semaphore::new(REQUESTS_AT_ONCE),
            retries: RETRIES,
            pod_lists: mounters::PodLists::new(),
        }
    }

    /// The same cluster, for requests that must not queue behind this one's.
    pub fn with_own_queue(&self) -> Self {
        Self {
            client: Mutex::new(
                self.client
                    .try_lock()
                    .ok()
                    .and_then(|client| client.clone()),
            ),
            ..Self::new(self.access.clone())
        }
    }

    /// For a caller that tries again by itself, and has a deadline to keep.
    pub fn without_retries(self) -> Self {
        Self { retries: 0, ..self }
    }

    pub fn default_namespace(&self) -> &str {
        self.namespace
            .get_or_init(|| self.access.default_namespace())
    }

    /// Reads the credentials. No request is made.
    pub async fn connect(&self) -> Result<(), Problem> {
        self.client().await.map(drop)
    }

    /// As [`Self::connect`], but a pod's own account stands in for a kubeconfig that does not load.
    pub async fn connect_or_use_own_account(&self) -> Result<(), Problem> {
        let destination = self
            .access
            .destination()
            .await
            .or_else(|problem| connect::in_cluster().map_err(|_| problem))?;
        *self.client.lock().await = Some(client::build(destination).await?);
        Ok(())
    }

    /// The name under which the API server knows these credentials.
    pub async fn user(&self) -> Result<String, Problem> {
        let review: Option<SelfSubjectReview> = self
            .save(&Kind::SELF_REVIEW.everywhere(), &serde_json::json!({}))
            .await?;
        let user: Option<UserInfo> = review.and_then(|review| review.status?.user_info);
        Ok(user.and_then(|user| user.username).unwrap_or_default())
    }

    async fn client(&self) -> Result<kube::Client, Problem> {
        let mut client = self.client.lock().await;
        let lasts = |client: &&kube::Client| {
            client
                .valid_until()
                .is_none_or(|end| Timestamp::now() < end)
        };
        match client.as_ref().filter(lasts) {
            Some(client) => Ok(client.clone()),
            None => Ok(client.insert(self.new_client().await?).clone()),
        }
    }

    /// A client keeps the certificate that it was made with, though its kubeconfig may have a new one.
    async fn reconnect(&self) {
        if let Ok(client) = self.new_client().await {
            *self.client.lock().await = Some(client);
        }
    }

    /// Boxed, since every request's future would else have room for it.
    async fn new_client(&self) -> Result<kube::Client, Problem> {
        Box::pin(async { client::build(self.access.destination().await?).await }).await
    }
}
