//! `certwheel status`.

pub mod absence;
mod hosts;
pub mod nagios;
mod pods;
mod stranded;

use std::cmp::Reverse;
use std::io::Write;

use certwheel_core::Problem;
use certwheel_core::expiry::{End, Role};
use certwheel_core::health::{Condition, Finding, Health, health};
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::{Part, Record, Sighting};
use certwheel_core::spec::{Place, Proof, RootsProof};
use certwheel_core::text::printable;
use certwheel_core::time::{Timestamp, TimestampExt, human, relative};
use serde::Serialize;

use self::hosts::{Fleet, HostStatus};
use self::nagios::Level;
use super::Outcome;
use super::ca::CaStatus;
use super::output::{Tone, bar, paint, say, say_json, say_problem, say_table};
use super::scope::{Content, Found, Scope, ScopeFlags};
use crate::failure::Failure;
use crate::state::{Keeper, Word};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print nothing if all is well, and else only what is wrong, to standard error
    #[arg(long, short, conflicts_with_all = ["json", "nagios"])]
    quiet: bool,
    /// Print a monitoring plugin's line, and exit with 0 OK, 1 WARNING, 2 CRITICAL or 3 UNKNOWN
    #[arg(long, conflicts_with = "json")]
    nagios: bool,
    #[command(flatten)]
    scope: ScopeFlags,
}

#[derive(Serialize)]
struct Status {
    ok: bool,
    certificates: Vec<Entry>,
    authorities: Vec<CaStatus>,
    /// Those that belong to no certificate and no CA: of a notifier, or of a hub.
    faults: Vec<Problem>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<HostStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<Problem>,
    /// How many of the first faults are a hub's.
    #[serde(skip)]
    hub_faults: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    id: String,
    ok: bool,
    state: Condition,
    proof: Option<Proof>,
    roots_proof: Option<RootsProof>,
    names: Vec<String>,
    source: String,
    stores: Vec<String>,
    fingerprint: Option<Fingerprint>,
    issued_at: Option<Timestamp>,
    not_after: Option<Timestamp>,
    renewal_time: Option<Timestamp>,
    served_not_after: Option<Timestamp>,
    /// Where its targets are discovered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pods: Vec<Sighting>,
    /// The certificates in its chain that certwheel cannot renew.
    ends: Vec<Ending>,
    /// `None` where that cannot be told.
    running: Option<bool>,
    /// The last sign of life of a keeper that is gone, or on another machine.
    last_seen: Option<Timestamp>,
    waiting_for: Option<String>,
    faults: Vec<Finding>,
    warnings: Vec<Problem>,
    #[serde(skip)]
    is_between_runs: bool,
    /// It is of its `run`, so [`Status`] shows it once for all.
    #[serde(skip)]
    notifier_fault: Option<Problem>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Ending {
    role: Role,
    subject: String,
    not_after: Timestamp,
    expiring: bool,
}

pub async fn run(args: Args) -> Outcome {
    let now: Timestamp = Timestamp::now();
    let status: Status = match Status::gather(&args.scope, now).await {
        Ok(status) if args.nagios => return Ok(nagios::show(&status, now)),
        Err(failure) if args.nagios => {
            let cause: Option<String> = failure.faults.0.first().map(ToString::to_string);
            return Ok(nagios::show_unknown(&cause.unwrap_or_default()));
        }
        other => other?,
    };
    if args.json {
        say_json(&status);
    } else if args.quiet {
        for (_, line) in status.complaints() {
            writeln!(std::io::stderr(), "{}", printable(&line)).ok();
        }
    } else {
        status.show(now);
    }
    Ok(u8::from(!status.ok))
}

/// Of the record, and of what is known beside it.
async fn assess(
    scope: &Scope,
    found: &Found,
    authorities: &[CaStatus],
    keeper: &Keeper,
    now: Timestamp,
) -> Health {
    let failing = |stage: &'static str, problem: Problem| Health {
        condition: Condition::Failing,
        findings: vec![Finding { stage, problem }],
    };
    let record: &Record = &found.record;
    let mut health: Health = match (&found.unreadable, keeper) {
        (Some(problem), _) => return failing("state", problem.clone()),
        (
            None,
            Keeper::Running(Word {
                fault: Some(problem),
                ..
            }),
        ) => {
            let mut as_it_should_be: Record = record.clone();
            as_it_should_be.fail(Part::State, problem.clone(), now);
            health(&as_it_should_be, now)
        }
        (None, _) => health(record, now),
    };
    if health.is_well()
        && let Some(problem) = store_mismatch(scope, found).await
    {
        health = failing("store", problem);
    }
    if health.is_well()
        && let Some(problem) = stranded::shortfall(found, keeper, authorities).await
    {
        health = failing("state", problem);
    }
    let problem: Problem = match keeper {
        Keeper::Gone(seen) => absence::of_keeper(&record.about, *seen, now),
        Keeper::ControllerGone(_) if record.about.remote.is_some() => absence::of_hub(),
        Keeper::ControllerGone(seen) => absence::of_controller(*seen, now),
        Keeper::Running(_) | Keeper::BetweenRuns | Keeper::Unknown(_) => {
            return health.with_ends(record.ends(), now);
        }
    };
    health.findings.insert(
        0,
        Finding {
            stage: "state",
            problem,
        },
    );
    if health.condition.is_untroubled() {
        health.condition = Condition::Unattended;
    }
    health.with_ends(record.ends(), now)
}

