//! `certwheel status`.

use certwheel_core::Problem;
use certwheel_core::health::{Condition, Finding, Health, health};
use certwheel_core::pki::Fingerprint;
use certwheel_core::spec::{Place, Proof, RootsProof};
use certwheel_core::time::{Timestamp, TimestampExt, human, relative};
use serde::Serialize;

use super::Outcome;
use super::ca_status::CaStatus;
use super::output::{Tone, bar, paint, say, say_json, say_problem, say_table};
use super::scope::{Content, Found, Scope, ScopeFlags};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scope: ScopeFlags,
}

#[derive(Serialize)]
struct Status {
    ok: bool,
    certificates: Vec<Entry>,
    authorities: Vec<CaStatus>,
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
    /// Unknown in a cluster.
    running: Option<bool>,
    waiting_for: Option<String>,
    faults: Vec<Finding>,
    warnings: Vec<Problem>,
}

pub async fn run(args: Args) -> Outcome {
    let scope: Scope = args.scope.open()?;
    let now: Timestamp = Timestamp::now();
    let mut certificates: Vec<Entry> = Vec::new();
    for consumer in scope.certificates().await? {
        certificates.push(Entry::new(&scope, consumer, now).await);
    }
    let authorities: Vec<CaStatus> = scope.statuses().await?;
    let status = Status {
        ok: certificates.iter().all(|entry| entry.ok)
            && authorities.iter().all(|authority| authority.ok),
        certificates,
        authorities,
    };
    if args.json {
        say_json(&status);
    } else {
        status.show(now);
    }
    Ok(u8::from(!status.ok))
}

impl Entry {
    async fn new(scope: &Scope, found: Found, now: Timestamp) -> Self {
        let failing = |stage: &'static str, problem: Problem| Health {
            condition: Condition::Failing,
            findings: vec![Finding { stage, problem }],
        };
        let record = &found.record;
        let mut health = found
            .unreadable
            .clone()
            .map_or_else(|| health(record, now), |problem| failing("state", problem));
        if health.is_well()
            && let Some(problem) = store_mismatch(scope, &found).await
        {
            health = failing("store", problem);
        }
        let stored = record.stored.as_ref();
        Self {
            name: found.name().into(),
            id: found.id.clone(),
            ok: health.is_well(),
            state: health.condition,
            proof: record
                .proof()
                .filter(|_| health.condition != Condition::Expired),
            roots_proof: record.roots_proof(),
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
            running: found.is_kept(),
            waiting_for: record.waiting_for().map(str::to_owned),
            faults: health.findings,
            warnings: record.warnings().cloned().collect(),
        }
    }

    fn row(&self, now: Timestamp) -> Vec<(Tone, String)> {
        let tone = match self.state {
            Condition::Ok => Tone::Good,
            Condition::Waiting | Condition::Rotating => Tone::Caution,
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
            (self.running == Some(false)).then(|| {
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
        for entry in &self.certificates {
            entry.explain();
        }
        for authority in &self.authorities {
            say("");
            authority.show_briefly(now);
        }
    }
}
