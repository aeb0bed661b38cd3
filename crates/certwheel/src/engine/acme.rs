//! The parts of a pass that only an ACME CA's leaves need.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::pki::{Cert, Pair, Request, fingerprints, validate};
use certwheel_core::reason::Reason;
use certwheel_core::record::{Issued, Suggestion};
use certwheel_core::time::Timestamp;

use super::pass::{Halt, Pass};
use super::source::Issuer;
use crate::net;

impl Pass<'_> {
    /// Leaves are rationed. So a fit one that another client left, or whose record is lost, counts
    /// as ordered here.
    pub(super) fn adopt_stored_leaf(&mut self) {
        let (Some(Offer::Issuer(issuing)), Some(request)) =
            (&self.offer, &self.certificate.spec.request)
        else {
            return;
        };
        if !issuing.is_acme || self.record.issued.is_some() || self.record.withheld.is_some() {
            return;
        }
        let now: Timestamp = self.platform.now();
        let pairs = self.stores().filter_map(|held| held.pair.as_ref());
        let fit = pairs.filter(|pair| is_fit(pair, issuing, request, now));
        let Some(leaf) = fit.map(Pair::leaf).max_by_key(|leaf| leaf.not_after()) else {
            return;
        };
        self.record.issued = Some(Issued {
            leaf: leaf.fingerprint(),
            at: leaf.not_before(),
            lifetime_asked: None,
            answers: self.record.renewals_done,
            reason: Reason::Bootstrap,
            order: Some(issuing.order(request)),
            roots: fingerprints(&issuing.roots),
            pin: None,
        });
    }

    pub(super) async fn ask_renewal_info(&mut self, leaf: &Cert) -> Result<(), Halt> {
        let issuer: &Arc<dyn Issuer> = self
            .certificate
            .source
            .require_issuer()
            .map_err(Halt::State)?;
        let answer: Result<Suggestion, Problem> =
            self.wait_for_source(issuer.suggest_renewal(leaf)).await?;
        self.record
            .note_suggestion(leaf.fingerprint(), answer, self.platform.now());
        let distrust: Option<Problem> = self.distrust_of(leaf);
        if let Some(info) = &mut self.record.renewal_info {
            info.distrust = distrust;
        }
        Ok(())
    }

    /// For a public leaf that no handshake checks.
    fn distrust_of(&self, leaf: &Cert) -> Option<Problem> {
        let mut pairs = self.stores().filter_map(|held| held.pair.as_ref());
        let pair: &Pair = pairs.find(|pair| pair.leaf() == leaf)?;
        let is_public: bool = self.record.stored.as_ref()?.bundle.is_empty();
        let is_unchecked: bool = is_public && self.certificate.verify.is_empty();
        (is_unchecked && !net::is_trusted(pair.chain(), self.platform.now())).then(|| {
            Problem::new(
                "this system does not trust its chain, so clients are likely to refuse it",
                "check that `directory` is no staging CA's. If clients do have its root, give that as `roots`",
            )
        })
    }

    pub(super) async fn revoke(&mut self, leaf: &Cert) -> Result<(), Halt> {
        let revoking = async { self.certificate.source.require_issuer()?.revoke(leaf).await };
        let outcome: Result<(), Problem> = self.wait_for_source(revoking).await?;
        self.record
            .note_revocation(leaf.fingerprint(), outcome, self.platform.now());
        Ok(())
    }
}

/// Whether it is what would be ordered, and clients with the source's roots take it.
fn is_fit(pair: &Pair, issuing: &Issuing, request: &Request, now: Timestamp) -> bool {
    let leaf: &Cert = pair.leaf();
    let is_as_asked: bool = request.missing_name(leaf).is_none()
        && request.names.len() == leaf.names().len()
        && request.key_type.name() == leaf.key_kind();
    let mut roots: Vec<Cert> = issuing.roots.clone();
    match &issuing.staging {
        Some(staging) => roots.retain(|root| root.fingerprint() == staging.root),
        None if roots.is_empty() && is_as_asked => roots = net::system_roots().to_vec(),
        None => {}
    }
    is_as_asked && validate(pair.chain(), &roots, now).is_ok()
}
