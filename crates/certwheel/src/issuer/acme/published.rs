//! Every challenge that may have been published, so that each is removed again. All accounts of a
//! state share this, since a change of the settings may come in the middle of an order.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use certwheel_core::Problem;
use certwheel_core::time::{DAY, SignedDuration, Timestamp, TimestampExt};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::journal::{Content, Journal, Owners};
use super::solver::{Challenge, Publisher};
use crate::lock::lock;
use crate::state::{StateStore, journal_document};

const ID: &str = "challenges";
/// A server that is away costs a timeout for each.
const FAILURES_AT_ONCE: usize = 3;
const MAX_LEFT_OVER: usize = 200;

pub struct Published {
    journal: Journal<Entries>,
    /// Also those of earlier settings, which may have something left to remove.
    publishers: Mutex<BTreeMap<String, Arc<dyn Publisher>>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entries {
    challenges: Vec<Entry>,
}

/// Noted before it is published, and dropped after it is removed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    /// The orders that need it. A CA may give several the same one.
    tickets: Vec<String>,
    /// A digest of the settings that can remove it.
    publisher: String,
    challenge: Challenge,
    /// By then its orders are over, whatever has become of their certificates.
    until: Timestamp,
}

impl Published {
    pub fn shared(state_store: Option<&Arc<StateStore>>) -> Arc<Self> {
        static ALL: Owners<Published> = Owners::new();
        ALL.get(state_store, ID, |journal| Self {
            journal,
            publishers: Mutex::default(),
        })
    }

    pub fn know(&self, publisher: &Arc<dyn Publisher>) {
        lock(&self.publishers).insert(publisher.id(), publisher.clone());
    }

    /// Each is in the journal before it is anywhere else, so that no kill can leave one unknown.
    pub async fn add(
        &self,
        publisher: &dyn Publisher,
        ticket: &str,
        challenges: &[Challenge],
        lasting: SignedDuration,
    ) -> Result<(), Problem> {
        let until: Timestamp = Timestamp::now().plus(lasting);
        let entry = |challenge: &Challenge| Entry {
            tickets: vec![ticket.into()],
            publisher: publisher.id(),
            challenge: challenge.clone(),
            until,
        };
        let new: Vec<Entry> = challenges.iter().map(entry).collect();
        let note = move |entries: &mut Entries| new.iter().for_each(|it| entries.note(it));
        self.journal.update(note).await?;
        for challenge in challenges {
            publisher.add(challenge).await?;
        }
        Ok(())
    }

    /// Removes the challenges that only this order needs.
    pub async fn withdraw(&self, ticket: &str) -> Result<(), Problem> {
        let ticket: String = ticket.into();
        let before: Arc<Entries> = self.journal.read().await?;
        let own: Vec<Entry> = before.those(|it| it.tickets.contains(&ticket));
        if own.is_empty() {
            return Ok(());
        }
        let release = move |entries: &mut Entries| {
            for entry in &mut entries.challenges {
                entry.tickets.retain(|it| *it != ticket);
            }
        };
        let after: Arc<Entries> = self.journal.update(release).await?;
        let is_left = |it: &Entry| it.tickets.is_empty() && own.iter().any(|own| own.is(it));
        self.remove(after.those(is_left)).await
    }

    pub async fn withdraw_all(&self) -> Result<(), Problem> {
        self.remove(self.journal.read().await?.those(|_| true))
            .await
    }

    /// About once a minute, removes what a failure or a certificate that is gone has left behind.
    pub async fn sweep(&self) -> Result<(), Problem> {
        if !self.journal.refresh().await? {
            return Ok(());
        }
        let now: Timestamp = Timestamp::now();
        let is_left = |it: &Entry| match self.publisher(it) {
            Some(_) => it.tickets.is_empty() || it.until <= now,
            // It may be of another config with the same state, which gets a day to remove it.
            None => it.until.plus(DAY) <= now,
        };
        self.remove(self.journal.known().those(is_left)).await
    }

    fn publisher(&self, entry: &Entry) -> Option<Arc<dyn Publisher>> {
        lock(&self.publishers).get(&entry.publisher).cloned()
    }

    /// What cannot be removed now goes to the end of the journal, for a later sweep.
    async fn remove(&self, chosen: Vec<Entry>) -> Result<(), Problem> {
        let mut done: Vec<Entry> = Vec::new();
        let mut failed: Vec<Entry> = Vec::new();
        for entry in chosen {
            let challenge: &Challenge = &entry.challenge;
            let Some(publisher) = self.publisher(&entry) else {
                warn!(
                    event = "warning",
                    fix = "remove it by hand",
                    "an earlier solver may have left {challenge}"
                );
                done.push(entry);
                continue;
            };
            match publisher.remove(challenge).await {
                Ok(()) => done.push(entry),
                Err(Problem { cause, fix, .. }) => {
                    warn!(
                        event = "warning",
                        fix, "{challenge} is not removed yet: {cause}"
                    );
                    failed.push(entry);
                }
            }
            if failed.len() == FAILURES_AT_ONCE {
                break;
            }
        }
        if done.is_empty() && failed.is_empty() {
            return Ok(());
        }
        let note = move |entries: &mut Entries| {
            entries.challenges.retain(|it| !done.contains(it));
            entries.challenges.sort_by_key(|it| failed.contains(it));
        };
        self.journal.update(note).await.map(drop)
    }
}

impl Entries {
    fn those(&self, is_chosen: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        self.challenges
            .iter()
            .filter(|it| is_chosen(it))
            .cloned()
            .collect()
    }

    fn note(&mut self, entry: &Entry) {
        let Some(known) = self.challenges.iter_mut().find(|it| it.is(entry)) else {
            return self.challenges.push(entry.clone());
        };
        known.until = entry.until;
        known.tickets.retain(|it| !entry.tickets.contains(it));
        known.tickets.extend_from_slice(&entry.tickets);
    }
}

impl Content for Entries {
    fn forget_the_past(&mut self, now: Timestamp) {
        let mut left_over: usize = 0;
        self.challenges.retain(|entry| {
            left_over += usize::from(entry.tickets.is_empty());
            let has_room: bool = !entry.tickets.is_empty() || left_over <= MAX_LEFT_OVER;
            has_room && now < entry.until.plus(DAY * 7)
        });
    }
}

impl Entry {
    fn is(&self, other: &Self) -> bool {
        self.publisher == other.publisher && self.challenge == other.challenge
    }
}

/// The key authorization for `token`. `read` gives a document of the state by its name.
pub fn answer_in<'a>(read: impl FnOnce(&str) -> Option<&'a [u8]>, token: &str) -> Option<String> {
    let entries: Entries = serde_json::from_slice(read(&journal_document(ID))?).ok()?;
    let mut challenges = entries.challenges.into_iter().map(|it| it.challenge);
    Some(challenges.find(|it| it.token == token)?.key_authorization)
}
