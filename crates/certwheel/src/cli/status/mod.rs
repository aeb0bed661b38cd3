//! `certwheel status`.

mod assess;
mod entry;
mod hosts;
pub mod nagios;
mod pods;
mod stranded;

use std::cmp::Reverse;

use certwheel_core::Problem;
use certwheel_core::time::Timestamp;
use serde::Serialize;

use self::entry::Entry;
use self::hosts::{Fleet, HostStatus};
use self::nagios::Level;
use super::Outcome;
use super::ca::CaStatus;
use super::output::{Tone, say, say_json, say_problem, say_table, tell};
use super::scope::{Found, Scope, ScopeFlags};
use crate::failure::Failure;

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
            tell(&line);
        }
    } else {
        status.show(now);
    }
    Ok(u8::from(!status.ok))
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
