//! `certwheel ca`.

mod choice;
mod consumers;
mod emergency;
mod handle;
mod plan;
mod recover;
mod rotate;
mod status;

use certwheel_core::Problem;
use certwheel_core::authority::Stage;
use certwheel_core::fleet::{BACKUP_BLOCKER, Title};
use certwheel_core::text::printable;
use certwheel_core::time::{SignedDuration, Timestamp, parse_duration};

pub use self::choice::Prefer;
pub use self::handle::Ca;
pub use self::status::CaStatus;
use super::Outcome;
use super::output::{Tone, paint, say, say_json};
use super::scope::{Found, Scope, ScopeFlags};
use crate::engine::Push;
use crate::failure::Failure;
use crate::state::StateStore;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the CA's stage and roots, who has each, and who holds up a rotation
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        ca: CaFlags,
    },
    /// Replace the root, or join the rotation that is under way
    Rotate(RotateArgs),
    /// Have the rotation that is under way not wait for one consumer, although that may break it
    Waive {
        /// Its name or id, or host/NAME for all of one host
        consumer: String,
        #[command(flatten)]
        ca: CaFlags,
    },
    /// Go on after the CA was lost, damaged or restored from a backup. Clients may need the new ca.crt
    Recover(ScopeFlags),
}

#[derive(clap::Args)]
pub struct CaFlags {
    /// Where there are several CAs: that of this certificate
    #[arg(long, value_name = "CERTIFICATE")]
    of: Option<String>,
    #[command(flatten)]
    scope: ScopeFlags,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(group(clap::ArgGroup::new("waiting").args(["wait", "emergency"]).multiple(true)))]
pub struct RotateArgs {
    /// Show progress until the old root is gone
    #[arg(long)]
    wait: bool,
    /// Pass the gate of the present stage, although that may break those who block it
    #[arg(long)]
    force: bool,
    /// Change nothing, and say who would hold a rotation up or be at risk
    #[arg(long, conflicts_with_all = ["wait", "force", "emergency", "abort"])]
    plan: bool,
    /// Print the plan as JSON
    #[arg(long, requires = "plan")]
    json: bool,
    /// For a leaked key: no settling and no bridge, and escalate at once
    #[arg(long, conflicts_with_all = ["force", "abort"])]
    emergency: bool,
    /// In Spreading, go back to the old root
    #[arg(long, conflicts_with_all = ["wait", "force"])]
    abort: bool,
    /// How long --wait stays. With --emergency: how long each gate waits, by default 1m
    #[arg(
        long,
        requires = "waiting",
        default_value = "30m",
        default_value_if("emergency", "true", "1m")
    )]
    #[arg(value_parser = parse_duration, value_name = "DURATION")]
    timeout: SignedDuration,
    #[command(flatten)]
    ca: CaFlags,
}

impl CaFlags {
    async fn open(&self, prefer: Prefer) -> Result<(Scope, Ca), Failure> {
        let scope: Scope = self.scope.open()?;
        let ca: Ca = scope.choose_ca(self.of.as_deref(), prefer).await?;
        Ok((scope, ca))
    }
}

pub async fn run(command: Command) -> Outcome {
    match command {
        Command::Status { ca, json } => {
            let (scope, ca) = ca.open(Prefer::BuiltIn).await?;
            let mut status: CaStatus = ca.status().await?;
            status.check_controller(&scope.builder.cluster).await;
            // A host's CA does not know of it, but the records do.
            if let Ca::Kept(state_store, _) = &ca
                && status.faults.is_empty()
            {
                let mut all: Vec<Found> = consumers::consumers(&scope, &ca).await?;
                all.retain(|found| found.record.seat.is_some());
                status.faults.extend(consumers::refusal(&all));
                let hubs_fault: Option<Problem> = state_store.attendance().await.fault.clone();
                status.faults.extend(hubs_fault);
                status.ok &= status.faults.is_empty();
            }
            if json {
                say_json(&status);
            } else {
                status.show(Timestamp::now());
            }
            Ok(u8::from(!status.ok))
        }
        Command::Rotate(args) if args.abort => {
            abort(&args.ca.open(Prefer::Rotating).await?.1).await
        }
        Command::Rotate(args) => {
            let (scope, ca) = args.ca.open(Prefer::BuiltIn).await?;
            if args.plan {
                plan::show(&scope, &ca, args.json).await
            } else if args.emergency {
                emergency::run(&scope, ca, args.timeout).await
            } else {
                let wait = args.wait.then_some(args.timeout);
                rotate::run(&scope, ca, args.force, wait).await
            }
        }
        Command::Waive { consumer, ca } => {
            let (scope, ca) = ca.open(Prefer::Rotating).await?;
            waive(&scope, &ca, &consumer).await
        }
        Command::Recover(scope) => {
            let scope: Scope = scope.open()?;
            scope.refuse_on_host().await?;
            let ca: Ca = scope.built_in_ca()?;
            recover::run(&ca).await
        }
    }
}

