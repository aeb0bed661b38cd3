//! Moving an Authority's CA: after its source, by its annotations, and through its gates.

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, DEFAULT_EMERGENCY_TIMEOUT, SourceId, missing};
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::{SignedDuration, Timestamp, parse_duration};

use crate::controller::api::authority::{EMERGENCY, gate_of};
use crate::controller::authority::{Annotations, ResolvedAuthority};
use crate::engine::{CaProgress, Issuer, Push, Staged, System, advance};
use crate::state::StateStore;

#[derive(Default)]
pub(super) struct Moved {
    /// `None` while its source has shown no root.
    pub progress: Option<CaProgress>,
    /// Why the source in its spec is not taken up.
    pub refusal: Option<Problem>,
}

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
    let mut refusal: Option<Problem> = staged.lead(Timestamp::now()).await.err();
    let obey = |ca: &Authority| Ok(obey(authority, ca, Timestamp::now()));
    let Some(ca) = state_store.update_ca(SourceId::BuiltIn, obey).await? else {
        return Ok(Moved::default());
    };
    let push: Push = if gate_of(&ca).as_ref() == Some(&authority.annotations.force) {
        Push::Force(ca.generation)
    } else if refusal.is_some() && ca.newest().source_id() == staged.source_id() {
        Push::Pause
    } else {
        Push::None
    };
    let progress = advance(state_store, SourceId::BuiltIn, &staged.keys, &System, push).await?;
    refusal = refusal.or_else(|| ca.declined.map(|it| it.problem()));
    Ok(Moved { progress, refusal })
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
