//! Keeping a CA in step with the source that is named for it.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Consumer, Course, Listing, Root, SourceRef, Stage};
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::order::{Answer, intermediates_in};
use certwheel_core::pki::{Cert, Fingerprint, fingerprints};
use certwheel_core::record::Record;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};

use super::staged::{Given, Look, Serves, Staged};
use super::{CaProgress, MAX_MOVES, Push, advance, keeps_changing};
use crate::state::{ConsumerVisitor, Revision};

const URGENT_TRIALS_APART: SignedDuration = SignedDuration::from_secs(4);

#[derive(Default)]
pub struct Moved {
    /// `None` while its source has shown no root.
    pub progress: Option<CaProgress>,
    /// Why the source that is named is not taken up.
    pub refusal: Option<Problem>,
}

/// How one try at following ends.
enum Followed {
    /// `None` if there is no CA.
    Done(Option<Arc<Authority>>),
    /// The state has changed, by this write or a rival's.
    Again,
}

impl Staged {
    /// For the one process that moves an Authority's or a hub's CA: after its source, as `obey`
    /// orders, and through its gates.
    pub async fn lead(
        &self,
        obey: impl Fn(&Authority) -> Authority,
        is_forced: impl Fn(&Authority) -> bool,
    ) -> Result<Moved, Problem> {
        let nobody = Record::default();
        let mut look: Look<'_> = self.look(&nobody, false, self.platform.now()).await;
        let refusal: Option<Problem> = self.follow(&mut look).await.err().map(refused);
        let obeying = self.state_store.update_ca(self.home(), |ca| Ok(obey(ca)));
        let Some(ca) = obeying.await? else {
            return Ok(Moved::default());
        };
        let push: Push = if is_forced(&ca) {
            Push::Force(ca.generation)
        } else if refusal.is_some() && ca.newest().source_id() == self.source_id() {
            Push::Pause
        } else {
            Push::None
        };
        let advancing = advance(
            &self.state_store,
            self.home(),
            &self.keys,
            &*self.platform,
            push,
        );
        Ok(Moved {
            progress: advancing.await?,
            refusal: refusal.or_else(|| ca.declined.map(|it| it.problem())),
        })
    }

    pub(super) async fn follow(
        &self,
        look: &mut Look<'_>,
    ) -> Result<Option<Arc<Authority>>, Problem> {
        let mut is_fresh: bool = self.given.is_none();
        for _ in 0..MAX_MOVES {
            let followed: Followed = match self.state_store.ca(self.home()).await? {
                None => self.found(look).await?,
                Some((authority, revision)) => {
                    let listing: Option<Listing> = match &self.given {
                        Some(given) => match self.listing(given, &authority, look).await? {
                            Some(listing) => Some(listing),
                            None => return self.leave_stages(&revision).await.map(|()| None),
                        },
                        None => None,
                    };
                    match authority.course(listing.as_ref(), look.now) {
                        Course::Keep if !authority.needs_new_root() => {
                            Followed::Done(Some(authority))
                        }
                        // Another process may have seen the source more recently than this one.
                        _ if !std::mem::replace(&mut is_fresh, true) => {
                            self.look_afresh(look).await
                        }
                        course => {
                            self.take(course, &authority, &revision, listing, look)
                                .await?
                        }
                    }
                }
            };
            if let Followed::Done(authority) = followed {
                return Ok(authority);
            }
        }
        Err(keeps_changing())
    }

