//! Issuing for a caller who made its own key and waits for the answer: a pod, or a
//! CertificateSigningRequest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::order::Checked;
use certwheel_core::pki::{Csr, Request};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use super::authority::ResolvedAuthority;
use crate::engine::{Issuer, Order, Outcome, RootHolder, System, issue, out_of_turn};

/// Less than a sidecar waits for its answer.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(200);

pub enum Relayed {
    /// With the offer that it was issued under.
    Issued(Checked, Box<Offer>),
    /// For good.
    Refused(Problem),
}

/// An error may pass.
pub async fn relay(
    authority: &Arc<ResolvedAuthority>,
    csr: Csr,
    request: Request,
    holder: Option<Box<dyn RootHolder>>,
) -> Result<Relayed, Problem> {
    let authority: Arc<ResolvedAuthority> = authority.clone();
    // A task of its own, so that the order is cancelled even if the caller leaves.
    let task = tokio::spawn(async move {
        let ticket: String = authority.ticket(&csr, &request);
        let order = Order::new(&ticket, &csr, &request, Timestamp::now());
        let relayed = until_answered(&authority, order, holder).await;
        authority.cancel(&ticket).await;
        relayed
    });
    task.await.map_err(Problem::internal)?
}

async fn until_answered(
    authority: &ResolvedAuthority,
    mut order: Order<'_>,
    mut holder: Option<Box<dyn RootHolder>>,
) -> Result<Relayed, Problem> {
    let deadline: Instant = Instant::now() + PATIENCE;
    loop {
        order.now = Timestamp::now();
        let offer: Offer = authority.describe(&Record::default(), order.now).await?;
        if matches!(offer, Offer::Issuer(_)) && !order.csr.is_within(order.request) {
            return Ok(Relayed::Refused(Problem::new(
                "the request holds more than an outside issuer may be shown",
                "leave out every extension but the names, and all of the subject but a common name",
            )));
        }
        let holder = holder.as_mut().map(|it| &mut **it as &mut dyn RootHolder);
        let awaited: String = match issue(authority, &offer, order, holder, &System).await? {
            Outcome::Issued(leaf) => return Ok(Relayed::Issued(leaf, Box::new(offer))),
            Outcome::Refused(problem) => return Ok(Relayed::Refused(problem)),
            Outcome::Failed(problem) => return Err(authority.about(&problem)),
            Outcome::OutOfTurn
                if authority.confirm(&Record::default(), order.now).await? == offer =>
            {
                return Err(authority.about(&out_of_turn()));
            }
            Outcome::OutOfTurn | Outcome::Conflict => "the CA to stop changing".into(),
            Outcome::Pending { state, .. } => {
                order.is_pending = true;
                state
            }
        };
        if Instant::now() >= deadline {
            return Err(authority.about(&Problem::new(
                format!("gave up waiting for {awaited}"),
                "have requests approved and signed at once",
            )));
        }
        tokio::time::sleep(PAUSE).await;
    }
}
