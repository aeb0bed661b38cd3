//! `certwheel renew` and `certwheel forget`: the commands that write to a record.

use certwheel_core::Problem;
use certwheel_core::health::{Condition, health};
use certwheel_core::record::Record;
use certwheel_core::text::{printable, quote};
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt, human, parse_duration};

use super::output::say;
use super::scope::{LOOK_EVERY, Scope, ScopeFlags, not_running};
use super::{Failure, Outcome};
use crate::daemon::assemble::remove_staging;
use crate::state::keeper;

#[derive(clap::Args)]
pub struct Args {
    /// Its name, as `status` shows it [default: all]
    certificate: Option<String>,
    #[command(flatten)]
    scope: ScopeFlags,
    /// Stay until the new certificate is stored, reloaded and, with `verify`, seen served
    #[arg(long)]
    wait: bool,
    /// How long --wait stays
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: SignedDuration,
}

#[derive(clap::Args)]
pub struct ForgetArgs {
    /// Its name, as `status` shows it, or its id from `status --json`
    certificate: String,
    #[command(flatten)]
    scope: ScopeFlags,
}

/// A renewal that has been asked for.
pub struct Asked {
    pub id: String,
    /// As it was at that moment.
    pub record: Record,
}

pub async fn run(args: Args) -> Outcome {
    let scope = args.scope.open()?;
    let asked = ask(&scope, scope.select(args.certificate.as_deref()).await?).await?;
    if !args.wait {
        for Asked { record, .. } in &asked {
            let when = if scope.is_kept(record) {
                ""
            } else {
                "; no `certwheel run` is running for it, so the next one will do it"
            };
            say(format!("{}: renewal requested{when}", printable(&record.about.name)));
        }
        return Ok(0);
    }
    let deadline = Timestamp::now().plus(args.timeout);
    for one in &asked {
        let record = loop {
            match one.progress(&scope).await? {
                Ok(record) => break record,
                Err(problem) if Timestamp::now() > deadline => {
                    return Err(problem.at(format!("not renewed within {}", human(args.timeout))).into());
                }
                Err(_) => tokio::time::sleep(LOOK_EVERY).await,
            }
        };
        if let Some((stored, proof)) = record.stored.as_ref().zip(record.proof()) {
            say(format!(
                "{}: renewed; {} is valid until {} ({})",
                printable(&record.about.name),
                stored.leaf.short(),
                stored.not_after,
                proof.name()
            ));
        }
    }
    Ok(0)
}

/// Passes over supplied pairs, unless there is nothing else.
pub async fn ask(scope: &Scope, records: Vec<(String, Record)>) -> Result<Vec<Asked>, Problem> {
    let (renewable, others): (Vec<_>, Vec<_>) = records.into_iter().partition(|(_, record)| record.about.renewable);
    if let (true, Some((_, other))) = (renewable.is_empty(), others.first()) {
        let supplied = || {
            Problem::new(
                format!("{} is a supplied pair, which certwheel cannot renew", quote(&other.about.name)),
                "renew it at its source",
            )
        };
        return Err(if other.about.source.is_empty() { not_running(other) } else { supplied() });
    }
    let mut asked: Vec<Asked> = Vec::new();
    for (id, _) in renewable {
        let record = scope.ledger.update_record(&id, |record| record.renewals_asked += 1).await?;
        asked.push(Asked { id, record });
    }
    Ok(asked)
}

impl Asked {
    /// The record once the renewal is through. The inner error says what it still waits for.
    pub async fn progress(&self, scope: &Scope) -> Result<Result<Record, Problem>, Problem> {
        let (record, _) = scope.ledger.record(&self.id).await?;
        let health = health(&record, Timestamp::now());
        if record.renewals_done >= self.record.renewals_asked
            && matches!(health.condition, Condition::Ok | Condition::Waiting)
        {
            return Ok(Ok(record));
        } else if !scope.is_kept(&record) {
            return Err(not_running(&record));
        }
        let under_way = || Problem::new("the renewal is still under way", "read the log of its `certwheel run`");
        Ok(Err(health
            .findings
            .into_iter()
            .next()
            .map_or_else(under_way, |finding| finding.problem)
            .at(printable(&record.about.name))))
    }
}

pub async fn forget(args: ForgetArgs) -> Outcome {
    let scope = args.scope.open()?;
    let (kept, idle): (Vec<_>, Vec<_>) =
        scope.select(Some(&args.certificate)).await?.into_iter().partition(|(_, record)| scope.is_kept(record));
    let ids: Vec<&str> = idle.iter().map(|(id, _)| id.as_str()).collect();
    match (&ids[..], kept.first()) {
        ([id], _) => {
            keeper::retire(&scope.ledger, id, Timestamp::now()).await?;
            remove_staging(&scope.state, id);
            say(format!(
                "{}: forgotten. Its files stay, and a CA rotation waits until its last leaf has expired.",
                printable(&args.certificate)
            ));
            Ok(0)
        }
        ([], Some((_, record))) => Err(Problem::new(
            format!("it is kept by a running certwheel ({})", record.about.keeper),
            "stop that, or take it out of its config",
        )
        .into()),
        _ => Err(Failure::usage(Problem::new(
            "several certificates have that name",
            format!("give one of their ids: {}", ids.join(", ")),
        ))),
    }
}
