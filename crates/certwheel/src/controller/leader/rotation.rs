//! Moving an Authority's CA: after its source, by its annotations, and through its gates.

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, DEFAULT_EMERGENCY_TIMEOUT, missing};
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::{SignedDuration, Timestamp, parse_duration};

use crate::controller::api::authority::{EMERGENCY, gate_of};
use crate::controller::authority::{Annotations, ResolvedAuthority};
use crate::engine::{Issuer, Moved, Staged};
use crate::state::StateStore;

pub(super) async fn move_on(authority: &ResolvedAuthority) -> Result<Moved, Problem> {
    let state_store: &StateStore = &authority.state_store;
    let staged: &Staged = authority.staged()?;
    staged.drop_leftover().await?;
    if authority.is_built_in() && state_store.authority().await?.is_none() {
        if authority.status.step.is_some() {
            return Err(missing().at(&authority.secret.object));
        }
        staged.create_authority(staged.policy).await?;
    }
    let obey = |ca: &Authority| obey(authority, ca, Timestamp::now());
    let is_forced = |ca: &Authority| gate_of(ca).as_ref() == Some(&authority.annotations.force);
    staged.lead(obey, is_forced).await
}

/// An order that does not fit the stage changes nothing.
fn obey(authority: &ResolvedAuthority, ca: &Authority, now: Timestamp) -> Authority {
    let Annotations {
        emergency,
        abort,
        waive,
        ..
    } = &authority.annotations;
    let gate: Option<String> = gate_of(ca);
    let mut after: Authority = ca.clone();
    let mut words = waive.split_whitespace();
    if words.next().is_some_and(|it| Some(it) == gate.as_deref()) {
        let consumers: Vec<String> = words.map(str::to_owned).collect();
        after = after.waive(&consumers).unwrap_or(after);
    }
    if gate.as_ref() == Some(abort) {
        after = after.abort(now).unwrap_or(after);
    }
    let request = Fingerprint::of(emergency.as_bytes());
    if !emergency.is_empty() && after.answered_emergency != Some(request) {
        // One that is there before the CA, or that an earlier state has met, is not about this root.
        let status = &authority.status;
        if status.step.is_some() && status.answered_emergency.as_ref() != Some(emergency) {
            after = after.declare_emergency(timeout_of(emergency), now);
        }
        after.answered_emergency = Some(request);
    }
    after
}

/// A slip in it must not hold an emergency up.
fn timeout_of(request: &str) -> SignedDuration {
    let Some(text) = request.split_whitespace().nth(1) else {
        return DEFAULT_EMERGENCY_TIMEOUT;
    };
    parse_duration(text).unwrap_or_else(|Problem { cause, fix, .. }| {
        tracing::warn!(
            event = "warning",
            fix,
            "{EMERGENCY} gets the default timeout: {cause}"
        );
        DEFAULT_EMERGENCY_TIMEOUT
    })
}
