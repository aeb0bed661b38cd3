//! Verify `service` and `pods`: each pod, since a Service would show only one of them.

use std::net::{IpAddr, SocketAddr};

use certwheel_core::Problem;
use certwheel_core::spec::{Hello, Pods, Service};
use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Excuse, Group, Probe, Server};
use crate::cluster::pod::{ContainerPort, Pod};
use crate::cluster::{self, Kind, Meta, Object, label_selector, secret};

/// A pod has its ports to itself, so no stray process hides there. And there may be very many pods.
const MOST_HANDSHAKES: usize = 8;
const MAX_PORTS: usize = 16;

pub fn service_object(service: &Service) -> Object {
    Object::new(&Kind::SERVICE, &service.namespace, &service.name)
}

pub fn secret_object(pods: &Pods) -> Object {
    secret::object(&pods.namespace, &pods.secret)
}

/// What all the pods of one target are asked.
pub(super) struct Call<'a> {
    pub probe: &'a Probe,
    pub hello: &'a Hello,
    /// The name that clients use, if that is known.
    pub host: String,
    pub names: &'a [String],
}

pub(super) async fn behind(
    probe: &Probe,
    service: &Service,
    names: &[String],
) -> Result<Vec<Group>, Problem> {
    let object: Object = service_object(service);
    let found: cluster::service::Service = probe.cluster.read_existing(&object).await?;
    let selector: String = label_selector(&found.spec.selector.unwrap_or_default());
    if selector.is_empty() {
        return Err(Problem::new(
            "it selects no pods",
            "give the Service a selector, or verify by `pods`",
        ));
    }
    let ports: Vec<ServicePort> = found.spec.ports.unwrap_or_default();
    let target_port: IntOrString = target_port(&ports, service.port.as_deref())?;
    let call = Call {
        probe,
        hello: &service.hello,
        host: format!("{}.{}.svc", service.name, service.namespace),
        names,
    };
    let group = |pod: &Pod| {
        Some(match pod.port(&target_port) {
            Some(port) => call.group(pod, &[(port, Excuse::None)], true),
            // The Service sends nobody to a pod that lacks the named port.
            None => call.group(pod, &[], false),
        })
    };
    probe
        .cluster
        .list_live_pods(&object, &selector, group)
        .await
}

fn target_port(ports: &[ServicePort], wanted: Option<&str>) -> Result<IntOrString, Problem> {
    let is_meant = |port: &&ServicePort| {
        wanted.is_none_or(|wanted| {
            port.name.as_deref() == Some(wanted) || wanted.parse() == Ok(port.port)
        })
    };
    let meant: Vec<&ServicePort> = ports
        .iter()
        .filter(|port| port.protocol.as_deref() == Some("TCP"))
        .filter(is_meant)
        .collect();
    match meant[..] {
        [port] => Ok(port
            .target_port
            .clone()
            .unwrap_or(IntOrString::Int(port.port))),
        _ => Err(Problem::new(
            "it has no such port, or several",
            "give the `port` as the Service has it, by number or name",
        )),
    }
}

pub(super) async fn mounting(
    probe: &Probe,
    pods: &Pods,
    names: &[String],
) -> Result<Vec<Group>, Problem> {
    let secret: Object = secret_object(pods);
    let call = Call {
        probe,
        hello: &pods.hello,
        host: String::new(),
        names,
    };
    let group = |pod: &Pod| {
        if !pod.mounts(&secret) {
            return None;
        }
        let ports: Vec<(u16, Excuse)> = match &pods.port {
            Some(port) => given_ports(pod, std::slice::from_ref(port)),
            None => declared_ports(pod),
        };
        Some(call.group(pod, &ports, true))
    };
    probe.cluster.list_live_pods(&secret, "", group).await
}

