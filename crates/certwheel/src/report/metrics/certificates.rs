//! The metrics of each certificate.

use std::fmt;

use certwheel_core::record::Part;
use certwheel_core::spec::{Proof, RootsProof};
use certwheel_core::time::Timestamp;

use super::{Labels, Page, with};
use crate::report::summary::{Entries, Summary};

pub(super) fn write(page: &mut Page<'_>, entries: &Entries) -> fmt::Result {
    write_times(page, entries)?;
    write_states(page, entries)?;
    write_proofs(page, entries)?;
    write_counters(page, entries)
}

fn labels(summary: &Summary) -> Labels<'_> {
    let mut labels: Labels<'_> = vec![("name", &summary.name)];
    labels.extend(summary.namespace.as_deref().map(|it| ("namespace", it)));
    let host = summary.heard.iter().map(|heard| &heard.remote.title);
    labels.extend(host.map(|title| (title.kind(), title.name.as_str())));
    labels
}

fn write_times(page: &mut Page<'_>, entries: &Entries) -> fmt::Result {
    let all = || entries.all_certificates();
    let times = |time: fn(&Summary) -> Option<Timestamp>| {
        all().filter_map(move |one| Some((labels(one), time(one)?.as_second())))
    };
    page.gauge(
        "certificate_not_after_timestamp_seconds",
        "When the stored chain ends.",
        times(Summary::not_after),
    )?;
    page.gauge(
        "certificate_served_not_after_timestamp_seconds",
        "When the first of the leaves seen served ends.",
        times(|one| one.served_not_after),
    )?;
    page.gauge(
        "certificate_renewal_timestamp_seconds",
        "When the certificate is due for renewal.",
        times(|one| one.renew_at),
    )?;
    if entries.remote.keys().any(|title| !title.is_device) {
        page.gauge(
            "certificate_last_heard_timestamp_seconds",
            "When the hub last heard of it from its host.",
            times(|one| {
                one.heard
                    .as_ref()
                    .filter(|it| !it.remote.title.is_device)?
                    .at
            }),
        )?;
    }
    let ends = all().flat_map(|one| one.ends().iter().map(|end| (labels(one), end)));
    page.ends("certificate", ends)
}

fn write_states(page: &mut Page<'_>, entries: &Entries) -> fmt::Result {
    let all = || entries.all_certificates();
    let now: Timestamp = page.now;
    page.gauge(
        "certificate_state",
        "1 for the state that status shows.",
        all().filter_map(|one| Some((with(labels(one), "state", one.state(now)?.name()), 1))),
    )?;
    page.gauge(
        "certificate_fault",
        "1 for each stage that fails now.",
        all().flat_map(|one| {
            let stages = one.failing_stages().into_iter();
            stages.map(|stage| (with(labels(one), "stage", stage), 1))
        }),
    )
}

fn write_proofs(page: &mut Page<'_>, entries: &Entries) -> fmt::Result {
    let all = || entries.all_certificates();
    let has_zeros: bool = !page.is_large;
    page.gauge(
        "certificate_proof",
        "1 for the proof that the stored leaf has reached.",
        all().flat_map(|one| {
            Proof::ALL.map(|proof| {
                let value: i64 = (one.present_proofs().0 == Some(proof)).into();
                (with(labels(one), "proof", proof.name()), value)
            })
        }),
    )?;
    let samples = all().flat_map(|one| {
        RootsProof::ALL.map(|proof| {
            let value: i64 = (one.present_proofs().1 == Some(proof)).into();
            (with(labels(one), "proof", proof.name()), value)
        })
    });
    page.gauge(
        "certificate_roots_proof",
        "1 for the proof that the application trusts the stored roots.",
        samples.filter(|(_, value)| *value == 1 || has_zeros),
    )
}

fn write_counters(page: &mut Page<'_>, entries: &Entries) -> fmt::Result {
    let all = || entries.certificates.values();
    let has_zeros: bool = !page.is_large;
    page.counter(
        "rotations",
        "Leaves that replaced an earlier one.",
        all().map(|one| (labels(one), one.rotations)),
    )?;
    page.counter(
        "failures",
        "Failed attempts, by stage.",
        all().flat_map(|one| {
            let counts = Part::STAGES.into_iter().zip(one.failures);
            counts
                .filter(move |(_, count)| *count > 0 || has_zeros)
                .map(|(stage, count)| (with(labels(one), "stage", stage), count))
        }),
    )
}
