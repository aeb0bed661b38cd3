//! Keeping what each injected pod reports, for metrics and notifications.

use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use super::Leader;
use crate::cluster::{Meta, MetadataOnly, WatchEvent};
use crate::controller::state::record_of_pod;
use crate::report::summary::{PodSummary, Workload};

impl Leader {
    pub(super) fn summarise_pod(&self, news: WatchEvent<'_, MetadataOnly>) {
        let Some((id, pod)) = news.parts() else {
            return;
        };
        let summary: Option<PodSummary> = pod.and_then(|pod| summary(&pod.metadata));
        let pods = &mut self.registry.entries().pods;
        match summary {
            Some(summary) => pods.insert(id.into(), Box::new(summary)),
            None => pods.remove(id),
        };
    }
}

/// `None` for a pod whose certificate is not meant to be renewed.
fn summary(pod: &Meta) -> Option<PodSummary> {
    let (record, _): (Record, bool) = record_of_pod(pod);
    if record.retired || pod.is_being_deleted() {
        return None;
    }
    let workload = Workload::of(pod);
    Some(PodSummary::new(workload, &record, Timestamp::now()))
}
