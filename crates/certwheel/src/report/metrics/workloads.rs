//! The metrics of injected pods. No label names a pod, so a rollout makes no new series.

use std::collections::BTreeMap;
use std::fmt;

use certwheel_core::time::Timestamp;

use super::{Labels, Page, with};
use crate::report::summary::{Entries, PodSummary, Workload};

pub(super) fn write(page: &mut Page<'_>, entries: &Entries) -> fmt::Result {
    let now: Timestamp = page.now;
    let mut ends: BTreeMap<&Workload, Timestamp> = BTreeMap::new();
    for pod in entries.pods.values() {
        if let Some(end) = pod.standing.not_after {
            let first: &mut Timestamp = ends.entry(&pod.workload).or_insert(end);
            *first = end.min(*first);
        }
    }
    page.gauge(
        "workload_not_after_timestamp_seconds",
        "When the first of its pods' chains ends.",
        ends.into_iter()
            .map(|(workload, end)| (labels(workload), end.as_second())),
    )?;
    page.gauge(
        "workload_pods",
        "Its pods in each state.",
        count(entries, "state", |pod| [pod.standing.state(now).name()]),
    )?;
    page.gauge(
        "workload_proof",
        "Its pods at each proof of the leaf.",
        count(entries, "proof", |pod| pod.proof.map(|it| it.name())),
    )?;
    page.gauge(
        "workload_roots_proof",
        "Its pods at each proof of the roots.",
        count(entries, "proof", |pod| pod.roots_proof.map(|it| it.name())),
    )?;
    page.gauge(
        "workload_faults",
        "Its pods in which a stage fails.",
        count(entries, "stage", |pod| pod.standing.failing_stages()),
    )
}

fn labels(workload: &Workload) -> Labels<'_> {
    vec![
        ("name", &workload.name),
        ("namespace", &workload.namespace),
        ("kind", workload.kind),
    ]
}

/// How many pods of each workload have each of the `values`.
fn count<'a, V: IntoIterator<Item = &'static str>>(
    entries: &'a Entries,
    label: &'static str,
    values: impl Fn(&'a PodSummary) -> V,
) -> impl Iterator<Item = (Labels<'a>, i64)> {
    let mut counts: BTreeMap<(&Workload, &str), i64> = BTreeMap::new();
    for pod in entries.pods.values() {
        for value in values(pod) {
            *counts.entry((&pod.workload, value)).or_default() += 1;
        }
    }
    let counts = counts.into_iter();
    counts.map(move |((workload, value), count)| (with(labels(workload), label, value), count))
}