    /// An outside issuer has signed under `signs`, which may be news. Returns whether its CA follows it.
    pub(super) async fn learn(
        &self,
        source: SourceRef,
        signs: &Cert,
        answer: &Answer,
    ) -> Result<bool, Problem> {
        if source.id != self.source_id() {
            return Ok(false);
        }
        for _ in 0..MAX_MOVES {
            let found = self.state_store.ca(self.home()).await?;
            let now: Timestamp = self.platform.now();
            let listing = Listing {
                source: source.clone(),
                signs: signs.clone(),
                issuers: answer.intermediates(),
                roots: answer.roots.clone(),
                digest: found.as_ref().and_then(|(it, _)| it.examined),
            };
            let after: Authority = match &found {
                None => {
                    self.refuse_leaked(&listing).await?;
                    Authority::with_root(self.home(), listing.root(), now)
                }
                Some((authority, _)) if is_expected(authority, &listing) => {
                    match authority.with_issuers_of(&listing) {
                        Some(after) => after,
                        None => return Ok(true),
                    }
                }
                Some((authority, _)) => match authority.course(Some(&listing), now) {
                    Course::Keep | Course::Announce(_) => return Ok(true),
                    Course::Update(after) => *after,
                    Course::Begin => authority.begin_with(&listing, &[], now),
                    Course::Refuse(problem) => return Err(refused(problem)),
                },
            };
            let expected: Option<&Revision> = found.as_ref().map(|(_, revision)| revision);
            if self.state_store.swap_authority(&after, expected).await? {
                return Ok(true);
            }
        }
        Err(keeps_changing())
    }

    async fn look_afresh(&self, look: &mut Look<'_>) -> Followed {
        if let Some(given) = &self.given {
            given.issuer.forget_roots().await;
        }
        *look = self.look(look.record, true, look.now).await;
        Followed::Again
    }

    /// The built-in CA is made apart from this, since its absence may be a loss.
    async fn found(&self, look: &Look<'_>) -> Result<Followed, Problem> {
        let Some((given, offer)) = self.given.as_ref().zip(look.offer.as_ref()) else {
            return Ok(Followed::Done(None));
        };
        let offer: &Offer = offer.as_ref().map_err(Clone::clone)?;
        let in_use: Option<Listing> = self.root_in_use(given, offer, look.record);
        let listing: Option<Listing> = match plain_listing(given, offer).or(in_use) {
            Some(listing) => Some(listing),
            // A certificate is about to ask anyway, and an Authority's next one may be weeks off.
            None if self.serves == Serves::Certificate || offer.roots().is_empty() => None,
            None => self.examine(given, look).await.ok().flatten(),
        };
        let Some(listing) = listing else {
            return Ok(Followed::Done(None));
        };
        self.refuse_leaked(&listing).await?;
        let mut first = Authority::with_root(self.home(), listing.root(), look.now);
        first.examined = listing.digest;
        first.answered = self.state_store.rotation_request().await?;
        self.state_store.swap_authority(&first, None).await?;
        Ok(Followed::Again)
    }

    /// On a host, an emergency of any CA in the same state rules a source out.
    pub(super) async fn refuse_leaked(&self, listing: &Listing) -> Result<(), Problem> {
        if self.serves != Serves::Certificate {
            return Ok(());
        }
        let cas: Vec<Arc<Authority>> = self.state_store.cas_in_use(None).await;
        let refusal: Option<Problem> = cas.iter().find_map(|ca| ca.leak_in(listing));
        refusal.map_or(Ok(()), Err)
    }

    /// The root of the stored leaf, if that leaf is from this very issuer.
    pub(super) fn root_in_use(
        &self,
        given: &Given,
        offer: &Offer,
        record: &Record,
    ) -> Option<Listing> {
        let (Offer::Issuer(issuing), Some(root)) = (offer, record.root_of_issued_leaf()) else {
            return None;
        };
        let order: Option<Fingerprint> = given.request.as_ref().map(|it| issuing.order(it));
        let is_its: bool = issuing.roots.contains(root) || record.issued.as_ref()?.order == order;
        is_its.then(|| Listing {
            source: given.source.clone(),
            signs: root.clone(),
            issuers: Vec::new(),
            roots: issuing.roots.clone(),
            digest: None,
        })
    }

