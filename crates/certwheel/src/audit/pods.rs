//! The pods that hold a TLS Secret or answer the API server, and where to find their servers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};

use super::bundles::Caller;
use super::finding::{Fault, Finding};
use super::secrets::Stored;
use super::{Report, cure};
use crate::cluster::holding;
use crate::cluster::{Kind, Object, id_of, secret, workload_of};
use crate::json::{items, text};
use crate::reload::restart;
use crate::verify::pods::{containers, port_of};

const MAX_PORTS: usize = 16;

pub struct Service {
    name: String,
    selector: Value,
    /// Its own, and the target.
    ports: Vec<(u64, Value)>,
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
    pub service: Option<(String, u64)>,
    /// By their index.
    pub callers: Vec<usize>,
}

pub fn note_service(services: &mut BTreeMap<String, Vec<Service>>, service: &Value) {
    let (metadata, spec) = (&service["metadata"], &service["spec"]);
    let ports = items(&spec["ports"])
        .filter(|port| port["protocol"] == "TCP")
        .filter_map(|port| Some((port["port"].as_u64()?, port["targetPort"].clone())));
    let found = Service {
        name: text(&metadata["name"]).into(),
        selector: spec["selector"].clone(),
        ports: ports.collect(),
    };
    services
        .entry(text(&metadata["namespace"]).into())
        .or_default()
        .push(found);
}

impl Pod {
    /// `None` if it has nothing to do with a certificate.
    pub fn read(
        pod: &Value,
        stored: &Stored,
        services: &BTreeMap<String, Vec<Service>>,
        callers: &[Caller],
    ) -> Option<Self> {
        let (object, labels) = (Kind::POD.with_id(&id_of(pod)), &pod["metadata"]["labels"]);
        let given = secrets_of(pod)
            .into_iter()
            .map(|(name, way)| (secret::object(&object.namespace, name), way));
        let secrets: BTreeSet<(Object, Option<String>)> = given
            .filter(|(secret, _)| stored.contains_key(secret))
            .collect();
        let selects = |service: &&Service| {
            service.selector.as_object().is_some_and(|selector| {
                !selector.is_empty() && selector.iter().all(|(key, value)| labels[key] == *value)
            })
        };
        let (mut ports, is_in_service) = (
            BTreeMap::<u16, Port>::new(),
            holding(pod, "Ready").is_some(),
        );
        for service in services
            .get(&object.namespace)
            .into_iter()
            .flatten()
            .filter(selects)
        {
            for (own, number) in service
                .ports
                .iter()
                .filter_map(|(own, target)| Some((*own, port_of(pod, target)?)))
            {
                let (port, way_in) = (
                    ports.entry(number).or_default(),
                    Some((
                        Object::new(&Kind::SERVICE, &object.namespace, &service.name),
                        own,
                    )),
                );
                port.service
                    .get_or_insert_with(|| (service.name.clone(), own));
                port.callers.extend(
                    (0..callers.len())
                        .filter(|index| is_in_service && callers[*index].service == way_in),
                );
            }
        }
        let declared = containers(pod)
            .flat_map(|container| items(&container["ports"]))
            .filter(|port| port["protocol"] == "TCP");
        declared
            .take(MAX_PORTS)
            .filter_map(|port| port_of(pod, &port["containerPort"]))
            .for_each(|number| {
                ports.entry(number).or_default();
            });
        ports.retain(|_, port| !secrets.is_empty() || !port.callers.is_empty());
        let is_of_interest = (!secrets.is_empty() || !ports.is_empty())
            && pod["metadata"]["deletionTimestamp"].is_null();
        is_of_interest.then(|| Self {
            address: text(&pod["status"]["podIP"]).parse().ok(),
            workload: workload_of(pod),
            object,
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

/// An init container that ends reads its Secret anew at each start of the pod, so it does not count.
fn secrets_of(pod: &Value) -> Vec<(&str, Option<String>)> {
    let annotations = pod["metadata"]["annotations"].as_object();
    let is_restarted = annotations
        .into_iter()
        .flatten()
        .any(|(key, _)| key.starts_with(restart::CONTENT));
    let sidecars = items(&pod["spec"]["initContainers"])
        .filter(|container| container["restartPolicy"] == "Always");
    let mut all: Vec<(&str, Option<String>)> = Vec::new();
    for container in items(&pod["spec"]["containers"]).chain(sidecars) {
        let frozen = |way: &str| {
            (!is_restarted).then(|| format!("{way} in container {}", text(&container["name"])))
        };
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&pod["spec"]["volumes"])
                .find(|volume| volume["name"] == mount["name"])
                .unwrap_or(&Value::Null);
            let projected =
                items(&volume["projected"]["sources"]).map(|source| &source["secret"]["name"]);
            let way = frozen("subPath").filter(|_| {
                !text(&mount["subPath"]).is_empty() || !text(&mount["subPathExpr"]).is_empty()
            });
            all.extend(
                projected
                    .chain([&volume["secret"]["secretName"]])
                    .filter_map(Value::as_str)
                    .map(|name| (name, way.clone())),
            );
        }
        let keyed = items(&container["env"]).map(|variable| &variable["valueFrom"]["secretKeyRef"]);
        let keyed =
            keyed.filter(|source| ["tls.crt", "tls.key", "ca.crt"].contains(&text(&source["key"])));
        let sources = keyed.chain(items(&container["envFrom"]).map(|source| &source["secretRef"]));
        all.extend(
            sources
                .filter_map(|source| source["name"].as_str())
                .map(|name| (name, frozen("the environment"))),
        );
    }
    all
}
