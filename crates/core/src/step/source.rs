//! Which set should be in the stores.

use std::ops::ControlFlow::Continue;

use super::{Decision, Pass};
use crate::Problem;
use crate::facts::{Offer, Signing, StoreState};
use crate::pki::{Cert, CertSet, Fingerprint, Pair};
use crate::reason::Reason;
use crate::record::Part;
use crate::spec::Advice;
use crate::time::Timestamp;

/// The set that the stores should hold, and why if they do not.
pub(super) struct Target {
    pub set: CertSet,
    pub reason: Reason,
}

impl<'a> Pass<'a> {
    pub(super) fn choose_set(
        &mut self,
        offer: Option<&'a Offer>,
        bundle: &[Cert],
    ) -> Decision<Option<Target>> {
        let held = self.best_held(offer);
        match offer {
            Some(Offer::Signer(signing)) => self.choose_signed(signing, held, bundle),
            Some(Offer::Supplied { set, renewable }) => {
                self.choose_supplied(set, *renewable, held, bundle)
            }
            Some(Offer::OnRequest | Offer::Issuer(_)) => {
                let need = match held {
                    Some((pair, store)) => {
                        self.why_renew(pair, store.bundle.as_deref().unwrap_or_default(), None)
                    }
                    None => Some(self.why_missing()),
                };
                self.renew(need, held)?;
                Continue(self.keep_as_stored(held))
            }
            Some(Offer::NoAuthority) | None => {
                Continue(self.keep_as_stored(held).or_else(|| self.undo_trial()))
            }
        }
    }

    fn choose_signed(
        &mut self,
        signing: &Signing,
        held: Option<(&Pair, &StoreState)>,
        bundle: &[Cert],
    ) -> Decision<Option<Target>> {
        let spread = self.spread_part(bundle, held);
        if let Some(fresh) = &self.facts.fresh
            && self.is_unstored(fresh)
            && let Some(issued) = &self.record.issued
            && fresh.leaf().is_issued_by(&signing.issuer)
        {
            let set = CertSet {
                pair: fresh.with_issuers(&signing.chain),
                bundle: spread,
            };
            return Continue(Some(Target {
                set,
                reason: issued.reason.clone(),
            }));
        }
        let wants_witness: bool = self.wants_witness(&spread, held);
        let need = match held {
            None => Some(self.why_missing()),
            Some((pair, _)) => self
                .why_renew(pair, bundle, Some(signing))
                .or(wants_witness.then_some(Reason::Witness)),
        };
        if signing.not_after <= self.now || self.now < signing.issuer.not_before() {
            self.stand(Part::Issuance, ca_out_of_date(signing));
        } else if need.is_none() || self.root_is_ready(&signing.root, self.has_gates()) {
            self.renew(need, held)?;
        }
        if wants_witness && self.is_witness_worth_waiting_for() {
            return Continue(self.keep_as_stored(held));
        }
        self.wake_when_an_issuer_ends(&signing.chain);
        Continue(held.and_then(|(pair, _)| {
            self.keep(CertSet {
                pair: rechain(pair, signing),
                bundle: spread,
            })
        }))
    }

    fn is_unstored(&self, fresh: &Pair) -> bool {
        self.stores().all(|store| {
            store
                .pair
                .as_ref()
                .is_none_or(|pair| pair.leaf() != fresh.leaf())
        })
    }

    fn wake_when_an_issuer_ends(&mut self, chain: &[Cert]) {
        let ends = chain.iter().map(Cert::not_after);
        if let Some(end) = ends.filter(|end| *end > self.now).min() {
            self.wake(end, Reason::Bundle);
        }
    }

