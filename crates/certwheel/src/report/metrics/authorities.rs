//! The metrics of each CA and Authority.

use std::fmt;

use certwheel_core::authority::Stage;

use super::{Labels, Page, with};
use crate::report::summary::Entries;

pub(super) fn write(page: &mut Page<'_>, entries: &Entries) -> fmt::Result {
    let built_in = || {
        let all = entries.authorities.iter();
        all.filter_map(|(name, summary)| Some((&**name, summary.as_ref().ok()?)))
    };
    page.gauge(
        "ca_not_after_timestamp_seconds",
        "When the root that signs ends.",
        built_in().map(|(name, ca)| (labels(name), ca.not_after.as_second())),
    )?;
    page.gauge(
        "ca_stage",
        "1 for the stage that the CA is in.",
        built_in().flat_map(|(name, ca)| {
            Stage::ALL.map(|stage| {
                let value: i64 = (stage == ca.stage).into();
                (with(labels(name), "stage", stage.name()), value)
            })
        }),
    )?;
    page.gauge(
        "ca_blockers",
        "Consumers that hold the CA in its stage.",
        built_in().map(|(name, ca)| (labels(name), ca.blockers as i64)),
    )?;
    let faults = entries.ca_faults().into_iter();
    page.gauge(
        "ca_fault",
        "1 while the CA cannot sign or move.",
        faults.map(|(name, fault)| (labels(name), fault.is_some().into())),
    )?;
    let issuers = entries.issuers.iter();
    let ends = issuers.flat_map(|(name, it)| it.ends.iter().map(|end| (labels(name), end)));
    page.ends("ca", ends)
}

fn labels(name: &str) -> Labels<'_> {
    vec![("name", name)]
}
