//! What the engine asks of the outside world. A kind observes and applies; it never loops,
//! sleeps or retries, and it puts a deadline on whatever it waits for.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{
    Observation, Publication, Reloaded, Running, StoreState, Trusted, Written,
};
use certwheel_core::pki::{Cert, Fingerprint, RootName};
use certwheel_core::reason::Reason;
use certwheel_core::record::{Delivery, Refusal, Serving, Sighting, Stored};
use certwheel_core::spec::Spec;
use certwheel_core::time::Timestamp;

use super::source::Source;
use crate::state::StateStore;

/// One certificate, with a kind plugged into each stage.
pub struct Certificate {
    /// Names its record.
    pub id: Arc<str>,
    pub spec: Spec,
    pub state_store: Arc<StateStore>,
    pub source: Source,
    pub hook: Option<Box<dyn Hook>>,
    pub trust: Vec<Box<dyn Trust>>,
    pub stores: Vec<Box<dyn Store>>,
    pub preflight: Option<Box<dyn Preflight>>,
    pub reloads: Vec<Box<dyn Reload>>,
    pub escalations: Vec<Box<dyn Reload>>,
    pub verify: Vec<Box<dyn Verify>>,
    /// The ways to see when the application started.
    pub processes: Vec<Box<dyn Processes>>,
    /// Replicas with different descriptions may run side by side, and the older ones then pause.
    pub gives_way: bool,
    /// It is kept by a `--once`.
    pub is_one_shot: bool,
    /// For a server that reads its leaf and then its key for each handshake, and could meet a swap.
    pub reuses_key: bool,
}

impl Certificate {
    pub fn key(&self) -> super::Key {
        super::Key::Certificate(self.id.clone())
    }
}

/// Why a leaf is about to be issued.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub reason: &'a Reason,
    pub is_first: bool,
    pub now: Timestamp,
}

#[async_trait]
pub trait Hook: Send + Sync {
    async fn before_issuance(&self, occasion: Occasion<'_>) -> Result<(), Problem>;
}

#[async_trait]
pub trait Trust: Send + Sync {
    async fn observe(&self) -> Result<Trusted, Problem>;
    /// Leaves every other root as it is.
    async fn change(&self, add: &[Cert], drop: &[Fingerprint]) -> Result<Written, Problem>;
}

#[async_trait]
pub trait Store: Send + Sync {
    async fn observe(&self) -> Result<StoreState, Problem>;
    /// Writes all or nothing, and only while the store is at `revision`.
    async fn publish(&self, publication: &Publication, revision: &str) -> Result<Written, Problem>;
}

/// While it lives, a store may hold a pair that has not been checked.
pub type Trial = Box<dyn Send + Sync>;

#[async_trait]
pub trait Preflight: Send + Sync {
    /// Whether the application would take what is stored now.
    async fn check(&self, reason: &Reason) -> Result<(), Problem>;

    /// Keeps other certificates from reloading the same server meanwhile.
    async fn begin_trial(&self) -> Trial;

    /// Keeps their trials out too, so that a failure is this pair's own.
    async fn begin_trial_alone(&self) -> Trial;

    /// A store was written, so earlier checks no longer speak for the server.
    fn note_stored(&self);
}

/// What an application is told about.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub reason: &'a Reason,
    pub delivery: &'a Delivery,
    pub bundle: &'a [Cert],
    /// The pods that the last look has discovered.
    pub sightings: &'a [Sighting],
    /// When an operator forced the CA into its present stage.
    pub forced_at: Option<Timestamp>,
    /// A preflight has let it through.
    pub is_cleared: bool,
}

#[async_trait]
pub trait Reload: Send + Sync {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem>;

    /// Whether it may as well run twice, so that the record need not be saved around it.
    fn is_harmless(&self) -> bool {
        false
    }

    /// Whether nothing can have read what was stored before.
    fn is_needless(&self, _delivery: &Delivery) -> bool {
        false
    }
}

#[async_trait]
pub trait Processes: Send + Sync {
    async fn running(&self) -> Result<Running, Problem>;
}

/// What a target should show.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    pub stored: &'a Stored,
    /// Empty while it cannot be read.
    pub chain: &'a [Cert],
    /// `None` while they cannot be read.
    pub roots: Option<&'a [Cert]>,
    /// Roots that a server may still have, and that are stored no longer.
    pub former_roots: &'a [RootName],
    pub handshakes: usize,
    /// A public leaf's names are all in use, and a server may load other files for each.
    pub asks_for_each_name: bool,
    /// The root of the stored leaf, while leaves under another may still be served.
    pub new_root: Option<&'a Cert>,
    /// What earlier looks found.
    pub serving: Option<&'a Serving>,
    pub sightings: &'a [Sighting],
    pub refusals: &'a [Refusal],
    /// The targets that trusted a retired root.
    pub lingering: &'a [String],
    pub reason: &'a Reason,
}

#[async_trait]
pub trait Verify: Send + Sync {
    /// Makes fresh handshakes with each server behind the target.
    async fn look(&self, expected: Expected<'_>) -> Vec<Observation>;
}
