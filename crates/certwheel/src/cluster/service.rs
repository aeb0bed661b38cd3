//! The fields of a Service that certwheel reads.

use k8s_openapi::api::core::v1::ServiceSpec;
use serde::Deserialize;

use super::Meta;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Meta,
    pub spec: ServiceSpec,
}
