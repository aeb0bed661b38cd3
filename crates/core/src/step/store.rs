//! Bringing every store to the chosen set, and noting what they hold.

use std::ops::ControlFlow::{Break, Continue};

use super::source::Target;
use super::{Action, Decision, Pass};
use crate::Problem;
use crate::expiry::{End, ends_of_set};
use crate::facts::{Offer, Publication, StoreState};
use crate::pki::{BACKDATE, Cert, CertSet, Fingerprint, RootName, fingerprints};
use crate::reason::Reason;
use crate::record::{Fallback, PairId, Part, Stored, Verdict};
use crate::spec::Advice;
use crate::time::{SECOND, SignedDuration, Timestamp, TimestampExt, human};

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
        let last_reload = self
            .record
            .delivery
            .as_ref()
            .and_then(|delivery| delivery.last_reload);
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

    fn note_stored(&mut self, set: &CertSet, offer: Option<&Offer>) {
        let leaf = set.pair.leaf();
        let id: PairId = self.id_of(&set.pair);
        if let Some(issued) = self
            .record
            .issued
            .as_ref()
            .filter(|issued| issued.leaf == leaf.fingerprint())
        {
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
                && self
                    .record
                    .issued
                    .as_ref()
                    .is_some_and(|issued| issued.leaf == leaf.fingerprint()),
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

fn holds(held: &StoreState, set: &CertSet) -> bool {
    held.pair
        .as_ref()
        .is_some_and(|pair| pair.chain() == set.pair.chain())
        && held.bundle.as_deref().map(fingerprints) == Some(fingerprints(&set.bundle))
}
