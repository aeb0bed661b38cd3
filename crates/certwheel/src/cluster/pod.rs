//! Reading what a pod mounts, and what it belongs to.

use certwheel_core::time::Timestamp;
use serde_json::Value;

use super::{Kind, Object};
use crate::json::{items, text};

/// `object` is a Secret or a ConfigMap of the pod's namespace.
pub fn is_mounted_by(object: &Object, pod: &Value) -> bool {
    let (field, key): (&str, &str) = if *object.kind == Kind::SECRET {
        ("secret", "secretName")
    } else {
        ("configMap", "name")
    };
    let projects = |volume: &Value| {
        items(&volume["projected"]["sources"]).any(|source| source[field]["name"] == object.name)
    };
    items(&pod["spec"]["volumes"])
        .any(|volume| volume[field][key] == object.name || projects(volume))
}

/// The reference to what would replace the pod.
pub fn owner_of(pod: &Value) -> Option<&Value> {
    items(&pod["metadata"]["ownerReferences"]).find(|owner| owner["controller"] == true)
}

/// Its Deployment, StatefulSet or DaemonSet.
pub fn workload_of(pod: &Value) -> Option<Object> {
    let owner: &Value = owner_of(pod)?;
    let name: &str = text(&owner["name"]);
    let (kind, name): (&Kind, &str) = match text(&owner["kind"]) {
        "ReplicaSet" => {
            let hash: &str = pod["metadata"]["labels"]["pod-template-hash"].as_str()?;
            (&Kind::DEPLOYMENT, name.strip_suffix(&format!("-{hash}"))?)
        }
        "StatefulSet" => (&Kind::STATEFUL_SET, name),
        "DaemonSet" => (&Kind::DAEMON_SET, name),
        _ => return None,
    };
    Some(Object::new(kind, text(&pod["metadata"]["namespace"]), name))
}

/// When the oldest of these containers started, from a list of their statuses.
pub fn oldest_start(statuses: &Value) -> Option<Timestamp> {
    items(statuses)
        .map(|container| text(&container["state"]["running"]["startedAt"]))
        .filter_map(|start| start.parse().ok())
        .min()
}

/// The label selector for the pods that have all of these `labels`. It is empty if there are none.
pub fn selector(labels: &Value) -> String {
    let labels = labels.as_object().into_iter().flatten();
    let terms: Vec<String> = labels
        .map(|(label, value)| format!("{label}={}", text(value)))
        .collect();
    terms.join(",")
}
