//! Which `run` keeps which record, when several share a state folder.
//!
//! An owner is a config file or a command line. While it runs it holds a shared lock on a file
//! named after it, so others can tell whether it is alive.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use certwheel_core::Problem;
use certwheel_core::authority::Consumer;
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::Record;
use certwheel_core::spec::About;
use certwheel_core::time::Timestamp;

use super::StateStore;

/// Shows that an owner is alive, until it is dropped.
pub struct Presence(Option<File>);

/// Refuses to join a running owner that read another `version` of the config, since the two
/// would undo each other. A read-only or full state folder shows as a fault of each certificate.
pub fn announce(state: &Path, owner: &str, version: Fingerprint) -> Result<Presence, Problem> {
    let path = lock_path(state, owner);
    let differs = || {
        std::fs::read_to_string(&path)
            .is_ok_and(|running| !running.is_empty() && running != version.to_string())
    };
    // Twice, since another's look at the lock also holds it for a moment.
    if (0..2).all(|_| differs() && is_alive(state, owner)) {
        return Err(Problem::new(
            format!("another running certwheel has an earlier version of {owner}"),
            "send that one SIGHUP, or stop it first",
        ));
    }
    let file = File::options()
        .create(true)
        .write(true)
        .truncate(false)
        .open(&path)
        .or_else(|_| File::open(&path))
        .ok();
    file.iter()
        .for_each(|file| super::folder::give_to_owner(state, file));
    let presence = Presence(file);
    presence.update(version);
    Ok(Presence(
        presence.0.filter(|file| file.lock_shared().is_ok()),
    ))
}

impl Presence {
    pub fn update(&self, version: Fingerprint) {
        self.0
            .as_ref()
            .map(|file| file.write_all_at(version.to_string().as_bytes(), 0));
    }
}

pub(super) fn is_alive(state: &Path, owner: &str) -> bool {
    File::open(lock_path(state, owner)).is_ok_and(|file| file.try_lock().is_err())
}

fn lock_path(state: &Path, owner: &str) -> PathBuf {
    state.join(format!(
        ".keeper-{}",
        Fingerprint::of(owner.as_bytes()).short()
    ))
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
    for consumer in state_store.consumers().await.unwrap_or_default() {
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
        if let Some((_, own)) = rival.filter(|_| state_store.is_alive(&about.owner) == Some(true)) {
            return Err(Problem::new(
                format!(
                    "{}: its store is being written by another running certwheel ({})",
                    own.name, about.owner
                ),
                "stop that one first, or choose another store",
            ));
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
    for Consumer { id, record } in state_store.consumers().await? {
        if !mine.contains(&id) && record.as_ref().is_ok_and(is_spent) {
            state_store.remove_record(&id, is_spent).await?;
        }
    }
    Ok(())
}

/// Ends a certificate. Its record stays for as long as one of its leaves may be presented.
pub async fn retire(state_store: &StateStore, id: &str, now: Timestamp) -> Result<(), Problem> {
    state_store.save_order(id, None).await?;
    let is_spent = |record: &Record| {
        record.authority.is_none() || record.holds.iter().all(|hold| hold.until <= now)
    };
    if !state_store.remove_record(id, is_spent).await? && !state_store.record(id).await?.0.retired {
        state_store
            .update_record(id, |record| record.retired = true)
            .await?;
    }
    Ok(())
}
