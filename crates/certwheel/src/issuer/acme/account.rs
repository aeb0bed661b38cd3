//! An account at a CA, which all certificates with the same state and directory share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use tokio::sync::Semaphore;
use tracing::warn;

use super::journal::{Content, Journal, Published};
use super::objects::Directory;
use super::solver::{Challenge, Publisher};
use crate::lock::lock;
use crate::state::StateStore;

const REQUESTS_AT_ONCE: usize = 6;
const MAX_NONCES: usize = 64;
const SWEEPS_APART: Duration = Duration::from_secs(50);

/// Of its state store, and its journal's id.
type Name = (Option<Arc<str>>, String);

pub struct Account {
    pub journal: Journal,
    /// With when it was read.
    pub directory: tokio::sync::Mutex<Option<(Instant, Arc<Directory>)>>,
    pub registering: tokio::sync::Mutex<()>,
    /// A CA limits the rate of requests, and each connection holds memory.
    pub requests: Semaphore,
    nonces: Mutex<Vec<String>>,
    /// Also those of earlier settings, which may have something left to remove.
    publishers: Mutex<BTreeMap<String, Arc<dyn Publisher>>>,
    last_sweep: Mutex<Option<Instant>>,
}

impl Account {
    /// With no `state_store` it lasts only as long as this process.
    pub fn shared(state_store: Option<&Arc<StateStore>>, id: String) -> Arc<Self> {
        static ALL: Mutex<BTreeMap<Name, Weak<Account>>> = Mutex::new(BTreeMap::new());
        let name: Name = (state_store.map(|it| it.name().clone()), id.clone());
        let mut all = lock(&ALL);
        if let Some(known) = all.get(&name).and_then(Weak::upgrade) {
            return known;
        }
        let account: Arc<Self> = Arc::new(Self {
            journal: Journal::new(state_store.cloned().map(|it| (it, id))),
            directory: tokio::sync::Mutex::default(),
            registering: tokio::sync::Mutex::default(),
            requests: Semaphore::new(REQUESTS_AT_ONCE),
            nonces: Mutex::default(),
            publishers: Mutex::default(),
            last_sweep: Mutex::default(),
        });
        all.retain(|_, other| other.strong_count() > 0);
        all.insert(name, Arc::downgrade(&account));
        account
    }

    pub fn take_nonce(&self) -> Option<String> {
        lock(&self.nonces).pop()
    }

    pub fn keep_nonce(&self, nonce: &str) {
        let mut nonces = lock(&self.nonces);
        if nonces.len() == MAX_NONCES {
            nonces.remove(0);
        }
        nonces.push(nonce.into());
    }

    pub fn know_publisher(&self, publisher: &Arc<dyn Publisher>) {
        lock(&self.publishers).insert(publisher.id(), publisher.clone());
    }

    /// Each is in the journal before it is anywhere else, so that no kill can leave one unknown.
    pub async fn publish(
        &self,
        publisher: &dyn Publisher,
        ticket: &str,
        challenges: &[Challenge],
        lasting: SignedDuration,
    ) -> Result<(), Problem> {
        let until: Timestamp = Timestamp::now().plus(lasting);
        let entry = |challenge: &Challenge| Published {
            tickets: vec![ticket.into()],
            publisher: publisher.id(),
            challenge: challenge.clone(),
            until,
        };
        let entries: Vec<Published> = challenges.iter().map(entry).collect();
        let note = move |content: &mut Content| entries.iter().for_each(|it| add(content, it));
        self.journal.update(note).await?;
        for challenge in challenges {
            publisher.add(challenge).await?;
        }
        Ok(())
    }

    /// Removes the challenges that only this order needs.
    pub async fn withdraw(&self, ticket: &str) -> Result<(), Problem> {
        let ticket: String = ticket.into();
        let is_its = |it: &&Published| it.tickets.contains(&ticket);
        let before: Arc<Content> = self.journal.known();
        let own: Vec<&Published> = before.challenges.iter().filter(is_its).collect();
        if own.is_empty() {
            return Ok(());
        }
        let release = move |content: &mut Content| {
            for entry in &mut content.challenges {
                entry.tickets.retain(|it| *it != ticket);
            }
        };
        let after: Arc<Content> = self.journal.update(release).await?;
        let is_left =
            |it: &&Published| it.tickets.is_empty() && own.iter().any(|own| is_same(own, it));
        let left: Vec<Published> = after.challenges.iter().filter(is_left).cloned().collect();
        self.remove(left).await
    }

    /// Removes what a failure, or a certificate that is gone, has left behind.
    pub async fn sweep(&self) -> Result<(), Problem> {
        if !self.is_sweep_due() {
            return Ok(());
        }
        let content: Arc<Content> = self.journal.read().await.inspect_err(|_| {
            *lock(&self.last_sweep) = None;
        })?;
        let now: Timestamp = Timestamp::now();
        // What these settings cannot remove may be of another config with the same state.
        let is_left = |it: &&Published| {
            (it.tickets.is_empty() || it.until <= now) && self.publisher(it).is_some()
        };
        let left: Vec<Published> = content.challenges.iter().filter(is_left).cloned().collect();
        self.remove(left).await
    }

    fn is_sweep_due(&self) -> bool {
        let mut last = lock(&self.last_sweep);
        let is_due: bool = last.is_none_or(|at| at.elapsed() > SWEEPS_APART);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }

    fn publisher(&self, entry: &Published) -> Option<Arc<dyn Publisher>> {
        lock(&self.publishers).get(&entry.publisher).cloned()
    }

    /// What cannot be removed now stays in the journal, for the next sweep.
    async fn remove(&self, entries: Vec<Published>) -> Result<(), Problem> {
        let mut done: Vec<Published> = Vec::new();
        let mut failing: Vec<String> = Vec::new();
        for entry in entries {
            if failing.contains(&entry.publisher) {
                continue;
            }
            let challenge: &Challenge = &entry.challenge;
            let Some(publisher) = self.publisher(&entry) else {
                let fix: &str = "remove it by hand";
                warn!(
                    event = "warning",
                    fix, "an earlier solver may have left {challenge}"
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
                    failing.push(entry.publisher);
                }
            }
        }
        if !done.is_empty() {
            let drop =
                move |content: &mut Content| content.challenges.retain(|it| !done.contains(it));
            self.journal.update(drop).await?;
        }
        Ok(())
    }
}

fn is_same(one: &Published, other: &Published) -> bool {
    one.publisher == other.publisher && one.challenge == other.challenge
}

fn add(content: &mut Content, entry: &Published) {
    let Some(known) = content.challenges.iter_mut().find(|it| is_same(it, entry)) else {
        return content.challenges.push(entry.clone());
    };
    known.until = entry.until;
    known
        .tickets
        .retain(|ticket| !entry.tickets.contains(ticket));
    known.tickets.extend_from_slice(&entry.tickets);
}
