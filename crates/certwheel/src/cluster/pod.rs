//! The fields of a pod that certwheel reads. Pods are listed by the thousand, and k8s-openapi's
//! type would build every probe, affinity and managed field of each.

use certwheel_core::time::Timestamp;
use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, EnvFromSource, KeyToPath, SecretKeySelector, SecretVolumeSource,
    VolumeMount,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::decode::or_default;
use super::{Conditions, Kind, Meta, Object};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    #[serde(deserialize_with = "or_default")]
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    pub host_network: bool,
    pub service_account_name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub ports: Vec<ContainerPort>,
    pub volume_mounts: Vec<VolumeMount>,
    pub env: Vec<Variable>,
    pub env_from: Vec<EnvFromSource>,
    pub restart_policy: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub name: String,
    container_port: i32,
    protocol: String,
}

/// Without its value, which may be a password.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Variable {
    value_from: VariableSource,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VariableSource {
    secret_key_ref: Option<SecretKeySelector>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    secret: Option<SecretVolumeSource>,
    config_map: Option<ConfigMapVolumeSource>,
    projected: Projected,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Projected {
    #[serde(deserialize_with = "or_default")]
    sources: Vec<Projection>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Projection {
    secret: Option<Named>,
    config_map: Option<Named>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
    #[serde(deserialize_with = "or_default")]
    items: Vec<KeyToPath>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    pub conditions: Conditions,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub restart_count: u64,
    state: ContainerState,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Running,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Option<Timestamp>,
}

impl Pod {
    pub fn is_running(&self) -> bool {
        self.status.phase == "Running"
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn restarts(&self) -> u64 {
        let statuses = self.status.container_statuses.iter();
        statuses.map(|status| status.restart_count).sum()
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.holding("Ready").is_some()
    }

    /// Whether the init container `name` has run and does not now, or its node has gone silent.
    pub fn has_lost(&self, name: &str) -> bool {
        let mut statuses = self.status.init_container_statuses.iter();
        let is_down = |status: &ContainerStatus| {
            status.name == name && status.state.running.started_at.is_none()
        };
        // The kubelet sets both conditions, and the control plane only `Ready` of a lost node's pods.
        let conditions: &Conditions = &self.status.conditions;
        let is_node_lost: bool = conditions.holding("ContainersReady").is_some()
            && conditions
                .get("Ready")
                .is_some_and(|it| it.status != "True" && it.reason != "ReadinessGatesNotReady");
        self.is_running() && (statuses.any(is_down) || is_node_lost)
    }

    /// `object` is a Secret or a ConfigMap of the pod's namespace.
    pub fn mounts(&self, object: &Object) -> bool {
        self.spec.volumes.iter().any(|volume| {
            if *object.kind == Kind::SECRET {
                volume.secrets().any(|name| name == object.name)
            } else {
                volume.config_maps().any(|name| name == object.name)
            }
        })
    }

    /// Whether a mount of the Secret shows more than its roots.
    pub fn mounts_key(&self, secret: &Object) -> bool {
        let has_more = |items: &[KeyToPath]| {
            let is_of_roots = |it: &KeyToPath| it.key == "ca.crt" || it.key == "truststore.p12";
            items.is_empty() || !items.iter().all(is_of_roots)
        };
        self.spec.volumes.iter().any(|volume| {
            let mut own = volume.secret.iter();
            let mut projected = volume.projected.sources.iter().flat_map(|it| &it.secret);
            own.any(|it| {
                it.secret_name.as_ref() == Some(&secret.name)
                    && has_more(it.items.as_deref().unwrap_or_default())
            }) || projected.any(|it| it.name == secret.name && has_more(&it.items))
        })
    }

    /// Of all its containers, the init containers last.
    pub fn ports(&self) -> impl Iterator<Item = &ContainerPort> {
        let containers = self
            .spec
            .containers
            .iter()
            .chain(&self.spec.init_containers);
        containers.flat_map(|container| &container.ports)
    }

    /// A Service's `targetPort` is a number, or the name of a container's port.
    pub fn port(&self, target: &IntOrString) -> Option<u16> {
        match target {
            IntOrString::Int(number) => u16::try_from(*number).ok(),
            IntOrString::String(name) => self.ports().find(|port| port.name == *name)?.number(),
        }
    }
}

impl ContainerPort {
    pub fn number(&self) -> Option<u16> {
        self.container_port.try_into().ok()
    }

    pub fn is_tcp(&self) -> bool {
        self.protocol == "TCP"
    }
}

impl Variable {
    pub fn secret_key(&self) -> Option<&SecretKeySelector> {
        self.value_from.secret_key_ref.as_ref()
    }
}

impl Volume {
    /// The names of the Secrets that it shows.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let own: Option<&str> = self
            .secret
            .as_ref()
            .and_then(|source| source.secret_name.as_deref());
        let projected = self
            .projected
            .sources
            .iter()
            .filter_map(|source| source.secret.as_ref());
        projected.map(|secret| secret.name.as_str()).chain(own)
    }

    pub fn config_maps(&self) -> impl Iterator<Item = &str> {
        let own: Option<&str> = self.config_map.as_ref().map(|source| source.name.as_str());
        let projected = self
            .projected
            .sources
            .iter()
            .filter_map(|source| source.config_map.as_ref());
        projected.map(|map| map.name.as_str()).chain(own)
    }
}

/// When the oldest of these containers started. `None` if none runs.
pub fn oldest_start<'a>(
    containers: impl IntoIterator<Item = &'a ContainerStatus>,
) -> Option<Timestamp> {
    containers
        .into_iter()
        .filter_map(ContainerStatus::started_at)
        .min()
}

impl ContainerStatus {
    /// `None` unless it runs.
    pub fn started_at(&self) -> Option<Timestamp> {
        self.state.running.started_at
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_tells_its_mounts_ports_workload_and_start() {
        let pod: Pod = serde_json::from_value(json!({
            "metadata": {
                "namespace": "n",
                "creationTimestamp": null,
                "labels": {"pod-template-hash": "7f"},
                "ownerReferences": [{"kind": "ReplicaSet", "name": "web-7f", "controller": true}],
            },
            "spec": {
                "containers": [{"ports": [{"name": "https", "containerPort": 8443}]}],
                "volumes": [
                    {"secret": {"secretName": "a"}},
                    {"configMap": {"name": "b"}},
                    {"projected": {"sources": [{"secret": {"name": "c"}}, {"configMap": {"name": "d"}}]}},
                    {"projected": {"sources": null}},
                ],
            },
            "status": {
                "conditions": [{"type": "Ready", "status": "True", "lastProbeTime": null}],
                "containerStatuses": [{"state": {"running": {"startedAt": "1970-01-01T00:00:00Z"}}}],
            },
        }))
        .unwrap();
        let mounted =
            |kind| ["a", "b", "c", "d"].map(|name| pod.mounts(&Object::new(kind, "n", name)));
        assert_eq!(mounted(&Kind::SECRET), [true, false, true, false]);
        assert_eq!(mounted(&Kind::CONFIG_MAP), [false, true, false, true]);
        assert_eq!(pod.port(&IntOrString::String("https".into())), Some(8443));
        assert_eq!(pod.port(&IntOrString::Int(70_000)), None);
        assert_eq!(
            pod.metadata.workload(),
            Some(Kind::DEPLOYMENT.with_id("n/web"))
        );
        assert!(pod.is_ready());
        assert_eq!(
            pod.status.container_statuses[0].started_at(),
            Some(Timestamp::UNIX_EPOCH)
        );
    }
}
