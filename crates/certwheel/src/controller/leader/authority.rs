//! An Authority: make and move its CA, wake its consumers, and write its status.

use std::sync::Arc;

use certwheel_core::authority::{Stage, missing};
use certwheel_core::expiry::{End, ends_of_offer};
use certwheel_core::facts::Offer;
use certwheel_core::pki::{Cert, KeyType};
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, SECOND, Timestamp, TimestampExt};
use certwheel_core::{Problem, ProblemKind};

use super::{Leader, Next, after};
use crate::cluster::{Kind, Object, is_outage};
use crate::controller::api::authority::{RootStatus, Status, gate_of};
use crate::controller::api::{Condition, Finding, expiring};
use crate::controller::authority::ResolvedAuthority;
use crate::engine::System;
use crate::engine::{
    CaProgress, Issuer, KeyGenerator, Party, Push, Report, Requeue, Slot, Urgency, advance,
};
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
        let moved = move_on(&authority).await;
        match moved.as_ref().map(Option::as_ref).transpose() {
            Some(progress) => self.registry.authority(&authority.state_store, progress),
            None => drop(self.registry.entries().authorities.remove(name)),
        }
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

        let progress = moved.as_ref().ok().and_then(Option::as_ref);
        let fault: Option<&Problem> = moved.as_ref().err().or(offer.as_ref().err());
        let fresh = offer.as_ref().ok();
        let fresh: Option<Vec<End>> = fresh.map(|it| ends_of_offer(it, authority.warn_before()));
        let ends: Vec<End> = self.registry.issuer(name, fault, fresh);
        let status = status(&authority, progress, offer.as_ref().ok(), fault, &ends);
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
                self.announce(Notice {
                    to: Events::on(object.clone()),
                    uid: Some(authority.uid.clone()),
                    is_warning,
                    reason,
                    message,
                });
            }
        }
        let is_at_rest = moved.is_ok() && status.stage.is_none_or(|stage| stage == Stage::Steady);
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
        if before != offered {
            lock(&self.index).wake_consumers(name, &self.scheduler);
            self.wake_bundles(None);
        }
    }
}

/// `None` if it has no built-in CA.
async fn move_on(authority: &ResolvedAuthority) -> Result<Option<CaProgress>, Problem> {
    let state_store = &authority.state_store;
    let rules = authority.rules.as_ref().map_err(Clone::clone)?;
    if !authority.is_built_in() {
        return Ok(None);
    } else if state_store.authority().await?.is_none() {
        if authority.status.step.is_some() {
            return Err(missing().at(&authority.secret.object));
        }
        state_store
            .found(
                System.generate_key(KeyType::default()).await?,
                rules.policy,
                Timestamp::now(),
            )
            .await?;
    }
    let forced = state_store
        .authority()
        .await?
        .filter(|(ca, _)| gate_of(ca).as_ref() == Some(&authority.force));
    advance(
        state_store,
        &System,
        forced.map_or(Push::None, |(authority, _)| {
            Push::Force(authority.generation)
        }),
    )
    .await
}

/// What could not be found out stays as it was.
fn status(
    authority: &Arc<ResolvedAuthority>,
    progress: Option<&CaProgress>,
    offer: Option<&Offer>,
    fault: Option<&Problem>,
    ends: &[End],
) -> Status {
    let before: &Status = &authority.status;
    let place: &Object = &authority.secret.object;
    let mut status = match (progress, offer) {
        (Some(progress), _) => status_of_built_in(authority, progress),
        (None, Some(offer)) if !authority.is_built_in() => status_of_offer(offer),
        _ if before.observed_generation != authority.generation && !authority.is_built_in() => {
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
    status.conditions = findings.into_iter().map(condition).collect();
    status.secret =
        (!authority.is_outside()).then(|| format!("{}/{}", place.namespace, place.name));
    status.controller = Some(place.namespace.clone());
    status.observed_generation = authority.generation;
    status.longest_lifetime_seconds = authority.longest;
    status
}

fn status_of_built_in(authority: &ResolvedAuthority, progress: &CaProgress) -> Status {
    let CaProgress {
        authority: ca,
        blockers,
        until,
        ..
    } = progress;
    Status {
        stage: Some(ca.stage),
        step: Some(ca.generation),
        gate: gate_of(ca),
        since: Some(ca.since.whole()),
        moves_at: blockers.is_empty().then(|| until.whole()),
        roots: RootStatus::all(ca, Timestamp::now()),
        blockers: blockers
            .iter()
            .take(LISTED_BLOCKERS)
            .map(Into::into)
            .collect(),
        blocker_count: blockers.len(),
        answered: authority.renew.clone(),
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
    if let Some(stage) = after.stage
        && after.step != before.step
    {
        all.push((false, stage.name().into(), stage.meaning().into()));
    }
    all
}
