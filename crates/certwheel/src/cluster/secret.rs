//! Reading and changing a Secret's JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use serde_json::{Value, json};

use super::{Cluster, Kind, Object, Right};
use crate::json::{items, text};

pub const RENEW: &str = "certwheel.dev/renew";
/// With the value `true`, on a Secret that certwheel did not create and may overwrite.
pub const ADOPT: &str = "certwheel.dev/adopt";

/// What a Secret that certwheel writes should carry besides its data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner: Option<Object>,
}

/// Whether a label or annotation is one that certwheel itself writes or obeys.
pub fn is_own_key(key: &str) -> bool {
    key.split_once('/')
        .is_some_and(|(prefix, _)| prefix == "certwheel.dev" || prefix.ends_with(".certwheel.dev"))
}

pub fn value(secret: &Value, key: &str) -> Option<Vec<u8>> {
    STANDARD.decode(secret["data"][key].as_str()?).ok()
}

/// `None` removes the key.
pub fn set_value(secret: &mut Value, key: &str, bytes: Option<&[u8]>) {
    secret["data"][key] = bytes.map(|bytes| STANDARD.encode(bytes)).into();
    secret["data"]
        .as_object_mut()
        .into_iter()
        .for_each(|data| data.retain(|_, value| !value.is_null()));
}

/// Stands for the present value of the renew annotation.
pub fn renewal_request(secret: &Value) -> Option<Fingerprint> {
    secret["metadata"]["annotations"][RENEW]
        .as_str()
        .map(|value| Fingerprint::of(value.as_bytes()))
}

impl Metadata {
    /// What `secret` lacks of this.
    pub fn drift(&self, secret: &Value) -> Option<String> {
        let lacking = self
            .entries()
            .find(|(field, key, value)| secret["metadata"][field][key] != **value)
            .map(|(field, key, _)| format!("{key} is missing from its {field}"));
        let is_owner = |owner: &Object| {
            items(&secret["metadata"]["ownerReferences"]).any(|entry| names(entry, owner))
        };
        lacking.or_else(|| {
            self.owner
                .as_ref()
                .filter(|owner| !is_owner(owner))
                .map(|_| "its owner is missing".into())
        })
    }

    /// Other labels, annotations and owners stay.
    pub async fn apply(&self, secret: &mut Value, cluster: &Cluster) -> Result<(), Problem> {
        for (field, key, value) in self.entries() {
            secret["metadata"][field][key] = value.as_str().into();
        }
        let Some(owner) = &self.owner else {
            return Ok(());
        };
        let found = cluster
            .get(owner)
            .await?
            .ok_or_else(|| owner.missing().at("its owner"))?;
        let reference = json!({"apiVersion": owner.kind.api_version(), "kind": owner.kind.name, "name": owner.name, "uid": found["metadata"]["uid"]});
        let mut owners: Vec<Value> = items(&secret["metadata"]["ownerReferences"])
            .cloned()
            .collect();
        if owners.iter().all(|entry| entry["uid"] != reference["uid"]) {
            owners.retain(|entry| !names(entry, owner));
            owners.insert(0, reference);
        }
        secret["metadata"]["ownerReferences"] = owners.into();
        Ok(())
    }

    /// The API server lets only those change a Secret's owners who may delete it.
    pub fn rights(&self, secret: &Object) -> Vec<Right> {
        let as_owned = self
            .owner
            .iter()
            .flat_map(|owner| [owner.rights(&["get"]), secret.rights(&["delete"])].concat());
        secret
            .rights(&["get", "watch", "create", "update"])
            .into_iter()
            .chain(as_owned)
            .collect()
    }

    fn entries(&self) -> impl Iterator<Item = (&'static str, &str, &String)> {
        [("labels", &self.labels), ("annotations", &self.annotations)]
            .into_iter()
            .flat_map(|(field, map)| map.iter().map(move |(key, value)| (field, &**key, value)))
    }
}

fn names(reference: &Value, owner: &Object) -> bool {
    text(&reference["kind"]) == owner.kind.name && text(&reference["name"]) == owner.name
}

pub fn object(namespace: &str, name: &str) -> Object {
    Object::new(&Kind::SECRET, namespace, name)
}
