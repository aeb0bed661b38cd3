//! Going back to the last pair that worked, for an operator or after a failed preflight.

use std::ops::ControlFlow::Continue;

use super::source::{Target, rechain};
use super::{Decision, Pass};
use crate::facts::{Offer, Preflight, StoreState};
use crate::pki::{Cert, CertSet, Fingerprint, Name, Pair};
use crate::reason::Reason;
use crate::record::{Fallback, PairId, Part, Stored, Verdict, Withheld};
use crate::time::{SignedDuration, Timestamp, TimestampExt};

impl<'a> Pass<'a> {
    /// Begins and ends it, and says whether a leaf is withheld now.
    pub(super) fn is_withholding(
        &mut self,
        offer: Option<&Offer>,
        bundle: &[Cert],
    ) -> Decision<bool> {
        self.answer_rollback();
        self.end_rollback_with_window();
        let Some(withheld) = self.record.withheld.clone() else {
            return Continue(false);
        };
        // A store that cannot be read just now may well have the pair.
        let is_unsure: bool = self.facts.stores.iter().any(Result::is_err);
        let is_trusted =
            |root: Fingerprint| offer.is_none() || bundle.iter().any(|it| it.fingerprint() == root);
        let is_usable: bool = (is_unsure || self.can_go_back_to(&withheld.instead))
            && withheld.instead.root.is_none_or(is_trusted);
        let (supplied, can_be_asked): (Option<PairId>, bool) = match offer {
            Some(Offer::Supplied { set, renewable }) if self.facts.issuer.is_none() => {
                (Some(PairId::of(&set.pair)), *renewable)
            }
            _ => (None, false),
        };
        let has_newer: bool = supplied.is_some_and(|pair| !pair.is(withheld.pair));
        if is_usable && !has_newer && !self.is_over(&withheld) {
            self.wake(withheld.until, Reason::Due);
            return Continue(true);
        }
        // It would only give the withheld leaf again, so it is asked for a newer one first.
        let is_unanswered: bool = !self.facts.asked || self.record.fault(Part::Issuance).is_some();
        let wants_newer: bool =
            withheld.is_asked || self.record.renewals_asked != withheld.renewals_asked;
        if is_usable && !has_newer && wants_newer && can_be_asked && is_unanswered {
            self.renew(Some(Reason::Requested), self.find(withheld.instead.pair))?;
            return Continue(true);
        }
        // Only a new leaf shows that the application has loaded the roots that came meanwhile.
        if withheld.is_asked && self.spec.request.is_some() {
            let asked: u64 = self.record.renewals_asked;
            self.record.renewals_asked = asked.max(withheld.renewals_asked + 1);
        }
        // The fault was that pair's, so its long pause ends too.
        if has_newer {
            let mut faults = self.record.faults.iter_mut();
            if let Some(fault) = faults.find(|fault| fault.part == Part::Preflight) {
                fault.retry_at = Some(self.now);
            }
        }
        self.record.withheld = None;
        Continue(false)
    }

    /// An ACME CA may revoke the earlier leaf during a rollback.
    fn end_rollback_with_window(&mut self) {
        let asked = self.record.withheld.as_ref().filter(|it| it.is_asked);
        let end: Option<Timestamp> =
            asked.and_then(|it| self.record.end_of_window(it.instead.pair.leaf));
        if let Some((withheld, end)) = self.record.withheld.as_mut().zip(end) {
            withheld.until = withheld.until.min(end);
        }
    }

    fn is_over(&self, withheld: &Withheld) -> bool {
        let is_mended: bool = self.facts.preflight == Preflight::Passed || !self.spec.has_preflight;
        self.now >= withheld.until
            || self.record.renewals_asked != withheld.renewals_asked
            || self.request_digest() != withheld.request
            || (is_mended && !withheld.is_asked)
    }

    /// The earlier pair, with the roots that any other pair would get now.
    pub(super) fn choose_fallback(&self, offer: Option<&Offer>, bundle: &[Cert]) -> Option<Target> {
        let withheld: &Withheld = self.record.withheld.as_ref()?;
        let (pair, store) = self.find(withheld.instead.pair)?;
        let set = CertSet {
            pair: match offer {
                Some(Offer::Signer(signing)) => rechain(pair, signing),
                _ => pair.clone(),
            },
            bundle: match offer {
                Some(_) => self.spread_part(bundle, Some((pair, store))),
                None => store.bundle.clone()?,
            },
        };
        let why: &str = if withheld.is_asked {
            "a rollback was asked for"
        } else {
            "the preflight fails, so the last good certificate is back"
        };
        let reason = Reason::Repair(why.into());
        let is_valid: bool = set.window().contains(self.now);
        is_valid.then_some(Target { set, reason })
    }

    /// The recorded pair, where a kill left another on trial that the source no longer vouches for.
    pub(super) fn undo_trial(&self) -> Option<Target> {
        let recorded: Fallback = Fallback::of(self.record.stored.as_ref()?);
        if !self.spec.has_preflight || !self.can_go_back_to(&recorded) {
            return None;
        }
        let (pair, store) = self.find(recorded.pair)?;
        let why: &str = "a check was cut short, so the last good certificate is back";
        Some(Target {
            set: CertSet {
                pair: pair.clone(),
                bundle: store.bundle.clone()?,
            },
            reason: Reason::Repair(why.into()),
        })
    }

