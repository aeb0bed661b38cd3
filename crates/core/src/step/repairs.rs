//! Slowing down, and saying so, when something keeps undoing certwheel's work.

use super::Pass;
use crate::Problem;
use crate::reason::Reason;
use crate::record::Part;
use crate::spec::Advice;
use crate::time::{MINUTE, SECOND, SignedDuration, TimestampExt};

const PAUSE: SignedDuration = SignedDuration::from_secs(2);

/// How many repairs are made at once, and how long each counts. A GitOps tool that reverts a
/// caBundle does so only every few minutes.
fn allowance(part: Part) -> (u32, SignedDuration) {
    if matches!(part, Part::Trust(_)) {
        (5, MINUTE * 10)
    } else {
        (30, SECOND * 10)
    }
}

impl Pass<'_> {
    pub(super) fn forget_old_repairs(&mut self) {
        let now = self.now;
        self.record
            .repairs
            .retain(|repairs| now < repairs.last.plus(allowance(repairs.part).1));
    }

    /// Whether `part` is fought over, so that it is to be reported and not written now.
    pub(super) fn is_fought_over(&mut self, part: Part, is_right: bool) -> bool {
        let fight = self
            .record
            .repairs
            .iter()
            .find(|repairs| repairs.part == part && repairs.count >= allowance(part).0);
        let Some(next) = fight
            .map(|repairs| repairs.last.plus(PAUSE))
            .filter(|next| is_right || self.now < *next)
        else {
            return false;
        };
        let problem = match part {
            Part::Trust(target) => Problem::new(
                format!(
                    "something keeps taking the root out of trust target {}",
                    target + 1
                ),
                self.spec.about.advice(Advice::FindTrustWriter),
            ),
            _ => Problem::new(
                "something keeps changing the store",
                self.spec.about.advice(Advice::FindStoreWriter),
            ),
        };
        self.stand(part, problem);
        if !is_right {
            self.stay_until(next, Reason::Retry);
        }
        true
    }
}