    /// What the source shows, by a trial where nothing else tells. `None` if it tells no root.
    async fn listing(
        &self,
        given: &Given,
        authority: &Authority,
        look: &Look<'_>,
    ) -> Result<Option<Listing>, Problem> {
        let offer: &Offer = look.offer()?;
        if let Some(listing) = plain_listing(given, offer) {
            return Ok(Some(listing));
        }
        let (Offer::Issuer(issuing), Some(root)) = (offer, authority.root_of(given.source.id))
        else {
            return self.examine(given, look).await;
        };
        let believed = Listing {
            source: given.source.clone(),
            signs: root.certificate.clone(),
            issuers: Vec::new(),
            roots: match issuing.roots.is_empty() {
                true => root.listed.clone(),
                false => issuing.roots.clone(),
            },
            digest: digest(issuing),
        };
        if authority.needs_new_root() && given.issuer.takes_any_order() {
            // An emergency cannot wait for a renewal to show the new root.
            self.forget_verdict_before(look.now.plus(-URGENT_TRIALS_APART));
            let examined = self.examine(given, look).await.ok().flatten();
            return Ok(Some(examined.unwrap_or(believed)));
        }
        if believed.digest.is_none() || believed.digest == authority.examined {
            return Ok(Some(believed));
        }
        let is_still_listed: bool = issuing.roots.contains(&root.certificate);
        if is_still_listed && !given.issuer.takes_any_order() {
            return Ok(Some(believed));
        }
        match self.examine(given, look).await {
            Ok(Some(examined)) => Ok(Some(examined)),
            // The next renewal shows the same, or its failure.
            Ok(None) | Err(_) if is_still_listed => Ok(Some(believed)),
            outcome => outcome.map(|_| Some(believed)),
        }
    }

    async fn take(
        &self,
        course: Course,
        authority: &Arc<Authority>,
        revision: &Revision,
        listing: Option<Listing>,
        look: &Look<'_>,
    ) -> Result<Followed, Problem> {
        let now: Timestamp = self.platform.now();
        let after: Authority = match (course, self.given.as_ref().zip(listing)) {
            (Course::Update(after), _) => *after,
            (Course::Refuse(problem), _) => return Err(problem),
            (Course::Announce(root), Some((_, listing))) => authority.announce(root, &listing, now),
            (Course::Begin, Some((given, listing))) => {
                let examined: Option<Listing> = self.examine(given, look).await?;
                // Only a trial shows an outside issuer's intermediates.
                let known: &Listing = examined.as_ref().unwrap_or(&listing);
                if let Some(problem) = authority.refusal_of(Some(known)) {
                    return Err(problem);
                }
                self.refuse_leaked(known).await?;
                let depth: u8 = examined.as_ref().map_or(0, Listing::depth);
                if self.is_unused(authority).await? {
                    authority.replace(listing.root(), now)
                } else {
                    let bridge: Vec<Cert> =
                        self.bridge(authority, &listing.signs, depth, look).await;
                    authority.begin_with(&listing, &bridge, now)
                }
            }
            (Course::Begin, None) => return self.make_own_root(authority, revision, look).await,
            (Course::Keep | Course::Announce(_), _) => {
                return Ok(Followed::Done(Some(authority.clone())));
            }
        };
        self.state_store
            .swap_authority(&after, Some(revision))
            .await?;
        Ok(Followed::Again)
    }

    async fn make_own_root(
        &self,
        authority: &Arc<Authority>,
        revision: &Revision,
        look: &Look<'_>,
    ) -> Result<Followed, Problem> {
        let place = async |root: Root| {
            if self.is_unused(authority).await? {
                return Ok(authority.replace(root, self.platform.now()));
            }
            let bridge: Vec<Cert> = self.bridge(authority, &root.certificate, 0, look).await;
            Ok(authority.begin(root.with_bridge(&bridge), self.platform.now()))
        };
        self.keys
            .with_new_root(
                &self.state_store,
                &*self.platform,
                self.policy,
                Some(revision),
                place,
            )
            .await?;
        Ok(Followed::Again)
    }

