//! Following the source: what a CA does when another one is named, or that one changes its root.

use serde::{Deserialize, Serialize};

use super::{Authority, Root, SourceId, SourceRef, Stage};
use crate::Problem;
use crate::pki::{Cert, Fingerprint};
use crate::time::Timestamp;

/// What someone else's CA shows.
#[derive(Clone, Debug)]
pub struct Listing {
    pub source: SourceRef,
    /// The root that its new leaves lead to.
    pub signs: Cert,
    /// The intermediates under that root, as far as they are known.
    pub issuers: Vec<Cert>,
    pub roots: Vec<Cert>,
    /// Stands for what it showed when `signs` was found out.
    pub digest: Option<Fingerprint>,
}

/// Consumers of a config are coming over from the CA of another source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Arrival {
    pub from: SourceId,
    /// It tells this arrival from others.
    pub since: Timestamp,
    /// This CA had consumers before them.
    pub has_residents: bool,
    /// They may have leaves from this CA, so they cannot be sent back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
}

#[derive(Debug, PartialEq)]
pub enum Course {
    Keep,
    /// Store this. No leaf changes its root by it.
    Update(Box<Authority>),
    /// Move to the root that the source signs with, once the source has been tried.
    Begin,
    /// Spread a root that it only lists.
    Announce(Cert),
    Refuse(Problem),
}

impl Listing {
    pub fn root(&self) -> Root {
        let mut root = Root::given(self.signs.clone(), self.source.clone(), &self.roots);
        root.note_issuers(&self.issuers);
        root
    }

    /// How many intermediates stand between its leaves and its root.
    pub fn depth(&self) -> u8 {
        self.issuers.len().try_into().unwrap_or(u8::MAX)
    }
}

impl Authority {
    /// `listing` is `None` for the built-in CA.
    pub fn course(&self, listing: Option<&Listing>, now: Timestamp) -> Course {
        let is_named = |root: &Root| match listing {
            Some(listing) => root.certificate == listing.signs,
            None => root.is_own(),
        };
        let mut after: Self = match (self.stage, listing) {
            _ if is_named(self.newest()) => Self {
                is_announced: false,
                ..self.clone()
            },
            // Those who were here before have leaves under the new root, and must leave it by stages.
            _ if self.open_arrival().is_some_and(|it| it.has_residents) => {
                return Course::Update(Box::new(self.back_out(now)));
            }
            (Stage::Spreading, Some(listing))
                if is_named(&self.current)
                    && self.is_listed(listing)
                    && self.earlier.is_empty()
                    && !self.is_returning =>
            {
                Self {
                    is_announced: true,
                    clear_since: None,
                    ..self.clone()
                }
            }
            (Stage::Spreading, _) if is_named(&self.current) => self.turn_back(now),
            _ => {
                return self
                    .refusal_of(listing)
                    .map_or(Course::Begin, Course::Refuse);
            }
        };
        after.declined.take_if(|declined| !declined.is_elsewhere);
        if let Some(listing) = listing {
            if let Some(root) = self.news_in(listing) {
                return Course::Announce(root.clone());
            }
            after.take_note(listing);
        }
        if after == *self {
            return Course::Keep;
        }
        // Its consumers are woken by that.
        after.generation = self.generation + 1;
        Course::Update(Box::new(after))
    }

    /// As [`Self::begin`], to the root that this source signs with.
    #[must_use]
    pub fn begin_with(&self, listing: &Listing, bridge: &[Cert], now: Timestamp) -> Self {
        let mut after: Self = self.begin(listing.root().with_bridge(bridge), now);
        after.take_note(listing);
        after
    }

    /// To `Spreading`, for a root that the source lists and does not sign with.
    #[must_use]
    pub fn announce(&self, root: Cert, listing: &Listing, now: Timestamp) -> Self {
        let next = Root::given(root, listing.source.clone(), &listing.roots);
        let mut after: Self = self.begin(next, now);
        after.is_announced = true;
        after.take_note(listing);
        after
    }

    /// The root that this source was last seen to sign with, if the CA is with it or going to it.
    pub fn root_of(&self, source: SourceId) -> Option<&Root> {
        let root: &Root = self.newest_that_signs();
        (root.source_id() == source).then_some(root)
    }

    /// Why it does not move to this source. `None` is the built-in CA.
    pub fn refusal_of(&self, listing: Option<&Listing>) -> Option<Problem> {
        if let Some(problem) = listing.and_then(|listing| self.leak_in(listing)) {
            return Some(problem);
        }
        let goal: Fingerprint =
            listing.map_or_else(SourceId::built_in_goal, |it| it.signs.fingerprint());
        self.declined
            .filter(|it| it.goal == goal)
            .map(|it| it.problem())
    }

    /// A refusal, if an emergency of this CA has ruled the source out.
    pub fn leak_in(&self, listing: &Listing) -> Option<Problem> {
        self.leaked.reach(&listing.root()).then(|| {
            Problem::new(
                "a key that has leaked can sign under its root",
                "give it a new root, and new keys for that and its intermediates",
            )
        })
    }

