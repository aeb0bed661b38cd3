//! Which roots must stay trusted, because a leaf under them may still be presented.

use super::Pass;
use crate::Problem;
use crate::authority::CaVersion;
use crate::facts::{Offer, StoreState, Trusted};
use crate::pki::{Cert, CertSet, Fingerprint, Pair, fingerprints};
use crate::reason::Reason;
use crate::record::{Serving, Verdict};
use crate::schedule::end_of_unknown_leaf;
use crate::spec::Proof;
use crate::text::printable;
use crate::time::{SignedDuration, Timestamp, TimestampExt};

impl Pass<'_> {
    /// Holds the root of every leaf in sight, and returns the roots that should be trusted.
    pub(super) fn update_holds(&mut self, offer: &Offer) -> Vec<Cert> {
        let (offered, owned): (&[Cert], &[Fingerprint]) = match offer {
            Offer::Signer(signing) => (
                &signing.bundle,
                signing
                    .lineage
                    .as_ref()
                    .map_or(&[], |lineage| &lineage.roots),
            ),
            Offer::Supplied { set, .. } => (&set.bundle, &[]),
            Offer::Issuer(_) | Offer::OnRequest | Offer::NoAuthority => {
                let issuer = self.facts.issuer.as_ref().filter(|it| it.staging.is_some());
                (issuer.map_or(&[], |issuer| &issuer.roots), &[])
            }
        };
        let known: Vec<Cert> = self.known_roots(offered);
        if std::mem::take(&mut self.record.lost) || self.has_forgotten_leaves(offer) {
            self.hold_for_lost_leaves(offered);
            // It may have placed any root of its own CA, and a retired one must still be taken out.
            self.note_placed(owned);
        }
        let is_restored: bool = self.note_other_ca(offer);
        self.hold_roots_of_leaves(offer, offered, &known, is_restored);
        self.refresh_holds(&known, owned);
        self.roots_to_trust(offer, offered, owned)
    }

    fn known_roots(&self, offered: &[Cert]) -> Vec<Cert> {
        let stored_roots = self.stores().flat_map(|held| held.bundle.iter().flatten());
        let kept_roots = self
            .record
            .holds
            .iter()
            .filter_map(|hold| hold.certificate.as_ref());
        let trusted_roots = self.facts.trust.iter().flatten().flat_map(Trusted::found);
        offered
            .iter()
            .chain(stored_roots)
            .chain(kept_roots)
            .chain(trusted_roots)
            .cloned()
            .collect()
    }

    fn hold_roots_of_leaves(
        &mut self,
        offer: &Offer,
        offered: &[Cert],
        known: &[Cert],
        is_restored: bool,
    ) {
        // A stranger's root is carried along when a store is first taken over. Later, whoever can
        // write to the store could use this to get a root into a trust target. An object's owner
        // gains nothing by that, since to make the object anew does the same.
        let may_carry: bool = self.facts.trust.is_empty() || self.spec.about.is_object();
        let roots: &[Cert] = if self.record.stored.is_none() || (is_restored && may_carry) {
            known
        } else {
            offered
        };
        let supplied: Option<&Pair> = if let Offer::Supplied { set, .. } = offer {
            Some(&set.pair)
        } else {
            None
        };
        for pair in self
            .stores()
            .filter_map(|held| held.pair.as_ref())
            .chain(supplied)
        {
            if let Some(root) = pair.root(offered).or_else(|| pair.root(roots)) {
                self.record
                    .hold_root(root.fingerprint(), pair.window(roots).not_after);
            }
        }
    }

    /// Whether a store holds a leaf of this CA that the record has never heard of.
    fn has_forgotten_leaves(&self, offer: &Offer) -> bool {
        let Some(own) = offer.ca_version() else {
            return false;
        };
        let issued: Option<Fingerprint> = self.record.issued_leaf();
        let is_unknown = |held: &StoreState| {
            let leaf: Option<Fingerprint> = held.pair.as_ref().map(|it| it.leaf().fingerprint());
            held.ca_version.iter().any(|it| it.lineage == own.lineage) && leaf != issued
        };
        let is_held = |root: &Cert| {
            let mut holds = self.record.holds.iter();
            holds.any(|hold| hold.root == root.fingerprint())
        };
        self.record.stored.is_none()
            && self.stores().any(is_unknown)
            && !offer.roots().iter().all(is_held)
    }

    /// Reports a store that another built-in CA has written, as when it is restored from a backup.
    fn note_other_ca(&mut self, offer: &Offer) -> bool {
        let Offer::Signer(signing) = offer else {
            return false;
        };
        let Some(lineage) = &signing.lineage else {
            return false;
        };
        let is_other = |seen: &CaVersion| {
            seen.lineage != lineage.ca_version.lineage && !lineage.has_taken_over(seen)
        };
        let mut stores = self.stores();
        let found = stores.find(|held| held.ca_version.as_ref().is_some_and(is_other));
        let Some(pair) = found.and_then(|held| held.pair.as_ref()) else {
            return false;
        };
        let problem = Problem::new(
            format!(
                "its store held {} from another certwheel CA ({}), as after a restore from a backup, and is moved to this CA",
                pair.leaf().fingerprint().short(),
                printable(&pair.leaf().issuer().to_string())
            ),
            "give the new ca.crt to each client that trusts only that CA",
        );
        if self.record.taken_over.iter().all(|it| it.1 != problem) {
            self.record.taken_over = Some((self.now, problem));
        }
        true
    }

    /// The holds of a lost record are unknown, so any offered root may have a leaf in use.
    fn hold_for_lost_leaves(&mut self, offered: &[Cert]) {
        let lifetime: SignedDuration = self.spec.lifetime();
        // The spec may have asked for a longer lifetime before.
        let pairs = self.stores().filter_map(|held| held.pair.as_ref());
        let ends = pairs.map(|pair| pair.leaf().not_after());
        let until: Timestamp = ends.fold(end_of_unknown_leaf(lifetime, self.now), Timestamp::max);
        for root in offered {
            self.record
                .hold_root(root.fingerprint(), until.min(root.not_after()));
        }
    }

    /// Drops the holds that have ended, gives the others their certificates, and wakes for the next end.
    fn refresh_holds(&mut self, known: &[Cert], owned: &[Fingerprint]) {
        let now = self.now;
        self.record.holds.retain(|hold| hold.until > now);
        for hold in self
            .record
            .holds
            .iter_mut()
            .filter(|hold| hold.certificate.is_none() && !owned.contains(&hold.root))
        {
            hold.certificate = known
                .iter()
                .find(|root| root.fingerprint() == hold.root)
                .cloned();
        }
        if let Some(end) = self.record.holds.iter().map(|hold| hold.until).min() {
            self.wake(end, Reason::Bundle);
        }
    }

    fn roots_to_trust(&self, offer: &Offer, offered: &[Cert], owned: &[Fingerprint]) -> Vec<Cert> {
        // A CA with stages says itself which of its roots are trusted; others stay while held.
        let staged: &[Fingerprint] = self.facts.staging().map_or(&[], |staging| &staging.roots);
        let retained = self
            .record
            .holds
            .iter()
            .filter(|hold| !owned.contains(&hold.root) && !staged.contains(&hold.root))
            .filter_map(|hold| hold.certificate.as_ref());
        let unchanged = self
            .stores()
            .filter(|_| *offer == Offer::OnRequest && staged.is_empty())
            .flat_map(|held| held.bundle.iter().flatten());
        let mut bundle: Vec<Cert> = offered
            .iter()
            .chain(retained)
            .chain(unchanged)
            .cloned()
            .collect();
        bundle.sort_by_key(|root| (root.not_before(), root.fingerprint()));
        bundle.dedup();
        bundle
    }

    /// Draws the evidence for the gates, once every store holds `set`.
    pub(super) fn conclude(&mut self, offer: &Offer, set: &CertSet) {
        if !self.record.reloads_done() || self.record.withheld.is_some() {
            return;
        }
        let serving: Option<&Serving> = self.record.serving.as_ref();
        let is_idle: bool = serving.is_some_and(Serving::is_idle);
        // What a handshake or the user's own client showed outweighs any `minProof`.
        let is_contradicted: bool = matches!(
            self.record.verdict(),
            Some(Verdict::Stale | Verdict::ClientFailed)
        ) || serving.is_some_and(|serving| !serving.mixed.is_empty());
        if is_contradicted {
            return;
        }
        let proven: bool = is_idle
            || self
                .record
                .proof()
                .is_some_and(|proof| proof >= self.spec.about.min_proof);
        let has_roots: bool =
            is_idle || !(self.record.lacks_roots_proof() || self.record.roots.is_undecided);
        if has_roots && (proven || !self.needs_handshake()) {
            self.record.in_effect = fingerprints(&set.bundle);
            self.record
                .in_effect
                .retain(|root| self.facts.is_trusted_everywhere(root));
        }
        let has_unseen_holder: bool =
            self.spec.about.min_proof == Proof::Verified && self.record.unseen_holder().is_some();
        if !proven || has_unseen_holder {
            return;
        }
        let coming: Option<&Cert> = match offer {
            Offer::Signer(signing) => Some(&signing.root),
            Offer::Supplied { set, .. } => set.root(),
            Offer::Issuer(_) | Offer::OnRequest | Offer::NoAuthority => None,
        };
        let in_use: Vec<Fingerprint> = set
            .root()
            .into_iter()
            .chain(coming)
            .map(Cert::fingerprint)
            .collect();
        let settle = if self.facts.trust.is_empty() {
            SignedDuration::ZERO
        } else {
            self.spec.settle
        };
        for hold in self
            .record
            .holds
            .iter_mut()
            .filter(|hold| !in_use.contains(&hold.root))
        {
            hold.until = hold.until.min(if hold.certificate.is_some() {
                self.now.plus(settle)
            } else {
                self.now
            });
            self.wait.busy |= settle <= super::LONGEST_STAY;
        }
    }

    /// Whether only a handshake is evidence enough for this consumer.
    pub(super) fn needs_handshake(&self) -> bool {
        self.spec.about.min_proof == Proof::Verified && self.record.has_targets()
    }
}