/// Each is a number, or the name of a container's port, and must serve the certificate.
pub(super) fn given_ports(pod: &Pod, ports: &[String]) -> Vec<(u16, Excuse)> {
    let number = |port: &String| match port.parse::<u16>() {
        Ok(number) => Some(number),
        Err(_) => pod.port(&IntOrString::String(port.clone())),
    };
    let numbers = ports.iter().filter_map(number);
    numbers.map(|number| (number, Excuse::None)).collect()
}

/// One whose name or number says TLS must serve the certificate. The others are tried.
fn declared_ports(pod: &Pod) -> Vec<(u16, Excuse)> {
    let read = |port: &ContainerPort| {
        let number: u16 = port.number()?;
        Some((
            number,
            if says_tls(number, &port.name) {
                Excuse::None
            } else {
                Excuse::NoTls
            },
        ))
    };
    within_limit(pod.ports().filter(|port| port.is_tcp()).filter_map(read))
}

/// Past the limit, the ports that must serve the certificate are the last to be left out.
pub(super) fn within_limit(ports: impl IntoIterator<Item = (u16, Excuse)>) -> Vec<(u16, Excuse)> {
    let mut ports: Vec<(u16, Excuse)> = ports.into_iter().collect();
    if ports.len() > MAX_PORTS {
        ports.sort_by_key(|(_, excuse)| *excuse);
        ports.truncate(MAX_PORTS);
    }
    ports
}

pub(super) fn says_tls(number: u16, name: &str) -> bool {
    let mut words = name.split('-');
    [443, 8443].contains(&number) || words.any(|word| ["https", "tls", "ssl"].contains(&word))
}

/// Whether the target of an observation is this pod, or one of its ports.
pub fn is_of_pod(target: &str, pod: &Meta) -> bool {
    let rest: Option<&str> = target.strip_prefix(&pod_name(pod));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(" (port "))
}

fn pod_name(pod: &Meta) -> String {
    format!("pod {}", pod.id())
}

impl Call<'_> {
    pub fn group(&self, pod: &Pod, ports: &[(u16, Excuse)], is_wanted: bool) -> Group {
        let is_ready: bool = pod.is_ready();
        let is_leaving: bool = pod.metadata.is_being_deleted();
        let name: String = pod_name(&pod.metadata);
        Group {
            servers: self.servers(&name, pod, ports),
            is_required: is_wanted && is_ready && !is_leaving,
            may_serve_nothing: false,
            name,
        }
    }

    fn servers(
        &self,
        name: &str,
        pod: &Pod,
        ports: &[(u16, Excuse)],
    ) -> Result<Vec<Server>, Problem> {
        if pod.spec.host_network && self.probe.spares_host_network {
            return Err(Problem::new(
                "it is on the host's network, which the controller does not dial",
                "give the pod a network of its own, or take this target out of `verify`",
            ));
        } else if ports.is_empty() {
            return Err(Problem::new(
                "it declares no such port",
                "give `port` as a number, or verify by `service` if only some of these pods serve",
            ));
        }
        let address: IpAddr = pod
            .status
            .pod_ip
            .parse()
            .map_err(|_| Problem::new("it has no address yet", "wait for it to start"))?;
        let server = |(port, excuse): &(u16, Excuse)| {
            let name: String = match ports {
                [_] => name.into(),
                _ => format!("{name} (port {port})"),
            };
            let address = SocketAddr::new(address, *port);
            Server {
                most_handshakes: MOST_HANDSHAKES,
                excuse: *excuse,
                ..Server::new(name, address, self.hello, &self.host, self.names)
            }
        };
        Ok(ports.iter().map(server).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_tls_port_is_checked_however_many_come_before_it() {
        let port = |number: u16| json!({"containerPort": number, "protocol": "TCP"});
        let ports: Vec<Value> = (9000..9020).chain([8443]).map(port).collect();
        let pod = json!({"metadata": {}, "spec": {"containers": [{"name": "a", "ports": ports}]}});
        let checked = declared_ports(&serde_json::from_value(pod).unwrap());
        assert_eq!(checked.len(), MAX_PORTS);
        assert!(checked.contains(&(8443, Excuse::None)));
    }
}
