//! `certwheel forget`.

use certwheel_core::Problem;
use certwheel_core::fleet::Title;
use certwheel_core::text::printable;
use certwheel_core::time::Timestamp;

use super::output::{Tone, say, say_problem};
use super::scope::{Found, Scope, ScopeFlags};
use super::{Outcome, fleet};
use crate::failure::Failure;
use crate::issuer::hub;
use crate::state::owner;
use crate::supplier::Staging;

#[derive(clap::Args)]
pub struct Args {
    /// Its name, as `status` shows it, or its id from `status --json`. On a hub, also host/NAME or device/NAME
    certificate: String,
    #[command(flatten)]
    scope: ScopeFlags,
}

pub async fn run(args: Args) -> Outcome {
    let scope: &Scope = &args.scope.open()?;
    let wanted: &str = &args.certificate;
    if let Some(title) = Title::split(wanted, '/')
        && fleet::forget::host(scope, &title).await?
    {
        return Ok(0);
    }
    let (kept, idle): (Vec<Found>, Vec<Found>) = scope
        .select(Some(wanted))
        .await?
        .into_iter()
        .partition(|found| found.is_kept() == Some(true));
    match (&idle[..], kept.first()) {
        ([found], _) => {
            retire(scope, found, wanted).await?;
            Ok(0)
        }
        ([], Some(found)) => Err(Problem::new(
            format!(
                "it is kept by a running certwheel ({})",
                found.record.about.owner
            ),
            "stop that, or take it out of its config",
        )
        .into()),
        _ => {
            let ids: Vec<String> = idle.iter().map(id_and_place).collect();
            Err(Failure::usage(Problem::new(
                "several certificates have that name",
                format!("give one of their ids: {}", ids.join(", ")),
            )))
        }
    }
}

/// `name` is what the user called it.
async fn retire(scope: &Scope, found: &Found, name: &str) -> Result<(), Problem> {
    let Found {
        state_store,
        id,
        record,
        ..
    } = found;
    if let Some((title, id)) = Title::of_consumer(id) {
        return fleet::forget::certificate(found, &title, id).await;
    }
    owner::retire(state_store, id, Timestamp::now()).await?;
    if let Ok(state) = &scope.builder.state {
        Staging::remove_all(state, id);
        if let Err(problem) = hub::retire(state, id, record.clone()).await {
            say_problem(Tone::Caution, "warning", &problem);
        }
    }
    let wait: &str = if record.ca().is_some() || record.lost {
        ", and a CA rotation waits until its last leaf has expired"
    } else {
        ""
    };
    say(format!(
        "{}: forgotten. What it stored stays{wait}.",
        printable(name)
    ));
    Ok(())
}

fn id_and_place(found: &Found) -> String {
    match found.record.about.stores.first() {
        Some(place) => format!("{} (in {place})", found.id),
        None => found.id.clone(),
    }
}
