//! `certwheel ca`.

use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Blocker, Consumer, Move, Policy, Root, Stage, missing};
use certwheel_core::pki::{Fingerprint, KeyType};
use certwheel_core::record::Part;
use certwheel_core::text::printable;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt, human, parse_duration, relative};
use futures_util::future::join_all;
use serde::Serialize;

use super::Outcome;
use super::output::{Tone, moment, paint, say, say_json, say_problem, say_table};
use super::scope::{Scope, ScopeFlags, not_here};
use crate::engine::{Host, Push, Standing, advance, survey};
use crate::os::System;
use crate::state::Ledger;

const LOOK_EVERY: Duration = Duration::from_millis(100);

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
    #[arg(long, default_value = "30m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: SignedDuration,
    #[command(flatten)]
    scope: ScopeFlags,
}

#[derive(Serialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct CaStatus {
    name: String,
    stage: Option<Stage>,
    since: Option<Timestamp>,
    /// When it next moves, if nothing blocks it.
    moves_at: Option<Timestamp>,
    roots: Vec<RootStatus>,
    blockers: Vec<Blocker>,
    faults: Vec<Problem>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RootStatus {
    fingerprint: Fingerprint,
    subject: String,
    not_after: Timestamp,
    signs: bool,
    /// Until when clients that know only the root before it still work.
    bridged_until: Option<Timestamp>,
}

pub async fn run(command: Command) -> Outcome {
    match command {
        Command::Status { scope, json } => {
            let (scope, now) = (scope.open()?, Timestamp::now());
            let ledger = scope.only_authority()?;
            let status = CaStatus::read(ledger, now).await.ok_or_else(|| none_in(ledger))?;
            if json {
                say_json(&status);
            } else {
                status.show(now);
            }
            Ok(u8::from(!status.is_well()))
        }
        Command::Rotate(args) => rotate(args.scope.open()?.only_authority()?, &args).await,
        Command::Recover(scope) => recover(scope.open()?.only_authority()?).await,
    }
}

async fn rotate(ledger: &Ledger, args: &RotateArgs) -> Outcome {
    let (before, _) = ledger.authority().await?.ok_or_else(|| none_in(ledger))?;
    let is_rotating = before.stage != Stage::Steady;
    let mut standing =
        push(ledger, if is_rotating && args.force { Push::Force(before.generation) } else { Push::Begin }).await?;
    match (is_rotating, args.force) {
        (false, false) => say("Began a rotation."),
        (false, true) => say("Began a rotation. No gate was forced: --force passes one only during a rotation."),
        (true, false) => say("Joined the rotation that is under way."),
        (true, true) => say(format!("Forced the gate of {}.", before.stage.name())),
    }
    if let Some(bridge) = before.current.live_bridge(Timestamp::now()).filter(|_| !is_rotating) {
        let note = format!(
            "Clients that still trust only {} have worked through the bridge. They stop once the new root signs.",
            bridge.issuer()
        );
        say(paint(Tone::Caution, &note));
    }
    let (began, last_generation) = (Timestamp::now(), end_of_rotation(&before));
    let mut said: Vec<String> = Vec::new();
    loop {
        for blocker in &standing.overruled {
            say(paint(Tone::Bad, &format!("This may break {}, which lacks {}.", blocker.name, blocker.lacks)));
        }
        let lines = progress(&standing);
        let elapsed = Timestamp::now().duration_since(began);
        lines
            .iter()
            .filter(|line| !said.contains(line))
            .for_each(|line| say(format!("{:>7.1}s  {}", elapsed.as_secs_f64(), printable(line))));
        said = lines;
        if !args.wait || standing.authority.generation >= last_generation {
            return Ok(0);
        } else if elapsed > args.timeout {
            let cause = format!("the CA is still {} after {}", standing.authority.stage.name(), human(args.timeout));
            return Err(Problem::new(
                cause,
                "the rotation goes on by itself; `certwheel ca status` shows what it waits for",
            )
            .into());
        }
        tokio::time::sleep(LOOK_EVERY).await;
        standing = push(ledger, Push::None).await?;
    }
}

pub async fn push(ledger: &Ledger, push: Push) -> Result<Standing, Problem> {
    advance(ledger, &System, push).await?.ok_or_else(|| none_in(ledger))
}

/// The generation at which the rotation that is under way, or else the next one, is over.
pub fn end_of_rotation(authority: &Authority) -> u64 {
    authority.generation
        + match authority.stage {
            Stage::Steady => 3,
            Stage::Spreading => 2,
            Stage::Reissuing => 1,
        }
}

pub fn progress(Standing { authority, blockers, until, .. }: &Standing) -> Vec<String> {
    let stage = authority.stage.name();
    let mut lines: Vec<String> = vec![format!("{stage}: {}", authority.stage.meaning())];
    lines.extend(blockers.iter().take(10).map(|blocker| format!("{stage}: {} lacks {}", blocker.name, blocker.lacks)));
    if blockers.is_empty() && authority.stage != Stage::Steady {
        lines.push(format!("{stage}: nothing blocks it; settling until {}", until.whole()));
    }
    lines
}

