//! Verify `service` and `pods`: each pod, since a Service would show only one of them.

use std::net::{IpAddr, SocketAddr};

use certwheel_core::Problem;
use certwheel_core::spec::{Hello, Pods, Service};
use serde_json::Value;

use super::{Excuse, Group, Probe, Server};
use crate::cluster::{Kind, Object, holding, id_of, is_mounted_by, secret, selector};
use crate::json::{items, text};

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
struct Call<'a> {
    probe: &'a Probe,
    hello: &'a Hello,
    /// The name that clients use, if that is known.
    host: String,
    names: &'a [String],
}

pub(super) async fn behind(
    probe: &Probe,
    service: &Service,
    names: &[String],
) -> Result<Vec<Group>, Problem> {
    let object: Object = service_object(service);
    let content: Value = probe.cluster.require(&object).await?;
    let selector: String = selector(&content["spec"]["selector"]);
    if selector.is_empty() {
        return Err(Problem::new(
            "it selects no pods",
            "verify by `address` instead",
        ));
    }
    let target_port: &Value = target_port(&content, service.port.as_deref())?;
    let call = Call {
        probe,
        hello: &service.hello,
        host: format!("{}.{}.svc", service.name, service.namespace),
        names,
    };
    let group = |pod: &Value| {
        let port: Option<u16> = port_of(pod, target_port);
        // The Service sends nobody to a pod that lacks the named port.
        let ports: Vec<(u16, Excuse)> = port.map(|it| (it, Excuse::None)).into_iter().collect();
        Some(call.group(pod, &ports, port.is_some()))
    };
    probe.cluster.live_pods(&object, &selector, group).await
}

fn target_port<'a>(service: &'a Value, wanted: Option<&str>) -> Result<&'a Value, Problem> {
    let is_meant = |port: &&Value| {
        wanted.is_none_or(|wanted| {
            port["name"] == wanted
                || wanted
                    .parse::<u64>()
                    .is_ok_and(|number| port["port"] == number)
        })
    };
    let meant: Vec<&Value> = items(&service["spec"]["ports"])
        .filter(|port| port["protocol"] == "TCP")
        .filter(is_meant)
        .collect();
    match meant[..] {
        [port] => Ok(&port["targetPort"]),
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
    let group = |pod: &Value| {
        let ports: Vec<(u16, Excuse)> = match &pods.port {
            Some(port) => {
                let port: Value = port
                    .parse::<u16>()
                    .map_or(port.as_str().into(), Value::from);
                let number: Option<u16> = port_of(pod, &port);
                number.map(|it| (it, Excuse::None)).into_iter().collect()
            }
            None => declared_ports(pod),
        };
        is_mounted_by(&secret, pod).then(|| call.group(pod, &ports, true))
    };
    probe.cluster.live_pods(&secret, "", group).await
}

/// One whose name or number says TLS must serve the certificate. The others are tried.
fn declared_ports(pod: &Value) -> Vec<(u16, Excuse)> {
    let read = |port: &Value| {
        let number: u16 = port_of(pod, &port["containerPort"])?;
        let mut words = text(&port["name"]).split('-');
        let says_tls: bool = [443, 8443].contains(&number)
            || words.any(|word| ["https", "tls", "ssl"].contains(&word));
        Some((
            number,
            if says_tls {
                Excuse::None
            } else {
                Excuse::NoTls
            },
        ))
    };
    containers(pod)
        .flat_map(|container| items(&container["ports"]))
        .filter(|port| port["protocol"] == "TCP")
        .filter_map(read)
        .take(MAX_PORTS)
        .collect()
}

impl Call<'_> {
    fn group(&self, pod: &Value, ports: &[(u16, Excuse)], is_wanted: bool) -> Group {
        let is_ready: bool = holding(pod, "Ready").is_some();
        let is_leaving: bool = !pod["metadata"]["deletionTimestamp"].is_null();
        let name: String = format!("pod {}", id_of(pod));
        Group {
            servers: self.servers(&name, pod, ports),
            is_required: is_wanted && is_ready && !is_leaving,
            name,
        }
    }

    fn servers(
        &self,
        name: &str,
        pod: &Value,
        ports: &[(u16, Excuse)],
    ) -> Result<Vec<Server>, Problem> {
        if pod["spec"]["hostNetwork"] == true && self.probe.spares_host_network {
            return Err(Problem::new(
                "it is on the host's network, which the controller does not dial",
                "verify it with `certwheel run`, or give the pod a network of its own",
            ));
        } else if ports.is_empty() {
            return Err(Problem::new(
                "it declares no such port",
                "give `port` as a number, or verify by `service` if only some of these pods serve",
            ));
        }
        let address: IpAddr = text(&pod["status"]["podIP"])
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
