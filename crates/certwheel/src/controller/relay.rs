//! Issuing for a caller who waits for the answer: a pod, or a CertificateSigningRequest.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::order::Checked;
use certwheel_core::pki::{Csr, Request};
use certwheel_core::time::Timestamp;

use super::authority::ResolvedAuthority;
use crate::engine::{Issuer, Order, RootHolder, System};
use crate::enroll::relay::{self as any, gave_up};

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
    mut holder: Option<Box<dyn RootHolder>>,
) -> Result<Relayed, Problem> {
    let authority: Arc<ResolvedAuthority> = authority.clone();
    // A task of its own, so that the order is cancelled even if the caller leaves.
    let task = tokio::spawn(async move {
        let ticket: String = authority.ticket(&csr, &request);
        let order = Order::new(&ticket, &csr, &request, Timestamp::now());
        let holder = holder.as_mut().map(|it| &mut **it as &mut dyn RootHolder);
        let relayed = any::relay(&*authority, order, holder, &System).await;
        authority.cancel(&ticket).await;
        match relayed? {
            any::Relayed::Issued(leaf, offer) => Ok(Relayed::Issued(leaf, offer)),
            any::Relayed::Refused(problem) => Ok(Relayed::Refused(problem)),
            any::Relayed::Failed(problem) => Err(authority.about(&problem)),
            any::Relayed::Pending(state) => Err(authority.about(&gave_up(&state))),
        }
    });
    task.await.map_err(Problem::internal)?
}
