//! Bringing every store to the chosen set.

use std::ops::ControlFlow::{Break, Continue};

use super::source::Target;
use super::{Action, Decision, Pass};
use crate::facts::{Offer, Publication, StoreState};
use crate::pki::{CertSet, Fingerprint, fingerprints};
use crate::reason::Reason;
use crate::record::{Part, Verdict};
use crate::time::{SignedDuration, Timestamp, TimestampExt};

/// How long a reload is given to read the files before they are swapped again.
const RELOAD_IN_FLIGHT: SignedDuration = SignedDuration::from_millis(500);

impl Pass<'_> {
    /// Returns whether every store holds the target.
    pub(super) fn publish(&mut self, target: &Target, offer: Option<&Offer>) -> Decision<bool> {
        let Target { set, reason } = target;
        let digest = set.digest();
        let mut contents: Vec<Fingerprint> = Vec::new();
        for (store, held) in self.facts.stores.iter().enumerate() {
            let part = Part::Store(store);
            let held = match held {
                Ok(held) => held,
                Err(problem) => {
                    self.stand(part, problem.clone());
                    continue;
                }
            };
            let ca_version = offer.map_or(held.ca_version.as_ref(), Offer::ca_version);
            let same_ca = held
                .ca_version
                .as_ref()
                .map(|ca_version| ca_version.lineage)
                == ca_version.map(|ca_version| ca_version.lineage);
            let holds_set = holds(held, set);
            let is_right = holds_set && held.damage.is_none() && same_ca;
            let is_fought_over = self.is_fought_over(part, is_right);
            if is_right {
                // A store that refused the next leaf is not well just because it still holds the last.
                let has_refused = self.needs_leaf
                    && self
                        .record
                        .fault(part)
                        .is_some_and(|fault| fault.retry_at.is_some());
                if !has_refused && !is_fought_over {
                    self.record.clear(part);
                }
                contents.push(Fingerprint::of_parts(
                    std::iter::once(digest).chain(held.rendering),
                ));
            } else if !is_fought_over && self.may_try(part) && self.may_swap() {
                let is_news = !self.record.has_stored(set);
                let reason = held
                    .damage
                    .clone()
                    .filter(|_| holds_set || !is_news)
                    .map_or_else(|| reason.clone(), Reason::Repair);
                let publication = Publication {
                    set: set.clone(),
                    ca_version: ca_version.cloned(),
                    spares: self.spares_for(set),
                };
                return Break((Action::Publish { store, publication }, reason));
            }
        }
        let complete = contents.len() == self.facts.stores.len();
        if self.facts.stores.is_empty() {
            contents.push(digest);
        }
        if !contents.is_empty() {
            if !self.passes_trial(self.id_of(&set.pair), reason)? {
                return Continue(false);
            }
            let is_same_set = self.record.has_stored(set);
            self.note_stored(set, offer);
            self.open_delivery(
                contents,
                if is_same_set {
                    Reason::Changed("store".into())
                } else {
                    reason.clone()
                },
            );
        }
        if complete {
            let warnings = self.stores().filter_map(|held| held.warning.clone());
            self.record.store_warnings = warnings.collect();
        }
        Continue(complete)
    }

    /// A leaf that no store will take is not worth issuing.
    pub(super) fn some_store_is_writable(&mut self) -> bool {
        let mut writable = false;
        for (store, held) in self.facts.stores.iter().enumerate() {
            match held {
                Ok(_) => writable |= self.may_try(Part::Store(store)),
                Err(problem) => self.stand(Part::Store(store), problem.clone()),
            }
        }
        writable
    }

    /// A swap in the middle of a reload would hand the server a certificate and key that differ.
    pub(super) fn may_swap(&mut self) -> bool {
        let last_reload = self.record.last_reload();
        let seen_since = |reload: &Timestamp| {
            self.record.serving.as_ref().is_some_and(|serving| {
                serving.verdict == Verdict::Verified && serving.since >= *reload
            })
        };
        match last_reload
            .filter(|reload| !seen_since(reload))
            .map(|reload| reload.plus(RELOAD_IN_FLIGHT))
        {
            Some(until) if until > self.now => {
                self.stay_until(until, Reason::Settling);
                false
            }
            _ => true,
        }
    }
}

fn holds(held: &StoreState, set: &CertSet) -> bool {
    held.pair
        .as_ref()
        .is_some_and(|pair| pair.chain() == set.pair.chain())
        && held.bundle.as_deref().map(fingerprints) == Some(fingerprints(&set.bundle))
}
