//! Where a certificate comes from: an [`Issuer`] signs our key, and a [`Supplier`] has a pair.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::Policy;
use certwheel_core::facts::{Facts, Offer, Written};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, CertSet, Csr, Fingerprint, Pair, Request};
use certwheel_core::record::{Record, Suggestion};
use certwheel_core::time::{SignedDuration, Timestamp};
use futures_util::future::BoxFuture;

use super::Staged;
use super::kinds::Occasion;

pub type Wake = Box<dyn Fn() + Send + Sync>;

/// It takes a request and answers with a chain. Whatever it answers is checked before it is used.
#[async_trait]
pub trait Issuer: Send + Sync {
    /// Who it is, and its roots. An outside issuer gives an [`Offer::Issuer`].
    async fn describe(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem>;

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem>;

    /// Follows [`Reply::Pending`]. An error here is a passing one, and the order stands.
    async fn collect(&self, _order: Order<'_>) -> Result<Reply, Problem> {
        Ok(Reply::Refused(Problem::internal(
            "this issuer answers at once",
        )))
    }

    /// Removes an order that is answered or given up, as far as it can.
    async fn cancel(&self, _ticket: &str) {}

    /// As [`Self::cancel`] for every open order, when the source itself is gone.
    async fn close(&self) {}

    /// As [`Self::describe`], but no cache may answer for a CA that has gates.
    async fn confirm(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        self.describe(record, now).await
    }

    /// Fills in what `request` leaves open.
    async fn complete(&self, request: &Request) -> Result<Request, Problem> {
        Ok(request.clone())
    }

    /// Names an order before it is sent, so that it can be found again after a crash.
    fn ticket(&self, csr: &Csr, _request: &Request) -> String {
        plain_ticket(csr)
    }

    /// How long an order may be pending.
    fn patience(&self) -> SignedDuration {
        SignedDuration::from_mins(15)
    }

    /// Follows [`Offer::NoAuthority`].
    async fn create_authority(&self, _policy: Policy) -> Result<Written, Problem> {
        Err(Problem::internal("this issuer has no CA to create"))
    }

    /// Makes the next description ask anew, where roots are cached.
    async fn forget_roots(&self) {}

    /// False where only a renewal of the same request is free, as with a one-time token.
    fn takes_any_order(&self) -> bool {
        true
    }

    /// The root `next` signed by this CA, and what leads from there to its root. `depth` counts the
    /// intermediates under `next`. Empty if it cannot make one.
    async fn bridge(
        &self,
        _next: &Cert,
        _depth: u8,
        _now: Timestamp,
    ) -> Result<Vec<Cert>, Problem> {
        Ok(Vec::new())
    }

    /// Follows an offer that `is_acme`.
    async fn suggest_renewal(&self, _leaf: &Cert) -> Result<Suggestion, Problem> {
        Ok(Suggestion::default())
    }

    async fn revoke(&self, _leaf: &Cert) -> Result<(), Problem> {
        Err(revokes_nothing())
    }

    /// Calls `wake` when its description may have changed, until it is dropped.
    fn watch(self: Arc<Self>, _wake: Wake) -> Option<BoxFuture<'static, ()>> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub ticket: &'a str,
    pub csr: &'a Csr,
    pub request: &'a Request,
    /// The valid pair that this one is to replace, if it was asked for in the same way.
    pub renews: Option<&'a Pair>,
    /// The id of its record, where it has one.
    pub certificate: &'a str,
    /// The pair that the stores have, however it got there.
    pub replaces: Option<&'a Pair>,
    /// certwheel decided on it by itself, so it may be one of a loop.
    pub is_unasked: bool,
    /// The issuer has it already.
    pub is_pending: bool,
    pub now: Timestamp,
}

impl<'a> Order<'a> {
    /// A new one that replaces nothing.
    pub fn new(ticket: &'a str, csr: &'a Csr, request: &'a Request, now: Timestamp) -> Self {
        Self {
            ticket,
            csr,
            request,
            renews: None,
            certificate: "",
            replaces: None,
            is_unasked: false,
            is_pending: false,
            now,
        }
    }
}

pub enum Reply {
    Issued(Answer),
    Pending {
        /// What it waits for, in words.
        state: String,
        /// How long the issuer wants to be left alone, if it says.
        retry_after: Option<SignedDuration>,
    },
    /// Asking again in the same way would not help.
    Refused(Problem),
}

impl Reply {
    pub fn pending(state: String) -> Self {
        Self::Pending {
            state,
            retry_after: None,
        }
    }
}

pub(super) fn revokes_nothing() -> Problem {
    Problem::new(
        "its present source revokes nothing",
        "revoke it at the CA that issued it; this fault ends when it expires",
    )
}

pub fn plain_ticket(csr: &Csr) -> String {
    format!(
        "certwheel-{}",
        Fingerprint::of(&csr.public_key_der()).short()
    )
}

/// It has a pair that someone else made.
#[async_trait]
pub trait Supplier: Send + Sync {
    async fn read(&self, record: &Record, now: Timestamp) -> Result<Supply, Problem>;