    /// Whether nobody has any of its roots, so that the first consumers need not get them.
    async fn is_unused(&self, authority: &Authority) -> Result<bool, Problem> {
        if self.serves == Serves::Certificate {
            return Ok(authority.is_vacant());
        }
        let roots: Vec<Fingerprint> = fingerprints(&authority.trusted());
        let has_one = |record: &Record| {
            record.lost
                || roots
                    .iter()
                    .any(|root| record.uses(*root) || record.in_effect.contains(root))
        };
        let mut is_used: bool = false;
        let mut note = |consumer: Consumer| {
            is_used |= consumer
                .record
                .map_or(true, |it| it.ca().is_some() || has_one(&it));
        };
        self.each_consumer(authority, &mut note).await?;
        Ok(!is_used)
    }

    /// All that a gate would see. At rest, an Authority's pods are not listed.
    pub(super) async fn each_consumer(
        &self,
        authority: &Authority,
        visit: ConsumerVisitor<'_>,
    ) -> Result<(), Problem> {
        let as_if_rotating: Authority =
            authority.begin(authority.current.clone(), self.platform.now());
        self.state_store
            .each_consumer(Some(&as_if_rotating), visit)
            .await
    }

    /// With no root to spread, there are no stages.
    async fn leave_stages(&self, revision: &Revision) -> Result<(), Problem> {
        self.state_store
            .set_ca_aside(self.home(), "left", revision)
            .await
            .map(drop)
    }

    /// An earlier release left the built-in CA's state behind when the source was changed.
    pub async fn drop_leftover(&self) -> Result<(), Problem> {
        if self.serves != (Serves::Authority { is_unchecked: true }) {
            return Ok(());
        }
        let Some((authority, revision)) = self.state_store.authority().await? else {
            return Ok(());
        };
        if authority.newest().source_id() == self.source_id() {
            return Ok(());
        }
        let mut is_used: bool = false;
        let mut note = |consumer: Consumer| {
            let root = consumer.record.ok().and_then(|it| it.root_of_leaf());
            is_used |= root.is_some_and(|root| authority.knows(root));
        };
        self.each_consumer(&authority, &mut note).await?;
        if is_used {
            return Ok(());
        }
        self.leave_stages(&revision).await
    }
}

impl Look<'_> {
    pub(super) fn offer(&self) -> Result<&Offer, Problem> {
        let unasked = || Problem::internal("the source was not asked");
        self.offer
            .as_ref()
            .ok_or_else(unasked)?
            .as_ref()
            .map_err(Clone::clone)
    }
}

pub(super) fn refused(problem: Problem) -> Problem {
    problem.at("the new source is refused")
}

/// Where the source's description alone tells which root signs.
pub(super) fn plain_listing(given: &Given, offer: &Offer) -> Option<Listing> {
    let (signs, chain): (&Cert, &[Cert]) = match (offer, offer.roots()) {
        (Offer::Signer(signing), _) => (&signing.root, &signing.chain),
        (_, [only]) => (only, &[]),
        _ => return None,
    };
    Some(Listing {
        source: given.source.clone(),
        signs: signs.clone(),
        issuers: intermediates_in(chain),
        roots: offer.roots().into(),
        digest: None,
    })
}

/// `None` for an issuer that lists no roots.
pub(super) fn digest(issuing: &Issuing) -> Option<Fingerprint> {
    let roots: Vec<Fingerprint> = fingerprints(&issuing.roots);
    (!roots.is_empty()).then(|| Fingerprint::of_parts(roots.into_iter().chain(issuing.signer)))
}

/// In `Reissuing`, a role may be pinned to the old root while the source's list says otherwise.
fn is_expected(authority: &Authority, listing: &Listing) -> bool {
    let Some(believed) = authority.root_of(listing.source.id) else {
        return true;
    };
    let is_old: bool = authority.stage == Stage::Reissuing
        && authority.examined.is_some()
        && authority.leaving().contains(&listing.signs.fingerprint());
    believed.certificate == listing.signs || is_old
}
