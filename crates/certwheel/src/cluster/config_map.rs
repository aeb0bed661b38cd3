//! The fields of a ConfigMap that certwheel reads.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;

use super::Meta;
use super::decode::or_default;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    data: BTreeMap<String, String>,
    #[serde(rename = "binaryData", deserialize_with = "or_default")]
    binary_data: BTreeMap<String, ByteString>,
}

impl ConfigMap {
    /// Empty if there is none.
    pub fn text(&self, key: &str) -> &str {
        self.data.get(key).map_or("", String::as_str)
    }

    /// Empty if there are none.
    pub fn bytes(&self, key: &str) -> &[u8] {
        self.binary_data.get(key).map_or(&[], |bytes| &bytes.0)
    }
}
