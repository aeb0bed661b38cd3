//! What an operator can order: an emergency, an abort and a waiver.

use serde::{Deserialize, Serialize};

use super::{Authority, Root, Stage};
use crate::Problem;
use crate::pki::Fingerprint;
use crate::time::{SignedDuration, Timestamp};

/// How long each gate waits in an emergency.
pub const DEFAULT_EMERGENCY_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);

/// A change of source that was aborted, and that must not begin again by itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Declined {
    /// As [`Root::goal`].
    pub goal: Fingerprint,
    /// It was a move to another CA of this host, which not all of this one's consumers need want.
    pub is_elsewhere: bool,
}

impl Authority {
    /// Whether a root whose key has leaked is still trusted.
    pub fn is_leaked(&self) -> bool {
        let mut roots = self.roots();
        roots.any(|root| self.leaked.contains(&root.certificate.fingerprint()))
    }

    /// Whether only yet another root of the built-in CA will do.
    pub(super) fn is_newest_leaked(&self) -> bool {
        let newest: &Root = self.newest();
        newest.is_own() && self.leaked.contains(&newest.certificate.fingerprint())
    }

    /// The leaked root is retired, but some may still use it.
    pub(super) fn is_after_emergency(&self) -> bool {
        self.emergency.is_some() && !self.is_leaked()
    }

    /// Marks as leaked the roots on their way out, or in `Steady` the only one.
    #[must_use]
    pub fn declare_emergency(&self, timeout: SignedDuration, now: Timestamp) -> Self {
        let mut after = Self {
            emergency: Some(timeout),
            is_announced: self.is_announced,
            declined: None,
            ..self.enter(self.stage, now)
        };
        // Two stored keys lie in one file, so whoever has one has the other.
        let is_beside =
            |next: &&Root| next.key.is_some() && self.current.key.is_some() && !self.is_leaked();
        for root in self
            .earlier
            .iter()
            .chain([&self.current])
            .chain(self.next.iter().filter(is_beside))
        {
            if !after.leaked.contains(&root.certificate.fingerprint()) {
                after.leaked.push(root.certificate.fingerprint());
            }
        }
        after.next = after.next.map(|next: Root| next.with_bridge(&[]));
        after
    }

    #[must_use]
    pub fn end_emergency(&self) -> Self {
        Self {
            emergency: None,
            generation: self.generation + 1,
            ..self.clone()
        }
    }

    /// It also takes back an emergency.
    pub fn abort(&self, now: Timestamp) -> Result<Self, Problem> {
        let mut after: Self = match self.stage {
            Stage::Steady if self.is_leaked() || self.is_asked => self.enter(Stage::Steady, now),
            Stage::Steady => {
                return Err(Problem::new(
                    "no rotation is under way",
                    "there is nothing to abort",
                ));
            }
            Stage::Reissuing => {
                return Err(Problem::new(
                    "the CA is Reissuing, so leaves under the new root are in use",
                    "let it finish, or change the source back",
                ));
            }
            Stage::Spreading if self.current.rotates_at() <= now => {
                return Err(Problem::new(
                    "two thirds of the old root's life are gone, so the rotation would begin again",
                    "see to its blockers, or `certwheel ca waive` them",
                ));
            }
            Stage::Spreading if self.is_change_in_place() => {
                return Err(Problem::new(
                    "the source signs under the old root no more",
                    "bring its old CA back, which ends the rotation",
                ));
            }
            Stage::Spreading => self.back_out(now),
        };
        if self.is_change_of_source() && self.arrival.is_none() {
            after.declined = Some(Declined {
                goal: self.newest().goal(),
                is_elsewhere: false,
            });
        }
        let current: Fingerprint = self.current.certificate.fingerprint();
        after.leaked.retain(|root| *root != current);
        after.emergency = after.emergency.filter(|_| after.is_leaked());
        after.is_asked = false;
        Ok(after)
    }

    /// The guests of an aborted rotation come back here, and stay. It too takes back an emergency.
    #[must_use]
    pub fn take_back(&self, goal: Fingerprint) -> Self {
        let mut after = Self {
            declined: Some(Declined {
                goal,
                is_elsewhere: true,
            }),
            emergency: None,
            generation: self.generation + 1,
            ..self.clone()
        };
        after
            .leaked
            .retain(|root| *root != self.current.certificate.fingerprint());
        after
    }

    /// The aborted change of source may begin again.
    #[must_use]
    pub fn forget_abort(&self) -> Self {
        Self {
            declined: None,
            generation: self.generation + 1,
            ..self.clone()
        }
    }

    /// Each is a consumer's name or id.
    pub fn waive(&self, consumers: &[String]) -> Result<Self, Problem> {
        if self.stage == Stage::Steady {
            return Err(Problem::new(
                "no rotation is under way",
                "a waiver is for one rotation, so begin that first",
            ));
        }
        let mut after: Self = self.clone();
        for consumer in consumers {
            if !after.waived.contains(consumer) {
                after.waived.push(consumer.clone());
            }
        }
        Ok(after)
    }

    pub fn waived(&self) -> &[String] {
        &self.waived
    }

    fn is_change_in_place(&self) -> bool {
        let is_same_source: bool = self.current.source_id() == self.newest().source_id();
        is_same_source && !self.current.is_own() && !self.is_announced
    }

    fn is_change_of_source(&self) -> bool {
        self.next.is_some() && !(self.current.is_own() && self.newest().is_own())
    }
}
