//! On a host each source has a CA of its own. A certificate whose source has changed brings its
//! old root to the new one's CA, which retires it by the usual stages.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{
    Authority, Listing, Root, Seat, SourceId, SourceRef, Stage, missing,
};
use certwheel_core::pki::{Cert, Fingerprint};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use super::follow::refused;
use super::staged::{Look, Place, Staged};
use super::{MAX_MOVES, keeps_changing};
use crate::state::Revision;

/// How far a consumer gets in leaving its CA.
enum Departure {
    Done,
    /// One of the two CAs must finish a rotation first.
    Later,
    /// The new source tells no root, so there are no stages.
    Plain,
}

impl Staged {
    pub(super) async fn place(&self, look: &mut Look<'_>) -> Result<Place, Problem> {
        for _ in 0..MAX_MOVES {
            let former: Option<Arc<Authority>> = self.former_ca(look).await;
            if let Some(former) = &former {
                let stay = |is_leaving: bool, refusal: Option<Problem>| Place {
                    authority: Some(former.clone()),
                    is_leaving,
                    refusal: refusal.map(refused),
                };
                match self.leave(former, look).await {
                    Ok(Departure::Done) => {}
                    Ok(Departure::Plain) => return Ok(Place::default()),
                    Ok(Departure::Later) => return Ok(stay(true, None)),
                    Err(problem) => return Ok(stay(former.declined.is_some(), Some(problem))),
                }
            } else if look.record.seat.iter().any(|seat| seat.is_leaving) {
                self.forget_abort().await?;
            }
            let place: Place = self.own_place(look).await?;
            // An abort may have come in between.
            let is_home: bool = match (&place.authority, former) {
                (Some(own), Some(former)) => {
                    own.knows(former.signing_root().certificate.fingerprint())
                }
                (Some(own), None) => {
                    is_under(look.record, own) || self.former_ca(look).await.is_none()
                }
                (None, _) => true,
            };
            if is_home {
                return Ok(place);
            }
        }
        Err(keeps_changing())
    }

    async fn own_place(&self, look: &mut Look<'_>) -> Result<Place, Problem> {
        let (authority, refusal) = match self.follow(look).await {
            Ok(authority) => (authority, None),
            Err(problem) => match self.state_store.ca(self.home()).await? {
                Some((authority, _)) if !authority.is_vacant() => {
                    (Some(authority), Some(refused(problem)))
                }
                _ => return Err(problem),
            },
        };
        Ok(Place {
            authority,
            is_leaving: false,
            refusal,
        })
    }

    /// The CA that its leaf is from, if that is not the one of its source.
    async fn former_ca(&self, look: &Look<'_>) -> Option<Arc<Authority>> {
        let record: &Record = look.record;
        let home: SourceId = self.home();
        if record.seat.is_none() && record.ca() == Some(home) {
            return None;
        }
        let mut candidates: Vec<SourceId> = record.ca().into_iter().collect();
        // After an abort, its seat is at a CA that has let go of its root.
        let was_guest = record.seat.iter().filter(|seat| seat.guest_since.is_some());
        candidates.extend(was_guest.map(|seat| seat.signer.id));
        let mut index: usize = 0;
        while let Some(id) = candidates.get(index).copied() {
            match self.state_store.ca(id).await {
                Ok(Some((found, _))) if !found.is_vacant() && is_under(record, &found) => {
                    let has_left: bool = id == home || self.is_home_already(record, &found).await;
                    return (!has_left).then_some(found);
                }
                Ok(Some((found, _))) if index == 0 => candidates.extend(&found.sent_back_to),
                Err(_) if id == home => return None,
                Ok(_) | Err(_) => {}
            }
            index += 1;
        }
        self.forgotten_ca(look).await
    }

    /// Whether it belongs to the CA of its source, whatever a lost or old record says of `former`.
    async fn is_home_already(&self, record: &Record, former: &Authority) -> bool {
        let own = self.state_store.ca(self.home()).await.ok().flatten();
        let Some(((own, _), root)) = own.zip(record.root_of_leaf()) else {
            return false;
        };
        let is_trusted: bool = !own.is_vacant() && own.knows(root) && !own.has_retired(root);
        let has_passed_gate: bool =
            own.stage == Stage::Reissuing && record.uses(own.newest().certificate.fingerprint());
        is_trusted && (former.has_retired(root) || has_passed_gate)
    }

    /// Stands in for a CA that was never stored, as by an earlier release, or whose state is lost.
    async fn forgotten_ca(&self, look: &Look<'_>) -> Option<Arc<Authority>> {
        let record: &Record = look.record;
        let root: &Cert = record.root_of_issued_leaf()?;
        let is_its_own: bool = match (&self.given, &look.offer) {
            (Some(given), Some(Ok(offer))) => {
                offer.roots().contains(root) || self.root_in_use(given, offer, record).is_some()
            }
            (Some(_), _) => return None,
            (None, _) => false,
        };
        let own = self.state_store.ca(self.home()).await.ok()?;
        let is_known: bool =
            own.is_some_and(|(it, _)| !it.is_vacant() && it.knows(root.fingerprint()));
        if is_its_own || is_known || record.not_after()? <= look.now {
            return None;
        }
        let remembered = record.seat.as_ref().map(|seat| seat.signer.clone());
        let source: SourceRef = remembered.unwrap_or_else(|| SourceRef {
            id: SourceId::Given(root.fingerprint()),
            ..SourceRef::default()
        });
        let home = SourceId::Given(root.fingerprint());
        let root: Root = Root::given(root.clone(), source, &[]);
        Some(Arc::new(Authority::with_root(
            home,
            root,
            record.stored.as_ref()?.issued_at,
        )))
    }

