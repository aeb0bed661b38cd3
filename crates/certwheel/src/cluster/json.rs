//! Reading an object's JSON by key, for the callers that do not read it as a type yet.

use certwheel_core::Problem;
use certwheel_core::time::Timestamp;
use serde_json::Value;

use super::{Cluster, Kind, Object, Query};
use crate::json::{items, text};

pub fn version(object: &Value) -> &str {
    text(&object["metadata"]["resourceVersion"])
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["annotations"][key])
}

/// `NAMESPACE/NAME`, or `NAME` for a cluster-wide object.
pub fn id_of(object: &Value) -> String {
    match ["namespace", "name"].map(|field| text(&object["metadata"][field])) {
        ["", name] => name.into(),
        parts => parts.join("/"),
    }
}

/// The condition of this type in an object's status.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// That condition, if its status is `True`.
pub fn holding<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    Some(condition(object, kind)).filter(|found| found["status"] == "True")
}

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

impl Cluster {
    pub async fn get(&self, object: &Object) -> Result<Option<Value>, Problem> {
        self.read(object).await
    }

    pub async fn require(&self, object: &Object) -> Result<Value, Problem> {
        self.read_existing(object).await
    }

    pub async fn put(&self, object: &Object, content: &Value) -> Result<Option<Value>, Problem> {
        self.save(object, content).await
    }

    pub async fn each(
        &self,
        query: &Query,
        mut visit: impl FnMut(&Value),
    ) -> Result<String, Problem> {
        self.list(query, |object: Value| visit(&object)).await
    }

    pub async fn live_pods<T>(
        &self,
        beside: &Object,
        labels: &str,
        pick: impl Fn(&Value) -> Option<T>,
    ) -> Result<Vec<T>, Problem> {
        self.list_live_pods(beside, labels, pick).await
    }
}
