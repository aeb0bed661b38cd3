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
mod read;
pub mod route;
pub mod secret;
pub mod service;
mod watch;
mod watched;
mod watcher;
pub mod workload;

use std::sync::OnceLock;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::facts::Written;
use certwheel_core::time::Timestamp;
use hyper::body::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use hyper::{Method, Request, Response, StatusCode};
use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};
use kube::client::Body;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, Semaphore};
use tracing::warn;

pub use self::cached::Cached;
use self::call::{Answer, Call};
pub use self::client_config::{ClientConfig, WithClientConfigs};
pub use self::connect::Access;
pub use self::decode::{WithJson, decode};
pub use self::json_text::JsonText;
pub use self::meta::{
    Condition, Conditions, Meta, MetadataOnly, OwnerReference, label_selector, within,
};
pub use self::object::{Kind, Object, Right, parse_name, service_account};
pub use self::outage::is_outage;
use self::outage::{silence, unreachable};
pub use self::watcher::{WatchEvent, Watcher};
use crate::net::http::escape;

const TIMEOUT: Duration = Duration::from_secs(15);
/// As many as client-go makes.
const RETRIES: u32 = 10;
const LONGEST_RETRY_AFTER: u64 = 10;
const PAGE: u32 = 200;
/// Watches do not count.
const REQUESTS_AT_ONCE: usize = 24;
/// The field selector for pods that run, or are yet to.
pub const NOT_ENDED: &str = "status.phase!=Succeeded,status.phase!=Failed";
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

/// Which objects to list or watch, and how much of each.
#[derive(Clone)]
pub struct Query {
    pub all: Object,
    pub labels: String,
    pub fields: String,
    pub is_metadata_only: bool,
}

impl Query {
    pub fn whole(all: Object) -> Self {
        Self {
            all,
            labels: String::new(),
            fields: String::new(),
            is_metadata_only: false,
        }
    }

    pub fn metadata(all: Object) -> Self {
        Self {
            is_metadata_only: true,
            ..Self::whole(all)
        }
    }

    pub fn labelled(self, labels: &str) -> Self {
        Self {
            labels: labels.into(),
            ..self
        }
    }

    fn page_size(&self) -> u32 {
        // Each of these can be a megabyte.
        if [&Kind::CRD, &Kind::CONFIG_MAP].contains(&self.all.kind) && !self.is_metadata_only {
            PAGE / 10
        } else {
            PAGE
        }
    }

    fn path(&self, more: &str) -> String {
        format!(
            "{}?labelSelector={}&fieldSelector={}&{more}",
            self.all.path(),
            escape(&self.labels),
            escape(&self.fields)
        )
    }
}

pub struct Tunnel(kube::api::Portforwarder);

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Whether an object is there, for those who may not be allowed to know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existence {
    Present,
    Absent,
    Forbidden,
    Unknown,
}