    /// With these intermediates noted under its root `signs`. `None` if that is no news.
    pub fn with_issuers_of(&self, listing: &Listing) -> Option<Self> {
        let mut after: Self = self.clone();
        for root in std::iter::once(&mut after.current).chain(&mut after.next) {
            if root.certificate == listing.signs {
                root.note_issuers(&listing.issuers);
            }
        }
        (after != *self).then_some(after)
    }

    /// The arrival, while its guests can still be sent back.
    pub fn open_arrival(&self) -> Option<&Arrival> {
        self.arrival.as_ref().filter(|arrival| !arrival.is_final)
    }

    /// To `Spreading`, with the roots of the consumers of `former` as the old ones.
    #[must_use]
    pub fn receive(&self, former: &Self, next: Root, has_residents: bool, now: Timestamp) -> Self {
        let as_guest = |root: &Root| Root {
            key: None,
            remote_key: None,
            source: Some(root.source.clone().unwrap_or_default()),
            ..root.clone()
        };
        let mut guests: Vec<Root> = former.roots_in_play().map(as_guest).collect();
        // The one that signs comes last.
        guests.sort_by_key(|root| root.certificate == former.signing_root().certificate);
        guests.retain(|root| root.certificate != next.certificate);
        let mut after: Self = self.replace(next.clone(), now);
        let Some(current) = guests.pop() else {
            return after;
        };
        after.stage = Stage::Spreading;
        after.current = current;
        after.earlier = guests;
        let mut with_leaves = former.roots_with_leaves();
        after.is_returning = with_leaves.any(|root| root.certificate == next.certificate);
        after.next = Some(next);
        after.arrival = Some(Arrival {
            from: former.home,
            since: now,
            has_residents,
            is_final: false,
        });
        after.leaked.merge(&former.leaked);
        after.emergency = former.emergency.filter(|_| former.is_leaked());
        after.revive();
        after
    }

    /// Whether a consumer of `former` can come over with no rotation of its own.
    pub fn covers(&self, former: &Self) -> bool {
        former.roots_with_leaves().all(|root| self.has_root(root))
            && former.has_root(self.signing_root())
    }

    /// Whether the CA that its guests came from has begun a rotation of its own since. Each would
    /// wait for the other.
    pub fn is_crossed_by(&self, former: &Self) -> bool {
        self.open_arrival().is_some() && !former.roots_in_play().all(|root| self.has_root(root))
    }

    /// Whether a consumer may leave now. In `Spreading` a gate may be counting on its trust.
    pub fn can_be_left(&self) -> bool {
        self.stage != Stage::Spreading || self.is_announced
    }

    /// On a host, the built-in CA that all its consumers have left.
    pub fn is_vacant(&self) -> bool {
        self.home.is_built_in() && self.next.is_none() && !self.current.is_own()
    }

    fn roots_in_play(&self) -> impl Iterator<Item = &Root> {
        let next = self.next.iter().filter(|_| !self.is_announced);
        self.old_roots().chain(next)
    }

    fn roots_with_leaves(&self) -> impl Iterator<Item = &Root> {
        let has_signed: bool = self.stage == Stage::Reissuing || self.is_returning;
        let next = self.next.iter().filter(move |_| has_signed);
        self.old_roots().chain(next)
    }

    fn is_listed(&self, listing: &Listing) -> bool {
        let next: &Root = self.newest();
        next.source_id() == listing.source.id && listing.roots.contains(&next.certificate)
    }

    /// The latest root that the present source has begun to list.
    fn news_in<'a>(&self, listing: &'a Listing) -> Option<&'a Cert> {
        if self.next.is_some() || self.current.source_id() != listing.source.id {
            return None;
        }
        let is_new = |root: &&Cert| {
            let is_known: bool = **root == self.current.certificate
                || self.current.listed.contains(root)
                || self.retired.contains(&root.fingerprint());
            root.is_self_signed() && !is_known && !self.leaked.reach_certificate(root)
        };
        let new_roots = listing.roots.iter().filter(is_new);
        new_roots.max_by_key(|root| root.not_before())
    }

    /// Brings each root of this source up to date.
    fn take_note(&mut self, listing: &Listing) {
        self.examined = listing.digest;
        for root in std::iter::once(&mut self.current).chain(&mut self.next) {
            let is_same_source: bool = root.source_id() == listing.source.id;
            if !is_same_source && root.certificate != listing.signs {
                continue;
            }
            // On a host, each consumer has settings of its own for one source.
            let is_shared: bool = is_same_source && !self.home.is_built_in();
            let source: Option<SourceRef> = root.source.take().filter(|_| is_shared);
            let source: SourceRef = source.unwrap_or_else(|| listing.source.clone());
            *root = Root {
                bridge: root.bridge.take(),
                bridge_issuers: std::mem::take(&mut root.bridge_issuers),
                issuer_keys: std::mem::take(&mut root.issuer_keys),
                ..Root::given(root.certificate.clone(), source, &listing.roots)
            };
            if root.certificate == listing.signs {
                root.note_issuers(&listing.issuers);
            }
        }
    }
}
