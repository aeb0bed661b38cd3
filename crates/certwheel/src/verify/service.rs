//! Verify `service`: each pod behind it, since the Service itself would show only one of them.

use std::io;
use std::net::SocketAddr;

use certwheel_core::Problem;
use certwheel_core::record::Stored;
use certwheel_core::spec::Service;
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::{Probe, Seen, repeat, server_name};
use crate::cluster::holding;
use crate::cluster::{Cluster, Kind, Object};
use crate::json::{items, text};

const AT_ONCE: usize = 32;

struct Pod {
    name: String,
    address: SocketAddr,
    /// It is ready and not on its way out, so clients are sent to it.
    is_in_service: bool,
    is_on_host_network: bool,
}

pub fn object(service: &Service) -> Object {
    Object::new(&Kind::SERVICE, &service.namespace, &service.name)
}

pub async fn chains(
    probe: &Probe,
    service: &Service,
    expected: Option<&Stored>,
    handshakes: usize,
) -> Vec<Seen> {
    let (
        Service {
            namespace,
            name,
            starttls,
            ..
        },
        object,
    ) = (service, object(service));
    let pods = match pods(&probe.cluster, service).await {
        Ok(pods) => pods,
        Err(problem) => return vec![(object.to_string(), Err(io::Error::other(problem)))],
    };
    let server_name = &service
        .server_name
        .clone()
        .or_else(|| server_name(&format!("{name}.{namespace}.svc"), expected));
    let look = |pod: Pod| async move {
        let chain = if pod.is_on_host_network && probe.spares_host_network {
            Err(io::Error::other(
                "it is on the host's network, which the controller does not dial",
            ))
        } else {
            repeat(
                pod.address,
                server_name.as_deref(),
                *starttls,
                expected,
                handshakes,
            )
            .await
        };
        // A pod that is starting or stopping counts as long as it answers.
        (pod.is_in_service || chain.is_ok())
            .then(|| (format!("pod {namespace}/{}", pod.name), chain))
    };
    let seen: Vec<Seen> = stream::iter(pods)
        .map(look)
        .buffered(AT_ONCE)
        .filter_map(std::future::ready)
        .collect()
        .await;
    if seen.is_empty() {
        vec![(
            object.to_string(),
            Err(io::Error::other("it has no ready pod")),
        )]
    } else {
        seen
    }
}

async fn pods(cluster: &Cluster, service: &Service) -> Result<Vec<Pod>, Problem> {
    let object = object(service);
    let content = cluster.require(&object).await?;
    let selector = content["spec"]["selector"]
        .as_object()
        .filter(|selector| !selector.is_empty());
    let selector = selector
        .ok_or_else(|| Problem::new("it selects no pods", "verify by `address` instead"))?;
    let labels: Vec<String> = selector
        .iter()
        .map(|(key, value)| format!("{key}={}", text(value)))
        .collect();
    let is_meant = |port: &&Value| {
        service.port.as_ref().is_none_or(|wanted| {
            port["name"] == *wanted
                || wanted
                    .parse::<u64>()
                    .is_ok_and(|number| port["port"] == number)
        })
    };
    let [port] = items(&content["spec"]["ports"])
        .filter(|port| port["protocol"] == "TCP")
        .filter(is_meant)
        .collect::<Vec<_>>()[..]
    else {
        return Err(Problem::new(
            "it has no such port, or several",
            "give the `port` as the Service has it, by number or name",
        ));
    };
    cluster
        .running_pods(&object, &labels.join(","), |pod| {
            Pod::read(pod, &port["targetPort"])
        })
        .await
}

impl Pod {
    fn read(pod: &Value, target_port: &Value) -> Option<Self> {
        let is_ready = holding(pod, "Ready").is_some();
        Some(Self {
            name: text(&pod["metadata"]["name"]).into(),
            address: SocketAddr::new(
                text(&pod["status"]["podIP"]).parse().ok()?,
                port_of(pod, target_port)?,
            ),
            is_on_host_network: pod["spec"]["hostNetwork"] == true,
            is_in_service: is_ready && pod["metadata"]["deletionTimestamp"].is_null(),
        })
    }
}

pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["containers"]).chain(items(&pod["spec"]["initContainers"]))
}

/// A Service's `targetPort` is a number, or the name of a container's port.
pub fn port_of(pod: &Value, target_port: &Value) -> Option<u16> {
    let named = || {
        containers(pod)
            .flat_map(|container| items(&container["ports"]))
            .find(|port| port["name"] == *target_port)
    };
    target_port
        .as_u64()
        .or_else(|| named()?["containerPort"].as_u64())?
        .try_into()
        .ok()
}
