//! An account at a CA, which all certificates with the same state and directory share.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use certwheel_core::Problem;
use certwheel_core::pki::PrivateKey;
use certwheel_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::journal::{Content, Journal, Owners, keep_last};
use super::objects::Directory;
use super::server::Failure;
use super::turns::Turns;
use crate::lock::lock;
use crate::state::StateStore;

const REQUESTS_AT_ONCE: usize = 6;
const MAX_NONCES: usize = 64;

/// With when it was asked for.
pub type KnownDirectory = (Instant, Result<Arc<Directory>, Failure>);

pub struct Account {
    pub journal: Journal<AccountState>,
    pub directory: tokio::sync::Mutex<Option<KnownDirectory>>,
    pub registering: tokio::sync::Mutex<()>,
    /// A CA limits the rate of requests, and each connection holds memory.
    pub requests: Semaphore,
    pub turns: Turns,
    nonces: Mutex<Vec<String>>,
}

/// What must outlast a restart.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AccountState {
    /// Saved before it is registered, since a binding may work only once. `None` with `accountKey`.
    pub key: Option<PrivateKey>,
    pub registration: Option<Registration>,
    pub orders: Vec<Placed>,
    pub pauses: Vec<Pause>,
    /// For each recent leaf that nobody asked for: a digest of its certificate and names, and until
    /// when it counts.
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

/// A `Retry-After` that came with a refusal.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// As in [`Placed`]. `None` is for every request.
    pub wanted: Option<String>,
    pub until: Timestamp,
    pub problem: Problem,
}

impl Account {
    /// With no `state_store` it lasts only as long as this process.
    pub fn shared(state_store: Option<&Arc<StateStore>>, id: &str) -> Arc<Self> {
        static ALL: Owners<Account> = Owners::new();
        ALL.get(state_store, id, |journal| Self {
            journal,
            directory: tokio::sync::Mutex::default(),
            registering: tokio::sync::Mutex::default(),
            requests: Semaphore::new(REQUESTS_AT_ONCE),
            turns: Turns::default(),
            nonces: Mutex::default(),
        })
    }

    /// For a step of an order, which goes on once the state can be written again.
    pub async fn update(
        &self,
        change: impl Fn(&mut AccountState) + Send + Sync + 'static,
    ) -> Result<(), Failure> {
        let written = self.journal.update(change).await;
        written.map(drop).map_err(Failure::outage)
    }

    pub fn take_nonce(&self) -> Option<String> {
        lock(&self.nonces).pop()
    }

    pub fn keep_nonce(&self, nonce: &str) {
        let mut nonces = lock(&self.nonces);
        nonces.push(nonce.into());
        keep_last(&mut nonces, MAX_NONCES);
    }
}

impl AccountState {
    pub fn order(&self, ticket: &str) -> Option<&Placed> {
        self.orders.iter().find(|it| it.has(ticket))
    }
}

impl Content for AccountState {
    fn forget_the_past(&mut self, now: Timestamp) {
        self.orders.retain(|it| now < it.until);
        self.pauses.retain(|it| now < it.until);
        self.unasked.retain(|(_, until)| now < *until);
        if self.orders.len() > 500 {
            self.orders.retain(|it| it.ticket.is_some());
        }
        keep_last(&mut self.orders, 800);
        keep_last(&mut self.pauses, 100);
        keep_last(&mut self.unasked, 1_000);
    }
}

impl Placed {
    pub fn has(&self, ticket: &str) -> bool {
        self.ticket.as_deref() == Some(ticket)
    }
}
