//! `certwheel ca rotate`.

use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::authority::Stage;
use certwheel_core::health::{Condition, health};
use certwheel_core::record::Record;
use certwheel_core::time::{SignedDuration, Timestamp, human};

use super::consumers::{consumers, is_moving};
use super::watcher::{LOOK_EVERY, Watcher};
use super::{Ca, CaStatus};
use crate::cli::Outcome;
use crate::cli::output::{Tone, paint, say};
use crate::cli::scope::{Found, Scope};
use crate::engine::Push;

const FOR_LAST_RELOADS: Duration = Duration::from_secs(10);

/// `wait` is how long it stays.
pub async fn run(scope: &Scope, ca: Ca, force: bool, wait: Option<SignedDuration>) -> Outcome {
    let is_change: bool = is_being_left(scope, &ca).await?;
    let before: CaStatus = match is_change {
        true => ca.sound().await?,
        false => ca.rotatable().await?,
    };
    let under_way = before.stage.filter(|stage| *stage != Stage::Steady);
    let mut status: CaStatus = match under_way {
        Some(_) if force => ca.push(Push::Force(before.step)).await?,
        Some(_) => ca.push(Push::None).await?,
        None if is_change && !before.is_aborted => ca.push(Push::None).await?,
        None => ca.push(Push::Begin).await?,
    };
    let is_only_asked: bool = status.stage == Some(Stage::Steady) && !status.has_finished(&before);
    match (under_way, force) {
        (None, _) if before.is_aborted => say("The change of source begins again."),
        (None, _) if is_change => {
            say("The config names another source. `certwheel run` begins the rotation to it.")
        }
        (None, _) if is_only_asked => say(
            "Asked for a rotation. `certwheel run` begins it, since only that reaches the signer.",
        ),
        (None, false) => say("Began a rotation."),
        (None, true) => {
            say("Began a rotation. No gate was forced: --force passes one only during a rotation.")
        }
        (Some(_), false) => say("Joined the rotation that is under way."),
        (Some(stage), true) => say(format!("Forced the gate of {}.", stage.name())),
    }
    let first = before.roots.first();
    if let Some(root) = first.filter(|root| root.bridged_until.is_some() && under_way.is_none()) {
        let note = format!(
            "Clients that still trust only the root before {} and have worked through the bridge stop once the new root signs.",
            root.subject
        );
        say(paint(Tone::Caution, &note));
    }
    let mut watcher = Watcher::new(ca, before);
    loop {
        watcher.tell(&status);
        let Some(timeout) = wait else {
            return Ok(0);
        };
        if status.has_finished(&watcher.before) {
            await_last_reloads(scope, &watcher.ca, status.roots.len()).await;
            return Ok(0);
        } else if (status.is_aborted && !watcher.before.is_aborted) || watcher.is_called_off() {
            return Err(Problem::new(
                "the rotation was called off, and the old root goes on signing",
                "`certwheel status` shows why, unless it was aborted",
            )
            .into());
        } else if watcher.elapsed() > timeout {
            let stage: &str = status.stage.map_or("failing", Stage::name);
            return Err(Problem::new(
                format!("the CA is still {stage} after {}", human(timeout)),
                "the rotation goes on by itself; `ca status`, with the same flags, shows what it waits for",
            )
            .into());
        }
        status = watcher.look(timeout - watcher.elapsed()).await?;
    }
}

/// Whether the config names another source for each of its consumers.
async fn is_being_left(scope: &Scope, ca: &Ca) -> Result<bool, Problem> {
    if scope.described.is_none() {
        return Ok(false);
    }
    let mut all: Vec<Found> = consumers(scope, ca).await?;
    all.retain(|found| !found.record.retired);
    Ok(!all.is_empty() && all.iter().all(|found| is_moving(scope, found)))
}

/// Dropping the old root is one more reload, during which `status` would not say that all is well.
async fn await_last_reloads(scope: &Scope, ca: &Ca, roots: usize) {
    let is_busy = |found: &Found| {
        let record: &Record = &found.record;
        let has_dropped: bool = record.stored.iter().all(|it| it.bundle.len() <= roots);
        let condition: Condition = health(record, Timestamp::now()).condition;
        let is_settled: bool = matches!(condition, Condition::Ok | Condition::Waiting);
        let is_at_work: bool = found.is_kept() != Some(false) && record.faults.is_empty();
        ca.signs(record) && record.stored.is_some() && is_at_work && !(has_dropped && is_settled)
    };
    let settled = async {
        while (scope.certificates().await).is_ok_and(|all| all.iter().any(is_busy)) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    tokio::time::timeout(FOR_LAST_RELOADS, settled).await.ok();
}