impl Entry {
    async fn new(scope: &Scope, found: Found, authorities: &[CaStatus], now: Timestamp) -> Self {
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

    fn row(&self, now: Timestamp) -> Vec<(Tone, String)> {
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

    fn explain(&self) {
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

/// With no `run` running, the record alone would vouch for files that are long gone.
async fn store_mismatch(scope: &Scope, found: &Found) -> Option<Problem> {
    let record = &found.record;
    let known = [
        record.stored.as_ref().map(|stored| stored.leaf),
        record.issued.as_ref().map(|issued| issued.leaf),
    ];
    // The folder of a record in a cluster may be on any machine.
    let is_in_reach = |place: &&Place| {
        !place.is_supplied()
            && record.about.generation.is_none()
            && record.about.remote.is_none()
            && (found.is_kept().is_some() || matches!(place, Place::Secret { .. }))
    };
    for place in record.about.stores.iter().filter(is_in_reach) {
        let cause = match scope.read(place, Content::Chain).await {
            Ok(chain)
                if chain
                    .first()
                    .is_none_or(|leaf| known.contains(&Some(leaf.fingerprint()))) =>
            {
                continue;
            }
            Ok(_) => format!("{place} holds another certificate than the recorded one"),
            Err(problem) => problem.cause,
        };
        let is_unchanged = found.reread().await.is_ok_and(|again| again == *record);
        return is_unchanged.then(|| {
            Problem::new(
                cause,
                "its `certwheel run` mends this; if it is no longer needed, use `certwheel forget`",
            )
        });
    }
    None
}

impl Status {
    async fn gather(flags: &ScopeFlags, now: Timestamp) -> Result<Self, Failure> {
        let scope: Scope = flags.open()?;
        let consumers: Vec<Found> = scope.certificates().await?;
        let authorities: Vec<CaStatus> = scope.statuses().await?;
        let mut certificates: Vec<Entry> = Vec::new();
        for consumer in consumers {
            certificates.push(Entry::new(&scope, consumer, &authorities, now).await);
        }
        let Fleet {
            hosts,
            mut faults,
            warnings,
        } = match scope.hosts() {
            Some(state_store) => Fleet::gather(state_store, now).await?,
            None => Fleet::default(),
        };
        let hub_faults: usize = faults.len();
        for fault in certificates
            .iter_mut()
            .filter_map(|it| it.notifier_fault.take())
        {
            if !faults.contains(&fault) {
                faults.push(fault);
            }
        }
        Ok(Self {
            ok: faults.is_empty()
                && certificates.iter().all(|entry| entry.ok)
                && authorities.iter().all(|authority| authority.ok),
            certificates,
            authorities,
            faults,
            hosts,
            warnings,
            hub_faults,
        })
    }

    /// A line for each that is not well, the gravest first.
    fn complaints(&self) -> Vec<(Level, String)> {
        let mut all: Vec<(Level, String)> = Vec::new();
        for entry in self.certificates.iter().filter(|entry| !entry.ok) {
            let mut line: String = format!("{} is {}", entry.name, entry.state.name());
            if let Some(first) = entry.faults.first() {
                line += &format!(": {}", first.problem);
            }
            all.push((Level::of(entry.state), line));
        }
        for ca in self.authorities.iter().filter(|ca| !ca.ok) {
            let (level, cause): (Level, String) = match (ca.faults.first(), &ca.expiring) {
                (Some(fault), _) => (Level::Critical, fault.to_string()),
                (None, Some(message)) => (Level::Warning, message.clone()),
                (None, None) => (
                    Level::Warning,
                    format!("{} consumer(s) hold its rotation", ca.blocker_count),
                ),
            };
            all.push((level, format!("CA {}: {cause}", ca.name)));
        }
        all.extend(
            self.faults
                .iter()
                .map(|it| (Level::Warning, it.to_string())),
        );
        all.sort_by_key(|(level, _)| Reverse(*level));
        all
    }

    fn show(&self, now: Timestamp) {
        let rows: Vec<_> = self
            .certificates
            .iter()
            .map(|entry| entry.row(now))
            .collect();
        say_table(
            &[
                "NAME",
                "STATE",
                "LIFE LEFT",
                "RENEWAL",
                "PROOF",
                "ROOTS",
                "STORE",
            ],
            &rows,
        );
        let entries = self.certificates.iter();
        pods::show(entries.flat_map(|entry| entry.pods.iter().map(|pod| (&*entry.name, pod))));
        hosts::show(&self.hosts, now);
        for entry in &self.certificates {
            entry.explain();
        }
        for (index, fault) in self.faults.iter().enumerate() {
            say("");
            say_problem(
                Tone::Bad,
                if index < self.hub_faults {
                    "hub"
                } else {
                    "notify"
                },
                fault,
            );
        }
        for warning in &self.warnings {
            say("");
            say_problem(Tone::Caution, "hub (warning)", warning);
        }
        for authority in &self.authorities {
            say("");
            authority.show_briefly(now);
        }
    }
}
