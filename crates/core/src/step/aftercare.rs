//! What an ACME CA is asked once a leaf is stored: when to renew it, and to revoke the one before.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Decision, Pass};
use crate::facts::StoreState;
use crate::pki::{Cert, Fingerprint, Pair};
use crate::reason::Reason;
use crate::record::{Part, Verdict};
use crate::schedule::{Renewal, last_tenth};
use crate::time::{DAY, Timestamp, TimestampExt};

impl Pass<'_> {
    pub(super) fn ask_for_renewal_info(&mut self, leaf: &Cert) -> Decision {
        if !self.facts.is_acme() {
            self.record.renewal_info = None;
            return Continue(());
        }
        let known = self.record.renewal_info_of(leaf.fingerprint());
        // A time that is further off dates from before the clock was set back.
        let is_ahead = |at: &Timestamp| self.now < *at && *at <= self.now.plus(DAY);
        match known.map(|info| info.ask_at).filter(is_ahead) {
            Some(at) => self.wake(at, Reason::Recheck),
            None => return Break((Action::AskRenewalInfo(leaf.clone()), Reason::Recheck)),
        }
        Continue(())
    }

    /// `own` is the point by the spec. The CA's replaces the default, and can only hasten any other.
    pub(super) fn as_the_ca_suggests(
        &self,
        leaf: Fingerprint,
        own: Timestamp,
        (issued_at, not_after): (Timestamp, Timestamp),
    ) -> Timestamp {
        match self.record.renewal_info_of(leaf).and_then(|it| it.renew_at) {
            None => own,
            Some(point) if self.spec.renewal == Renewal::default() => {
                point.min(last_tenth(issued_at, not_after))
            }
            Some(point) => point.min(own),
        }
    }

    /// An annotation also asks for the renewal that must come first.
    pub(super) fn take_revocation_requests(&mut self) {
        if self.facts.stores.iter().any(Result::is_err) {
            return;
        }
        let stored: Option<Fingerprint> = self.record.stored_leaf();
        let mut annotated = self.stores().filter_map(|held| held.revocation_request);
        let annotated: Option<Fingerprint> = annotated
            .find(|leaf| Some(*leaf) == stored)
            .filter(|_| self.record.check_revocable().is_ok());
        let recorded: Option<Fingerprint> = self.record.revocations.asked.take();
        let Some(asked) = recorded.or(annotated) else {
            return;
        };
        let found = self.stores().find_map(|held| leaf_in(held, asked));
        let Some(leaf) = found.filter(|_| !self.record.revocations.awaits(asked)) else {
            return;
        };
        self.record.revocations.waiting.insert(0, leaf.clone());
        self.record.clear(Part::Revocation);
        if recorded.is_none() {
            self.record.renewals_asked += 1;
        }
    }

    /// Only while every target is seen with the leaf `in_use`.
    pub(super) fn revoke(&mut self, in_use: &Cert) -> Decision {
        let now: Timestamp = self.now;
        let waiting: &mut Vec<Cert> = &mut self.record.revocations.waiting;
        waiting.retain(|leaf| now < leaf.not_after());
        let Some(old) = waiting.iter().find(|leaf| *leaf != in_use).cloned() else {
            self.record.clear(Part::Revocation);
            return Continue(());
        };
        let is_replaced: bool = self.record.verdict() == Some(Verdict::Verified)
            && self.record.withheld.is_none()
            && !self.record.is_reload_due();
        if !is_replaced || !self.may_try(Part::Revocation) {
            return Continue(());
        }
        // No rollback may lead to a revoked leaf.
        self.record
            .fallback
            .take_if(|it| it.pair.leaf == old.fingerprint());
        Break((Action::Revoke(old), Reason::Requested))
    }
}

fn leaf_in(held: &StoreState, wanted: Fingerprint) -> Option<&Cert> {
    let mut leaves = held.pair.iter().chain(&held.spares).map(Pair::leaf);
    leaves.find(|leaf| leaf.fingerprint() == wanted)
}
