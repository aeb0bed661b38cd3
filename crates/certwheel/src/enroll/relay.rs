//! Issuing for a caller who made its own key: a pod, a host, a device or a CertificateSigningRequest.

use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::order::Checked;
use certwheel_core::record::Record;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};

use crate::engine::{Issuer, Order, Outcome, Platform, RootHolder, issue, out_of_turn};

/// Less than a sidecar waits for its answer.
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);
const PAUSE: SignedDuration = SignedDuration::from_millis(200);

pub enum Relayed {
    /// With the offer that it was issued under.
    Issued(Checked, Box<Offer>),
    /// For good.
    Refused(Problem),
    /// It may pass.
    Failed(Problem),
    /// The order stands, and waits for this.
    Pending(String),
}

/// Stays for a few seconds while the order is pending. The caller cancels it once it is done with it.
pub async fn relay(
    issuer: &dyn Issuer,
    mut order: Order<'_>,
    mut holder: Option<&mut dyn RootHolder>,
    platform: &dyn Platform,
) -> Result<Relayed, Problem> {
    let deadline: Timestamp = platform.now().plus(PATIENCE);
    let nobody = Record::default();
    loop {
        order.now = platform.now();
        let offer: Offer = issuer.describe(&nobody, order.now).await?;
        if matches!(offer, Offer::Issuer(_)) && !order.csr.is_within(order.request) {
            return Ok(Relayed::Refused(Problem::new(
                "the request holds more than an outside issuer may be shown",
                "leave out every extension but the names, and all of the subject but a common name",
            )));
        }
        let holder = holder.as_mut().map(|it| &mut **it as &mut dyn RootHolder);
        let if_late: Relayed = match issue(issuer, &offer, order, holder, platform).await? {
            Outcome::Issued(leaf) => return Ok(Relayed::Issued(leaf, Box::new(offer))),
            Outcome::Refused(problem) => return Ok(Relayed::Refused(problem)),
            Outcome::Failed(problem) => return Ok(Relayed::Failed(problem)),
            Outcome::OutOfTurn if issuer.confirm(&nobody, order.now).await? == offer => {
                return Ok(Relayed::Failed(out_of_turn()));
            }
            Outcome::OutOfTurn | Outcome::Conflict => {
                Relayed::Failed(gave_up("the CA to stop changing"))
            }
            Outcome::Pending { state, .. } => {
                order.is_pending = true;
                Relayed::Pending(state)
            }
        };
        if platform.now() >= deadline {
            return Ok(if_late);
        }
        platform.sleep(PAUSE).await;
    }
}

/// For a caller who cannot come back for a pending order.
pub fn gave_up(awaited: &str) -> Problem {
    Problem::new(
        format!("gave up waiting for {awaited}"),
        "have requests approved and signed at once",
    )
}
