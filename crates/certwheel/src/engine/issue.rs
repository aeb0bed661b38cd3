//! The one way to a leaf: for `run`, RotatingCertificates, CertificateSigningRequests and pods.

use std::borrow::Cow;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Offer, Written};
use certwheel_core::order::{Answer, Checked};
use certwheel_core::record::Record;
use certwheel_core::time::{SignedDuration, Timestamp};

use super::platform::Clock;
use super::source::{Issuer, Order, Reply};

/// Keeps a leaf's root from being dropped while the leaf may be presented.
#[async_trait]
pub trait RootHolder: Send {
    /// Makes the hold durable, where every later gate reads it.
    async fn hold(&mut self, leaf: &Checked) -> Result<Written, Problem>;

    /// The record with the hold in it.
    fn record(&self) -> Cow<'_, Record>;
}

pub enum Outcome {
    Issued(Checked),
    Pending {
        state: String,
        retry_after: Option<SignedDuration>,
    },
    /// The issuer will not give what is asked.
    Refused(Problem),
    /// The issuer could not be asked, or its answer is unusable.
    Failed(Problem),
    /// The leaf is not under a root that `offer` takes. Unless the CA has moved, nor is the next.
    OutOfTurn,
    /// The CA moved, or a rival wrote the record. That is no fault: look again.
    Conflict,
}

/// Requests a leaf, checks the answer, holds its root, and confirms the CA.
///
/// With the hold saved, a CA that is still as `offer` has it cannot pass a gate without seeing the
/// hold. That order, not a lock, is what stops a stale signer.
///
/// `holder` is `None` where the caller holds the root itself before it uses the leaf, as a sidecar
/// does, which is in this function too. It is an error if the hold cannot be saved.
pub async fn issue(
    issuer: &dyn Issuer,
    offer: &Offer,
    order: Order<'_>,
    holder: Option<&mut dyn RootHolder>,
    clock: &dyn Clock,
) -> Result<Outcome, Problem> {
    let answer: Answer = match request(issuer, order).await {
        Ok(Reply::Issued(answer)) => answer,
        Ok(Reply::Pending { state, retry_after }) => {
            return Ok(Outcome::Pending { state, retry_after });
        }
        Ok(Reply::Refused(problem)) => return Ok(Outcome::Refused(problem)),
        Err(problem) => return Ok(Outcome::Failed(problem)),
    };
    let public_key: Vec<u8> = order.csr.public_key_der();
    let leaf: Checked = match answer.check(offer, &public_key, order.request, clock.now()) {
        Ok(Some(leaf)) => leaf,
        Ok(None) => return Ok(Outcome::OutOfTurn),
        Err(problem) => return Ok(Outcome::Failed(problem)),
    };
    let has_gates: bool = matches!(offer, Offer::Signer(_)) || offer.staging().is_some();
    let Some(holder) = holder.filter(|_| has_gates) else {
        return Ok(Outcome::Issued(leaf));
    };
    if holder.hold(&leaf).await? == Written::Conflict {
        return Ok(Outcome::Conflict);
    }
    let now: Timestamp = clock.now();
    let record: Cow<'_, Record> = holder.record();
    Ok(match issuer.confirm(&record, now).await {
        Ok(present) if present == *offer => Outcome::Issued(leaf),
        Ok(_) | Err(_) => Outcome::Conflict,
    })
}

pub fn out_of_turn() -> Problem {
    Problem::new(
        "the issuer signs under a new root, which must wait for the rotation that is under way",
        "`certwheel ca status` shows what that waits for",
    )
}

async fn request(issuer: &dyn Issuer, order: Order<'_>) -> Result<Reply, Problem> {
    if !order.is_pending {
        return issuer.submit(order).await;
    }
    Ok(match issuer.collect(order).await {
        Ok(reply) => reply,
        Err(problem) => Reply::pending(format!("the issuer ({})", problem.cause)),
    })
}
