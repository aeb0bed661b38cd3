//! `certwheel rollback`.

use certwheel_core::Problem;
use certwheel_core::health::{Health, health};
use certwheel_core::record::{Fallback, Record};
use certwheel_core::text::printable;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt, human, parse_duration};

use super::Outcome;
use super::output::{say, tell_faults};
use super::patience::{LOOK_EVERY, through_outages};
use super::scope::{Found, ScopeFlags};

#[derive(clap::Args)]
pub struct Args {
    /// Its name, as `status` shows it [default: all]
    certificate: Option<String>,
    /// Stay until the earlier certificate is stored, reloaded and, with `verify`, seen served
    #[arg(long)]
    wait: bool,
    /// How long --wait stays
    #[arg(long, requires = "wait", default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: SignedDuration,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub async fn run(args: Args) -> Outcome {
    let chosen: Vec<Found> = args
        .scope
        .open()?
        .select(args.certificate.as_deref())
        .await?;
    let deadline: Timestamp = Timestamp::now().plus(args.timeout);
    let mut problems: Vec<Problem> = Vec::new();
    let mut asked: Vec<(Found, Fallback)> = Vec::new();
    for found in chosen {
        match ask(&found).await {
            Ok(fallback) => asked.push((found, fallback)),
            Err(problem) => problems.push(problem.at(printable(found.name()))),
        }
    }
    for (found, fallback) in &asked {
        let name: String = printable(found.name());
        let leaf: String = fallback.pair.leaf.short();
        let end: Timestamp = fallback.not_after;
        if !args.wait {
            let when: &str = found.note_on_delay();
            say(format!("{name}: rollback to {leaf} requested{when}"));
        } else if let Err(problem) = wait(found, fallback, deadline).await {
            let limit: String = human(args.timeout);
            problems.push(problem.at(format!("{name}: not rolled back within {limit}")));
        } else {
            say(format!(
                "{name}: rolled back to {leaf}, which is valid until {end}"
            ));
        }
    }
    Ok(tell_faults(problems))
}

async fn ask(found: &Found) -> Result<Fallback, Problem> {
    if let Some(remote) = &found.record.about.remote {
        let cause: String = format!("only {} has its earlier key", remote.title);
        return Err(Problem::new(cause, "run this on that machine"));
    }
    let stored = found
        .record
        .stored
        .as_ref()
        .ok_or_else(|| found.not_running())?;
    let fallback: Fallback = found.record.rollback_target(Timestamp::now())?;
    found
        .state_store
        .request_rollback(&found.id, stored.leaf)
        .await?;
    Ok(fallback)
}

async fn wait(found: &Found, fallback: &Fallback, deadline: Timestamp) -> Result<(), Problem> {
    loop {
        let mut record: Record = through_outages(deadline, async || found.reread().await).await?;
        // No waiting mends that, and `status` shows it.
        if let Some(withheld) = &mut record.withheld {
            withheld.lost_name = None;
        }
        let now: Timestamp = Timestamp::now();
        let health: Health = health(&record, now);
        let is_back: bool = record
            .stored
            .as_ref()
            .is_some_and(|it| it.pair().is(fallback.pair));
        // An object is asked by an annotation, which stays.
        let is_dropped: bool = !record.about.is_object()
            && record.rollback_asked.is_none()
            && record.withheld.is_none();
        if is_back && health.is_well() {
            return Ok(());
        } else if is_dropped {
            return Err(Problem::new(
                "its store no longer has the earlier pair, or a newer certificate came first",
                "look at `certwheel status`",
            ));
        } else if found.is_kept() == Some(false) {
            return Err(found.not_running());
        } else if now > deadline {
            let log: String = format!("read the log of {}", record.about.owner_title());
            let first = health.findings.into_iter().next();
            return Err(first.map_or(Problem::new("it is still under way", log), |it| it.problem));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
