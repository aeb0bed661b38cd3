//! One certificate as `status` shows it: in JSON, as a row, and with its faults.

use certwheel_core::Problem;
use certwheel_core::expiry::{End, Role};
use certwheel_core::health::{Condition, Finding, Health};
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::{Record, Sighting};
use certwheel_core::spec::{Proof, RootsProof};
use certwheel_core::time::{Timestamp, TimestampExt, human, relative};
use serde::Serialize;

use super::assess::assess;
use crate::cli::ca::CaStatus;
use crate::cli::output::{Tone, bar, paint, say, say_problem};
use crate::cli::scope::{Found, Scope};
use crate::state::Keeper;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub name: String,
    id: String,
    pub ok: bool,
    pub state: Condition,
    proof: Option<Proof>,
    roots_proof: Option<RootsProof>,
    names: Vec<String>,
    source: String,
    stores: Vec<String>,
    fingerprint: Option<Fingerprint>,
    issued_at: Option<Timestamp>,
    pub not_after: Option<Timestamp>,
    renewal_time: Option<Timestamp>,
    served_not_after: Option<Timestamp>,
    /// Where its targets are discovered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<Sighting>,
    /// The certificates in its chain that certwheel cannot renew.
    ends: Vec<Ending>,
    /// `None` where that cannot be told.
    running: Option<bool>,
    /// The last sign of life of a keeper that is gone, or on another machine.
    last_seen: Option<Timestamp>,
    waiting_for: Option<String>,
    pub faults: Vec<Finding>,
    pub warnings: Vec<Problem>,
    #[serde(skip)]
    is_between_runs: bool,
    /// It is of its `run`, so `Status` shows it once for all.
    #[serde(skip)]
    pub notifier_fault: Option<Problem>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Ending {
    role: Role,
    subject: String,
    not_after: Timestamp,
    expiring: bool,
}

impl Entry {
    pub async fn new(
        scope: &Scope,
        found: Found,
        authorities: &[CaStatus],
        now: Timestamp,
    ) -> Self {
        let record: &Record = &found.record;
        let keeper: Keeper = found.state_store.keeper(&found.id, &record.about).await;
        let health: Health = assess(scope, &found, authorities, &keeper, now).await;
        let (running, last_seen): (Option<bool>, Option<Timestamp>) = match keeper {
            Keeper::Running(_) => (Some(true), None),
            Keeper::Gone(seen) | Keeper::ControllerGone(seen) => (Some(false), seen),
            Keeper::BetweenRuns => (Some(false), None),
            Keeper::Unknown(_) => (None, None),
        };
        let last_seen: Option<Timestamp> = match &record.about.remote {
            Some(remote) if !remote.title.is_device => {
                let attendance = found.state_store.attendance().await;
                attendance.last_heard(&found.id, remote.heard_at)
            }
            _ => last_seen,
        };
        // What a handshake once showed is no evidence of the present.
        let is_old: bool = matches!(keeper, Keeper::Gone(_) | Keeper::ControllerGone(_));
        let mut warnings: Vec<Problem> = record.warnings();
        if let Keeper::Unknown(Some(problem)) = &keeper {
            let owner: &str = record.about.owner_title();
            warnings.push(
                problem
                    .clone()
                    .at(format!("it is not known whether {owner} is running")),
            );
        }
        let ending = |end: &End| Ending {
            role: end.role,
            subject: end.subject.clone(),
            not_after: end.not_after,
            expiring: end.is_near(now),
        };
        let has_leaf: bool = !record.about.is_trust_only;
        let stored = record.stored.as_ref().filter(|_| has_leaf);
        Self {
            pods: record
                .sightings
                .clone()
                .filter(|_| !is_old)
                .unwrap_or_default(),
            name: found.name().into(),
            id: found.id.clone(),
            ok: health.is_well(),
            state: health.condition,
            proof: record
                .proof()
                .filter(|_| has_leaf && health.condition != Condition::Expired)
                .map(|proof| if is_old { Proof::Assumed } else { proof }),
            roots_proof: record.roots_proof().map(|proof| {
                if is_old {
                    proof.min(RootsProof::Assumed)
                } else {
                    proof
                }
            }),
            names: stored
                .map(|stored| stored.names.clone())
                .unwrap_or_default(),
            source: record.about.source.clone(),
            stores: record
                .about
                .stores
                .iter()
                .map(ToString::to_string)
                .collect(),
            fingerprint: stored.map(|stored| stored.leaf),
            issued_at: stored.map(|stored| stored.issued_at.whole()),
            not_after: stored.map(|stored| stored.not_after),
            renewal_time: stored
                .and_then(|stored| stored.renew_at)
                .map(TimestampExt::whole),
            served_not_after: record
                .serving
                .as_ref()
                .and_then(|serving| serving.not_after),
            ends: record.ends().iter().map(ending).collect(),
            running,
            last_seen: last_seen.map(TimestampExt::whole),
            is_between_runs: keeper == Keeper::BetweenRuns,
            notifier_fault: match keeper {
                Keeper::Running(word) => word.warning,
                _ => None,
            },
            waiting_for: record.waiting_for().map(str::to_owned),
            faults: health.findings,
            warnings,
        }
    }

    pub fn row(&self, now: Timestamp) -> Vec<(Tone, String)> {
        let tone = match self.state {
            Condition::Ok => Tone::Good,
            Condition::Waiting | Condition::Rotating | Condition::Expiring => Tone::Caution,
            _ => Tone::Bad,
        };
        let life =
            self.issued_at
                .zip(self.not_after)
                .map_or((Tone::Plain, "-".into()), |(from, to)| {
                    let share = to.duration_since(now).as_secs_f64()
                        / to.duration_since(from).as_secs_f64().max(1.0);
                    let left = if to > now {
                        human(to.duration_since(now))
                    } else {
                        "none".into()
                    };
                    (
                        if share > 0.25 {
                            Tone::Good
                        } else if share > 0.1 {
                            Tone::Caution
                        } else {
                            Tone::Bad
                        },
                        format!("{} {left}", bar(share)),
                    )
                });
        let plain = |text: Option<String>| (Tone::Plain, text.unwrap_or_else(|| "-".into()));
        vec![
            plain(Some(self.name.clone())),
            (tone, self.state.name().into()),
            life,
            plain(self.renewal_time.map(|due| relative(due, now))),
            plain(self.proof.map(|proof| proof.name().into())),
            match self.roots_proof {
                Some(proof @ RootsProof::Refused) => (Tone::Bad, proof.name().into()),
                proof => plain(proof.map(|proof| proof.name().into())),
            },
            plain(Some(self.stores.join(", ")).filter(|stores| !stores.is_empty())),
        ]
    }

    pub fn explain(&self) {
        let title = |kind: &str| format!("{} ({kind})", self.name);
        let notes = [
            self.waiting_for
                .as_ref()
                .map(|cause| format!("waiting for the application to start: {cause}")),
            self.is_between_runs.then(|| {
                "no `certwheel run` is running for it now; this is what the last one recorded"
                    .into()
            }),
        ];
        if self.faults.is_empty() && self.warnings.is_empty() && notes.iter().all(Option::is_none) {
            return;
        }
        say("");
        for fault in &self.faults {
            say_problem(Tone::Bad, &title(fault.stage), &fault.problem);
        }
        for warning in &self.warnings {
            say_problem(Tone::Caution, &title("warning"), warning);
        }
        for note in notes.iter().flatten() {
            say(paint(Tone::Faint, &format!("{}: {note}", self.name)));
        }
    }
}
