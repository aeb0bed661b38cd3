//! `certwheel ca`.

mod choice;
mod consumers;
mod emergency;
mod handle;
mod plan;
mod recover;
mod rotate;
mod status;
mod waive;
mod watcher;

use certwheel_core::Problem;
use certwheel_core::text::printable;
use certwheel_core::time::{SignedDuration, Timestamp, parse_duration};

pub use self::choice::Prefer;
pub use self::handle::Ca;
pub use self::status::CaStatus;
use super::Outcome;
use super::output::{say, say_json};
use super::scope::{Found, Scope, ScopeFlags};
use crate::failure::Failure;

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
            show_status(&scope, &ca, json).await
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
            waive::run(&scope, &ca, &consumer).await
        }
        Command::Recover(scope) => {
            let scope: Scope = scope.open()?;
            scope.refuse_on_host().await?;
            let ca: Ca = scope.built_in_ca()?;
            recover::run(&ca).await
        }
    }
}

async fn show_status(scope: &Scope, ca: &Ca, is_json: bool) -> Outcome {
    let mut status: CaStatus = ca.status().await?;
    status.check_controller(&scope.builder.cluster).await;
    // A host's CA does not know of it, but the records do.
    if let Ca::Kept(state_store, _) = ca
        && status.faults.is_empty()
    {
        let mut all: Vec<Found> = consumers::consumers(scope, ca).await?;
        all.retain(|found| found.record.seat.is_some());
        status.faults.extend(consumers::refusal(&all));
        let hubs_fault: Option<Problem> = state_store.attendance().await.fault.clone();
        status.faults.extend(hubs_fault);
        status.ok &= status.faults.is_empty();
    }
    if is_json {
        say_json(&status);
    } else {
        status.show(Timestamp::now());
    }
    Ok(u8::from(!status.ok))
}

async fn abort(ca: &Ca) -> Outcome {
    let before: CaStatus = ca.sound().await?;
    ca.abort().await?;
    let signing = before.roots.iter().find(|root| root.signs);
    let root: &str = signing.map_or("the old root", |root| &root.subject);
    say(format!("Aborted. {} goes on signing.", printable(root)));
    Ok(0)
}
