//! Whether a rotation has gone on without a certificate whose own record cannot say so.

use certwheel_core::Problem;
use certwheel_core::fleet::{CaRoots, Remote};
use certwheel_core::record::Record;

use crate::cli::ca::CaStatus;
use crate::cli::scope::Found;
use crate::state::Keeper;

/// `authorities` were read after the record.
pub async fn shortfall(
    found: &Found,
    keeper: &Keeper,
    authorities: &[CaStatus],
) -> Option<Problem> {
    let record: &Record = &found.record;
    let is_unkept: bool = *keeper == Keeper::BetweenRuns || record.about.is_device();
    // Its last report may be from before the rotation, or from the middle of a renewal.
    let is_running_host: bool =
        record.about.remote.is_some() && matches!(keeper, Keeper::Running(_));
    if !is_unkept && !is_running_host {
        return None;
    }
    let roots: CaRoots = roots_for(found, authorities).await?;
    let mut problem: Problem = roots.shortfall(record, record.about.is_device())?;
    if !is_unkept {
        problem = problem.with_fix("if this lasts, check its `certwheel run` and the network");
    }
    let again: Record = found.reread().await.ok()?;
    (again.stored == record.stored).then_some(problem)
}

async fn roots_for(found: &Found, authorities: &[CaStatus]) -> Option<CaRoots> {
    let record: &Record = &found.record;
    let remote: Option<&Remote> = record.about.remote.as_deref();
    if let Some(remote) = remote.filter(|remote| !remote.authority.is_empty()) {
        let ca: &CaStatus = authorities.iter().find(|ca| ca.name == remote.authority)?;
        return Some(CaRoots {
            trusted: ca.roots.iter().map(|root| root.fingerprint).collect(),
            signing: ca.signing_root(),
        });
    }
    let (authority, _) = found.state_store.ca(record.ca()?).await.ok()??;
    // One of this machine may be on its way from another CA, and so have other roots.
    let is_left: bool = record
        .root_of_leaf()
        .is_some_and(|it| authority.has_retired(it));
    (remote.is_some() || is_left).then(|| CaRoots::of_authority(&authority))
}
