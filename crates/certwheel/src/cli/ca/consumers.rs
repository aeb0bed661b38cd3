//! The consumers of one CA, as the commands see them.

use certwheel_core::Problem;
use certwheel_core::authority::{Consumer, SourceId};
use certwheel_core::record::{Part, Record};

use super::Ca;
use crate::cli::scope::{Found, Scope};

/// All that its gates would see, whichever config keeps them.
pub async fn consumers(scope: &Scope, ca: &Ca) -> Result<Vec<Found>, Problem> {
    let mut all: Vec<Found> = match ca {
        Ca::Authority(..) => scope.certificates().await?,
        Ca::Kept(state_store, _) => {
            let found = |Consumer { id, record }: Consumer| Found {
                state_store: state_store.clone(),
                id,
                unreadable: record.as_ref().err().cloned(),
                record: record.unwrap_or_default(),
            };
            state_store
                .consumers()
                .await?
                .into_iter()
                .map(found)
                .collect()
        }
    };
    all.retain(|found| found.unreadable.is_some() || ca.signs(&found.record));
    Ok(all)
}

/// Whether the config names another source for it than the one that it is under.
pub fn is_moving(scope: &Scope, found: &Found) -> bool {
    let record: &Record = &found.record;
    let key = (found.state_store.name().clone(), found.id.clone());
    let described = scope.described.as_ref().and_then(|all| all.get(&key));
    let named: Option<SourceId> = described.and_then(|it| it.ca);
    named.is_some() && named != record.ca()
}

/// Why one of them does not get the source that it names.
pub fn refusal(consumers: &[Found]) -> Option<Problem> {
    let fault = |found: &Found| Some(found.record.fault(Part::Source)?.problem.clone());
    consumers
        .iter()
        .filter(|found| !found.record.retired && found.record.about.remote.is_none())
        .find_map(fault)
}
