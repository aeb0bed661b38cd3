//! An Authority: have its CA moved, wake its consumers, and write its status.

use std::sync::Arc;

use certwheel_core::expiry::{End, ends_of_offer};
use certwheel_core::facts::Offer;
use certwheel_core::pki::Cert;
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, SECOND, Timestamp, TimestampExt};
use certwheel_core::{Problem, ProblemKind};

use super::rotation::move_on;
use super::{Leader, Next, after};
use crate::cluster::{Kind, Object, is_outage};
use crate::controller::api::authority::{REFUSED, RootStatus, Status, gate_of};
use crate::controller::api::{Condition, Finding, expiring};
use crate::controller::authority::ResolvedAuthority;
use crate::engine::{CaProgress, Issuer, Party, Report, Requeue, Slot, Urgency};
use crate::lock::lock;
use crate::report::events::{Events, Notice};

const LISTED_BLOCKERS: usize = 50;

/// What an Authority offers its consumers.
#[derive(Clone, PartialEq)]
pub(super) struct Offered {
    uid: String,
    generation: u64,
    /// `Err(None)` is an outage. It goes through several errors, and only its start and end are news.
    offer: Result<Offer, Option<Problem>>,
}

impl Leader {
    pub(super) async fn keep_authority(
        &self,
        name: &Arc<str>,
        slot: &Slot,
    ) -> Result<Next, Problem> {
        let Ok(authority) = self.cache.authority(name) else {
            self.registry.entries().authorities.remove(name);
            self.registry.entries().issuers.remove(name);
            self.note_offer(name, None);
            return Ok(None);
        };
        let Ok(moved) = slot
            .wait_for(Party::Server(name), move_on(&authority))
            .await
        else {
            return Ok(after(MINUTE, Urgency::CHANGED));
        };
        let progress = moved.as_ref().map(|it| it.progress.as_ref()).transpose();
        self.registry.authority(name, progress);
        let now = Timestamp::now();
        let nobody = Record::default();
        let describing = slot.wait_for(Party::Server(name), authority.describe(&nobody, now));
        let Ok(offer) = describing.await else {
            return Ok(after(MINUTE, Urgency::CHANGED));
        };

        let offered = Offered {
            uid: authority.uid.clone(),
            generation: authority.generation,
            offer: offer.clone().map_err(|it| (!is_outage(&it)).then_some(it)),
        };
        self.note_offer(name, Some(offered));

        let progress: Option<&CaProgress> = progress.and_then(Result::ok);
        let fault: Option<&Problem> = moved.as_ref().err().or(offer.as_ref().err());
        let refusal = moved.as_ref().ok().and_then(|it| it.refusal.as_ref());
        let refusal: Option<&Problem> = refusal.filter(|_| fault.is_none());
        let fresh = offer.as_ref().ok();
        let fresh: Option<Vec<End>> = fresh.map(|it| ends_of_offer(it, authority.warn_before()));
        let ends: Vec<End> = self.registry.issuer(name, fault.or(refusal), fresh);
        let status = status(
            &authority,
            progress,
            offer.as_ref().ok(),
            (fault, refusal),
            &ends,
        );
        let object: Object = Kind::AUTHORITY.with_id(name);
        if status != authority.status
            && self
                .cache
                .cluster
                .put_status(&object, &authority.version, &status)
                .await?
                .is_some()
        {
            for (is_warning, reason, message) in news(&authority.status, &status) {
                // They are few, so the certificates' Events must not use their budget up.
                self.registry.send(Notice {
                    to: Events::on(object.clone()),
                    uid: Some(authority.uid.clone()),
                    is_warning,
                    reason,
                    message,
                });
            }
        }
        let has_work = |it: &CaProgress| !it.authority.is_at_rest() || it.warning.is_some();
        let is_at_rest: bool =
            moved.is_ok() && refusal.is_none() && !progress.is_some_and(has_work);
        let poll = now.plus(if is_at_rest { MINUTE } else { SECOND * 2 });
        let warnings = ends.iter().map(|end| end.warn_at).filter(|at| *at > now);
        let moves = progress.map(|progress| progress.until);
        let at: Timestamp = warnings.chain(moves).fold(poll, Timestamp::min);
        Ok(Some(Requeue::at(at, Urgency::CHANGED)))
    }

    fn note_offer(&self, name: &Arc<str>, offered: Option<Offered>) {
        let before: Option<Offered> = match offered.clone() {
            Some(offered) => lock(&self.offers).insert(name.clone(), offered),
            None => lock(&self.offers).remove(name),
        };
        let version = |it: &Offered| (it.uid.clone(), it.generation);
        if before.as_ref().map(version) != offered.as_ref().map(version) {
            self.note_authority_spec(name);
        }
        if before != offered {
            if let Some(secret) = self
                .cache
                .authority(name)
                .ok()
                .and_then(|it| it.ca_secret())
            {
                lock(&self.index).wake_readers(&secret.id(), &self.scheduler);
            }
            lock(&self.index).wake_consumers(name, &self.scheduler);
            self.wake_bundles(None);
        }
    }
}

/// What could not be found out stays as it was.
fn status(
    authority: &Arc<ResolvedAuthority>,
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
fn news(before: &Status, after: &Status) -> Vec<(bool, String, String)> {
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
