//! What the engine asks of the outside world. A kind observes and applies; it never loops,
//! sleeps or retries, and it puts a deadline on whatever it waits for.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{CaVersion, Policy};
use certwheel_core::facts::{
    Observation, Offer, Reloaded, Running, StoreState, Trusted, Turn, Written,
};
use certwheel_core::pki::{
    Cert, CertSet, Csr, Fingerprint, KeyType, Pair, PrivateKey, Request, RootName,
};
use certwheel_core::reason::Reason;
use certwheel_core::record::{Delivery, Record, Refusal, Serving, Stored};
use certwheel_core::spec::Spec;
use certwheel_core::time::{SignedDuration, Timestamp};

use futures_util::future::BoxFuture;

use crate::state::StateStore;

/// One certificate, with a kind plugged into each stage.
pub struct Certificate {
    /// Names its record.
    pub id: String,
    pub spec: Spec,
    pub state_store: Arc<StateStore>,
    pub source: Box<dyn Source>,
    pub hook: Option<Box<dyn Hook>>,
    pub trust: Vec<Box<dyn Trust>>,
    pub stores: Vec<Box<dyn Store>>,
    pub reloads: Vec<Box<dyn Reload>>,
    pub escalations: Vec<Box<dyn Reload>>,
    pub verify: Vec<Box<dyn Verify>>,
    /// The ways to see when the application started.
    pub processes: Vec<Box<dyn Processes>>,
}

impl Certificate {
    pub fn key(&self) -> super::Key {
        super::Key::Certificate(self.id.as_str().into())
    }
}

/// The clock and the key generator, which tests replace.
#[async_trait]
pub trait Host: Send + Sync {
    fn now(&self) -> Timestamp;
    async fn sleep(&self, duration: SignedDuration);
    async fn generate_key(&self, key_type: KeyType) -> Result<PrivateKey, Problem>;
}

pub type Wake = Box<dyn Fn() + Send + Sync>;

#[async_trait]
pub trait Source: Send + Sync {
    async fn observe(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem>;

    /// The last look before something is published, which no cache may answer.
    async fn confirm(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        self.observe(record, now).await
    }

    /// Calls `wake` when the offer may have changed, until it is dropped.
    fn watch(&self, _wake: Wake) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// Is shown the saved record after each pass.
    fn passed(&self, _record: &Record) {}

    /// A sidecar's source also says when its pod may reload.
    async fn turn(&self) -> Turn {
        Turn::Free
    }

    /// Follows [`Offer::NoAuthority`].
    async fn create_authority(
        &self,
        _key: PrivateKey,
        _policy: Policy,
        _now: Timestamp,
    ) -> Result<Written, Problem> {
        Err(Problem::internal("this source has no CA to create"))
    }

    /// Follows [`Offer::Issuer`].
    fn outside(&self) -> Option<&dyn Outside> {
        None
    }

    /// Follows [`Offer::Signer`].
    async fn sign(&self, _csr: &Csr, _request: &Request, _now: Timestamp) -> Result<Cert, Problem> {
        Err(Problem::internal("this source does not sign"))
    }

    /// Asks a supplier for a newer pair, which it then offers.
    async fn ask(&self, _occasion: Occasion<'_>) -> Result<(), Problem> {
        Err(Problem::internal("this source takes no requests"))
    }
}

/// An issuer that is not certwheel. Whatever it answers is checked before it is used.
#[async_trait]
pub trait Outside: Send + Sync {
    /// Fills in what `request` leaves open.
    async fn complete(&self, request: &Request) -> Result<Request, Problem> {
        Ok(request.clone())
    }

    /// Names the request before it is sent, so that it can be taken back after a crash.
    fn ticket(&self, csr: &Csr, _request: &Request) -> String {
        plain_ticket(csr)
    }

    /// How long a request may be pending.
    fn patience(&self) -> SignedDuration {
        SignedDuration::from_mins(15)
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem>;

    /// An error here is a passing one, and the request stands.
    async fn collect(&self, _ticket: &str) -> Result<Reply, Problem> {
        Ok(Reply::Refused(Problem::internal(
            "this issuer answers at once",
        )))
    }

    /// Removes a request that is answered or given up, as far as it can.
    async fn withdraw(&self, _ticket: &str) {}
}

#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub ticket: &'a str,
    pub csr: &'a Csr,
    pub request: &'a Request,
    /// The valid pair that this one is to replace, if it was asked for in the same way.
    pub renews: Option<&'a Pair>,
}

pub fn plain_ticket(csr: &Csr) -> String {
    format!(
        "certwheel-{}",
        Fingerprint::of(&csr.public_key_der()).short()
    )
}

pub enum Reply {
    Granted {
        chain: Vec<Cert>,
        roots: Vec<Cert>,
    },
    /// With what it waits for.
    Pending(String),
    Refused(Problem),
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
    /// Writes all of `set` or nothing, and only while the store is at `revision`.
    async fn publish(
        &self,
        set: &CertSet,
        ca_version: Option<&CaVersion>,
        revision: &str,
    ) -> Result<Written, Problem>;
}

/// What an application is told about.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub reason: &'a Reason,
    pub delivery: &'a Delivery,
    pub bundle: &'a [Cert],
    /// When an operator forced the CA into its present stage.
    pub forced_at: Option<Timestamp>,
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
    /// The root of the stored leaf, while leaves under another may still be served.
    pub new_root: Option<&'a Cert>,
    /// What earlier looks found.
    pub serving: Option<&'a Serving>,
    pub refusals: &'a [Refusal],
    pub reason: &'a Reason,
}

#[async_trait]
pub trait Verify: Send + Sync {
    /// Makes fresh handshakes with each server behind the target.
    async fn look(&self, expected: Expected<'_>) -> Vec<Observation>;
}
