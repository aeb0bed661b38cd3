//! Which `run` keeps which record, when several share a state folder.
//!
//! An owner is a config file or a command line.

use certwheel_core::Problem;
use certwheel_core::authority::Consumer;
use certwheel_core::record::Record;
use certwheel_core::spec::{About, Place};
use certwheel_core::time::Timestamp;

use super::StateStore;

/// Another owner may have taken a record while this one's lock was gone with its folder.
pub fn refuse_rival(state_store: &StateStore, record: &Record, own: &About) -> Result<(), Problem> {
    let owner: &str = &record.about.owner;
    if owner == own.owner || record.retired || state_store.is_alive(owner) != Some(true) {
        return Ok(());
    }
    Err(written_by(owner))
}

fn written_by(owner: &str) -> Problem {
    Problem::new(
        format!("its store is being written by another running certwheel ({owner})"),
        "stop that one first, or choose another store",
    )
}

/// A config that has moved takes over its folder. Another config would remove the files there.
fn refuse_foreign_set(theirs: &About, mine: &[(&str, &About)]) -> Result<(), Problem> {
    for place in &theirs.stores {
        let Place::Files { dir, cert, .. } = place else {
            continue;
        };
        let own_places = mine.iter().flat_map(|(_, own)| &own.stores);
        let in_folder: Vec<&Place> = own_places.filter(|it| it.collides_with(place)).collect();
        let is_same_set =
            |own: &&Place| matches!(own, Place::Files { cert: name, .. } if name == cert);
        if !in_folder.is_empty() && !in_folder.iter().any(is_same_set) {
            return Err(Problem::new(
                format!("{dir} holds {cert}, which {} keeps", theirs.owner),
                format!(
                    "put both certificates in one config, or give that one up with `certwheel forget {}`",
                    theirs.name
                ),
            ));
        }
    }
    Ok(())
}

/// The records that `mine` replace or that this owner no longer describes. Refuses a store that
/// a running owner writes, since the two would undo each other for ever.
pub async fn superseded(
    state_store: &StateStore,
    owner: &str,
    mine: &[(&str, &About)],
) -> Result<Vec<String>, Problem> {
    let ids: std::collections::BTreeSet<&str> = mine.iter().map(|(id, _)| *id).collect();
    let mut found: Vec<String> = Vec::new();
    for consumer in state_store.own_consumers().await.unwrap_or_default() {
        let Ok(Record { about, retired, .. }) = &consumer.record else {
            continue;
        };
        let is_same_owner = owner == about.owner;
        let overlaps = |(id, own): &&(&str, &About)| {
            *id == consumer.id
                || own.stores.iter().any(|place| {
                    about
                        .stores
                        .iter()
                        .any(|theirs| theirs.collides_with(place))
                })
        };
        let rival = if is_same_owner || *retired {
            None
        } else {
            mine.iter().find(overlaps)
        };
        if let Some((_, own)) = rival {
            if state_store.is_alive(&about.owner) == Some(true) {
                return Err(written_by(&about.owner).at(&own.name));
            }
            refuse_foreign_set(about, mine).map_err(|problem| problem.at(&own.name))?;
        }
        if !ids.contains(consumer.id.as_str()) && (is_same_owner || *retired || rival.is_some()) {
            found.push(consumer.id);
        }
    }
    Ok(found)
}

/// Removes the records of others that nothing keeps, and that no gate would wait for.
pub async fn sweep(
    state_store: &StateStore,
    mine: &[String],
    now: Timestamp,
) -> Result<(), Problem> {
    let is_spent = |record: &Record| {
        (record.retired || now >= record.abandoned_at())
            && record.holds.iter().all(|hold| hold.until <= now)
    };
    for Consumer { id, record } in state_store.own_consumers().await? {
        if !mine.contains(&id) && record.as_ref().is_ok_and(is_spent) {
            state_store.remove_record(&id, is_spent).await?;
        }
    }
    Ok(())
}

/// Ends a certificate. Its record stays for as long as one of its leaves may be presented.
pub async fn retire(state_store: &StateStore, id: &str, now: Timestamp) -> Result<(), Problem> {
    state_store.save_order(id, None).await?;
    if state_store.record(id).await?.0.lost {
        state_store.presume_holds(id, now).await?;
    }
    let is_spent = |record: &Record| {
        record.ca().is_none() || record.holds.iter().all(|hold| hold.until <= now)
    };
    if !state_store.remove_record(id, is_spent).await? && !state_store.record(id).await?.0.retired {
        state_store
            .update_record(id, |record| record.retired = true)
            .await?;
    }
    Ok(())
}
