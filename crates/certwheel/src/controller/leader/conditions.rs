//! What a RotatingCertificate's status says of its record.

use certwheel_core::pki::Request;
use certwheel_core::reason::Reason;
use certwheel_core::record::{Part, Record, Stored, Verdict};
use certwheel_core::time::{Timestamp, TimestampExt};

use super::describe::{Refusal, Wanted};
use crate::controller::api::certificate::Status;
use crate::controller::api::{Condition, Finding, expiring};

pub fn status(record: &Record, wanted: &Result<Wanted, Refusal>, before: &[Condition]) -> Status {
    let generation: u64 = record.about.generation.unwrap_or_default();
    let stored: Option<&Stored> = record.stored.as_ref();
    let ready: Finding = ready(record, wanted);
    let served: Finding = served(record, &ready);
    let healthy: Finding = healthy(record);
    let condition =
        |(kind, finding): (&str, Finding)| Condition::new(kind, finding, generation, before);
    let mut findings: Vec<(&str, Finding)> =
        vec![("Ready", ready), ("Healthy", healthy), ("Served", served)];
    findings.extend(expiring(record.ends(), Timestamp::now()).map(|it| ("Expiring", it)));
    Status {
        conditions: findings.into_iter().map(condition).collect(),
        observed_generation: generation,
        proof: record.proof().map(|proof| proof.name().into()),
        roots_proof: record.roots_proof().map(|proof| proof.name().into()),
        fingerprint: stored.map(|stored| stored.leaf.to_string()),
        not_after: stored.map(|stored| stored.not_after),
        renewal_time: stored
            .and_then(|stored| stored.renew_at)
            .map(TimestampExt::whole),
        record: None,
    }
}

fn ready(record: &Record, wanted: &Result<Wanted, Refusal>) -> Finding {
    let not = |reason: &'static str, message: String| (Some(false), reason, message);
    let request = match wanted {
        Err((reason, problem)) => return not(reason, problem.to_string()),
        Ok(wanted) => wanted.request(),
    };
    let secret = if request.is_some() {
        Part::Store(0)
    } else {
        Part::Source
    };
    match (&record.stored, record.fault(secret), record.faults.first()) {
        (_, Some(fault), _) => not("SecretUnusable", fault.problem.to_string()),
        (Some(stored), ..) if stored.not_after <= Timestamp::now() => {
            not("Expired", format!("it expired at {}", stored.not_after))
        }
        (Some(stored), ..) if is_current(record, stored, request) => (
            Some(true),
            "Stored",
            "a valid certificate is in the Secret".into(),
        ),
        (.., Some(fault)) => not("Failed", fault.problem.to_string()),
        _ => match record
            .pending
            .as_ref()
            .and_then(|pending| pending.awaiting.as_ref())
        {
            Some(what) => not("Issuing", format!("waiting for {what}")),
            None => not(
                "Issuing",
                "a certificate for this spec is on its way".into(),
            ),
        },
    }
}

fn is_current(record: &Record, stored: &Stored, request: Option<&Request>) -> bool {
    let is_replaced = record.issued.as_ref().is_some_and(|issued| {
        issued.leaf != stored.leaf
            && matches!(
                issued.reason,
                Reason::Changed(_) | Reason::Reordered | Reason::Repair(_)
            )
    });
    request.is_none_or(
        |Request {
             names, key_type, ..
         }| {
            let has_names = names
                .iter()
                .all(|name| stored.names.contains(&name.to_string()));
            has_names && key_type.name() == stored.key_kind && !is_replaced
        },
    )
}

fn served(record: &Record, ready: &Finding) -> Finding {
    if record.about.discovers && !record.has_targets() {
        let message: &str = "no pod or ingress controller is probed for it";
        return (None, "NotChecked", message.into());
    } else if record.about.verify.is_empty() {
        return (None, "NotChecked", "the spec has no verify".into());
    }
    let not = |reason: &'static str, message: String| (Some(false), reason, message);
    if ready.0 != Some(true) {
        return not("NotReady", "the certificate is not ready".into());
    }
    let checking = || not("Checking", "the pods are being checked".into());
    let Some((serving, verdict)) = record.serving.as_ref().zip(record.verdict()) else {
        return checking();
    };
    let message: String = match &serving.fix {
        Some(fix) => format!("{}; {fix}", serving.cause()),
        None => serving.cause(),
    };
    match (verdict, record.refusal()) {
        (Verdict::Stale, _) => not("Stale", message),
        (_, Some(refusal)) => not("Stale", refusal.to_string()),
        _ if serving.is_rejected => not("Rejected", message),
        (Verdict::Unreachable | Verdict::ClientFailed, _) => not("Unreachable", message),
        _ if !serving.idle.is_empty() => not("Unreachable", message),
        (Verdict::Seen, _) => checking(),
        (Verdict::Verified, _) if record.unseen_holder().is_some() => {
            let holder: &str = record.unseen_holder().unwrap_or_default();
            let message: String = format!(
                "every pod that is probed serves the stored certificate; {holder} is not probed"
            );
            (Some(true), "Verified", message)
        }
        (Verdict::Verified, _) => (
            Some(true),
            "Verified",
            "every pod serves the stored certificate".into(),
        ),
    }
}

fn healthy(record: &Record) -> Finding {
    let faults: Vec<String> = record
        .faults
        .iter()
        .map(|fault| format!("{}: {}", fault.part.stage(), fault.problem))
        .collect();
    let warnings: Vec<String> = record.warnings().iter().map(ToString::to_string).collect();
    if !faults.is_empty() {
        (Some(false), "Failed", faults.join(". "))
    } else if !warnings.is_empty() {
        (Some(true), "Warning", warnings.join(". "))
    } else {
        (Some(true), "NoFault", "no step fails".into())
    }
}
