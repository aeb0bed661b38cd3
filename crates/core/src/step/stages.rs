//! What the stages of its CA ask of one consumer.

use super::Pass;
use crate::Problem;
use crate::authority::Staging;
use crate::facts::StoreState;
use crate::pki::{Cert, CertSet, Pair, RootName};
use crate::record::Part;

impl Pass<'_> {
    /// Notes which CA it is under, and why that is not the one of its source.
    pub(super) fn take_seat(&mut self) {
        let staging: Option<&Staging> = self.facts.staging();
        self.record.seat = staging.and_then(|staging| staging.seat.clone());
        match staging.and_then(|staging| staging.refusal.clone()) {
            Some(problem) => self.stand(Part::Source, problem),
            None => self.record.clear(Part::Source),
        }
    }

    /// A root can come a second time, and its gate must not count on the first. This is saved before
    /// the root is dropped. The built-in CA's own roots never return, and leaked ones are watched.
    pub(super) fn disown_dropped_roots(&mut self, bundle: &[Cert]) {
        if !self.has_gates() || self.is_emergency() {
            return;
        }
        let is_plain: bool = self.facts.staging().is_none();
        let may_return =
            |root: &&Cert| !is_plain || !RootName::is_built_in(&RootName::of(root).subject);
        let stored = self.stores().flat_map(|held| held.bundle.iter().flatten());
        for root in stored
            .filter(|root| !bundle.contains(root))
            .filter(may_return)
        {
            self.record.in_effect.retain(|it| *it != root.fingerprint());
        }
    }

    pub(super) fn has_gates(&self) -> bool {
        self.has_built_in_signer() || self.facts.staging().is_some()
    }

    fn has_built_in_signer(&self) -> bool {
        self.facts
            .offer
            .as_ref()
            .is_ok_and(|offer| offer.ca_version().is_some())
    }

    pub(super) fn is_emergency(&self) -> bool {
        match self.facts.staging() {
            Some(staging) => staging.is_emergency,
            None => self.spec.about.is_trust_only && self.facts.is_in_emergency,
        }
    }

    pub(super) fn is_held_back(&self) -> bool {
        let root = || match &self.record.stored {
            Some(stored) => stored.root,
            None => self.facts.root_in_stores(),
        };
        self.facts.staging().is_some_and(|it| it.holds_back(root()))
    }

    /// Whether a new root should be stored together with a new leaf.
    pub(super) fn wants_witness(&self, roots: &[Cert], held: Option<(&Pair, &StoreState)>) -> bool {
        let stored: Option<&Vec<Cert>> = held.and_then(|(_, store)| store.bundle.as_ref());
        let lacks_root: bool =
            stored.is_some_and(|stored| roots.iter().any(|root| !stored.contains(root)));
        lacks_root && self.has_gates() && !self.is_held_back() && self.needs_handshake()
    }

    /// Someone else's CA may never sign again, which can be why it is being left. The witness is
    /// still wanted until the root is stored, or else its failure would be forgotten and repeated.
    pub(super) fn is_witness_worth_waiting_for(&self) -> bool {
        self.has_built_in_signer() || self.record.fault(Part::Issuance).is_none()
    }

    pub(super) fn early_warning(&self, set: &CertSet) -> Option<Problem> {
        let staging: &Staging = self.facts.staging().filter(|staging| staging.is_early)?;
        let root: &Cert = set
            .root()
            .filter(|root| root.fingerprint() == staging.root)?;
        Some(Problem::new(
            format!(
                "it is under {}, which not every consumer trusts yet, since the old source cannot sign",
                root.title()
            ),
            "see to each blocker that `certwheel ca status` lists",
        ))
    }
}
