//! Noting in the record what the stores hold, with its warnings.

use super::Pass;
use crate::Problem;
use crate::expiry::{End, ends_of_set};
use crate::facts::Offer;
use crate::pki::{BACKDATE, Cert, CertSet, RootName, fingerprints};
use crate::reason::Reason;
use crate::record::{Fallback, PairId, Stored};
use crate::spec::Advice;
use crate::time::{SECOND, SignedDuration, Timestamp, TimestampExt, human};

impl Pass<'_> {
    /// When `leaf` was issued and what lifetime was asked. Without a record, its own start serves.
    pub(super) fn origin(&self, leaf: &Cert) -> (Timestamp, Option<SignedDuration>) {
        match (&self.record.stored, &self.record.issued) {
            (Some(stored), _) if stored.leaf == leaf.fingerprint() => {
                (stored.issued_at, stored.lifetime_asked)
            }
            (_, Some(issued)) if issued.leaf == leaf.fingerprint() => {
                (issued.at, issued.lifetime_asked)
            }
            _ => (
                leaf.not_before()
                    .plus(BACKDATE)
                    .min(self.now)
                    .min(leaf.not_after()),
                None,
            ),
        }
    }

    pub(super) fn note_stored(&mut self, set: &CertSet, offer: Option<&Offer>) {
        let leaf = set.pair.leaf();
        let id: PairId = self.id_of(&set.pair);
        if let Some(issued) = self.record.issuance_of(leaf) {
            self.record.renewals_done = self.record.renewals_done.max(issued.answers);
        }
        if offer.is_none()
            && self
                .record
                .stored
                .as_ref()
                .is_some_and(|stored| stored.pair().is(id))
        {
            return;
        }
        let (issued_at, lifetime_asked) = self.origin(leaf);
        let not_after = set.window().not_after;
        let signing = if let Some(Offer::Signer(signing)) = offer {
            Some(&**signing)
        } else {
            None
        };
        let renewable = self.spec.about.renewable
            && !matches!(
                offer,
                Some(Offer::Supplied {
                    renewable: false,
                    ..
                })
            );
        let life = not_after.duration_since(issued_at);
        let warning: Option<Problem> = self
            .early_warning(set)
            .or_else(|| self.usage_warning(leaf))
            .or_else(|| self.lifetime_warning(life, lifetime_asked, renewable));
        self.note_roots(set);
        let has_worked: bool = self.note_replaced(id);
        let renew_at: Option<Timestamp> = match &self.record.withheld {
            Some(withheld) if withheld.is_asked => Some(withheld.until),
            _ => self.renewal_point(leaf, issued_at, not_after, signing),
        };
        let ends: Vec<End> = self.ends(set, offer, renewable);
        self.record.stored = Some(Stored {
            leaf: id.leaf,
            chain: id.chain,
            root: set.root().map(Cert::fingerprint),
            bundle: fingerprints(&set.bundle),
            names: leaf.names().iter().map(ToString::to_string).collect(),
            key_kind: leaf.key_kind(),
            issued_at,
            lifetime_asked,
            not_after,
            renew_at: renew_at.filter(|_| renewable),
            warning,
            has_worked,
            ends,
            is_tried: self.stores().any(|held| held.is_credential)
                && self.record.issuance_of(leaf).is_some(),
        });
    }

    /// Notes what the recorded pair leaves behind. Returns whether `pair` is known to have worked.
    fn note_replaced(&mut self, pair: PairId) -> bool {
        let record = &mut self.record;
        match &record.stored {
            Some(stored) if stored.pair().is(pair) => return stored.has_worked,
            Some(stored) => {
                record.taken_over.take_if(|(at, _)| *at <= stored.issued_at);
                if stored.has_worked && record.withheld.is_none() {
                    record.fallback = Some(Fallback::of(stored));
                }
            }
            None => {}
        }
        let returned: Option<Fallback> = record.fallback.take_if(|it| it.pair.is(pair));
        returned.is_some_and(|it| !it.is_found)
    }

    /// It also wakes the pass when the next of them is worth a warning.
    fn ends(&mut self, set: &CertSet, offer: Option<&Offer>, renewable: bool) -> Vec<End> {
        let is_built_in: bool = match offer {
            Some(offer) => offer.ca_version().is_some(),
            None => self.record.authority.is_some(),
        };
        if is_built_in {
            return Vec::new();
        }
        let ends: Vec<End> = ends_of_set(set, !renewable, self.spec.warn_before);
        let coming = ends.iter().map(|end| end.warn_at);
        if let Some(next) = coming.filter(|at| *at > self.now).min() {
            self.wake(next, Reason::Recheck);
        }
        ends
    }

    /// An outside issuer has the last word on usages. A peer refuses a leaf that lacks its own.
    fn usage_warning(&self, leaf: &Cert) -> Option<Problem> {
        let usage: &str = self.spec.request.as_ref()?.missing_usage(leaf)?;
        Some(Problem::new(
            format!("it is not good for a {usage}, because its issuer does not grant that usage"),
            self.spec.about.advice(Advice::GrantUsage),
        ))
    }

    fn lifetime_warning(
        &self,
        life: SignedDuration,
        asked: Option<SignedDuration>,
        renewable: bool,
    ) -> Option<Problem> {
        match asked {
            // Some issuers count their backdating in the lifetime.
            Some(asked) if life + (asked / 50).max(SECOND * 2) < asked => Some(Problem::new(
                format!(
                    "it lasts {} of the {} asked, because its issuer ends sooner or grants less",
                    human(life),
                    human(asked)
                ),
                "renew the CA, or ask for a shorter lifetime",
            )),
            _ if renewable && !self.spec.renewal.fits(life) => Some(Problem::new(
                format!(
                    "`renewBefore` does not fit the {} that it lasts, so it is renewed at 60% to 70%",
                    human(life)
                ),
                "shorten `renewBefore`, or use `renewAt`",
            )),
            _ => None,
        }
    }

    /// Compares `set` with what was stored before it.
    fn note_roots(&mut self, set: &CertSet) {
        let before: Option<&Stored> = self.record.stored.as_ref();
        let is_new =
            |root: &Cert| before.is_none_or(|stored| !stored.bundle.contains(&root.fingerprint()));
        // To be rid of a leaked root takes as much as to load a new one.
        let is_purged: bool = self.is_emergency()
            && before.is_some_and(|stored| stored.bundle.len() > set.bundle.len());
        let roots = &mut self.record.roots;
        if is_purged || set.bundle.iter().any(is_new) {
            roots.begin_anew();
        }
        if before.is_none_or(|stored| stored.leaf != set.pair.leaf().fingerprint()) {
            // A server may never have left the leaf that comes back.
            roots.has_witness = self.record.withheld.is_none();
        }
        let is_stored = |name: &RootName| set.bundle.iter().any(|root| RootName::of(root) == *name);
        roots.refusals.retain(|refusal| is_stored(&refusal.root));
    }
}