async fn abort(ca: &Ca) -> Outcome {
    let before: CaStatus = ca.sound().await?;
    ca.abort().await?;
    let signing = before.roots.iter().find(|root| root.signs);
    let root: &str = signing.map_or("the old root", |root| &root.subject);
    say(format!("Aborted. {} goes on signing.", printable(root)));
    Ok(0)
}

async fn waive(scope: &Scope, ca: &Ca, consumer: &str) -> Outcome {
    let status: CaStatus = ca.sound().await?;
    if consumer == BACKUP_BLOCKER && vouch_for_backup(scope).await? {
        // That alone would not make the gate look again.
        if status.stage != Some(Stage::Steady) {
            ca.waive(BACKUP_BLOCKER).await?;
        }
        ca.push(Push::None).await?;
        say(
            "The restore holds no gate any more. No rotation waits for a host or device that the hub does not know of.",
        );
        return Ok(0);
    }
    if status.stage == Some(Stage::Steady) {
        let fix: &str = "a waiver is for one rotation, so begin that first";
        return Err(Problem::new("no rotation is under way", fix).into());
    }
    let mut ids: Vec<String> = ids_of_host(scope, &status, consumer).await?;
    if ids.is_empty() {
        ids.push(id_of_consumer(scope, &status, consumer).await?);
    }
    for id in &ids {
        ca.waive(id).await?;
    }
    ca.push(Push::None).await?;
    let note: String = format!(
        "This rotation does not wait for {}. It may fail to connect until it has the new root and a leaf under it.",
        printable(consumer)
    );
    say(paint(Tone::Caution, &note));
    Ok(0)
}

async fn id_of_consumer(
    scope: &Scope,
    status: &CaStatus,
    consumer: &str,
) -> Result<String, Failure> {
    let blockers = status.blockers.iter();
    let mut ids: Vec<String> = blockers
        .filter(|it| it.name == consumer || it.id == consumer)
        .map(|it| it.id.clone())
        .collect();
    if ids.is_empty() {
        let found: Vec<Found> = scope.select(Some(consumer)).await?;
        ids = found.into_iter().map(|it| it.id).collect();
    }
    let [id] = &ids[..] else {
        let fix: String = format!("give one of their ids: {}", ids.join(", "));
        return Err(Failure::usage(Problem::new(
            "several consumers have that name",
            fix,
        )));
    };
    Ok(id.clone())
}

/// Returns whether the hub had been restored.
async fn vouch_for_backup(scope: &Scope) -> Result<bool, Problem> {
    let Some(hosts) = scope.hosts() else {
        return Ok(false);
    };
    let Ok(of_controller) = scope.controller_hub().await else {
        // It serves no hosts, or this user may not know. The waiver is then for one rotation.
        return Ok(false);
    };
    let hub: &StateStore = of_controller.as_ref().unwrap_or(hosts);
    if !hub.hub_state().await.is_ok_and(|state| state.is_doubted) {
        return Ok(false);
    }
    hub.update_hub_state(|state| state.is_doubted = false)
        .await?;
    Ok(true)
}

/// Of each consumer that `host/NAME` or `device/NAME` is, a forgotten one's leaves included.
async fn ids_of_host(
    scope: &Scope,
    status: &CaStatus,
    title: &str,
) -> Result<Vec<String>, Problem> {
    let Some(title) = Title::split(title, '/') else {
        return Ok(Vec::new());
    };
    let mut ids: Vec<String> = status.blockers.iter().map(|it| it.id.clone()).collect();
    if let Some(state_store) = scope.hosts() {
        ids.extend(state_store.consumers().await?.into_iter().map(|it| it.id));
    }
    ids.retain(|id| Title::of_consumer(id).is_some_and(|(own, _)| own == title));
    ids.sort();
    ids.dedup();
    Ok(ids)
}
