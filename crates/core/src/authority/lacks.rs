//! What one consumer lacks to pass a gate.

use crate::pki::{Cert, Fingerprint, RootName};
use crate::record::{Part, Record, Verdict};
use crate::spec::{Advice, Proof};
use crate::time::Timestamp;

/// In words, and when it stops mattering.
pub(super) type Lack = (String, Timestamp);

/// To pass over this consumer would lock its clients out for certain.
pub(super) fn refuses_root(record: &Record, root: &Cert, last_call: Timestamp) -> Option<Lack> {
    let name: RootName = RootName::of(root);
    let mut refusals = record.roots.refusals.iter();
    if record.ca().is_none() || record.retired || !refusals.any(|one| one.root == name) {
        return None;
    }
    let mut lacks: String = format!("trust in the new root ({})", record.refusal()?);
    if record.verdict() == Some(Verdict::Stale) || record.loading_fault().is_some() {
        lacks = format!("{}, and {lacks}", unproven(record, "the new root"));
    }
    Some((lacks, last_call))
}

/// Nothing brings a device the root, so it holds the gate for as long as it has a leaf.
pub(super) fn device_lacks_root(
    record: &Record,
    root: Fingerprint,
    last_call: Timestamp,
) -> Option<Lack> {
    let end: Timestamp = record.last_hold()?;
    let lacks: &str = "the new root: give it the new ca.crt, and once it alone holds the stage, run `certwheel ca rotate --force`";
    (!record.in_effect.contains(&root)).then(|| (lacks.into(), end.min(last_call)))
}

/// The gate of `Spreading`.
pub(super) fn lacks_root(
    record: &Record,
    root: Fingerprint,
    deadline: Timestamp,
    now: Timestamp,
) -> Option<Lack> {
    let abandoned = record.abandoned_at();
    // A sidecar of an earlier release puts a root in effect whatever `minRootsProof` asks.
    let is_unweighed: bool = record.roots.since.is_none() && record.lacks_roots_proof();
    let has_failed: bool = record.verdict() == Some(Verdict::ClientFailed);
    let is_in_effect: bool = record.in_effect.contains(&root) && !is_unweighed && !has_failed;
    if record.ca().is_none() || record.retired || is_in_effect || now >= abandoned {
        return None;
    }
    let is_stored = record
        .stored
        .as_ref()
        .is_some_and(|stored| stored.bundle.contains(&root));
    let is_leaf_settled: bool =
        record.reloads_done() && (!record.has_targets() || record.proof() == Some(Proof::Verified));
    let lacks: String = match record.refusal().or_else(|| record.roots_shortfall()) {
        _ if !is_stored => not_stored(record, "the new root"),
        Some(problem) if is_leaf_settled => {
            format!("proof that it trusts the new root ({problem})")
        }
        None if is_leaf_settled && record.roots.is_undecided => {
            "an answer from a server that is asked whether it trusts the new root".into()
        }
        _ => unproven(record, "the new root"),
    };
    Some((lacks, deadline.min(abandoned)))
}

/// The gate of `Reissuing`.
pub(super) fn may_present(
    record: &Record,
    roots: &[Fingerprint],
    deadline: Timestamp,
    now: Timestamp,
) -> Option<Lack> {
    if record.lost && now < deadline {
        return Some(("a record of its leaves, which was lost".into(), deadline));
    }
    let Some(until) = last_leaf_under(record, roots, now) else {
        return serves_forgotten_leaf(record, now);
    };
    let lacks = match &record.stored {
        _ if record.retired => "an owner: its last leaf is being waited out".into(),
        _ if record.about.is_device() => {
            "the end of its leaf under the old root: sign and install a new one, and then `certwheel ca waive` it".into()
        }
        _ if record.withheld.is_some() => unproven(record, "its new leaf"),
        Some(stored) if stored.root.is_none_or(|root| !roots.contains(&root)) => {
            unproven(record, "its new leaf")
        }
        _ => not_stored(record, "a leaf under the new root"),
    };
    Some((lacks, until))
}

