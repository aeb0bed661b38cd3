//! Verify `discover`: each pod that mounts the Secret, at the ports that are known to speak TLS.
//!
//! Nobody has said that these pods serve the certificate. So a port with another one is no fault,
//! and no port is tried on the chance.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Observation, Seen};
use certwheel_core::spec::{Pods, Target};
use certwheel_core::time::Timestamp;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::pods::{Call, given_ports, says_tls, secret_object, within_limit};
use super::{AT_ONCE, Excuse, Group, Probe, Server, Sought, ca_bundle, observation, round};
use crate::cluster::pod::{Pod, oldest_start};
use crate::cluster::service::Service;
use crate::cluster::{Kind, Meta, Object, Query};
use crate::engine::{Expected, Verify};
use crate::settings::{Environment, Needs, VerifySettings};

pub struct Settings {
    pub pods: Pods,
    /// By number or name. `None` stands for those that are known to speak TLS.
    pub ports: Option<Vec<String>>,
    /// They are only read. The API server's calls fail if they lack the root.
    pub ca_bundles: Vec<Object>,
}

impl VerifySettings for Settings {
    fn needs(&self) -> Needs {
        let list = |kind: &'static Kind| secret_object(&self.pods).all(kind).rights(&["list"]);
        Needs::rights([list(&Kind::POD), list(&Kind::SERVICE)].concat())
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Verify> {
        Box::new(Discovery {
            probe: Probe::of(self.target(), environment),
            settings: self,
        })
    }

    fn target(&self) -> Target {
        Target::Pods(Pods {
            port: self.ports.as_ref().map(|ports| ports.join(",")),
            ..self.pods.clone()
        })
    }
}

struct Discovery {
    settings: Arc<Settings>,
    probe: Probe,
}

struct Mounter {
    group: Group,
    may_lag: bool,
}

#[async_trait]
impl Verify for Discovery {
    async fn look(&self, expected: Expected<'_>) -> Vec<Observation> {
        let mounters: Vec<Mounter> = match self.mounters(expected).await {
            Ok(mounters) => mounters,
            Err(problem) => {
                return vec![Observation {
                    target: self.probe.name(),
                    seen: Seen::NoHandshake(problem),
                }];
            }
        };
        let looks: Vec<_> = mounters
            .into_iter()
            .map(|mounter| self.look_at(mounter, expected))
            .collect();
        let mut all: Vec<Observation> = stream::iter(looks).buffered(AT_ONCE).concat().await;
        for object in &self.settings.ca_bundles {
            all.extend(ca_bundle::find_fault(&self.probe.cluster, object, expected.chain).await);
        }
        all
    }
}

impl Discovery {
    async fn look_at(&self, mounter: Mounter, expected: Expected<'_>) -> Vec<Observation> {
        let Mounter { group, may_lag } = mounter;
        let unprobed = Observation {
            target: group.name.clone(),
            seen: Seen::Unprobed { may_lag },
        };
        // All of its names may have changed since.
        let work = |mut server: Server| {
            server.known_leaves = expected.sightings.iter().filter_map(|it| it.leaf).collect();
            round::round(server, expected)
        };
        let reached = self.probe.visit_group(group, Sought::of(expected), &work);
        match reached.await {
            reached if reached.is_empty() => vec![unprobed],
            reached => reached.into_iter().map(observation).collect(),
        }
    }

    async fn mounters(&self, expected: Expected<'_>) -> Result<Vec<Mounter>, Problem> {
        let cluster = &self.probe.cluster;
        let secret: Object = secret_object(&self.settings.pods);
        let mut services: Vec<Service> = Vec::new();
        let all = Query::whole(secret.all(&Kind::SERVICE));
        cluster.list(&all, |it| services.push(it)).await?;
        let call = Call {
            probe: &self.probe,
            hello: &self.settings.pods.hello,
            host: String::new(),
            names: &expected.stored.names,
        };
        let mounter = |pod: &Pod| {
            if !pod.mounts(&secret) || !pod.is_running() {
                return None;
            }
            let ports: Vec<(u16, Excuse)> = match &self.settings.ports {
                Some(ports) => given_ports(pod, ports),
                None => known_ports(pod, &services, &expected.stored.names),
            };
            let started: Option<Timestamp> = oldest_start(&pod.status.container_statuses);
            // A start is told in whole seconds.
            let is_older = |at: Timestamp| at <= expected.stored.issued_at;
            let mut group: Group = call.group(pod, &ports, true);
            group.may_serve_nothing = self.settings.ports.is_none() || ports.is_empty();
            Some(Mounter {
                group,
                may_lag: pod.mounts_key(&secret) && started.is_some_and(is_older),
            })
        };
        cluster.list_live_pods(&secret, "", mounter).await
    }
}

fn known_ports(pod: &Pod, services: &[Service], names: &[String]) -> Vec<(u16, Excuse)> {
    let mut ports: BTreeMap<u16, Excuse> = BTreeMap::new();
    for port in pod.ports().filter(|port| port.is_tcp()) {
        let number: Option<u16> = port.number().filter(|it| is_tls(*it, &port.name));
        ports.extend(number.map(|number| (number, Excuse::NoTls)));
    }
    let selects = |service: &&Service| {
        let mut selectors = service.spec.selector.iter();
        selectors.any(|selector| pod.metadata.is_selected_by(selector))
    };
    for service in services.iter().filter(selects) {
        for port in service.spec.ports.iter().flatten() {
            let own = IntOrString::Int(port.port);
            let number: Option<u16> = pod.port(port.target_port.as_ref().unwrap_or(&own));
            let is_known = |number: &u16| is_tls_service(port) || ports.contains_key(number);
            if let Some(number) = number.filter(is_known) {
                let excuse: Excuse = excuse_of(service, port, names);
                let known: &mut Excuse = ports.entry(number).or_insert(excuse);
                *known = excuse.min(*known);
            }
        }
    }
    within_limit(ports)
}

/// Other ports than a Service's main one are mostly for metrics, which may be off or have a
/// certificate of their own.
fn excuse_of(service: &Service, port: &ServicePort, names: &[String]) -> Excuse {
    let Meta {
        name, namespace, ..
    } = &service.metadata;
    let host: String = format!("{name}.{namespace}.svc");
    let is_named: bool = names.iter().any(|it| it == name || it.starts_with(&host));
    let is_only: bool = service.spec.ports.iter().flatten().count() == 1;
    match (port.port == 443, is_named) {
        (true, true) => Excuse::None,
        (false, true) if is_only => Excuse::None,
        (true, false) => Excuse::OtherCertificate,
        (false, _) => Excuse::NoTls,
    }
}

/// The API server calls a webhook only by TLS, and 9443 is the usual port of one.
fn is_tls(number: u16, name: &str) -> bool {
    says_tls(number, name) || number == 9443 || name == "webhook-server"
}

fn is_tls_service(port: &ServicePort) -> bool {
    let is_named_so = |name: &Option<String>| {
        let number: u16 = port.port.try_into().unwrap_or_default();
        is_tls(number, name.as_deref().unwrap_or_default())
    };
    port.protocol.as_deref() == Some("TCP")
        && (is_named_so(&port.name) || is_named_so(&port.app_protocol))
}
