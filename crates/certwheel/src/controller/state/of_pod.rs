//! A sidecar's record, as its pod's annotation has it. The pod's owner can write anything there.

use certwheel_core::authority::Policy;
use certwheel_core::record::Record;
use certwheel_core::spec::{About, RootsProof};

use super::owner;
use crate::cluster::{Kind, Meta, NOT_ENDED, Object, Query};
use crate::inject::{AUTHORITY_LABEL, INJECTED, MIN_ROOTS_PROOF, RECORD};
use crate::state::decode_record;

/// The injected pods that have not ended, in one namespace or with "" in all.
pub fn injected(namespace: &str, authority: Option<&str>) -> Query {
    let labels = authority.map_or(AUTHORITY_LABEL.into(), |name| {
        format!("{AUTHORITY_LABEL}={name}")
    });
    let fields = NOT_ENDED.into();
    Query {
        labels,
        fields,
        ..Query::metadata(Object::new(&Kind::POD, namespace, ""))
    }
}

pub fn pod_id(namespace: &str, name: &str) -> String {
    format!("{namespace}/pod/{name}")
}

/// The reverse of [`pod_id`].
pub fn pod_with_id(id: &str) -> Option<Object> {
    id.split_once("/pod/")
        .map(|(namespace, name)| Object::new(&Kind::POD, namespace, name))
}

/// What it says of itself is taken from the pod. The flag says whether the report could be read.
pub fn record_of(pod: &Meta) -> (Record, bool) {
    let report: &str = pod.annotation(RECORD);
    let read = if report.is_empty() {
        Some(Record::default())
    } else {
        decode_record(report.as_bytes(), "").ok()
    };
    let is_readable: bool = read.is_some();
    let record: Record = read.unwrap_or_default();
    // A sidecar of an earlier release does not know this annotation.
    let annotated: RootsProof =
        RootsProof::parse_minimum(pod.annotation(MIN_ROOTS_PROOF).trim()).unwrap_or_default();
    let about = About {
        min_roots_proof: annotated.max(record.about.min_roots_proof),
        name: pod_id(&pod.namespace, &pod.name),
        owner: owner(pod.label(AUTHORITY_LABEL)),
        source: "sidecar".into(),
        ca: Policy::default(),
        generation: Some(0),
        ..record.about.clone()
    };
    (
        Record {
            about,
            retired: pod.annotation(INJECTED).starts_with("once"),
            lost: false,
            ..record
        },
        is_readable,
    )
}
