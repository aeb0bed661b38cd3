//! `certwheel ca recover`.

use std::sync::Arc;

use certwheel_core::authority::{Authority, Consumer, Policy, SourceId};
use certwheel_core::pki::{KeyType, PrivateKey};
use certwheel_core::record::Part;
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};

use super::Ca;
use crate::cli::Outcome;
use crate::cli::output::say;
use crate::engine::{KeyGenerator, System, survey};
use crate::state::StateStore;

pub async fn run(ca: &Ca) -> Outcome {
    let state_store: Arc<StateStore> = ca.state_store().await?;
    if ca.is_meant_to_be_built_in().await? {
        return recover(&state_store).await;
    }
    let Some(place) = state_store.set_damaged_authority_aside().await? else {
        return Err(Problem::new(
            "it has no built-in CA to recover",
            "read its Ready condition",
        )
        .into());
    };
    say(format!(
        "Kept the damaged state as {place}. The controller makes it anew from the source."
    ));
    Ok(0)
}

async fn recover(state_store: &StateStore) -> Outcome {
    let is_refused = |consumer: &Consumer| {
        consumer.record.as_ref().is_ok_and(|record| {
            record
                .fault(Part::Source)
                .is_some_and(|fault| fault.problem.kind == ProblemKind::CaNeedsRecovery)
        })
    };
    if matches!(
        survey(state_store, SourceId::BuiltIn, Timestamp::now()).await,
        Ok(Some(_))
    ) && !state_store.consumers().await?.iter().any(is_refused)
    {
        return Err(Problem::new(
            "the CA is whole, and no certificate has refused it",
            "there is nothing to recover; `certwheel ca rotate` replaces it",
        )
        .into());
    }
    if let Some(place) = state_store.set_damaged_authority_aside().await? {
        say(format!("Kept the damaged CA as {place}."));
    }
    let now: Timestamp = Timestamp::now();
    let found = state_store.authority().await?;
    let mut authority = match &found {
        Some((authority, _)) => Authority::clone(authority),
        None => {
            let records = state_store
                .consumers()
                .await?
                .into_iter()
                .filter_map(|consumer| consumer.record.ok());
            let own: Policy = state_store.policy(SourceId::BuiltIn).await?;
            let policy = records.fold(own, |policy, record| match record.ca() {
                Some(SourceId::Given(_)) => policy,
                _ => policy.merge(record.about.ca),
            });
            let key: PrivateKey = System.generate_key(KeyType::default()).await?;
            let mut first: Authority = Authority::found(key, policy, now)?;
            // This command cannot reach a signer, so `run` moves the key there at once.
            first.is_asked = policy.has_signer;
            first
        }
    };
    // A request for a rotation that still stands on the object was meant for the CA before.
    authority.answered = state_store.rotation_request().await?;
    let title = authority.signing_root().certificate.title();
    if !state_store
        .swap_authority(
            &authority.recover(now),
            found.as_ref().map(|(_, revision)| revision),
        )
        .await?
    {
        return Err(Problem::new(
            "the CA changed meanwhile",
            "look at `certwheel ca status`, and try again",
        )
        .into());
    }
    say(format!(
        "{} {title}.",
        if found.is_some() {
            "Going on with"
        } else {
            "Made a new CA,"
        }
    ));
    say(
        "Each certificate moves to it on its next pass. Clients that do not trust it yet need the new ca.crt.",
    );
    say("Take a new backup: earlier ones now count as another CA.");
    Ok(0)
}
