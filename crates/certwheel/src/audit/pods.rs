//! The pods that hold a TLS Secret or answer the API server, and where to find their servers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::core::v1::VolumeMount;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::bundles::Caller;
use super::finding::{Fault, Finding};
use super::secrets::{Stored, TLS_KEYS};
use super::{Report, cure};
use crate::cluster::pod::{self, Container, Variable};
use crate::cluster::service;
use crate::cluster::{Kind, Object, secret};
use crate::reload::restart;

const MAX_PORTS: usize = 16;

/// What is kept of a Service.
pub struct Service {
    object: Object,
    selector: BTreeMap<String, String>,
    /// Its own, and the target.
    ports: Vec<(i32, IntOrString)>,
}

pub struct Pod {
    pub object: Object,
    pub address: Option<IpAddr>,
    /// What a restart would be asked of.
    pub workload: Option<Object>,
    /// With how it is given, if that is a way that never updates.
    pub secrets: BTreeSet<(Object, Option<String>)>,
    pub ports: BTreeMap<u16, Port>,
}

#[derive(Default)]
pub struct Port {
    /// The first that leads here, with its own port.
    pub service: Option<(String, i32)>,
    /// By their index.
    pub callers: Vec<usize>,
}

pub fn note_service(services: &mut BTreeMap<String, Vec<Service>>, listed: service::Service) {
    let ports = listed
        .spec
        .ports
        .into_iter()
        .flatten()
        .filter(|port| port.protocol.as_deref() == Some("TCP"))
        .filter_map(|port| Some((port.port, port.target_port?)));
    let service = Service {
        object: listed.metadata.object(&Kind::SERVICE),
        selector: listed.spec.selector.unwrap_or_default(),
        ports: ports.collect(),
    };
    services
        .entry(listed.metadata.namespace)
        .or_default()
        .push(service);
}

impl Pod {
    /// `None` if it has nothing to do with a certificate.
    pub fn read(
        pod: &pod::Pod,
        stored: &Stored,
        services: &BTreeMap<String, Vec<Service>>,
        callers: &[Caller],
    ) -> Option<Self> {
        if pod.metadata.is_being_deleted() {
            return None;
        }
        let namespace: &str = &pod.metadata.namespace;
        let secrets: BTreeSet<(Object, Option<String>)> = secrets_of(pod)
            .into_iter()
            .map(|(name, way)| (secret::object(namespace, name), way))
            .filter(|(secret, _)| stored.contains_key(secret))
            .collect();
        let services: &[Service] = services.get(namespace).map_or(&[], Vec::as_slice);
        let mut ports: BTreeMap<u16, Port> = ports_of(pod, services, callers);
        if secrets.is_empty() {
            ports.retain(|_, port| !port.callers.is_empty());
            if ports.is_empty() {
                return None;
            }
        }
        Some(Self {
            object: pod.metadata.object(&Kind::POD),
            address: pod.status.pod_ip.parse().ok(),
            workload: pod.metadata.workload(),
            secrets,
            ports,
        })
    }

    /// Once for each workload. One that certwheel restarts at each change is well.
    pub fn check_mounts(&self, stored: &Stored, report: &mut Report) {
        for (secret, way) in self
            .secrets
            .iter()
            .filter_map(|(secret, way)| Some((secret, way.as_ref()?)))
        {
            let evidence = format!(
                "it gets {secret} by {way}, which keeps the first content for as long as the container runs"
            );
            let fix = "mount the whole Secret as a folder, or restart the workload at each renewal";
            let finding = Finding::new(
                Fault::FrozenMount,
                self.workload.as_ref().unwrap_or(&self.object),
                &evidence,
                fix,
            );
            let cure = self
                .restart()
                .filter(|_| !stored[secret].is_kept)
                .map(|restart| cure::follow(secret, json!({"reload": restart}), ""));
            report.findings.push(Finding { cure, ..finding });
        }
    }

    /// As a RotatingCertificate has it.
    pub fn restart(&self) -> Option<Value> {
        self.workload.as_ref().map(
            |workload| json!([{"restart": {"kind": workload.kind.name, "name": workload.name}}]),
        )
    }
}

/// Those that a Service leads to, and those that it declares.
fn ports_of(pod: &pod::Pod, services: &[Service], callers: &[Caller]) -> BTreeMap<u16, Port> {
    let mut ports: BTreeMap<u16, Port> = BTreeMap::new();
    let selecting = services
        .iter()
        .filter(|service| pod.metadata.is_selected_by(&service.selector));
    for service in selecting {
        for (own, target) in &service.ports {
            let Some(number) = pod.port(target) else {
                continue;
            };
            let port: &mut Port = ports.entry(number).or_default();
            port.service
                .get_or_insert_with(|| (service.object.name.clone(), *own));
            if pod.is_ready() {
                let way_in: Option<(Object, i32)> = Some((service.object.clone(), *own));
                let calling = (0..callers.len()).filter(|index| callers[*index].service == way_in);
                port.callers.extend(calling);
            }
        }
    }
    let declared = pod.ports().filter(|port| port.is_tcp()).take(MAX_PORTS);
    for number in declared.filter_map(|port| port.number()) {
        ports.entry(number).or_default();
    }
    ports
}

/// An init container that ends reads its Secret anew at each start of the pod, so it does not count.
fn secrets_of(pod: &pod::Pod) -> Vec<(&str, Option<String>)> {
    let is_restarted: bool = pod
        .metadata
        .annotations
        .keys()
        .any(|key| key.starts_with(restart::CONTENT));
    let sidecars = pod
        .spec
        .init_containers
        .iter()
        .filter(|container| container.restart_policy == "Always");
    let mut all: Vec<(&str, Option<String>)> = Vec::new();
    for container in pod.spec.containers.iter().chain(sidecars) {
        let frozen =
            |way: &str| (!is_restarted).then(|| format!("{way} in container {}", container.name));
        for mount in &container.volume_mounts {
            let Some(volume) = pod.spec.volumes.iter().find(|it| it.name == mount.name) else {
                continue;
            };
            let way: Option<String> = frozen("subPath").filter(|_| has_sub_path(mount));
            all.extend(volume.secrets().map(|name| (name, way.clone())));
        }
        for name in secrets_in_environment(container) {
            all.push((name, frozen("the environment")));
        }
    }
    all
}

fn has_sub_path(mount: &VolumeMount) -> bool {
    let mut paths = mount.sub_path.iter().chain(&mount.sub_path_expr);
    paths.any(|path| !path.is_empty())
}

fn secrets_in_environment(container: &Container) -> impl Iterator<Item = &str> {
    let by_key = container
        .env
        .iter()
        .filter_map(Variable::secret_key)
        .filter(|source| TLS_KEYS.contains(&source.key.as_str()))
        .map(|source| source.name.as_str());
    let whole = container
        .env_from
        .iter()
        .filter_map(|source| source.secret_ref.as_ref())
        .map(|source| source.name.as_str());
    by_key.chain(whole)
}
