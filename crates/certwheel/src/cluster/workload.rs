//! The fields of a Deployment, StatefulSet or DaemonSet that tell how its rollout stands.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::decode::or_default;
use super::{Meta, MetadataOnly};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(deserialize_with = "or_default")]
    pub selector: Selector,
    pub template: MetadataOnly,
    pub paused: bool,
    pub update_strategy: UpdateStrategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateStrategy {
    #[serde(rename = "type")]
    pub kind: String,
    pub rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RollingUpdate {
    pub partition: i64,
}

/// A DaemonSet has the last two counts in place of the two before them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: Option<u64>,
    pub replicas: i64,
    pub updated_replicas: i64,
    pub current_number_scheduled: i64,
    pub updated_number_scheduled: i64,
}
