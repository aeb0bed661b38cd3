//! `certwheel ca waive`.

use certwheel_core::Problem;
use certwheel_core::authority::Stage;
use certwheel_core::fleet::{BACKUP_BLOCKER, Title};
use certwheel_core::text::printable;

use super::{Ca, CaStatus};
use crate::cli::Outcome;
use crate::cli::output::{Tone, paint, say};
use crate::cli::scope::{Found, Scope};
use crate::engine::Push;
use crate::failure::Failure;
use crate::state::StateStore;

pub async fn run(scope: &Scope, ca: &Ca, consumer: &str) -> Outcome {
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
