//! What an Authority's status says, and which changes of it are worth an Event.

use certwheel_core::expiry::End;
use certwheel_core::facts::Offer;
use certwheel_core::pki::Cert;
use certwheel_core::time::{Timestamp, TimestampExt};
use certwheel_core::{Problem, ProblemKind};

use crate::cluster::Object;
use crate::controller::api::authority::{REFUSED, RootStatus, Status, gate_of};
use crate::controller::api::{Condition, Finding, expiring};
use crate::controller::authority::ResolvedAuthority;
use crate::engine::CaProgress;

const LISTED_BLOCKERS: usize = 50;

/// What could not be found out stays as it was.
pub fn status(
    authority: &ResolvedAuthority,
    progress: Option<&CaProgress>,
    offer: Option<&Offer>,
    (fault, refusal): (Option<&Problem>, Option<&Problem>),
    ends: &[End],
) -> Status {
    let before: &Status = &authority.status;
    let place: &Object = &authority.secret.object;
    let mut status = match (progress, offer) {
        (Some(progress), _) => status_of_ca(authority, progress),
        (None, Some(offer)) if !authority.is_built_in() => status_of_offer(offer),
        _ if before.observed_generation != authority.generation && before.step.is_none() => {
            Status::default()
        }
        _ => before.clone(),
    };
    let ready: Finding = readiness(authority, fault);
    let blocked: Finding = blockage(&status);
    let condition = |(kind, finding): (&str, Finding)| {
        Condition::new(kind, finding, authority.generation, &before.conditions)
    };
    let mut findings: Vec<(&str, Finding)> = vec![("Ready", ready), ("Blocked", blocked)];
    findings.extend(expiring(ends, Timestamp::now()).map(|it| ("Expiring", it)));
    findings.extend(refusal.map(|it| (REFUSED, (Some(true), "SourceRefused", it.to_string()))));
    status.conditions = findings.into_iter().map(condition).collect();
    let secret: String = authority.ca_secret().as_ref().unwrap_or(place).id();
    status.secret = (!authority.is_outside()).then_some(secret);
    status.controller = Some(place.namespace.clone());
    status.observed_generation = authority.generation;
    status.longest_lifetime_seconds = authority.longest;
    status
}

fn status_of_ca(authority: &ResolvedAuthority, progress: &CaProgress) -> Status {
    let CaProgress {
        authority: ca,
        blockers,
        census,
        ..
    } = progress;
    let given = |value: &String| Some(value.clone()).filter(|value| !value.is_empty());
    Status {
        stage: Some(ca.stage),
        step: Some(ca.generation),
        gate: gate_of(ca),
        since: Some(ca.since.whole()),
        moves_at: progress.moves_at(),
        roots: RootStatus::all(ca, census.as_ref(), Timestamp::now()),
        consumer_count: census.as_ref().map(|census| census.consumers),
        waived: ca.waived().into(),
        unabortable: ca.abort(Timestamp::now()).err().map(|it| it.to_string()),
        aborted: ca.declined.is_some(),
        emergency: ca.emergency.is_some(),
        answered_emergency: given(&authority.annotations.emergency),
        blockers: blockers
            .iter()
            .take(LISTED_BLOCKERS)
            .map(Into::into)
            .collect(),
        blocker_count: blockers.len(),
        answered: given(&authority.annotations.renew),
        ..Status::default()
    }
}

fn status_of_offer(offer: &Offer) -> Status {
    let signs = |root: &Cert| match offer {
        Offer::Signer(signing) => signing.root == *root,
        _ => true,
    };
    Status {
        roots: offer
            .roots()
            .iter()
            .map(|root| RootStatus::of(root, signs(root)))
            .collect(),
        ..Status::default()
    }
}

fn readiness(authority: &ResolvedAuthority, fault: Option<&Problem>) -> Finding {
    let place: &Object = &authority.secret.object;
    match fault {
        Some(problem) if authority.rules.is_err() => (Some(false), "Invalid", problem.to_string()),
        Some(problem) if problem.kind == ProblemKind::CaNeedsRecovery => {
            let fix: String = format!(
                "restore {place} from a backup, or run `certwheel ca recover --authority {}`; clients may then need the new ca.crt",
                authority.name
            );
            (
                Some(false),
                "Failed",
                problem.clone().with_fix(fix).to_string(),
            )
        }
        Some(problem) => (Some(false), "Failed", problem.to_string()),
        None => (Some(true), "Signing", "it signs".into()),
    }
}

fn blockage(status: &Status) -> Finding {
    match status.blockers.first() {
        Some(first) => (
            Some(true),
            "Waiting",
            format!(
                "{} consumer(s) hold the stage; {} lacks {}",
                status.blocker_count, first.name, first.lacks
            ),
        ),
        None => (Some(false), "Clear", "nothing holds a rotation up".into()),
    }
}

/// Whether each is a warning, its reason and its message.
pub fn news(before: &Status, after: &Status) -> Vec<(bool, String, String)> {
    let fault = |status: &Status| {
        status
            .conditions
            .first()
            .filter(|ready| ready.status == "False")
            .map(|ready| ready.message.clone())
    };
    let mut all: Vec<(bool, String, String)> = Vec::new();
    if let Some(message) = fault(after)
        && Some(&message) != fault(before).as_ref()
    {
        all.push((true, "AuthorityFailed".into(), message));
    }
    let refusal = |status: &Status| status.condition(REFUSED).map(|it| it.message.clone());
    if let Some(message) = refusal(after).filter(|_| refusal(after) != refusal(before)) {
        all.push((true, "SourceRefused".into(), message));
    }
    if let Some(stage) = after.stage
        && (after.stage, after.since) != (before.stage, before.since)
    {
        all.push((false, stage.name().into(), stage.meaning().into()));
    }
    all
}
