//! An object of any kind, in the form that kube's watches need.

use std::borrow::Cow;
use std::fmt;

use kube::Api;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::{DynamicResourceScope, Resource};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{JsonText, Object};

/// kube holds a whole page of a list, so the object is kept as text, a tenth of the size of its
/// tree. And an object that its reader cannot take does not fail the page.
#[derive(Clone)]
pub(super) struct Watched<const IS_METADATA_ONLY: bool> {
    /// Only the namespace, the name and the resource version.
    metadata: ObjectMeta,
    pub json: JsonText,
}

#[derive(Deserialize)]
struct Head {
    metadata: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    namespace: Option<String>,
    name: Option<String>,
    resource_version: Option<String>,
}

impl<const IS_METADATA_ONLY: bool> Watched<IS_METADATA_ONLY> {
    /// For the kind and the namespace of `object`.
    pub fn api(client: kube::Client, object: &Object) -> Api<Self> {
        let resource = ApiResource {
            group: object.kind.group.into(),
            version: object.kind.version.into(),
            api_version: object.kind.api_version(),
            kind: object.kind.name.into(),
            plural: object.kind.resource.into(),
        };
        match object.namespace.as_str() {
            "" => Api::all_with(client, &resource),
            namespace => Api::namespaced_with(client, namespace, &resource),
        }
    }

    pub fn id(&self) -> String {
        let namespace: &str = self.metadata.namespace.as_deref().unwrap_or_default();
        let name: &str = self.metadata.name.as_deref().unwrap_or_default();
        super::meta::id(namespace, name)
    }
}

impl<'de, const IS_METADATA_ONLY: bool> Deserialize<'de> for Watched<IS_METADATA_ONLY> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json: JsonText = JsonText::deserialize(deserializer)?;
        let head: Head = json
            .parse()
            .map_err(|_| D::Error::custom("an object has no metadata"))?;
        let metadata = ObjectMeta {
            namespace: head.metadata.namespace,
            name: head.metadata.name,
            resource_version: head.metadata.resource_version,
            ..ObjectMeta::default()
        };
        Ok(Self { metadata, json })
    }
}

impl<const IS_METADATA_ONLY: bool> Resource for Watched<IS_METADATA_ONLY> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn metadata_api() -> bool {
        IS_METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// kube asks for one. It may be a Secret, so only the id is shown.
impl<const IS_METADATA_ONLY: bool> fmt::Debug for Watched<IS_METADATA_ONLY> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id())
    }
}