impl Cluster {
    pub fn new(access: Access) -> Self {
        Self {
            access,
            client: Mutex::new(None),
            namespace: OnceLock::new(),
            turns: Semaphore::new(REQUESTS_AT_ONCE),
            retries: RETRIES,
            pod_lists: mounters::PodLists::default(),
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

    pub async fn existence(&self, object: &Object) -> Existence {
        let answer = self.exchange(&Call::get(object)).await;
        match answer.ok().map(|(status, _)| status) {
            Some(StatusCode::OK) => Existence::Present,
            Some(StatusCode::NOT_FOUND) => Existence::Absent,
            Some(StatusCode::FORBIDDEN) => Existence::Forbidden,
            _ => Existence::Unknown,
        }
    }

    /// For a choice that is made once, at the start: it waits out an outage.
    pub async fn settled_existence(&self, object: &Object) -> Existence {
        let mut refusals: u64 = 0;
        let mut has_warned: bool = false;
        loop {
            match self.existence(object).await {
                Existence::Unknown if !std::mem::replace(&mut has_warned, true) => {
                    warn!(
                        event = "warning",
                        fix = "check the cluster",
                        "waiting for the API server, to read {object}"
                    );
                }
                Existence::Unknown => {}
                // Only a server that has just been away may be refusing everyone.
                Existence::Forbidden if has_warned && refusals < watch::BELIEVED_REFUSALS => {
                    refusals += 1
                }
                known => return known,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Creates `content`, or if it has a resource version replaces the object at that version.
    pub async fn write(&self, object: &Object, content: &Value) -> Result<Written, Problem> {
        Ok(self
            .save::<IgnoredAny>(object, content)
            .await?
            .map_or(Written::Conflict, |_| Written::Yes))
    }

    /// As [`Self::write`], but gives what was stored. `None` is a conflict.
    pub async fn save<T: DeserializeOwned>(
        &self,
        object: &Object,
        content: &Value,
    ) -> Result<Option<T>, Problem> {
        let sent: MetadataOnly = decode(object, content)?;
        let is_new: bool = sent.metadata.resource_version.is_empty();
        let all: Object = object.all(object.kind);
        let (verb, method, path) = if is_new {
            ("create", Method::POST, all.path())
        } else {
            ("update", Method::PUT, object.path())
        };
        match self
            .call(Call {
                verb,
                method,
                path,
                body: Some((WHOLE, content)),
                ..Call::get(object)
            })
            .await?
        {
            Answer::Done(stored) => Ok(Some(stored)),
            Answer::NotFound if is_new => Err(Problem::new(
                format!("cannot create {object}: its namespace or its kind does not exist"),
                "create the namespace, or correct its name",
            )),
            Answer::NotFound | Answer::Conflict => Ok(None),
        }
    }

    /// Replaces a subresource, such as `status`. Gives the new resource version, or `None` for a conflict.
    pub async fn put_part(
        &self,
        object: &Object,
        part: &str,
        content: &Value,
    ) -> Result<Option<String>, Problem> {
        let call = Call {
            object,
            verb: "update",
            method: Method::PUT,
            path: format!("{}/{part}", object.path()),
            body: Some((WHOLE, content)),
            accept: METADATA,
        };
        match self.call::<MetadataOnly>(call).await? {
            Answer::Done(stored) => Ok(Some(stored.metadata.resource_version)),
            Answer::NotFound | Answer::Conflict => Ok(None),
        }
    }

    /// For a custom resource, where the rest of the object may be left out.
    pub async fn put_status(
        &self,
        object: &Object,
        at: &str,
        status: &impl Serialize,
    ) -> Result<Option<String>, Problem> {
        let mut content: Value = object.blank();
        content["metadata"]["resourceVersion"] = at.into();
        content["status"] = serde_json::to_value(status).map_err(Problem::internal)?;
        self.put_part(object, "status", &content).await
    }

    /// One that is not there is no error.
    pub async fn delete(&self, object: &Object) -> Result<(), Problem> {
        self.call::<IgnoredAny>(Call {
            verb: "delete",
            method: Method::DELETE,
            ..Call::get(object)
        })
        .await
        .map(drop)
    }

    /// Returns whether the pod is on its way out. It is not while its disruption budget forbids.
    pub async fn evict(&self, pod: &Object, uid: &str) -> Result<bool, Problem> {
        let eviction = serde_json::json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let right = Object::new(&Kind::EVICTION, &pod.namespace, &pod.name);
        let call = Call {
            verb: "create",
            method: Method::POST,
            path: format!("{}/eviction", pod.path()),
            body: Some((WHOLE, &eviction)),
            ..Call::get(&right)
        };
        match self.exchange_once(&call).await?.into_parts() {
            (head, _) if head.status == StatusCode::TOO_MANY_REQUESTS => Ok(false),
            (head, body) => call.answer::<IgnoredAny>(head.status, &body).map(|_| true),
        }
    }

    /// A connection to a pod's port through the API server, which lasts as long as the first value.
    pub async fn forward(
        &self,
        pod: &Object,
        port: u16,
    ) -> Result<(Tunnel, impl AsyncRead + AsyncWrite + Unpin + use<>), Problem> {
        let pods: kube::Api<k8s_openapi::api::core::v1::Pod> =
            kube::Api::namespaced(self.client().await?, &pod.namespace);
        let mut forwarder =
            pods.portforward(&pod.name, &[port])
                .await
                .map_err(|error| match error {
                    kube::Error::Api(status) if status.code == StatusCode::FORBIDDEN => {
                        Problem::new(
                            "this account may not forward a port",
                            "grant `get` and `create` on `pods/portforward`",
                        )
                    }
                    other => unreachable(&other),
                })?;
        let stream = forwarder
            .take_stream(port)
            .ok_or_else(|| Problem::internal("the port was not forwarded"))?;
        Ok((Tunnel(forwarder), stream))
    }

    /// The name under which the API server knows these credentials.
    pub async fn user(&self) -> Result<String, Problem> {
        let review: Option<SelfSubjectReview> = self
            .save(&Kind::SELF_REVIEW.everywhere(), &serde_json::json!({}))
            .await?;
        let user: Option<UserInfo> = review.and_then(|review| review.status?.user_info);
        Ok(user.and_then(|user| user.username).unwrap_or_default())
    }

    /// It is an error if the object is not there.
    pub async fn annotate(&self, object: &Object, key: &str, value: &str) -> Result<(), Problem> {
        let patched = self
            .patch(
                object,
                &serde_json::json!({"metadata": {"annotations": {key: value}}}),
            )
            .await?;
        if patched == Written::Yes {
            Ok(())
        } else {
            Err(object.missing())
        }
    }

    /// A list is a JSON patch, and a map is a merge patch.
    pub async fn patch(&self, object: &Object, patch: &Value) -> Result<Written, Problem> {
        let format = if patch.is_array() {
            "application/json-patch+json"
        } else {
            "application/merge-patch+json"
        };
        let answer: Answer<IgnoredAny> = self
            .call(Call {
                verb: "patch",
                method: Method::PATCH,
                body: Some((format, patch)),
                ..Call::get(object)
            })
            .await?;
        Ok(if matches!(answer, Answer::Done(_)) {
            Written::Yes
        } else {
            Written::Conflict
        })
    }

    async fn call<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<Answer<T>, Problem> {
        let (status, body) = self.exchange(&call).await?;
        call.answer(status, &body)
    }

    /// Priority and fairness puts requests off as a matter of course, and says for how long.
    async fn exchange(&self, call: &Call<'_>) -> Result<(StatusCode, Bytes), Problem> {
        let mut retries: u32 = 0;
        loop {
            let (head, body) = self.exchange_once(call).await?.into_parts();
            let seconds = head
                .headers
                .get(RETRY_AFTER)
                .and_then(|it| it.to_str().ok());
            match seconds.and_then(|it| it.parse::<u64>().ok()) {
                Some(seconds)
                    if head.status == StatusCode::TOO_MANY_REQUESTS && retries < self.retries =>
                {
                    retries += 1;
                    let pause = Duration::from_secs(seconds.min(LONGEST_RETRY_AFTER));
                    tokio::time::sleep(pause).await;
                }
                _ => return Ok((head.status, body)),
            }
        }
    }

    async fn exchange_once(&self, call: &Call<'_>) -> Result<Response<Bytes>, Problem> {
        // A login with a browser takes longer than a request may, so it is outside the limit.
        self.connect().await?;
        let response: Response<Bytes> = self.send_in_turn(call).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        self.reconnect().await;
        self.send_in_turn(call).await
    }

    async fn send_in_turn(&self, call: &Call<'_>) -> Result<Response<Bytes>, Problem> {
        let _turn = self.turns.acquire().await;
        let exchange = async {
            let (head, body) = self.send(call).await?.into_parts();
            let body = body.collect_bytes().await;
            let body: Bytes = body.map_err(|error| unreachable(&error))?;
            Ok(Response::from_parts(head, body))
        };
        tokio::time::timeout(TIMEOUT, exchange)
            .await
            .map_err(|_| silence())?
    }

    async fn send(&self, call: &Call<'_>) -> Result<Response<Body>, Problem> {
        let (format, body) = call.body.map_or((WHOLE, Vec::new()), |(format, body)| {
            (format, body.to_string().into())
        });
        let query = if call.body.is_some() {
            "?fieldManager=certwheel"
        } else {
            ""
        };
        let request = Request::builder()
            .method(&call.method)
            .uri(format!("{}{query}", call.path))
            .header(CONTENT_TYPE, format)
            .header(ACCEPT, call.accept)
            .body(body.into())
            .map_err(Problem::internal)?;
        self.client()
            .await?
            .send(request)
            .await
            .map_err(|error| unreachable(&error))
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
