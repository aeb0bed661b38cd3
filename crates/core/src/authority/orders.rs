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

impl Declined {
    pub fn problem(&self) -> Problem {
        Problem::new(
            "the rotation to it was aborted",
            "change the source back, or begin again with `certwheel ca rotate`",
        )
    }
}

impl Authority {
    /// Whether a root is still trusted under which a leaked key can sign.
    pub fn is_leaked(&self) -> bool {
        self.roots().any(|root| self.leaked.reach(root))
    }

    /// Whether only yet another root of the built-in CA will do.
    pub(super) fn is_newest_leaked(&self) -> bool {
        self.newest().is_own() && self.leaked.reach(self.newest())
    }

    /// Whether an emergency waits for someone else's CA to sign under a sound root.
    pub fn needs_new_root(&self) -> bool {
        let last: &Root = self.newest_that_signs();
        !last.is_own() && self.leaked.reach(last)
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
        for root in self.old_roots() {
            after.leaked.add(root, now);
        }
        if let Some(next) = &self.next {
            // Two stored keys lie in one file, so whoever has one has the other.
            let is_beside: bool =
                next.key.is_some() && self.current.key.is_some() && !self.is_leaked();
            if is_beside || after.leaked.reach(next) {
                after.leaked.add(next, now);
            }
        }
        after.next = after.next.map(|next: Root| next.with_bridge(&[]));
        after
    }

    /// For an emergency that was declared on `former` as its consumers came here. `None` if there is none.
    pub fn with_emergency_of(&self, former: &Self, now: Timestamp) -> Option<Self> {
        let timeout: SignedDuration = former.emergency.filter(|_| former.is_leaked())?;
        let is_news = |root: &Root| former.leaked.reach(root) && !self.leaked.reach(root);
        if !self.roots().any(is_news) {
            return None;
        }
        let mut after: Self = self.declare_emergency(timeout, now);
        after.leaked.merge(&former.leaked);
        Some(after)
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
        if self.is_change_of_source() && self.open_arrival().is_none() {
            after.declined = Some(Declined {
                goal: self.newest().goal(),
                is_elsewhere: false,
            });
        }
        after.leaked.take_back(&self.current);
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
        after.leaked.take_back(&self.current);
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
