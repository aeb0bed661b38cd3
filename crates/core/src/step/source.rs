//! Which pair should be in the stores, and whether a new one must be asked for.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Decision, Pass};
use crate::Problem;
use crate::authority::{self, CaVersion};
use crate::facts::{Offer, Signing, StoreState};
use crate::pki::{Cert, CertSet, Fingerprint, Pair};
use crate::reason::Reason;
use crate::record::{Part, Stored};
use crate::schedule::last_tenth;
use crate::spec::{Advice, Proof};
use crate::time::{MINUTE, SECOND, Timestamp, TimestampExt};

/// More unscheduled issuances in a minute mean that something undoes each one.
const MAX_BURST: u32 = 60;

/// The set that the stores should hold, and why if they do not.
pub(super) struct Target {
    pub set: CertSet,
    pub reason: Reason,
}

impl<'a> Pass<'a> {
    /// The source's offer, unless it is broken or is not the CA that this consumer knows.
    pub(super) fn admit_source(&mut self) -> Decision<Option<&'a Offer>> {
        let mut ca_versions: Vec<&CaVersion> = self
            .stores()
            .filter_map(|held| held.ca_version.as_ref())
            .collect();
        let recorded = self.record.authority.as_ref();
        let admitted: Result<&'a Offer, Problem> = match &self.facts.offer {
            Err(problem) => Err(problem.clone()),
            Ok(Offer::NoAuthority) if recorded.is_some() || !ca_versions.is_empty() => {
                Err(authority::missing())
            }
            Ok(offer) if self.is_swap_to_hub(offer) => Err(Problem::new(
                "the hub does not have the root of the stored leaf, and its peers may not trust the hub's",
                "put the old `source` back, and move once the hub has that CA as its own source; \
                 or store the hub's certificate in a new folder",
            )),
            Ok(offer @ Offer::Signer(signing)) => match &signing.lineage {
                Some(lineage) => {
                    // The controller has one CA for each name, so no other state can be meant.
                    if self.spec.about.is_object() {
                        ca_versions.retain(|it| it.lineage == lineage.ca_version.lineage);
                    }
                    lineage.admits(recorded, &ca_versions).map(|()| offer)
                }
                None => Ok(offer),
            },
            Ok(offer) => Ok(offer),
        };
        match admitted {
            Err(problem) => self.stand(Part::Source, problem),
            Ok(Offer::NoAuthority) if self.may_try(Part::Source) => {
                return Break((Action::CreateAuthority, Reason::Bootstrap));
            }
            Ok(Offer::NoAuthority) => {}
            Ok(offer) => {
                self.take_seat();
                if let Some(ca_version) = ca_version_of(offer) {
                    self.record.authority = Some(ca_version.clone());
                } else if self.stores().all(|held| held.ca_version.is_none())
                    && self
                        .record
                        .holds
                        .iter()
                        .all(|hold| hold.certificate.is_some())
                {
                    self.record.authority = None;
                }
                return Continue(Some(offer));
            }
        }
        Continue(None)
    }

    /// No stages lead from a CA of this machine to a hub's. Only the former gives it a seat.
    fn is_swap_to_hub(&self, offer: &Offer) -> bool {
        let stored: Option<&Stored> = self.record.stored.as_ref();
        let root: Option<Fingerprint> = stored
            .filter(|stored| self.now < stored.not_after)
            .and_then(|stored| stored.root);
        let is_offered =
            |root: Fingerprint| offer.roots().iter().any(|it| it.fingerprint() == root);
        self.spec.about.is_of_hub() && self.record.seat.is_some() && !root.is_none_or(is_offered)
    }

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
        let is_stored = self
            .record
            .stored
            .as_ref()
            .is_some_and(|stored| stored.leaf == leaf);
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
        let reason = match &self.record.issued {
            Some(issued) if issued.leaf == leaf && !is_stored => issued.reason.clone(),
            _ if is_stored => Reason::Bundle,
            _ if self.record.stored.is_none() => Reason::Bootstrap,
            _ => Reason::Supplied,
        };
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
                _ if self
                    .record
                    .issued
                    .as_ref()
                    .is_some_and(|issued| issued.leaf == leaf) =>
                {
                    Some(3)
                }
                _ if self
                    .record
                    .stored
                    .as_ref()
                    .is_some_and(|stored| stored.leaf == leaf) =>
                {
                    Some(2)
                }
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
        let leaf = set.pair.leaf().fingerprint();
        let reason = match (&self.record.stored, &self.record.issued) {
            (Some(stored), _) if stored.leaf == leaf => Reason::Bundle,
            (_, Some(issued)) if issued.leaf == leaf => issued.reason.clone(),
            (Some(_), _) => Reason::Supplied,
            (None, _) => Reason::Bootstrap,
        };
        set.window()
            .contains(self.now)
            .then_some(Target { set, reason })
    }

    fn why_missing(&self) -> Reason {
        match self.stores().find_map(|held| held.damage.clone()) {
            _ if self.record.stored.is_none() => Reason::Bootstrap,
            Some(damage) => Reason::Repair(damage),
            None => Reason::Repair("the stored certificate is gone or was replaced".into()),
        }
    }

    fn why_renew(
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
            .issued
            .as_ref()
            .filter(|issued| issued.leaf == leaf.fingerprint())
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
        let has_changed = match self
            .record
            .issued
            .as_ref()
            .filter(|issued| issued.leaf == leaf.fingerprint())
        {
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
            && !matches!(reason, Reason::Due | Reason::Requested)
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

    /// Whether only a handshake is evidence enough for this consumer.
    pub(super) fn needs_handshake(&self) -> bool {
        self.spec.about.min_proof == Proof::Verified && self.record.has_targets()
    }
}

pub(super) fn ca_version_of(offer: &Offer) -> Option<&CaVersion> {
    match offer {
        Offer::Signer(signing) => signing.lineage.as_ref().map(|lineage| &lineage.ca_version),
        _ => None,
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
