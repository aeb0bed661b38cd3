//! A CA's stored state, and the stages by which one root replaces another, whoever signs with it.
//!
//! This is a stored format. Add fields with defaults; anything else needs a new [`VERSION`].

mod course;
mod forecast;
mod gate;
mod lacks;
mod leak;
mod lineage;
mod offer;
mod orders;
mod root;
mod source;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::course::{Arrival, Course, Listing};
pub use self::forecast::{Forecast, Presence};
pub use self::gate::{Blocker, Census, Consumer, Gate, Move, Outlook, SOURCE_BLOCKER};
use self::leak::Leaks;
pub use self::lineage::{CaVersion, Lineage, missing};
pub use self::offer::{Staging, View};
pub use self::orders::{DEFAULT_EMERGENCY_TIMEOUT, Declined};
pub use self::root::{RemoteKey, Root};
pub use self::source::{Seat, SourceId, SourceRef};
use crate::Problem;
use crate::pki::{Fingerprint, PrivateKey};
use crate::time::{MINUTE, SignedDuration, Timestamp, YEAR};

/// The highest that is known; see [`Authority::version`].
pub const VERSION: u32 = 2;

/// What a consumer's config says about the CA. `None` means that it says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    pub lifetime: Option<SignedDuration>,
    pub settle: Option<SignedDuration>,
    /// The next root's key is to be held by a signer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_signer: bool,
}

