//! What is wrong now, from the registry.

use std::collections::BTreeSet;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::notify::Concern;
use certwheel_core::record::Part;
use certwheel_core::spec::DEFAULT_VERIFY_TIMEOUT;
use certwheel_core::standing::Trouble;
use certwheel_core::time::{SignedDuration, Timestamp};

use crate::report::summary::{Entries, Heard, Summary, Workload};

const CA: &str = "CA ";
const PODS: &str = "the pods of ";
/// A new leader takes this long to come to each of very many objects.
const FOR_FIRST_PASSES: SignedDuration = SignedDuration::from_mins(5);

const FOR_NEXT_CALL: SignedDuration = SignedDuration::from_secs(20);

pub enum Subjects {
    All,
    /// The ids of some certificates, and the names of their state stores.
    Only(BTreeSet<Arc<str>>),
}

impl Subjects {
    fn has(&self, id: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(ids) => ids.contains(id),
        }
    }
}

pub(super) fn all(entries: &Entries, subjects: &Subjects, now: Timestamp) -> Vec<Concern> {
    let mut all: Vec<Concern> = Vec::new();
    for (id, summary) in &entries.certificates {
        if subjects.has(id) {
            all.extend(of_certificate(id, summary, now));
        }
    }
    for summary in entries.remote.values().flatten() {
        if let Some(heard) = summary.heard.as_ref().filter(|it| subjects.has(&it.id)) {
            all.extend(of_certificate(&heard.id, summary, now));
            all.extend(silence(summary, heard));
        }
    }
    for pod in entries.pods.values() {
        for trouble in pod.standing.troubles(now) {
            let name: String = title(&pod.workload);
            all.push(concern(&name, &name, trouble, DEFAULT_VERIFY_TIMEOUT));
        }
    }
    for (name, trouble) in of_authorities(entries, now) {
        if subjects.has(name) {
            let name: String = format!("{CA}{name}");
            all.push(concern(&name, &name, trouble, SignedDuration::ZERO));
        }
    }
    all
}

/// Whether nothing has been heard of it since this notifier began, `age` ago.
pub(super) fn is_unknown(entries: &Entries, id: &str, age: SignedDuration) -> bool {
    let is_early: bool = age < FOR_FIRST_PASSES;
    match (id.strip_prefix(CA), entries.certificate(id)) {
        (Some(name), _) => is_early && !entries.ca_faults().contains_key(name),
        (None, Some(summary)) => summary.standing.is_none(),
        // A RotatingCertificate's id is `NAMESPACE/NAME`. A config and the pods are known whole.
        (None, None) => is_early && id.contains('/') && !id.starts_with(PODS),
    }
}

/// Whether the subject `id` is still there.
pub(super) fn is_kept(entries: &Entries, id: &str) -> bool {
    match id.strip_prefix(CA) {
        Some(name) => entries.ca_faults().contains_key(name),
        None if id.starts_with(PODS) => entries.pods.values().any(|pod| title(&pod.workload) == id),
        None => entries.certificate(id).is_some(),
    }
}

fn title(workload: &Workload) -> String {
    format!(
        "{PODS}{} {}/{}",
        workload.kind, workload.namespace, workload.name
    )
}

fn of_certificate(id: &str, summary: &Summary, now: Timestamp) -> Vec<Concern> {
    let standing = summary.standing.iter();
    let mut troubles: Vec<(Trouble, Problem)> = standing.flat_map(|it| it.troubles(now)).collect();
    if let Some(problem) = &summary.state_fault {
        troubles.push((Trouble::Fault(Part::State), Problem::clone(problem)));
    }
    let name: &str = if id.contains('/') && summary.heard.is_none() {
        id
    } else {
        &summary.name
    };
    let concerns = troubles.into_iter();
    concerns
        .map(|it| concern(id, name, it, summary.verify_timeout))
        .collect()
}

/// After a start of the hub, every host is silent until its next call.
fn silence(summary: &Summary, heard: &Heard) -> Option<Concern> {
    let problem: Problem = heard.remote.silence(heard.at.filter(|_| heard.is_silent)?);
    let trouble = (Trouble::Fault(Part::State), problem);
    Some(Concern {
        patience: FOR_NEXT_CALL,
        ..concern(&heard.id, &summary.name, trouble, SignedDuration::ZERO)
    })
}

fn of_authorities(entries: &Entries, now: Timestamp) -> Vec<(&str, (Trouble, Problem))> {
    let mut all: Vec<(&str, (Trouble, Problem))> = Vec::new();
    for (name, fault) in entries.ca_faults() {
        all.extend(fault.map(|problem| (name, (Trouble::CaFailed, problem.clone()))));
    }
    for (name, summary) in &entries.authorities {
        let blockage = summary.as_ref().ok().and_then(|it| it.blockage.as_ref());
        if let Some((_, problem)) = blockage.filter(|(from, _)| *from <= now) {
            all.push((name, (Trouble::CaBlocked, problem.clone())));
        }
    }
    for (name, issuer) in &entries.issuers {
        let near = issuer.ends.iter().filter(|end| end.is_near(now));
        all.extend(near.map(|end| (&**name, (Trouble::Expiring, end.problem()))));
    }
    all
}

fn concern(
    id: &str,
    name: &str,
    (trouble, problem): (Trouble, Problem),
    verify_timeout: SignedDuration,
) -> Concern {
    Concern {
        subject: id.into(),
        name: name.into(),
        trouble,
        problem,
        // Every rotation is unfinished for a while.
        patience: match trouble {
            Trouble::Unfinished => verify_timeout * 5,
            _ => SignedDuration::ZERO,
        },
    }
}