    fn answer_rollback(&mut self) {
        if self.facts.stores.iter().any(Result::is_err) {
            return;
        }
        let recorded: Option<Fingerprint> = self.record.rollback_asked.take();
        let Some(pair) = self.record.stored.as_ref().map(Stored::pair) else {
            return;
        };
        let leaf: Fingerprint = pair.leaf;
        let is_annotated: bool = self.stores().any(|it| it.rollback_request == Some(leaf));
        if (recorded == Some(leaf) || is_annotated)
            && let Ok(fallback) = self.record.rollback_target(self.now)
            && self.can_go_back_to(&fallback)
        {
            self.record.issued = None;
            self.withhold(pair, fallback, true);
        }
    }

    pub(super) fn withhold(&mut self, pair: PairId, instead: Fallback, is_asked: bool) {
        // A rollback leaves a tenth of the time to get a new leaf. A preflight has its own pauses.
        let left: SignedDuration = instead.not_after.duration_since(self.now);
        let until: Timestamp = if is_asked {
            instead.not_after.plus(-left / 10)
        } else {
            instead.not_after
        };
        if let Some(root) = instead.root {
            self.record.hold_root(root, instead.not_after);
        }
        self.record.withheld = Some(Box::new(Withheld {
            pair,
            instead,
            is_asked,
            until,
            renewals_asked: self.record.renewals_asked,
            request: self.request_digest(),
            lost_name: self.name_lost_with(&instead).filter(|_| is_asked),
        }));
    }

    fn name_lost_with(&self, fallback: &Fallback) -> Option<String> {
        let kept: Vec<Name> = self.find(fallback.pair)?.0.leaf().names();
        let is_kept =
            |name: &Name| kept.contains(name) || kept.iter().any(|it| it.covers(&name.to_string()));
        let granted: &[String] = &self.record.stored.as_ref()?.names;
        let asked = self.spec.request.as_ref()?.names.iter();
        let mut lost = asked.filter(|name| !is_kept(name)).map(Name::to_string);
        lost.find(|name| granted.contains(name))
    }

    pub(super) fn can_go_back_to(&self, fallback: &Fallback) -> bool {
        let is_valid = |(pair, _): (&Pair, &StoreState)| pair.window(&[]).not_before <= self.now;
        self.record.check_fallback(fallback, self.now).is_ok()
            && self.find(fallback.pair).is_some_and(is_valid)
    }

    /// What goes into a store beside `set`. Only pairs that the record names are ever kept or used.
    pub(super) fn spares_for(&mut self, set: &CertSet) -> Vec<Pair> {
        let own: PairId = self.id_of(&set.pair);
        if self.record.stored.is_none() && self.record.withheld.is_none() {
            self.record.fallback = self.record.fallback.or_else(|| self.found_in_use(set));
        }
        let mut wanted: Vec<PairId> = self.record.fallback.iter().map(|it| it.pair).collect();
        if let Some(stored) = self.record.stored.as_ref().filter(|it| !it.pair().is(own)) {
            if stored.has_worked {
                wanted.clear();
            }
            wanted.push(stored.pair());
        }
        match &self.record.withheld {
            Some(withheld) if withheld.is_asked => wanted.clear(),
            Some(withheld) => wanted.push(withheld.pair),
            None => {}
        }
        wanted.dedup();
        let others = wanted.into_iter().filter(|other| !other.is(own));
        others
            .filter_map(|other| Some(self.find(other)?.0.clone()))
            .filter(|pair| self.now < pair.leaf().not_after())
            .collect()
    }

    /// A running server most likely has what its store holds when that is taken over.
    fn found_in_use(&self, set: &CertSet) -> Option<Fallback> {
        let mut pairs = self.stores().filter_map(|held| held.pair.as_ref());
        let pair: &Pair = pairs.find(|pair| pair.leaf() != set.pair.leaf())?;
        Some(Fallback {
            pair: self.id_of(pair),
            root: pair.root(&set.bundle).map(Cert::fingerprint),
            not_after: pair.window(&set.bundle).not_after,
            is_found: true,
        })
    }

    /// An issuer's leaf gets the chain of the day, so only the leaf counts.
    pub(super) fn id_of(&self, pair: &Pair) -> PairId {
        match self.spec.request {
            Some(_) => PairId {
                leaf: pair.leaf().fingerprint(),
                chain: None,
            },
            None => PairId::of(pair),
        }
    }

    /// Once every store holds the recorded leaf.
    pub(super) fn note_what_works(&mut self) {
        let is_in_use: bool = if !self.record.has_targets() {
            self.record.reloads_done()
        } else {
            self.record.verdict() == Some(Verdict::Verified)
        };
        let works: bool = is_in_use && self.record.fault(Part::Preflight).is_none();
        if let Some(stored) = &mut self.record.stored {
            stored.has_worked |= works;
        }
    }

    fn find(&self, id: PairId) -> Option<(&'a Pair, &'a StoreState)> {
        self.stores().find_map(|store| {
            let mut pairs = store.pair.iter().chain(&store.spares);
            let pair: &Pair = pairs.find(|pair| PairId::of(pair).is(id))?;
            Some((pair, store))
        })
    }

    fn request_digest(&self) -> Option<Fingerprint> {
        self.spec.request.as_ref().map(|request| request.digest(""))
    }
}