    fn choose_supplied(
        &mut self,
        set: &CertSet,
        renewable: bool,
        held: Option<(&Pair, &StoreState)>,
        bundle: &[Cert],
    ) -> Decision<Option<Target>> {
        let leaf = set.pair.leaf().fingerprint();
        let is_stored = self.record.stored_leaf() == Some(leaf);
        let mut bundle = self.spread_part(bundle, held);
        // A pass was cut short after it stored this leaf, which must not pass for a later root's witness.
        if let Some((pair, store)) = held
            && !is_stored
            && pair.leaf().fingerprint() == leaf
            && self.wants_witness(&bundle, held)
        {
            bundle = store.bundle.clone().unwrap_or(bundle);
        }
        if !renewable {
            self.record.renewals_done = self.record.renewals_asked;
            self.renew(None, held)?;
        } else if is_stored {
            let wants_witness: bool = self.wants_witness(&bundle, held);
            let need = self.why_renew(&set.pair, &set.bundle, None);
            self.renew(need.or(wants_witness.then_some(Reason::Witness)), held)?;
            if wants_witness && self.is_witness_worth_waiting_for() {
                return Continue(self.keep_as_stored(held));
            }
        }
        if set.root().is_none() && !self.facts.trust.is_empty() && !self.needs_leaf {
            let problem = Problem::new(
                "the source gives no root to put in the trust targets",
                self.spec.about.advice(Advice::GiveRoot),
            );
            self.stand(Part::Issuance, problem);
        }
        if set
            .root()
            .is_some_and(|root| !self.root_is_ready(root, self.has_gates()))
        {
            return Continue(held.and_then(|(pair, _)| {
                self.keep(CertSet {
                    pair: pair.clone(),
                    bundle,
                })
            }));
        }
        let reason: Reason = self.why_store(leaf);
        // With no store the application reads the supplier's own files, and so its bundle.
        let bundle = if self.facts.stores.is_empty() {
            set.bundle.clone()
        } else {
            bundle
        };
        Continue(Some(Target {
            set: CertSet {
                pair: set.pair.clone(),
                bundle,
            },
            reason,
        }))
    }

    /// The stored pair to go on with. One that someone else put there is never delivered.
    fn best_held(&self, offer: Option<&Offer>) -> Option<(&'a Pair, &'a StoreState)> {
        let rank = |pair: &Pair| {
            let leaf = pair.leaf().fingerprint();
            match offer {
                _ if self.record.issued_leaf() == Some(leaf) => Some(3),
                _ if self.record.stored_leaf() == Some(leaf) => Some(2),
                Some(Offer::Signer(signing)) => pair.root(&signing.bundle).map(|_| 1),
                Some(Offer::OnRequest) => self.record.stored.is_none().then_some(1),
                _ => None,
            }
        };
        self.stores()
            .flat_map(|store| {
                let pairs = store.pairs_to_deliver(&self.record);
                pairs.filter_map(move |pair| {
                    Some(((rank(pair)?, pair.leaf().not_before()), pair, store))
                })
            })
            .max_by_key(|(rank, ..)| *rank)
            .map(|(_, pair, store)| (pair, store))
    }

    fn keep_as_stored(&self, held: Option<(&Pair, &StoreState)>) -> Option<Target> {
        let (pair, store) = held?;
        self.keep(CertSet {
            pair: pair.clone(),
            bundle: store.bundle.clone()?,
        })
    }

    fn keep(&self, set: CertSet) -> Option<Target> {
        let reason: Reason = self.why_store(set.pair.leaf().fingerprint());
        set.window()
            .contains(self.now)
            .then_some(Target { set, reason })
    }

    fn why_store(&self, leaf: Fingerprint) -> Reason {
        match (&self.record.stored, &self.record.issued) {
            (Some(stored), _) if stored.leaf == leaf => Reason::Bundle,
            (_, Some(issued)) if issued.leaf == leaf => issued.reason.clone(),
            (Some(_), _) => Reason::Supplied,
            (None, _) => Reason::Bootstrap,
        }
    }
}

/// The pair with the signer's present chain, if that signer issued it.
pub(super) fn rechain(pair: &Pair, signing: &Signing) -> Pair {
    if pair.leaf().is_issued_by(&signing.issuer) {
        pair.with_issuers(&signing.chain)
    } else {
        pair.clone()
    }
}

fn ca_out_of_date(signing: &Signing) -> Problem {
    let title: String = signing.issuer.title();
    let from: Timestamp = signing.issuer.not_before();
    let to: Timestamp = signing.not_after;
    let fix: &str = match signing.lineage {
        Some(_) => {
            "correct the clock. If it is right now, run `certwheel ca rotate --force` \
             until the CA is Steady under a new root; clients then need the new ca.crt"
        }
        None => "correct this machine's clock, or replace the CA",
    };
    let cause: String = format!("the CA {title} is valid only from {from} to {to}");
    Problem::new(cause, fix)
}