/// After an emergency. Doubt counts against it until `last_call`.
pub(super) fn may_use_leaked(
    record: &Record,
    is_member: bool,
    leaked: &[Fingerprint],
    last_call: Timestamp,
    now: Timestamp,
) -> Option<Lack> {
    let has_leaked = |roots: &[Fingerprint]| roots.iter().any(|root| leaked.contains(root));
    let is_stored: bool = record.stored.iter().any(|it| has_leaked(&it.bundle));
    // That it has the root stored is no doubt.
    let last_call: Timestamp = match is_stored {
        true => last_call.max(record.abandoned_at()),
        false => last_call,
    };
    // It may have loaded the old root, and never have been seen with any.
    let is_unseen: bool = record.stored.is_some() && record.in_effect.is_empty();
    let wants_restart: bool = !record.roots.lingering.is_empty() || record.lacks_roots_proof();
    let trusts: Option<String> = if record.retired || now >= last_call {
        None
    } else if record.lost {
        Some("a record".into())
    } else if is_stored && !is_member {
        Some("a change of its own source, which offers the old root".into())
    } else if is_stored {
        Some(not_stored(record, "the new roots"))
    } else if wants_restart && record.fault(Part::Preflight).is_some() {
        Some(unproven(record, "the new roots"))
    } else if !record.roots.lingering.is_empty() {
        Some(format!(
            "a restart of {}",
            record.roots.lingering.join(", ")
        ))
    } else if record.roots.is_undecided {
        Some("an answer from a server that is asked which roots it trusts".into())
    } else if record.lacks_roots_proof() && record.reloads_done() {
        Some("a restart".into())
    } else if has_leaked(&record.in_effect) || is_unseen {
        Some(unproven(record, "the new roots"))
    } else {
        None
    };
    let presents: Option<Timestamp> = last_leaf_under(record, leaked, now);
    match (trusts, presents) {
        (Some(lacks), Some(until)) => Some((
            format!(
                "{lacks}, so it may still trust the old root, and may still present a leaf under it"
            ),
            until.max(last_call),
        )),
        (Some(lacks), None) => Some((
            format!("{lacks}, so it may still trust the old root"),
            last_call,
        )),
        (None, Some(until)) => {
            let (lacks, _) = may_present(record, leaked, until, now)?;
            Some((
                format!("{lacks}, so it may still present a leaf under the old root"),
                until,
            ))
        }
        (None, None) => None,
    }
}

pub(super) fn last_leaf_under(
    record: &Record,
    roots: &[Fingerprint],
    now: Timestamp,
) -> Option<Timestamp> {
    let holds = record
        .holds
        .iter()
        .filter(|hold| roots.contains(&hold.root));
    holds.map(|hold| hold.until).max().filter(|end| *end > now)
}

/// A server that has not taken the record's very first leaf has one from before the record.
fn serves_forgotten_leaf(record: &Record, now: Timestamp) -> Option<Lack> {
    let is_first: bool = record.is_first_delivery();
    let is_stale: bool = record.verdict() == Some(Verdict::Stale);
    let until: Timestamp = record.serving.as_ref()?.not_after?.min(record.not_after()?);
    let may_be_ours: bool = record.ca().is_some() && !record.retired;
    (is_first && is_stale && may_be_ours && now < until)
        .then(|| (unproven(record, "its new leaf"), until))
}

fn not_stored(record: &Record, what: &str) -> String {
    match record.faults.iter().find(|fault| {
        !matches!(
            fault.part,
            Part::Reload(_) | Part::Verify | Part::Escalate(_)
        )
    }) {
        Some(fault) => format!("{what} ({})", fault.problem.cause),
        None => what.into(),
    }
}

fn unproven(record: &Record, what: &str) -> String {
    if record.withheld.as_ref().is_some_and(|it| it.is_asked) {
        return "an end to its rollback, which `certwheel renew` brings".into();
    }
    let lagging = || Some(record.serving.as_ref()?.lagging.first()?.as_str());
    let cause = record
        .loading_fault()
        .or(record.faults.first())
        .map(|fault| fault.problem.cause.as_str())
        .or(record.waiting_for())
        .or(record
            .turn_asked
            .map(|_| "it waits for its turn among its replicas"))
        .or_else(lagging);
    let lacks = match record.about.min_proof {
        _ if !record.reloads_done() => format!("a reload with {what}"),
        Proof::Verified if record.unseen_holder().is_some() && !record.is_stale() => {
            let holder: &str = record.unseen_holder().unwrap_or_default();
            let advice: &str = record.about.advice(Advice::AddVerify);
            format!("proof that {holder} uses {what}: restart it, {advice}")
        }
        Proof::Verified if !record.has_targets() => {
            let advice: &str = record.about.advice(Advice::AddVerify);
            format!("proof that it uses {what}: {advice}")
        }
        _ if record.verdict() == Some(Verdict::ClientFailed) => {
            format!("a verify command that passes with {what}")
        }
        Proof::Verified => format!("a handshake that shows it loaded {what}"),
        Proof::Acknowledged | Proof::Assumed => format!("an acknowledged reload with {what}"),
    };
    cause.map_or_else(|| lacks.clone(), |cause| format!("{lacks} ({cause})"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Problem;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    /// Each retry moves a fault behind those that merely follow from it.
    fn failing_at(part: Part) -> Record {
        let mut record = Record::default();
        record.stand(Part::Verify, Problem::new("it is stale", "look"), NOW);
        record.fail(part, Problem::new("a typo", "mend it"), NOW);
        record
    }

    #[test]
    fn a_failing_preflight_or_reload_is_named_before_its_effect() {
        for part in [Part::Preflight, Part::Reload(0)] {
            assert_eq!(
                unproven(&failing_at(part), "the new root"),
                "a reload with the new root (a typo)"
            );
        }
    }

    #[test]
    fn an_emergency_asks_for_no_restart_while_the_preflight_fails() {
        for (part, expected) in [
            (Part::Preflight, "a reload with the new roots (a typo)"),
            (Part::Reload(0), "a restart of web:443"),
        ] {
            let mut record = failing_at(part);
            record.roots.lingering.push("web:443".into());
            let (lacks, _) = may_use_leaked(&record, true, &[], Timestamp::MAX, NOW).unwrap();
            assert_eq!(
                lacks,
                format!("{expected}, so it may still trust the old root")
            );
        }
    }
}
