//! The health of a certificate, by its record, its keeper and its stores.

use certwheel_core::Problem;
use certwheel_core::health::{Condition, Finding, Health, health};
use certwheel_core::record::{Part, Record};
use certwheel_core::spec::Place;
use certwheel_core::time::Timestamp;

use super::stranded;
use crate::cli::absence;
use crate::cli::ca::CaStatus;
use crate::cli::scope::{Found, Scope};
use crate::cli::stores::{self, Content};
use crate::state::{Keeper, Word};

pub async fn assess(
    scope: &Scope,
    found: &Found,
    authorities: &[CaStatus],
    keeper: &Keeper,
    now: Timestamp,
) -> Health {
    let failing = |stage: &'static str, problem: Problem| Health {
        condition: Condition::Failing,
        findings: vec![Finding { stage, problem }],
    };
    let record: &Record = &found.record;
    let mut health: Health = match (&found.unreadable, keeper) {
        (Some(problem), _) => return failing("state", problem.clone()),
        (
            None,
            Keeper::Running(Word {
                fault: Some(problem),
                ..
            }),
        ) => {
            let mut as_it_should_be: Record = record.clone();
            as_it_should_be.fail(Part::State, problem.clone(), now);
            health(&as_it_should_be, now)
        }
        (None, _) => health(record, now),
    };
    if health.is_well()
        && let Some(problem) = store_mismatch(scope, found).await
    {
        health = failing("store", problem);
    }
    if health.is_well()
        && let Some(problem) = stranded::shortfall(found, keeper, authorities).await
    {
        health = failing("state", problem);
    }
    let problem: Problem = match keeper {
        Keeper::Gone(seen) => absence::of_keeper(&record.about, *seen, now),
        Keeper::ControllerGone(_) if record.about.remote.is_some() => absence::of_hub(),
        Keeper::ControllerGone(seen) => absence::of_controller(*seen, now),
        Keeper::Running(_) | Keeper::BetweenRuns | Keeper::Unknown(_) => {
            return health.with_ends(record.ends(), now);
        }
    };
    health.findings.insert(
        0,
        Finding {
            stage: "state",
            problem,
        },
    );
    if health.condition.is_untroubled() {
        health.condition = Condition::Unattended;
    }
    health.with_ends(record.ends(), now)
}

/// With no `run` running, the record alone would vouch for files that are long gone.
async fn store_mismatch(scope: &Scope, found: &Found) -> Option<Problem> {
    let record = &found.record;
    let known = [record.stored_leaf(), record.issued_leaf()];
    // The folder of a record in a cluster may be on any machine.
    let is_in_reach = |place: &&Place| {
        !place.is_supplied()
            && record.about.generation.is_none()
            && record.about.remote.is_none()
            && (found.is_kept().is_some() || matches!(place, Place::Secret { .. }))
    };
    for place in record.about.stores.iter().filter(is_in_reach) {
        let cause = match stores::read(&scope.builder.cluster, place, Content::Chain).await {
            Ok(chain)
                if chain
                    .first()
                    .is_none_or(|leaf| known.contains(&Some(leaf.fingerprint()))) =>
            {
                continue;
            }
            Ok(_) => format!("{place} holds another certificate than the recorded one"),
            Err(problem) => problem.cause,
        };
        let is_unchanged = found.reread().await.is_ok_and(|again| again == *record);
        return is_unchanged.then(|| {
            Problem::new(
                cause,
                "its `certwheel run` mends this; if it is no longer needed, use `certwheel forget`",
            )
        });
    }
    None
}
