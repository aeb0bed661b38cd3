//! An Authority's errand: make and move its CA, wake its consumers, and write its status.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Stage, missing};
use certwheel_core::facts::Offer;
use certwheel_core::pki::{Cert, Fingerprint, KeyType};
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, SECOND, Timestamp, TimestampExt};

use super::{Leader, Next};
use crate::cluster::Kind;
use crate::cluster::is_outage;
use crate::controller::api::authority::{RootStatus, Status, gate_of};
use crate::controller::api::{Condition, Finding};
use crate::controller::issuer::Issuer;
use crate::engine::{Host, Push, Report, Source, Standing, Urgency, advance};
use crate::lock::lock;
use crate::os::System;
use crate::report::events::{Events, Notice};

const LISTED_BLOCKERS: usize = 50;

impl Leader {
    pub(super) async fn keep_authority(&self, name: &Arc<str>) -> Result<Next, Problem> {
        let Ok(issuer) = self.directory.issuer(name) else {
            self.board.entries().authorities.remove(name);
            self.note_offer(name, None);
            return Ok(None);
        };
        let moved = move_on(&issuer).await;
        match moved.as_ref().map(Option::as_ref).transpose() {
            Some(standing) => self.board.authority(&issuer.ledger, standing),
            None => drop(self.board.entries().authorities.remove(name)),
        }
        let now = Timestamp::now();
        let offer = issuer.observe(&Record::default(), now).await;

        // An outage goes through several errors, and only its start and end are news to the consumers.
        let state = format!(
            "{} {} {:?}",
            issuer.uid,
            issuer.generation,
            offer
                .as_ref()
                .map_err(|problem| is_outage(problem).then_some(()).ok_or(problem))
        );
        self.note_offer(name, Some(Fingerprint::of(state.as_bytes())));

        let standing = moved.as_ref().ok().and_then(Option::as_ref);
        let status = status(
            &issuer,
            standing,
            offer.as_ref().ok(),
            moved.as_ref().err().or(offer.as_ref().err()),
        );
        let (object, content) = (
            Kind::AUTHORITY.with_id(name),
            serde_json::to_value(&status).map_err(Problem::internal)?,
        );
        if status != issuer.status
            && self
                .directory
                .cluster
                .put_status(&object, &issuer.version, &content)
                .await?
                .is_some()
        {
            for (is_warning, reason, message) in news(&issuer.status, &status) {
                self.announce(Notice {
                    to: Events::on(object.clone()),
                    uid: Some(issuer.uid.clone()),
                    is_warning,
                    reason,
                    message,
                });
            }
        }
        let is_at_rest = moved.is_ok() && status.stage.is_none_or(|stage| stage == Stage::Steady);
        let poll = now.plus(if is_at_rest { MINUTE } else { SECOND * 2 });
        Ok(Some((
            standing.map_or(poll, |standing| standing.until.min(poll)),
            Urgency::FIRST,
        )))
    }

    fn note_offer(&self, name: &Arc<str>, digest: Option<Fingerprint>) {
        let before = match digest {
            Some(digest) => lock(&self.offers).insert(name.clone(), digest),
            None => lock(&self.offers).remove(name),
        };
        if before != digest {
            lock(&self.roster).wake_consumers(name, &self.engine);
            self.wake_bundles(None);
        }
    }
}

/// `None` if it has no built-in CA.
async fn move_on(issuer: &Issuer) -> Result<Option<Standing>, Problem> {
    let (ledger, rules) = (&issuer.ledger, issuer.rules.as_ref().map_err(Clone::clone)?);
    if !issuer.is_built_in() {
        return Ok(None);
    } else if ledger.authority().await?.is_none() {
        if issuer.status.step.is_some() {
            return Err(missing().at(&issuer.secret.object));
        }
        ledger
            .found(
                System.generate_key(KeyType::default()).await?,
                rules.policy,
                Timestamp::now(),
            )
            .await?;
    }
    let forced = ledger
        .authority()
        .await?
        .filter(|(authority, _)| gate_of(authority).as_ref() == Some(&issuer.force));
    advance(
        ledger,
        &System,
        forced.map_or(Push::None, |(authority, _)| {
            Push::Force(authority.generation)
        }),
    )
    .await
}

/// What could not be found out stays as it was.
fn status(
    issuer: &Arc<Issuer>,
    standing: Option<&Standing>,
    offer: Option<&Offer>,
    fault: Option<&Problem>,
) -> Status {
    let (before, place) = (&issuer.status, &issuer.secret.object);
    let mut status = match (standing, offer) {
        (
            Some(Standing {
                authority,
                blockers,
                until,
                ..
            }),
            _,
        ) => Status {
            stage: Some(authority.stage),
            step: Some(authority.generation),
            gate: gate_of(authority),
            since: Some(authority.since.whole()),
            moves_at: blockers.is_empty().then(|| until.whole()),
            roots: RootStatus::all(authority, Timestamp::now()),
            blockers: blockers
                .iter()
                .take(LISTED_BLOCKERS)
                .map(Into::into)
                .collect(),
            blocker_count: blockers.len(),
            answered: issuer.renew.clone(),
            ..Status::default()
        },
        (None, Some(offer)) if !issuer.is_built_in() => {
            let signs = |root: &Cert| {
                if let Offer::Signer(signing) = offer {
                    signing.root == *root
                } else {
                    true
                }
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
        _ if before.observed_generation != issuer.generation && !issuer.is_built_in() => {
            Status::default()
        }
        _ => before.clone(),
    };
    let ready: Finding = match fault {
        Some(problem) if issuer.rules.is_err() => (Some(false), "Invalid", problem.to_string()),
        Some(problem) => {
            let command = format!("ca recover --authority {}`", issuer.name);
            (
                Some(false),
                "Failed",
                problem.to_string().replace("ca recover`", &command),
            )
        }
        None => (Some(true), "Signing", "it signs".into()),
    };
    let blocked: Finding = match status.blockers.first() {
        Some(first) => (
            Some(true),
            "Waiting",
            format!(
                "{} consumer(s) hold the stage; {} lacks {}",
                status.blocker_count, first.name, first.lacks
            ),
        ),
        None => (Some(false), "Clear", "nothing holds a rotation up".into()),
    };
    let condition = |(kind, finding): (&str, Finding)| {
        Condition::new(kind, finding, issuer.generation, &before.conditions)
    };
    status.conditions = [("Ready", ready), ("Blocked", blocked)]
        .map(condition)
        .into();
    status.secret = issuer
        .outside()
        .is_none()
        .then(|| format!("{}/{}", place.namespace, place.name));
    (status.observed_generation, status.longest_lifetime_seconds) =
        (issuer.generation, issuer.longest);
    status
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
    let failed = fault(after).filter(|message| Some(message) != fault(before).as_ref());
    let moved = after.stage.filter(|_| after.step != before.step);
    let moved = moved.map(|stage| (false, stage.name().into(), stage.meaning().into()));
    failed
        .map(|message| (true, "AuthorityFailed".into(), message))
        .into_iter()
        .chain(moved)
        .collect()
}
