//! The built-in CA: its stored state, and the stages by which one root replaces another.
//!
//! This is a stored format. Add fields with defaults; anything else needs a new [`VERSION`].

mod gate;
mod lineage;

use serde::{Deserialize, Serialize};

pub use self::gate::{Blocker, Consumer, Gate, Move, Outlook};
pub use self::lineage::{CaVersion, Lineage, missing};
use crate::Problem;
use crate::facts::Signing;
use crate::pki::{BACKDATE, Cert, Fingerprint, PrivateKey, Signer, make_bridge, make_root};
use crate::time::{MINUTE, SignedDuration, Timestamp, TimestampExt, YEAR};

pub const VERSION: u32 = 1;

/// What a consumer's config says about the CA. `None` means that it says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    pub lifetime: Option<SignedDuration>,
    pub settle: Option<SignedDuration>,
}

impl Policy {
    /// Where consumers disagree, the careful value holds: the shortest life, the longest pause.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        Self {
            lifetime: self.lifetime.into_iter().chain(other.lifetime).min(),
            settle: self.settle.max(other.settle),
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
            Self::Steady => "one root is trusted and signs",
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
    /// Counts the changes of stage.
    pub generation: u64,
    pub stage: Stage,
    pub since: Timestamp,
    /// Since when nothing has blocked the stage.
    pub clear_since: Option<Timestamp>,
    /// The oldest trusted root.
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Root {
    pub certificate: Cert,
    key: PrivateKey,
    /// This root signed by its predecessor.
    pub bridge: Option<Cert>,
}

impl Root {
    fn new(key: PrivateKey, lifetime: SignedDuration, now: Timestamp) -> Result<Self, Problem> {
        Ok(Self {
            certificate: make_root(&key, lifetime, now)?,
            key,
            bridge: None,
        })
    }

    pub fn signer(&self) -> Signer<'_> {
        Signer {
            cert: &self.certificate,
            key: &self.key,
            not_after: self.certificate.not_after(),
        }
    }

    /// When two thirds of its life are gone.
    pub fn rotates_at(&self) -> Timestamp {
        let made = self.certificate.not_before().plus(BACKDATE);
        made.plus(self.certificate.not_after().duration_since(made) / 3 * 2)
    }

    pub fn live_bridge(&self, now: Timestamp) -> Option<&Cert> {
        self.bridge
            .as_ref()
            .filter(|bridge| now < bridge.not_after())
    }

    fn is_whole(&self) -> bool {
        self.certificate.matches(&self.key)
            && self.certificate.is_self_signed()
            && self
                .bridge
                .as_ref()
                .is_none_or(|bridge| bridge.matches(&self.key))
    }
}

impl Authority {
    pub fn found(key: PrivateKey, policy: Policy, now: Timestamp) -> Result<Self, Problem> {
        let current = Root::new(key, policy.lifetime(), now)?;
        Ok(Self {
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
        })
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

    /// Whether the keys match the roots and the roots match the stage.
    pub fn is_whole(&self) -> bool {
        self.roots().all(Root::is_whole) && self.next.is_some() == (self.stage != Stage::Steady)
    }

    /// The trusted roots, oldest first.
    pub fn roots(&self) -> impl Iterator<Item = &Root> {
        std::iter::once(&self.current).chain(&self.next)
    }

    pub fn signing_root(&self) -> &Root {
        self.next
            .as_ref()
            .filter(|_| self.stage == Stage::Reissuing)
            .unwrap_or(&self.current)
    }

    pub fn ca_version(&self) -> CaVersion {
        let newest_root = self
            .next
            .as_ref()
            .unwrap_or(&self.current)
            .certificate
            .fingerprint();
        CaVersion {
            lineage: self.lineage,
            founded: self.founded,
            generation: self.generation,
            newest_root,
        }
    }

    /// What a consumer is offered. `bridge` is that consumer's setting.
    pub fn offer(&self, bridge: bool, now: Timestamp) -> Signing {
        let root = self.signing_root();
        let bundle: Vec<Cert> = self.roots().map(|root| root.certificate.clone()).collect();
        Signing {
            issuer: root.certificate.clone(),
            chain: root
                .live_bridge(now)
                .filter(|_| bridge)
                .cloned()
                .into_iter()
                .collect(),
            root: root.certificate.clone(),
            not_after: root.certificate.not_after(),
            lineage: Some(Lineage {
                ca_version: self.ca_version(),
                recovered: self.recovered,
                roots: self
                    .retired
                    .iter()
                    .copied()
                    .chain(bundle.iter().map(Cert::fingerprint))
                    .collect(),
            }),
            bundle,
            forced_at: self.is_forced.then_some(self.since),
        }
    }

    /// From `Steady` to `Spreading`, with a new root for `key`.
    pub fn begin(&self, key: PrivateKey, policy: Policy, now: Timestamp) -> Result<Self, Problem> {
        let mut next = Root::new(key, policy.lifetime(), now)?;
        if now < self.current.certificate.not_after() {
            next.bridge = Some(make_bridge(&next.certificate, &self.current.signer(), now)?);
        }
        Ok(Self {
            next: Some(next),
            ..self.enter(Stage::Spreading, now)
        })
    }

    /// Through the gate of the present stage. Leaving `Reissuing` drops the old root and its key.
    #[must_use]
    pub fn advance(&self, now: Timestamp) -> Self {
        match (self.stage, &self.next) {
            (Stage::Spreading, _) => self.enter(Stage::Reissuing, now),
            (Stage::Reissuing, Some(next)) => {
                let mut steady = Self {
                    current: next.clone(),
                    next: None,
                    ..self.enter(Stage::Steady, now)
                };
                steady.retired.push(self.current.certificate.fingerprint());
                steady
            }
            _ => self.clone(),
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

    fn enter(&self, stage: Stage, now: Timestamp) -> Self {
        Self {
            stage,
            since: now,
            clear_since: None,
            generation: self.generation + 1,
            is_forced: false,
            ..self.clone()
        }
    }
}
