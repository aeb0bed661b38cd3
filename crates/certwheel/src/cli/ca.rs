//! `certwheel ca`.

use std::time::Duration;

use certwheel_core::authority::{Authority, Consumer, Stage};
use certwheel_core::health::{Condition, health};
use certwheel_core::pki::KeyType;
use certwheel_core::record::{Part, Record};
use certwheel_core::text::printable;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt, human, parse_duration};
use certwheel_core::{Problem, ProblemKind};

use super::Outcome;
use super::ca_handle::Ca;
use super::output::{Tone, paint, say, say_json};
use super::patience::through_outages;
use super::scope::{Found, Scope, ScopeFlags};
use crate::engine::System;
use crate::engine::{KeyGenerator, Push, survey};
use crate::state::StateStore;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const FOR_LAST_RELOADS: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the CA's stage and roots, and who holds up a rotation
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        scope: ScopeFlags,
    },
    /// Replace the root, or join the rotation that is under way
    Rotate(RotateArgs),
    /// Go on after the CA was lost, damaged or restored from a backup. Clients may need the new ca.crt
    Recover(ScopeFlags),
}

#[derive(clap::Args)]
pub struct RotateArgs {
    /// Show progress until the old root is gone
    #[arg(long)]
    wait: bool,
    /// Pass the gate of the present stage, although that may break those who block it
    #[arg(long)]
    force: bool,
    /// How long --wait stays
    #[arg(long, requires = "wait", default_value = "30m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: SignedDuration,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub async fn run(command: Command) -> Outcome {
    match command {
        Command::Status { scope, json } => {
            let scope: Scope = scope.open()?;
            let mut status = scope.only_authority()?.status().await?;
            status.check_controller(&scope.builder.cluster).await;
            if json {
                say_json(&status);
            } else {
                status.show(Timestamp::now());
            }
            Ok(u8::from(!status.ok))
        }
        Command::Rotate(args) => rotate(&args.scope.open()?, &args).await,
        Command::Recover(scope) => {
            recover(&*scope.open()?.only_authority()?.state_store().await?).await
        }
    }
}

async fn rotate(scope: &Scope, args: &RotateArgs) -> Outcome {
    let ca: &Ca = &scope.only_authority()?;
    let before = ca.rotatable().await?;
    let under_way = before.stage.filter(|stage| *stage != Stage::Steady);
    let mut status = match under_way {
        Some(_) if args.force => ca.push(Push::Force(before.step)).await?,
        Some(_) => ca.push(Push::None).await?,
        None => ca.push(Push::Begin).await?,
    };
    match (under_way, args.force) {
        (None, false) => say("Began a rotation."),
        (None, true) => {
            say("Began a rotation. No gate was forced: --force passes one only during a rotation.")
        }
        (Some(_), false) => say("Joined the rotation that is under way."),
        (Some(stage), true) => say(format!("Forced the gate of {}.", stage.name())),
    }
    if let Some(root) = before
        .roots
        .first()
        .filter(|root| root.bridged_until.is_some() && under_way.is_none())
    {
        let note = format!(
            "Clients that still trust only the root before {} and have worked through the bridge stop once the new root signs.",
            root.subject
        );
        say(paint(Tone::Caution, &note));
    }
    let began: Timestamp = Timestamp::now();
    let mut said: Vec<String> = Vec::new();
    loop {
        for blocker in &status.overruled {
            say(paint(
                Tone::Bad,
                &format!(
                    "This may break {}, which lacks {}.",
                    blocker.name, blocker.lacks
                ),
            ));
        }
        let lines: Vec<String> = status.progress();
        let elapsed: SignedDuration = Timestamp::now().duration_since(began);
        for line in lines.iter().filter(|line| !said.contains(line)) {
            say(format!(
                "{:>7.1}s  {}",
                elapsed.as_secs_f64(),
                printable(line)
            ));
        }
        said = lines;
        if !args.wait {
            return Ok(0);
        } else if status.step >= before.end_of_rotation() {
            await_last_reloads(scope, ca).await;
            return Ok(0);
        } else if elapsed > args.timeout {
            let cause = format!(
                "the CA is still {} after {}",
                status.stage.map_or("failing", Stage::name),
                human(args.timeout)
            );
            return Err(Problem::new(
                cause,
                "the rotation goes on by itself; `ca status`, with the same flags, shows what it waits for",
            )
            .into());
        }
        tokio::time::sleep(LOOK_EVERY).await;
        status =
            through_outages(began.plus(args.timeout), async || ca.push(Push::None).await).await?;
    }
}

/// Dropping the old root is one more reload, during which `status` would not say that all is well.
async fn await_last_reloads(scope: &Scope, ca: &Ca) {
    let is_busy = |found: &Found| {
        let record: &Record = &found.record;
        let has_dropped: bool = record.stored.iter().all(|it| it.bundle.len() <= 1);
        let condition: Condition = health(record, Timestamp::now()).condition;
        let is_settled: bool = matches!(condition, Condition::Ok | Condition::Waiting);
        let is_at_work: bool = found.is_kept() != Some(false) && record.faults.is_empty();
        ca.signs(record) && is_at_work && !(has_dropped && is_settled)
    };
    let settled = async {
        while (scope.certificates().await).is_ok_and(|all| all.iter().any(is_busy)) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    tokio::time::timeout(FOR_LAST_RELOADS, settled).await.ok();
}

async fn recover(state_store: &StateStore) -> Outcome {
    let is_refused = |consumer: &Consumer| {
        consumer.record.as_ref().is_ok_and(|record| {
            record
                .fault(Part::Source)
                .is_some_and(|fault| fault.problem.kind == ProblemKind::CaNeedsRecovery)
        })
    };
    if matches!(survey(state_store, Timestamp::now()).await, Ok(Some(_)))
        && !state_store.consumers().await?.iter().any(is_refused)
    {
        return Err(Problem::new(
            "the CA is whole, and no certificate has refused it",
            "there is nothing to recover; `certwheel ca rotate` replaces it",
        )
        .into());
    }
    if let Some(place) = state_store.set_damaged_authority_aside().await? {
        say(format!("Kept the damaged CA as {place}."));
    }
    let now: Timestamp = Timestamp::now();
    let found = state_store.authority().await?;
    let mut authority = match &found {
        Some((authority, _)) => Authority::clone(authority),
        None => {
            let records = state_store
                .consumers()
                .await?
                .into_iter()
                .filter_map(|consumer| consumer.record.ok());
            let policy = records.fold(state_store.policy(), |policy, record| {
                policy.merge(record.about.ca)
            });
            Authority::found(System.generate_key(KeyType::default()).await?, policy, now)?
        }
    };
    // A request for a rotation that still stands on the object was meant for the CA before.
    authority.answered = state_store.rotation_request().await?;
    let title = authority.signing_root().certificate.title();
    if !state_store
        .swap_authority(
            &authority.recover(now),
            found.as_ref().map(|(_, revision)| revision),
        )
        .await?
    {
        return Err(Problem::new(
            "the CA changed meanwhile",
            "look at `certwheel ca status`, and try again",
        )
        .into());
    }
    say(format!(
        "{} {title}.",
        if found.is_some() {
            "Going on with"
        } else {
            "Made a new CA,"
        }
    ));
    say(
        "Each certificate moves to it on its next pass. Clients that do not trust it yet need the new ca.crt.",
    );
    say("Take a new backup: earlier ones now count as another CA.");
    Ok(0)
}
