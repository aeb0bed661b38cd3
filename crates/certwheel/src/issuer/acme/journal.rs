//! What must outlast a restart: the account, its orders, its pauses, and every challenge that may
//! have been published.
//!
//! This is a stored format. Add fields with defaults; anything else needs a new `ACCOUNT_VERSION`.

use std::sync::{Arc, Mutex};

use certwheel_core::Problem;
use certwheel_core::pki::PrivateKey;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::solver::Challenge;
use crate::lock::lock;
use crate::state::StateStore;

pub const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Of each list. The whole must fit in a Secret.
pub const MAX_ENTRIES: usize = 1_000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Content {
    /// Saved before it is registered, since a binding may work only once. `None` with `accountKey`.
    pub key: Option<PrivateKey>,
    pub registration: Option<Registration>,
    pub orders: Vec<Placed>,
    pub challenges: Vec<Published>,
    pub pauses: Vec<Pause>,
    /// For each recent leaf that nobody asked for: what it was for, and until when it counts.
    pub unasked: Vec<(String, Timestamp)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub thumbprint: String,
    pub url: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placed {
    /// A digest of its names and profile.
    pub wanted: String,
    /// `None` once it was given up. Until it is finalized it fits any key, so the next try takes it.
    pub ticket: Option<String>,
    pub url: String,
    pub is_granted: bool,
    pub until: Timestamp,
}

/// Noted before it is published, and dropped after it is removed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// The orders that need it. A CA may give several the same one.
    pub tickets: Vec<String>,
    /// A digest of the settings that can remove it.
    pub publisher: String,
    pub challenge: Challenge,
    /// By then its orders are over, whatever has become of their certificates.
    pub until: Timestamp,
}

/// A `Retry-After` that came with a refusal.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// As in [`Placed`]. `None` is for every request.
    pub wanted: Option<String>,
    pub until: Timestamp,
    pub problem: Problem,
}

impl Content {
    pub fn order(&self, ticket: &str) -> Option<&Placed> {
        self.orders.iter().find(|it| it.has(ticket))
    }

    fn forget_the_past(&mut self, now: Timestamp) {
        self.orders.retain(|it| now < it.until);
        self.challenges.retain(|it| now < it.until.plus(WEEK));
        self.pauses.retain(|it| now < it.until);
        self.unasked.retain(|(_, until)| now < *until);
        if self.orders.len() > MAX_ENTRIES / 2 {
            self.orders.retain(|it| it.ticket.is_some());
        }
        self.pauses
            .drain(..self.pauses.len().saturating_sub(MAX_ENTRIES / 5));
        self.unasked
            .drain(..self.unasked.len().saturating_sub(MAX_ENTRIES));
    }
}

impl Placed {
    pub fn has(&self, ticket: &str) -> bool {
        self.ticket.as_deref() == Some(ticket)
    }
}

type Change = Box<dyn Fn(&mut Content) + Send + Sync>;
type Outcome = Result<Arc<Content>, Problem>;

pub struct Journal {
    /// With the document's id. `None` keeps it in memory alone.
    home: Option<(Arc<StateStore>, String)>,
    known: Mutex<Arc<Content>>,
    queue: Mutex<Vec<(Change, oneshot::Sender<Outcome>)>>,
    writing: tokio::sync::Mutex<()>,
}

impl Journal {
    pub fn new(home: Option<(Arc<StateStore>, String)>) -> Self {
        Self {
            home,
            known: Mutex::default(),
            queue: Mutex::default(),
            writing: tokio::sync::Mutex::default(),
        }
    }

    pub fn place(&self) -> String {
        match &self.home {
            Some((state_store, id)) => state_store.place_of_account(id),
            None => "the account".into(),
        }
    }

    /// As it was last read or written.
    pub fn known(&self) -> Arc<Content> {
        lock(&self.known).clone()
    }

    pub async fn read(&self) -> Outcome {
        self.update(|_| {}).await
    }

    /// Durable once it returns. The changes that arrive during a write share the next one.
    pub async fn update(&self, change: impl Fn(&mut Content) + Send + Sync + 'static) -> Outcome {
        let (sender, receiver) = oneshot::channel();
        lock(&self.queue).push((Box::new(change), sender));
        self.write_queue().await;
        receiver.await.map_err(Problem::internal)?
    }

    async fn write_queue(&self) {
        let _turn = self.writing.lock().await;
        let batch = std::mem::take(&mut *lock(&self.queue));
        let (changes, senders): (Vec<Change>, Vec<_>) = batch.into_iter().unzip();
        if changes.is_empty() {
            return;
        }
        let outcome: Outcome = self.write(&changes).await.map(Arc::new);
        if let Ok(content) = &outcome {
            *lock(&self.known) = content.clone();
        }
        for sender in senders {
            sender.send(outcome.clone()).ok();
        }
    }

    async fn write(&self, changes: &[Change]) -> Result<Content, Problem> {
        let apply = |content: &mut Content| {
            content.forget_the_past(Timestamp::now());
            changes.iter().for_each(|change| change(content));
        };
        let Some((state_store, id)) = &self.home else {
            let mut content: Content = Content::clone(&self.known());
            apply(&mut content);
            return Ok(content);
        };
        state_store.update_account(id, apply).await
    }
}

/// The key authorization for `token`, from a journal as it is stored.
pub fn answer_in(document: &[u8], token: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Part {
        challenges: Vec<Published>,
    }
    let part: Part = serde_json::from_slice(document).ok()?;
    let mut challenges = part.challenges.into_iter().map(|it| it.challenge);
    let found: Challenge = challenges.find(|it| it.token == token)?;
    Some(found.key_authorization)
}