    /// Asks for a newer pair, which it then has.
    async fn ask(&self, _occasion: Occasion<'_>) -> Result<(), Problem> {
        Err(Problem::internal("this supplier takes no requests"))
    }

    /// Calls `wake` when its pair may have changed, until it is dropped.
    fn watch(self: Arc<Self>, _wake: Wake) -> Option<BoxFuture<'static, ()>> {
        None
    }
}

pub enum Supply {
    /// Someone else renews it.
    Followed(CertSet),
    /// It can be asked for a newer one.
    Renewable(CertSet),
    /// It has none until it is asked.
    OnRequest,
    /// It leaves this certificate to the issuer.
    Nothing,
}

/// The controller as a sidecar sees it, or a hub as a host does.
#[async_trait]
pub trait Coordinator: Send + Sync {
    /// Is shown the saved record after each pass.
    fn passed(&self, record: &Record);
    /// Adds whether it is the application's turn, and the renewals and the check that a hub has
    /// asked for.
    async fn add_directions(&self, facts: &mut Facts);
    /// Is told of a `--once`. Returns whether the source must be watched even so.
    fn run_once(&self) -> bool;
    /// Passes the last record on, at the end of a `--once`.
    async fn finish(&self) -> Result<(), Problem>;
}

/// A certificate has both an issuer and a supplier only where hooks may stand in for the issuer.
#[derive(Clone, Default)]
pub struct Source {
    pub issuer: Option<Arc<dyn Issuer>>,
    /// The issuer once more, if it has stages.
    pub staged: Option<Arc<Staged>>,
    pub supplier: Option<Arc<dyn Supplier>>,
    pub coordinator: Option<Arc<dyn Coordinator>>,
    /// Names the server that it calls, if it calls one.
    pub server: Option<Box<str>>,
}

impl Source {
    pub async fn cancel(&self, ticket: &str) {
        if let Some(issuer) = &self.issuer {
            issuer.cancel(ticket).await;
        }
    }

    pub fn issuer(issuer: impl Issuer + 'static) -> Self {
        Self {
            issuer: Some(Arc::new(issuer)),
            ..Self::default()
        }
    }

    pub fn staged(staged: Staged) -> Self {
        let staged: Arc<Staged> = Arc::new(staged);
        Self {
            issuer: Some(staged.clone()),
            staged: Some(staged),
            ..Self::default()
        }
    }

    pub fn supplier(supplier: impl Supplier + 'static) -> Self {
        Self {
            supplier: Some(Arc::new(supplier)),
            ..Self::default()
        }
    }

    pub(super) async fn observe(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        match self.supplied(record, now).await? {
            Some(offer) => Ok(offer),
            None => self.require_issuer()?.describe(record, now).await,
        }
    }

    /// The last look before something is published.
    pub(super) async fn confirm(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        match self.supplied(record, now).await? {
            Some(offer) => Ok(offer),
            None => self.require_issuer()?.confirm(record, now).await,
        }
    }

    pub fn require_issuer(&self) -> Result<&Arc<dyn Issuer>, Problem> {
        self.issuer
            .as_ref()
            .ok_or_else(|| Problem::internal("this source has no issuer"))
    }

    /// Each calls its own `wake()` when the source may have changed, until it is dropped.
    pub fn watches(&self, wake: impl Fn() -> Wake) -> Vec<BoxFuture<'static, ()>> {
        let of_issuer = self.issuer.clone().and_then(|it| it.watch(wake()));
        let of_supplier = self.supplier.clone().and_then(|it| it.watch(wake()));
        of_issuer.into_iter().chain(of_supplier).collect()
    }

    async fn supplied(&self, record: &Record, now: Timestamp) -> Result<Option<Offer>, Problem> {
        let Some(supplier) = &self.supplier else {
            return Ok(None);
        };
        Ok(match supplier.read(record, now).await? {
            Supply::Followed(set) => Some(Offer::Supplied {
                set,
                renewable: false,
            }),
            Supply::Renewable(set) => Some(Offer::Supplied {
                set,
                renewable: true,
            }),
            Supply::OnRequest => Some(Offer::OnRequest),
            Supply::Nothing => None,
        })
    }
}
