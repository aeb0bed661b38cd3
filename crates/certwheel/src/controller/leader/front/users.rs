//! What uses each Secret: the pods that mount it, and the Ingresses and Gateways that name it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use certwheel_core::spec::Service;

use crate::cert_manager::asks_for_restart;
use crate::cluster::pod::Pod;
use crate::cluster::route::Route;
use crate::cluster::{Object, within};
use crate::controller::front_ends::Options;
use crate::verify::ingress;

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
    /// The ids of the pods that ask for a restart.
    pub askers: Vec<Arc<str>>,
    /// The ingress controllers that should serve it.
    pub controllers: Vec<ingress::Settings>,
    /// Those that are checked, and not written.
    pub ca_bundles: Vec<Object>,
}

impl Mounter {
    fn of(pod: &Pod) -> Option<Self> {
        let names = pod.spec.volumes.iter().flat_map(|volume| volume.secrets());
        let secrets: Box<[Box<str>]> = names.map(Into::into).collect();
        (pod.is_running() && !secrets.is_empty()).then(|| Self {
            secrets,
            is_ready: pod.is_ready(),
            restarts: pod.restarts(),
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
        for (id, pod) in within(&self.pods, &secret.namespace) {
            if pod.secrets.iter().any(|name| **name == secret.name) {
                users.is_mounted = true;
                users
                    .askers
                    .extend(pod.asks_for_restart.then(|| id.clone()));
            }
        }
        for (_, route) in within(&self.routes, &secret.namespace) {
            for termination in route.terminations.iter().filter(|it| it.secret == *secret) {
                if let Some(service) = options.service_of(route, termination.port) {
                    users.add_hosts(service, &termination.hosts);
                }
            }
        }
        users
    }
}

impl Users {
    fn add_hosts(&mut self, service: Service, hosts: &[String]) {
        if self.controllers.iter().all(|it| it.service != service) {
            self.controllers.push(ingress::Settings {
                service: service.clone(),
                hosts: BTreeSet::new(),
            });
        }
        for known in self
            .controllers
            .iter_mut()
            .filter(|it| it.service == service)
        {
            let to_ask_for = hosts.iter().map(|host| host.replace('*', "certwheel"));
            known.hosts.extend(to_ask_for);
        }
    }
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
