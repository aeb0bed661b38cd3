//! What uses each Secret: the pods that mount it, and the Ingresses and Gateways that name it.

use std::collections::BTreeMap;
use std::sync::Arc;

use certwheel_core::spec::Service;

use super::within;
use crate::cert_manager::asks_for_restart;
use crate::cluster::Object;
use crate::cluster::pod::Pod;
use crate::cluster::route::Route;
use crate::controller::front_ends::Options;

/// Each is a round of handshakes with every pod of an ingress controller.
const MAX_HOSTS: usize = 32;

#[derive(Default)]
pub struct SecretUsers {
    /// Only those that run and mount a Secret.
    pods: BTreeMap<Arc<str>, Mounter>,
    /// By `NAMESPACE/KIND/NAME`.
    routes: BTreeMap<Arc<str>, Route>,
}

/// A change in any of this is worth another look at the pod.
#[derive(PartialEq)]
struct Mounter {
    secrets: Box<[Box<str>]>,
    is_ready: bool,
    restarts: u64,
    asks_for_restart: bool,
}

/// Of one Secret.
#[derive(Default)]
pub struct Users {
    pub is_mounted: bool,
    pub asks_for_restart: bool,
    /// The ingress controllers that should serve it, once for each host name.
    pub services: Vec<Service>,
}

impl Mounter {
    fn of(pod: &Pod) -> Option<Self> {
        let names = pod.spec.volumes.iter().flat_map(|volume| volume.secrets());
        let secrets: Box<[Box<str>]> = names.map(Into::into).collect();
        let statuses = pod.status.container_statuses.iter();
        (pod.is_running() && !secrets.is_empty()).then(|| Self {
            secrets,
            is_ready: pod.is_ready(),
            restarts: statuses.map(|status| status.restart_count).sum(),
            asks_for_restart: asks_for_restart(&pod.metadata.annotations),
        })
    }
}

impl SecretUsers {
    /// Returns the ids of the Secrets that it concerns.
    pub fn note_pod(&mut self, id: &str, pod: Option<&Pod>) -> Vec<String> {
        let namespace: &str = id.split('/').next().unwrap_or_default();
        let secret_id = |name: &str| format!("{namespace}/{name}");
        note(&mut self.pods, id, pod.and_then(Mounter::of), |mounter| {
            mounter.secrets.iter().map(|name| secret_id(name)).collect()
        })
    }

    /// Returns the ids of the Secrets that it concerns.
    pub fn note_route(&mut self, object: &Object, route: Option<Route>) -> Vec<String> {
        let id: String = format!("{}/{}/{}", object.namespace, object.kind.name, object.name);
        note(&mut self.routes, &id, route, |route| {
            route.terminations.iter().map(|it| it.secret.id()).collect()
        })
    }

    /// The oldest first.
    pub fn routes(&self, namespace: &str) -> Vec<Route> {
        let mut all: Vec<Route> = within(&self.routes, namespace)
            .map(|it| it.1.clone())
            .collect();
        all.sort_by_key(|route| route.created);
        all
    }

    /// A Gateway of another namespace has no say in how it is proved.
    pub fn of(&self, secret: &Object, options: &Options) -> Users {
        let mut users = Users::default();
        for (_, pod) in within(&self.pods, &secret.namespace) {
            if pod.secrets.iter().any(|name| **name == secret.name) {
                users.is_mounted = true;
                users.asks_for_restart |= pod.asks_for_restart;
            }
        }
        for (_, route) in within(&self.routes, &secret.namespace) {
            for service in services(route, secret, options) {
                if !users.services.contains(&service) && users.services.len() < MAX_HOSTS {
                    users.services.push(service);
                }
            }
        }
        users
    }
}

fn services(route: &Route, secret: &Object, options: &Options) -> Vec<Service> {
    let mut all: Vec<Service> = Vec::new();
    for termination in route.terminations.iter().filter(|it| it.secret == *secret) {
        let Some(service) = options.service_of(route, termination.port) else {
            continue;
        };
        for host in &termination.hosts {
            let mut asked: Service = service.clone();
            asked.hello.server_name = Some(host.replace('*', "certwheel"));
            all.push(asked);
        }
        if termination.hosts.is_empty() {
            all.push(service);
        }
    }
    all
}

/// Returns the `secrets` of what was there and of what is, unless they are the same.
fn note<T: PartialEq>(
    all: &mut BTreeMap<Arc<str>, T>,
    id: &str,
    after: Option<T>,
    secrets: impl Fn(&T) -> Vec<String>,
) -> Vec<String> {
    if all.get(id) == after.as_ref() {
        return Vec::new();
    }
    let before: Option<T> = all.remove(id);
    let concerned: Vec<String> = before.iter().chain(&after).flat_map(secrets).collect();
    all.extend(after.map(|after| (id.into(), after)));
    concerned
}
