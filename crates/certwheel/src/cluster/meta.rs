//! What objects of all kinds have: metadata and conditions.

use std::collections::BTreeMap;
use std::sync::Arc;

use certwheel_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::decode::or_default;
use super::{Kind, Object};

/// Unlike `ObjectMeta` it skips `managedFields`, which are often most of an object. It has no
/// `Debug`, since `kubectl apply` copies a Secret's data into an annotation.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    /// What the API server makes a name from, if none is given.
    pub generate_name: String,
    /// Empty for a cluster-wide object.
    pub namespace: String,
    pub uid: String,
    /// Empty for an object that is yet to be created.
    #[serde(deserialize_with = "or_default")]
    pub resource_version: String,
    pub generation: Option<u64>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "or_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub owner_references: Vec<OwnerReference>,
}

/// An object of any kind, and all that [`Query::metadata`](super::Query::metadata) gives.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct MetadataOnly {
    pub metadata: Meta,
}

/// It is written back as it was read.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Conditions(#[serde(deserialize_with = "or_default")] Vec<Condition>);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Meta {
    /// `NAMESPACE/NAME`, or `NAME` for a cluster-wide object.
    pub fn id(&self) -> String {
        id(&self.namespace, &self.name)
    }

    pub fn object(&self, kind: &'static Kind) -> Object {
        Object::new(kind, &self.namespace, &self.name)
    }

    /// Empty if there is none.
    pub fn annotation(&self, key: &str) -> &str {
        self.annotations.get(key).map_or("", String::as_str)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// The owner that would replace the object.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references
            .iter()
            .find(|owner| owner.controller == Some(true))
    }

    /// Of a pod: its Deployment, StatefulSet or DaemonSet.
    pub fn workload(&self) -> Option<Object> {
        let owner: &OwnerReference = self.controller()?;
        let (kind, name): (&Kind, &str) = match owner.kind.as_str() {
            "ReplicaSet" => {
                let hash: &str = self.labels.get("pod-template-hash")?;
                (
                    &Kind::DEPLOYMENT,
                    owner.name.strip_suffix(&format!("-{hash}"))?,
                )
            }
            "StatefulSet" => (&Kind::STATEFUL_SET, &owner.name),
            "DaemonSet" => (&Kind::DAEMON_SET, &owner.name),
            _ => return None,
        };
        Some(Object::new(kind, &self.namespace, name))
    }

    /// As in a Service, an empty selector selects nothing.
    pub fn is_selected_by(&self, selector: &BTreeMap<String, String>) -> bool {
        !selector.is_empty()
            && selector
                .iter()
                .all(|(key, value)| self.labels.get(key) == Some(value))
    }
}

impl OwnerReference {
    pub fn names(&self, owner: &Object) -> bool {
        self.kind == owner.kind.name && self.name == owner.name
    }
}

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    /// That condition, if its status is `True`.
    pub fn holding(&self, kind: &str) -> Option<&Condition> {
        self.get(kind)
            .filter(|condition| condition.status == "True")
    }
}

pub(super) fn id(namespace: &str, name: &str) -> String {
    match namespace {
        "" => name.into(),
        _ => format!("{namespace}/{name}"),
    }
}

/// The entries whose ids are in this namespace.
pub fn within<'a, T>(
    all: &'a BTreeMap<Arc<str>, T>,
    namespace: &str,
) -> impl Iterator<Item = (&'a Arc<str>, &'a T)> + use<'a, T> {
    let prefix: Arc<str> = format!("{namespace}/").into();
    let from = all.range(prefix.clone()..);
    from.take_while(move |(id, _)| id.starts_with(&*prefix))
}

/// For the objects that have all of these `labels`. It is empty if there are none.
pub fn label_selector(labels: &BTreeMap<String, String>) -> String {
    let terms: Vec<String> = labels
        .iter()
        .map(|(label, value)| format!("{label}={value}"))
        .collect();
    terms.join(",")
}
