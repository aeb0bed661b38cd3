//! Why a new leaf is needed, and whether it may be asked for now.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Decision, Pass};
use crate::Problem;
use crate::facts::{Offer, Signing, StoreState};
use crate::pki::{Cert, Fingerprint, Pair};
use crate::reason::Reason;
use crate::record::{Part, Stored};
use crate::schedule::last_tenth;
use crate::time::{MINUTE, SECOND, Timestamp, TimestampExt};

/// More unscheduled issuances in a minute mean that something undoes each one.
const MAX_BURST: u32 = 60;

impl Pass<'_> {
    pub(super) fn why_missing(&self) -> Reason {
        match self.stores().find_map(|held| held.damage.clone()) {
            _ if self.record.stored.is_none() => Reason::Bootstrap,
            Some(damage) => Reason::Repair(damage),
            None => Reason::Repair("the stored certificate is gone or was replaced".into()),
        }
    }

    pub(super) fn why_renew(
        &mut self,
        pair: &Pair,
        roots: &[Cert],
        signing: Option<&Signing>,
    ) -> Option<Reason> {
        let leaf: &Cert = pair.leaf();
        let window = pair.window(roots);
        let (issued_at, lifetime_asked) = self.origin(leaf);
        let request = self.spec.request.as_ref().filter(|_| signing.is_some());
        let answered = self
            .record
            .issuance_of(leaf)
            .map_or(0, |issued| issued.answers);
        if self.now >= window.not_after {
            return Some(Reason::Expired);
        } else if self.now < window.not_before {
            return Some(Reason::NotYetValid);
        } else if self.record.renewals_asked > self.record.renewals_done.max(answered)
            || self.stores().any(|held| held.wants_renewal)
        {
            return Some(Reason::Requested);
        } else if signing.is_some_and(|signing| !leaf.is_issued_by(&signing.issuer)) {
            return Some(Reason::NewSigner);
        } else if let Some(reason) = self.why_order_again(pair) {
            return Some(reason);
        } else if let Some(setting) = request.and_then(|request| request.unmet_by(leaf)) {
            return Some(Reason::Changed(setting.into()));
        } else if request
            .zip(lifetime_asked)
            .is_some_and(|(request, asked)| request.lifetime != asked)
        {
            return Some(Reason::Changed("lifetime".into()));
        }
        match self.renewal_point(leaf, issued_at, window.not_after, signing) {
            Some(due) if due <= self.now => return Some(Reason::Due),
            due => self.wake(due.unwrap_or(window.not_after), Reason::Due),
        }
        None
    }

    /// Goes by what was asked, where that is known: asking again for what an issuer left out would be a loop.
    fn why_order_again(&self, pair: &Pair) -> Option<Reason> {
        let issuer = self.facts.issuer.as_ref()?;
        let request = self.spec.request.as_ref()?;
        let leaf: &Cert = pair.leaf();
        let has_other_subject = || {
            !request.subject.is_empty() && request.subject.to_string() != leaf.subject().to_string()
        };
        let is_behind = || {
            let root: Option<Fingerprint> = pair.root(&issuer.roots).map(Cert::fingerprint);
            issuer
                .staging
                .iter()
                .any(|staging| Some(staging.root) != root)
        };
        let has_changed = match self.record.issuance_of(leaf) {
            Some(issued) => issued.order != Some(issuer.order(request)),
            // The engine has noted it as issued if it is fit to be taken over.
            None if issuer.is_acme => true,
            None => is_behind() || request.missing_name(leaf).is_some() || has_other_subject(),
        };
        if !issuer.roots.is_empty() && pair.root(&issuer.roots).is_none() {
            return Some(Reason::NewSigner);
        }
        has_changed.then(|| {
            if is_behind() {
                Reason::NewSigner
            } else {
                Reason::Reordered
            }
        })
    }

    /// `None` where the leaf already ends with its signer: renewing at two thirds of what is left,
    /// again and again, would be a storm that gains nothing.
    pub(super) fn renewal_point(
        &self,
        leaf: &Cert,
        issued_at: Timestamp,
        not_after: Timestamp,
        signing: Option<&Signing>,
    ) -> Option<Timestamp> {
        if self.is_held_back() {
            return Some(last_tenth(issued_at, not_after));
        }
        let ends_with_signer = signing.is_some_and(|signing| signing.not_after <= not_after);
        (!ends_with_signer).then(|| {
            let leaf: Fingerprint = leaf.fingerprint();
            let own: Timestamp = self.spec.renewal.due(leaf, issued_at, not_after);
            self.as_the_ca_suggests(leaf, own, (issued_at, not_after))
                .max(issued_at.plus(SECOND / 2))
        })
    }

    /// Asks for a new leaf if there is a `need` and nothing stands in the way.
    pub(super) fn renew(
        &mut self,
        need: Option<Reason>,
        held: Option<(&Pair, &StoreState)>,
    ) -> Decision {
        let need: Option<Reason> = need.filter(|_| !self.is_held_back() || self.is_urgent(held));
        self.needs_leaf = need.is_some();
        let Some(reason) = need else {
            if self.record.pending.is_some() {
                return Break((Action::Withdraw, Reason::AtRest));
            }
            self.record.clear(Part::Hook);
            if self.facts.trust.is_empty()
                || !matches!(&self.facts.offer, Ok(Offer::Supplied { set, .. }) if set.root().is_none())
            {
                self.record.clear(Part::Issuance);
            }
            return Continue(());
        };
        self.wait.busy |= self.record.pending.iter().any(|it| self.now < it.until);
        if !self.may_try(Part::Issuance) || !self.some_store_is_writable() || !self.may_swap() {
            return Continue(());
        }
        if self.facts.asked {
            self.stay_until(self.now.plus(SECOND / 10), reason);
            return Continue(());
        }
        if let Some((since, count)) = self.record.burst
            && count >= MAX_BURST
            && self.now < since.plus(MINUTE)
            && reason.is_unscheduled()
        {
            let problem = Problem::new(
                format!("it was reissued {MAX_BURST} times within a minute, and issuing is paused"),
                "find what else writes to its store",
            );
            self.stand(Part::Issuance, problem);
            return Continue(());
        }
        if self.spec.has_hooks && self.record.pending.is_none() {
            if !self.facts.hook_ran && self.may_try(Part::Hook) {
                return Break((Action::PreHook, reason));
            }
            if self.record.fault(Part::Hook).is_some() && !self.is_urgent(held) {
                self.may_try(Part::Hook);
                return Continue(());
            }
        }
        Break((Action::Issue, reason))
    }

    /// Whether the leaf is in the last tenth of its life, or gone, so that nothing may hold it up.
    fn is_urgent(&mut self, held: Option<(&Pair, &StoreState)>) -> bool {
        // After a crash, the record can be a leaf behind the store.
        let is_current = |stored: &&Stored| {
            !self.is_held_back()
                || held.is_none_or(|(pair, _)| pair.leaf().fingerprint() == stored.leaf)
        };
        let from: Timestamp = match (self.record.stored.as_ref().filter(is_current), held) {
            (Some(stored), _) => last_tenth(stored.issued_at, stored.not_after),
            (None, _) if !self.is_held_back() => return false,
            (None, Some((pair, _))) => {
                last_tenth(self.origin(pair.leaf()).0, pair.leaf().not_after())
            }
            (None, None) => return true,
        };
        if held.is_some() && self.now < from {
            self.wake(from, Reason::Due);
            return false;
        }
        true
    }
}
