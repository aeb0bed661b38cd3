//! A hub: it admits hosts, signs for them, records their reports, and tells them of changes.
//!
//! `serve` is one, and so is each replica of the controller. They differ in where the documents
//! are, and in what signs.

mod answer;
mod join;
mod lanes;
mod listener;
mod lobby;
mod signing;
mod upkeep;
mod wait;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use certwheel_core::Problem;
use certwheel_core::fleet::{Host, HubState, Title};
use certwheel_core::pki::{Fingerprint, Pair, Request, make_identity};
use certwheel_core::time::{SignedDuration, Timestamp};
use tokio::sync::{Notify, watch};
use tracing::warn;

pub use self::signing::{Signature, sign_and_hold};
pub use self::upkeep::Observer;
use super::budget::Budget;
use super::pinned;
use crate::engine::{Issuer, Platform};
use crate::lock::lock;
use crate::state::StateStore;
use crate::state::attendance::Attendance;

/// What signs for a hub's hosts. `serve` has one authority, whose name is empty.
pub trait Authorities: Send + Sync {
    fn issuer(&self, authority: &str) -> Result<Arc<dyn Issuer>, Problem>;

    /// Refuses what the authority does not sign, whatever an invitation allows.
    fn check(&self, authority: &str, request: &Request) -> Result<(), Problem>;
}

/// The other end of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    /// The digest of the key that it has shown to hold.
    pub key: Fingerprint,
    pub address: IpAddr,
}

pub struct Hub {
    state_store: Arc<StateStore>,
    authorities: Arc<dyn Authorities>,
    platform: Arc<dyn Platform>,
    /// Where replicas cannot ask each other, a call is written down if the last is this old.
    sign_of_life: Option<SignedDuration>,
    attendance: Mutex<Attendance>,
    /// By the consumer's id, for its calls and for its signatures.
    budgets: Mutex<BTreeMap<String, [Budget; 2]>>,
    /// The digest of what each authority offers, for the calls that wait.
    offers: Mutex<BTreeMap<String, watch::Sender<Option<Fingerprint>>>>,
    /// By the host's name.
    waiting: Mutex<BTreeMap<String, watch::Sender<()>>>,
    /// Those that the upkeep has not looked at since.
    changed: Mutex<BTreeSet<Title>>,
    has_changed: Notify,
    /// Many machines use one invitation at once, and would undo each other's writes.
    joining: tokio::sync::Mutex<()>,
}

impl Hub {
    pub fn new(
        state_store: Arc<StateStore>,
        authorities: Arc<dyn Authorities>,
        platform: Arc<dyn Platform>,
        attendance: Attendance,
    ) -> Self {
        Self {
            state_store,
            authorities,
            platform,
            sign_of_life: Some(attendance.sign_stands / 3).filter(|it| !it.is_zero()),
            attendance: Mutex::new(attendance),
            budgets: Mutex::default(),
            offers: Mutex::default(),
            waiting: Mutex::default(),
            changed: Mutex::default(),
            has_changed: Notify::new(),
            joining: Default::default(),
        }
    }

    /// What it shows to its hosts.
    pub async fn identity(&self) -> Result<Pair, Problem> {
        make_identity(self.state_store.hub_key().await?)
    }

    /// For the one process that moves the gates, before it does. `describe` adds what the mode knows.
    pub async fn start(&self, describe: impl Fn(&mut HubState)) -> Result<(), Problem> {
        let pin: Option<Fingerprint> = pinned::pin_of(self.identity().await?.leaf().der());
        // If its state is lost, the hosts still show that there was one, and how long leaves lasted.
        let mut lost_longest: Option<SignedDuration> = None;
        if self.state_store.hub_state().await?.longest.is_zero() {
            let mut note = |_: &Title, host: Result<Host, Problem>| {
                let entries = host.iter().flat_map(|it| it.certificates.values());
                let lifetimes = entries
                    .map(|entry| entry.lifetime)
                    .filter(|it| !it.is_zero());
                lost_longest = lost_longest.max(lifetimes.max());
            };
            self.state_store.each_host(&mut note).await?;
        }
        let now: Timestamp = self.platform.now();
        let start = |state: &mut HubState| {
            if let Some(longest) = lost_longest {
                state.longest = longest;
                state.note_restored(now);
            }
            state.pin = pin;
            state.note_start(now);
            describe(state);
        };
        warn_if_restored(&self.state_store.update_hub_state(start).await?);
        Ok(())
    }

    pub fn attendance(&self) -> Attendance {
        lock(&self.attendance).clone()
    }

    /// Its document may have changed, by any process.
    pub fn note_change(&self, title: Title) {
        if let Some(waiting) = lock(&self.waiting).get(&title.name) {
            waiting.send_replace(());
        }
        lock(&self.changed).insert(title);
        self.has_changed.notify_one();
    }
}

fn warn_if_restored(state: &HubState) {
    if let Some(Problem { cause, fix, .. }) = state.restore_warning() {
        warn!(event = "warning", fix, "{cause}");
    }
}
