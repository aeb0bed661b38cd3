//! Reading a Secret, and changing its JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::decode::or_default;
use super::{Cluster, Kind, Meta, MetadataOnly, Object, OwnerReference, Right, decode};

pub const RENEW: &str = "certwheel.dev/renew";
/// With the value `true`, on a Secret that certwheel did not create and may overwrite.
pub const ADOPT: &str = "certwheel.dev/adopt";

/// In place of k8s-openapi's, whose `Debug` prints the keys.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Secret {
    pub metadata: Meta,
    #[serde(rename = "type")]
    kind: String,
    #[serde(deserialize_with = "or_default")]
    data: BTreeMap<String, Option<ByteString>>,
}

impl Secret {
    pub fn is_of_type_tls(&self) -> bool {
        self.kind == "kubernetes.io/tls"
    }

    pub fn is_opaque(&self) -> bool {
        self.kind == "Opaque"
    }

    pub fn value(&self, key: &str) -> Option<&[u8]> {
        Some(&self.data.get(key)?.as_ref()?.0)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.data.iter().map(|(key, value)| {
            let bytes: &[u8] = value.as_ref().map_or(&[], |value| &value.0);
            (key.as_str(), bytes)
        })
    }
}

impl Meta {
    /// Stands for the present value of the renew annotation.
    pub fn renewal_request(&self) -> Option<Fingerprint> {
        let value: &String = self.annotations.get(RENEW)?;
        Some(Fingerprint::of(value.as_bytes()))
    }
}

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

/// `None` removes the key.
pub fn set_value(secret: &mut Value, key: &str, bytes: Option<&[u8]>) {
    secret["data"][key] = bytes.map(|bytes| STANDARD.encode(bytes)).into();
    if let Some(data) = secret["data"].as_object_mut() {
        data.retain(|_, value| !value.is_null());
    }
}

impl Metadata {
    /// What a Secret lacks of this.
    pub fn missing_from(&self, secret: &Meta) -> Option<String> {
        for (field, wanted, found) in [
            ("labels", &self.labels, &secret.labels),
            ("annotations", &self.annotations, &secret.annotations),
        ] {
            for (key, value) in wanted {
                if found.get(key) != Some(value) {
                    return Some(format!("{key} is missing from its {field}"));
                }
            }
        }
        let owner: &Object = self.owner.as_ref()?;
        if secret
            .owner_references
            .iter()
            .any(|entry| entry.names(owner))
        {
            return None;
        }
        Some("its owner is missing".into())
    }

    /// Other labels, annotations and owners stay.
    pub async fn apply(&self, secret: &mut Value, cluster: &Cluster) -> Result<(), Problem> {
        for (field, key, value) in self.entries() {
            secret["metadata"][field][key] = value.as_str().into();
        }
        let Some(owner) = &self.owner else {
            return Ok(());
        };
        let found: Option<MetadataOnly> = cluster.read(owner).await?;
        let found: MetadataOnly = found.ok_or_else(|| owner.missing().at("its owner"))?;
        let present: MetadataOnly = decode(&owner.all(&Kind::SECRET), secret)?;
        let mut owners: Vec<OwnerReference> = present.metadata.owner_references;
        if owners.iter().all(|entry| entry.uid != found.metadata.uid) {
            let reference = OwnerReference {
                api_version: owner.kind.api_version(),
                kind: owner.kind.name.into(),
                name: owner.name.clone(),
                uid: found.metadata.uid,
                ..OwnerReference::default()
            };
            owners.retain(|entry| !entry.names(owner));
            owners.insert(0, reference);
        }
        secret["metadata"]["ownerReferences"] = json!(owners);
        Ok(())
    }

    /// The API server lets only those change a Secret's owners who may delete it.
    pub fn rights(&self, secret: &Object) -> Vec<Right> {
        let mut rights: Vec<Right> = secret.rights(&["get", "watch", "create", "update"]);
        if let Some(owner) = &self.owner {
            rights.extend(owner.rights(&["get"]));
            rights.extend(secret.rights(&["delete"]));
        }
        rights
    }

    fn entries(&self) -> impl Iterator<Item = (&'static str, &str, &String)> {
        [("labels", &self.labels), ("annotations", &self.annotations)]
            .into_iter()
            .flat_map(|(field, map)| map.iter().map(move |(key, value)| (field, &**key, value)))
    }
}

pub fn object(namespace: &str, name: &str) -> Object {
    Object::new(&Kind::SECRET, namespace, name)
}