impl Policy {
    /// Where consumers disagree, the careful value holds: the shortest life, the longest pause.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        Self {
            lifetime: self.lifetime.into_iter().chain(other.lifetime).min(),
            settle: self.settle.max(other.settle),
            has_signer: self.has_signer || other.has_signer,
        }
    }

    pub fn lifetime(&self) -> SignedDuration {
        self.lifetime.unwrap_or(YEAR * 10)
    }

    pub fn settle(&self) -> SignedDuration {
        self.settle.unwrap_or(MINUTE * 2)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Steady,
    Spreading,
    Reissuing,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Steady, Self::Spreading, Self::Reissuing];

    pub fn name(self) -> &'static str {
        match self {
            Self::Steady => "Steady",
            Self::Spreading => "Spreading",
            Self::Reissuing => "Reissuing",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Steady => "one root signs, and no rotation is under way",
            Self::Spreading => {
                "the new root is going out to every consumer, and the old one still signs"
            }
            Self::Reissuing => {
                "the new root signs, and the old one stays trusted until its leaves are gone"
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authority {
    /// The first root, or the first after a recovery: it names this CA through its rotations.
    lineage: Fingerprint,
    founded: Timestamp,
    /// Set by `ca recover`: consumers of CAs founded before this are taken over.
    recovered: bool,
    /// Counts the changes that its consumers must hear of.
    pub generation: u64,
    pub stage: Stage,
    pub since: Timestamp,
    /// Since when nothing has blocked the stage.
    pub clear_since: Option<Timestamp>,
    /// The root that signs, until `Reissuing`.
    pub current: Root,
    /// Its successor, during a rotation.
    pub next: Option<Root>,
    retired: Vec<Fingerprint>,
    /// The last value of the request for a rotation that was met.
    #[serde(default)]
    pub answered: Option<Fingerprint>,
    /// An operator forced the gate into this stage.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_forced: bool,
    /// On a host, each source has a CA of its own. An Authority has one for all.
    #[serde(default, skip_serializing_if = "SourceId::is_built_in")]
    pub home: SourceId,
    /// Roots that were on their way out when this rotation began, and go with `current`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<Root>,
    /// In `Spreading`: `next` has signed before, and its leaves may still be in use.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_returning: bool,
    /// It stays until the CA that they left has been seen to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Arrival>,
    /// The CAs that guests went back to. One that has lost its record finds its own among them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub sent_back_to: BTreeSet<SourceId>,
    /// The source lists `next`, but does not sign with it yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_announced: bool,
    /// As [`Listing::digest`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub examined: Option<Fingerprint>,
    /// A rotation is asked for, by one who cannot reach the signer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_asked: bool,
    /// The names or ids of the consumers that this rotation does not wait for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    waived: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declined: Option<Declined>,
    /// The longest wait at a gate, from an emergency's start until nobody uses the leaked root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub emergency: Option<SignedDuration>,
    /// The last value of the request for an emergency that was met.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_emergency: Option<Fingerprint>,
    /// They are never trusted again, whoever lists them.
    #[serde(default, skip_serializing_if = "Leaks::is_empty")]
    leaked: Leaks,
    /// Why the root that is due could not be made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalled: Option<Problem>,
}

impl Authority {
    pub fn found(key: PrivateKey, policy: Policy, now: Timestamp) -> Result<Self, Problem> {
        let root: Root = Root::new(key, policy.lifetime(), now)?;
        Ok(Self::with_root(SourceId::BuiltIn, root, now))
    }

    pub fn with_root(home: SourceId, current: Root, now: Timestamp) -> Self {
        let is_own: bool = current.is_own();
        let first = Self {
            lineage: current.certificate.fingerprint(),
            founded: now,
            recovered: false,
            generation: 0,
            stage: Stage::Steady,
            since: now,
            clear_since: None,
            current,
            next: None,
            retired: Vec::new(),
            answered: None,
            is_forced: false,
            home,
            earlier: Vec::new(),
            is_returning: false,
            arrival: None,
            sent_back_to: BTreeSet::new(),
            is_announced: false,
            examined: None,
            is_asked: false,
            waived: Vec::new(),
            declined: None,
            emergency: None,
            answered_emergency: None,
            leaked: Leaks::default(),
            stalled: None,
        };
        // No key is lost with the state of someone else's CA, so it is made anew unasked.
        if is_own { first } else { first.recover(now) }
    }

    /// Makes this state the one that holds, whatever its consumers saw before.
    #[must_use]
    pub fn recover(self, now: Timestamp) -> Self {
        let lineage =
            Fingerprint::of_parts([self.lineage.as_ref(), &now.as_nanosecond().to_be_bytes()]);
        Self {
            lineage,
            founded: now,
            recovered: true,
            ..self
        }
    }

    /// The lowest format version that holds it, so that an earlier release reads all that it can.
    pub fn version(&self) -> u32 {
        let has_its_keys: bool = self.roots().all(|root| root.key.is_some());
        let has_orders: bool = self.emergency.is_some()
            || self.is_asked
            || self.declined.is_some()
            || !self.waived.is_empty();
        if has_its_keys && !has_orders && self.earlier.is_empty() {
            1
        } else {
            VERSION
        }
    }

    /// Whether the keys match the roots and the roots match the stage.
    pub fn is_whole(&self) -> bool {
        self.roots().all(Root::is_whole) && self.next.is_some() == (self.stage != Stage::Steady)
    }

    /// Whether it needs no look at its consumers.
    pub fn is_at_rest(&self) -> bool {
        self.stage == Stage::Steady && self.emergency.is_none()
    }

    /// Oldest first.
    pub fn roots(&self) -> impl Iterator<Item = &Root> {
        self.old_roots().chain(&self.next)
    }

    /// Without `next`. In a rotation they are on their way out.
    fn old_roots(&self) -> impl Iterator<Item = &Root> {
        self.earlier.iter().chain([&self.current])
    }

    /// Whether this very certificate is among [`Self::roots`].
    pub fn has_root(&self, root: &Root) -> bool {
        self.roots().any(|it| it.certificate == root.certificate)
    }

    pub fn newest(&self) -> &Root {
        self.next.as_ref().unwrap_or(&self.current)
    }

    pub fn signing_root(&self) -> &Root {
        self.next
            .as_ref()
            .filter(|_| self.stage == Stage::Reissuing)
            .unwrap_or(&self.current)
    }

    /// A consumer that does not see the guests stays under the newest.
    pub fn signing_root_for(&self, sees_guests: bool) -> &Root {
        if sees_guests {
            self.signing_root()
        } else {
            self.newest()
        }
    }

    /// The newest, unless its source only lists that.
    fn newest_that_signs(&self) -> &Root {
        if self.is_announced {
            &self.current
        } else {
            self.newest()
        }
    }

    /// The roots that this rotation retires, or else those that have leaked.
    pub fn leaving(&self) -> Vec<Fingerprint> {
        if self.next.is_none() {
            return self.leaked.roots.clone();
        }
        self.old_roots()
            .map(|root| root.certificate.fingerprint())
            .collect()
    }

    pub fn has_retired(&self, root: Fingerprint) -> bool {
        self.retired.contains(&root)
    }

    /// Whether this root is or was one of its own.
    pub fn knows(&self, root: Fingerprint) -> bool {
        self.has_retired(root) || self.roots().any(|it| it.certificate.fingerprint() == root)
    }

    /// When the next rotation begins by itself.
    pub fn rotates_at(&self) -> Timestamp {
        if self.current.is_own() && (self.is_asked || self.is_leaked()) {
            return self.since;
        }
        self.current.rotates_at()
    }

    pub fn ca_version(&self) -> CaVersion {
        CaVersion {
            lineage: self.lineage,
            founded: self.founded,
            generation: self.generation,
            newest_root: self.newest().certificate.fingerprint(),
        }
    }

    /// To `Spreading`, from any stage. The root that signs goes on signing.
    #[must_use]
    pub fn begin(&self, next: Root, now: Timestamp) -> Self {
        let mut after: Self = self.enter(Stage::Spreading, now);
        match (self.stage, after.next.take()) {
            (Stage::Reissuing, Some(signing)) => {
                let before: Root = std::mem::replace(&mut after.current, signing);
                after.earlier.push(before);
            }
            (_, Some(dropped)) => after.put_away(dropped),
            (_, None) => {
                after.arrival = None;
                after.emergency = self.emergency.filter(|_| self.is_leaked());
            }
        }
        let is_next = |root: &Root| root.certificate == next.certificate;
        after.is_returning = after.earlier.iter().any(is_next);
        after.earlier.retain(|root| !is_next(root));
        after.next = Some(next);
        after.is_asked = false;
        after.declined = None;
        after.waived.clear();
        after.revive();
        after
    }

    /// Through the gate of the present stage. Leaving `Reissuing` drops the old root and its key.
    #[must_use]
    pub fn advance(&self, now: Timestamp) -> Self {
        match (self.stage, &self.next) {
            (Stage::Spreading, _) => {
                let mut after: Self = self.enter(Stage::Reissuing, now);
                after.is_returning = false;
                if let Some(arrival) = &mut after.arrival {
                    arrival.is_final = true;
                }
                after
            }
            (Stage::Reissuing, Some(next)) => Self {
                arrival: self.arrival.clone(),
                ..self.replace(next.clone(), now)
            },
            _ => self.clone(),
        }
    }

    /// To `Steady` under this root, with no gate.
    #[must_use]
    pub fn replace(&self, root: Root, now: Timestamp) -> Self {
        let mut after = Self {
            current: root,
            next: None,
            earlier: Vec::new(),
            is_returning: false,
            is_asked: false,
            arrival: None,
            waived: Vec::new(),
            declined: None,
            ..self.enter(Stage::Steady, now)
        };
        let before = self.roots().map(|root| root.certificate.fingerprint());
        after.retired.extend(before);
        after.revive();
        after
    }

    /// Undoes `Spreading`. Guests go back to the CA that they came from.
    #[must_use]
    pub fn back_out(&self, now: Timestamp) -> Self {
        let Some(arrival) = self.open_arrival().filter(|_| !self.is_announced) else {
            return self.turn_back(now);
        };
        Self {
            retired: self.retired.clone(),
            sent_back_to: self
                .sent_back_to
                .iter()
                .copied()
                .chain([arrival.from])
                .collect(),
            emergency: None,
            ..self.replace(self.newest().clone().with_bridge(&[]), now)
        }
    }

    /// Starts or stops the time that a gate waits after nothing blocks it.
    #[must_use]
    pub fn settling(&self, clear_since: Option<Timestamp>) -> Self {
        Self {
            clear_since,
            ..self.clone()
        }
    }

    /// Drops the new root, and takes up any rotation that it had cut into.
    fn turn_back(&self, now: Timestamp) -> Self {
        let mut after: Self = self.enter(Stage::Steady, now);
        if let Some(dropped) = after.next.take() {
            after.put_away(dropped);
        }
        after.arrival = after.arrival.filter(|arrival| arrival.is_final);
        after.waived.clear();
        if let Some(before) = after.earlier.pop() {
            after.next = Some(std::mem::replace(&mut after.current, before));
            after.stage = Stage::Reissuing;
        }
        after
    }

    /// The goal of `Spreading` is one no more. If it has leaves, it must still leave by a gate.
    fn put_away(&mut self, dropped: Root) {
        if std::mem::take(&mut self.is_returning) {
            self.earlier.push(dropped);
        } else {
            self.retired.push(dropped.certificate.fingerprint());
        }
    }

    /// A root that has come back is retired no more.
    fn revive(&mut self) {
        let present: Vec<Fingerprint> = self
            .roots()
            .map(|it| it.certificate.fingerprint())
            .collect();
        self.retired.retain(|root| !present.contains(root));
    }

    fn enter(&self, stage: Stage, now: Timestamp) -> Self {
        Self {
            stage,
            since: now,
            clear_since: None,
            generation: self.generation + 1,
            is_forced: false,
            is_announced: false,
            stalled: None,
            ..self.clone()
        }
    }
}