    /// An error is why the new source is refused.
    async fn leave(&self, former: &Arc<Authority>, look: &Look<'_>) -> Result<Departure, Problem> {
        let examined: Option<Listing> = match &self.given {
            Some(given) => match self.examine(given, look).await? {
                Some(examined) => Some(examined),
                None => return Ok(Departure::Plain),
            },
            None => None,
        };
        if let Some(problem) = former.refusal_of(examined.as_ref()) {
            return Err(problem);
        }
        let own = self.state_store.ca(self.home()).await?;
        let is_under_way: bool = own.is_some_and(|(own, _)| own.covers(former));
        if let Some(examined) = examined.as_ref().filter(|_| !is_under_way) {
            self.refuse_leaked(examined).await?;
        }
        // One that cannot sign would never get out of its stage.
        if !former.can_be_left() && self.choose(former, true, look).await.is_ok() {
            return Ok(Departure::Later);
        }
        for _ in 0..MAX_MOVES {
            let found: Option<(Arc<Authority>, Revision)> =
                self.state_store.ca(self.home()).await?;
            let own: Option<&Authority> = found
                .as_ref()
                .map(|(it, _)| &**it)
                .filter(|it| !it.is_vacant());
            if own.is_some_and(|own| own.covers(former)) {
                return Ok(Departure::Done);
            }
            let has_residents: bool = self.state_store.has_residents(self.home(), former).await?;
            let has_guests: bool = self.state_store.has_consumers(self.home()).await?;
            let is_ready = |own: &Authority| {
                let signs = examined
                    .iter()
                    .all(|it| it.signs == own.current.certificate);
                signs && (own.next.is_none() || own.is_announced)
            };
            let expected: Option<&Revision> = found.as_ref().map(|(_, revision)| revision);
            let is_busy = |own: &&Authority| {
                !is_ready(own) && (has_residents || (has_guests && own.next.is_some()))
            };
            if let Some(own) = own.filter(is_busy) {
                if !self.holds_arrival(own, former, look).await {
                    return Ok(Departure::Later);
                }
                let freed: Authority = own.back_out(self.platform.now());
                self.state_store.swap_authority(&freed, expected).await?;
                continue;
            }
            let kept: Option<Root> = match own {
                Some(own) if has_residents => Some(own.current.clone()),
                None if has_residents && examined.is_none() => return Err(missing()),
                Some(own) if own.newest().is_own() && !own.is_leaked() => {
                    Some(own.newest().clone())
                }
                _ => examined.as_ref().map(Listing::root),
            };
            let receive = async |root: Root| {
                let depth: u8 = examined.as_ref().map_or(0, Listing::depth);
                let is_old: bool = former.has_root(&root);
                let next: Root = match has_residents || is_old {
                    true => root,
                    false => {
                        let bridge: Vec<Cert> =
                            self.bridge(former, &root.certificate, depth, look).await;
                        root.with_bridge(&bridge)
                    }
                };
                let now = self.platform.now();
                let before: Authority = match &found {
                    Some((before, _)) => Authority::clone(before),
                    None => Authority::with_root(self.home(), next.clone(), now),
                };
                let mut after: Authority = before.receive(former, next, has_residents, now);
                after.examined = examined.as_ref().and_then(|it| it.digest);
                after.answered = self.state_store.rotation_request().await?;
                Ok(after)
            };
            let is_stored: bool = match kept {
                Some(root) => {
                    self.state_store
                        .swap_authority(&receive(root).await?, expected)
                        .await?
                }
                None => {
                    let making = self.keys.with_new_root(
                        &self.state_store,
                        &*self.platform,
                        self.policy,
                        expected,
                        receive,
                    );
                    making.await?
                }
            };
            if is_stored {
                return Ok(Departure::Done);
            }
        }
        Err(keeps_changing())
    }

    /// Whether the guests of `own` wait for this consumer, which can do nothing at `former` to free
    /// them. It would in turn wait for them, so they must go back and come after it.
    async fn holds_arrival(
        &self,
        own: &Authority,
        former: &Arc<Authority>,
        look: &Look<'_>,
    ) -> bool {
        // The gates of an emergency open in time, whoever blocks them.
        if own.open_arrival().is_none() || own.emergency.is_some() {
            return false;
        }
        // A lost record is made anew only under a CA that signs.
        if look.record.lost {
            return self.choose(former, true, look).await.is_err();
        }
        let root: Option<Fingerprint> = look.record.root_of_leaf();
        former.stage == Stage::Steady && root.is_some_and(|root| own.leaving().contains(&root))
    }

    /// Its source has been changed back, so a later change to the same one is a new wish.
    async fn forget_abort(&self) -> Result<(), Problem> {
        match self.state_store.ca(self.home()).await? {
            Some((authority, revision)) if authority.declined.is_some() => {
                let after: Authority = authority.forget_abort();
                self.state_store
                    .swap_authority(&after, Some(&revision))
                    .await
                    .map(drop)
            }
            _ => Ok(()),
        }
    }
}

/// With no leaf yet, it is under any CA but one that has sent it back.
fn is_under(record: &Record, authority: &Authority) -> bool {
    if let Some(root) = record.root_of_leaf() {
        return authority.knows(root);
    }
    let arrival: Option<Timestamp> = authority.arrival.as_ref().map(|it| it.since);
    let is_sent_back = |seat: &Seat| {
        seat.ca == authority.home
            && seat.guest_since.is_some_and(|since| Some(since) != arrival)
            && authority.sent_back_to.contains(&seat.signer.id)
    };
    !record.seat.as_deref().is_some_and(is_sent_back)
}