async fn recover(ledger: &Ledger) -> Outcome {
    let is_refused = |consumer: &Consumer| {
        consumer.record.as_ref().is_ok_and(|record| {
            record.fault(Part::Source).is_some_and(|fault| fault.problem.fix.contains("ca recover"))
        })
    };
    if matches!(survey(ledger, Timestamp::now()).await, Ok(Some(_)))
        && !ledger.consumers().await?.iter().any(is_refused)
    {
        return Err(Problem::new(
            "the CA is whole, and no certificate has refused it",
            "there is nothing to recover; `certwheel ca rotate` replaces it",
        )
        .into());
    }
    if let Some(place) = ledger.set_damaged_authority_aside().await? {
        say(format!("Kept the damaged CA as {place}."));
    }
    let (now, found) = (Timestamp::now(), ledger.authority().await?);
    let authority = match &found {
        Some((authority, _)) => Authority::clone(authority),
        None => {
            let records = ledger.consumers().await?.into_iter().filter_map(|consumer| consumer.record.ok());
            let policy = records.fold(Policy::default(), |policy, record| policy.merge(record.about.ca));
            Authority::found(System.generate_key(KeyType::default()).await?, policy, now)?
        }
    };
    let title = authority.signing_root().certificate.title();
    if !ledger.swap_authority(&authority.recover(now), found.as_ref().map(|(_, revision)| revision)).await? {
        return Err(Problem::new("the CA changed meanwhile", "look at `certwheel ca status`, and try again").into());
    }
    say(format!("{} {title}.", if found.is_some() { "Going on with" } else { "Made a new CA," }));
    say("Each certificate moves to it on its next pass. Clients that do not trust it yet need the new ca.crt.");
    say("Take a new backup: earlier ones now count as another CA.");
    Ok(0)
}

fn none_in(ledger: &Ledger) -> Problem {
    not_here("is no built-in CA", ledger)
}

impl CaStatus {
    pub async fn read_all(scope: &Scope, now: Timestamp) -> Vec<Self> {
        join_all(scope.authorities.iter().map(|ledger| Self::read(ledger, now))).await.into_iter().flatten().collect()
    }

    /// `None` if there is no CA, and no record says that there was one.
    async fn read(ledger: &Ledger, now: Timestamp) -> Option<Self> {
        let name = ledger.name().to_string();
        let (authority, _, outlook) = match survey(ledger, now).await {
            Ok(Some(found)) => found,
            Ok(None) => {
                let was_there = ledger
                    .consumers()
                    .await
                    .ok()?
                    .into_iter()
                    .any(|consumer| consumer.record.is_ok_and(|record| record.authority.is_some()));
                return was_there.then(|| Self { name, faults: vec![missing()], ..Self::default() });
            }
            Err(problem) => return Some(Self { name, faults: vec![problem], ..Self::default() }),
        };
        let root = |root: &Root| RootStatus {
            fingerprint: root.certificate.fingerprint(),
            subject: root.certificate.title(),
            not_after: root.certificate.not_after(),
            signs: root == authority.signing_root(),
            bridged_until: root.live_bridge(now).map(|bridge| bridge.not_after()),
        };
        let moves_at = match outlook.next {
            Move::Wait(until) => until,
            Move::Settle(Some(since)) => since.plus(outlook.policy.settle()),
            _ => now,
        };
        Some(Self {
            name,
            stage: Some(authority.stage),
            since: Some(authority.since.whole()),
            moves_at: outlook.blockers.is_empty().then_some(moves_at.whole()),
            roots: authority.roots().map(root).collect(),
            blockers: outlook
                .blockers
                .into_iter()
                .map(|blocker| Blocker { until: blocker.until.whole(), ..blocker })
                .collect(),
            faults: Vec::new(),
        })
    }

    pub fn is_well(&self) -> bool {
        self.faults.is_empty() && self.blockers.is_empty()
    }

    pub fn show_briefly(&self, now: Timestamp) {
        self.faults.iter().for_each(|fault| say_problem(Tone::Bad, "CA", fault));
        let Some(stage) = self.stage else { return };
        let next = match self.moves_at {
            None => format!("held by {} consumer(s)", self.blockers.len()),
            Some(at) if at <= now => "moves on with the next `certwheel run`".into(),
            Some(at) if stage == Stage::Steady => format!("rotates {}", relative(at, now)),
            Some(at) => format!("moves on {}", relative(at, now)),
        };
        say(format!(
            "CA {}: {}, {next}",
            self.name,
            paint(if self.is_well() { Tone::Good } else { Tone::Caution }, stage.name())
        ));
        for blocker in &self.blockers {
            say(format!("  {} lacks {}", paint(Tone::Strong, &blocker.name), printable(&blocker.lacks)));
            say(format!("    stops mattering at {}", moment(blocker.until, now)));
        }
    }

    fn show(&self, now: Timestamp) {
        self.show_briefly(now);
        let Some((stage, since)) = self.stage.zip(self.since) else { return };
        say(format!("\nSince {}, {}.\n", moment(since, now), stage.meaning()));
        let row = |root: &RootStatus| {
            let bridge = root.bridged_until.map_or("-".into(), |end| format!("ends {}", relative(end, now)));
            [
                root.subject.clone(),
                if root.signs { "signs" } else { "trusted" }.into(),
                moment(root.not_after, now),
                bridge,
            ]
            .map(|text| (Tone::Plain, text))
            .to_vec()
        };
        say_table(&["ROOT", "ROLE", "ENDS", "BRIDGE"], &self.roots.iter().map(row).collect::<Vec<_>>());
    }
}
