//! What a hub keeps of itself. It holds no key.

use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::authority::Policy;
use crate::pki::Fingerprint;
use crate::time::{DAY, MINUTE, SignedDuration, Timestamp, TimestampExt};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HubState {
    /// Where hosts reach it.
    pub address: Option<String>,
    /// The digest of its public key. `None` where only devices are served.
    pub pin: Option<Fingerprint>,
    pub policy: Policy,
    /// Its source is not the built-in CA.
    pub has_other_source: bool,
    /// The digest of its config.
    pub config: Option<Fingerprint>,
    /// When it last started, or got a new leader.
    pub started_at: Option<Timestamp>,
    /// Grows with what a backup would miss and no host would report again, such as a join.
    pub serial: u64,
    /// The serial at its start, and the first after. It has never had one in between.
    gap: (u64, Option<u64>),
    /// Names something beside this state that a copy does not preserve.
    pub mark: Option<String>,
    /// The longest that a leaf has had.
    pub longest: SignedDuration,
    /// When it was last found to be a backup.
    pub restored_at: Option<Timestamp>,
    /// It may have signed leaves that it does not know of. Those may last any time, so only a
    /// person can end this.
    pub is_doubted: bool,
}

impl HubState {
    /// How long a leaf may last whose host it has lost.
    pub fn unknown_lifetime(&self) -> SignedDuration {
        if self.longest.is_zero() {
            DAY
        } else {
            self.longest
        }
    }

    pub fn note_start(&mut self, now: Timestamp) {
        self.started_at = Some(now);
        self.gap = (self.serial, None);
    }

    /// It goes by the clock, so that a restored hub does not come to a serial that it had before.
    pub fn note_addition(&mut self, now: Timestamp) {
        let by_clock: u64 = now.as_microsecond().try_into().unwrap_or_default();
        self.serial = by_clock.max(self.serial + 1);
        self.gap.1.get_or_insert(self.serial);
    }

    /// Whether it is news that a host has heard this serial, which the hub does not remember.
    pub fn has_missed(&self, serial: u64, now: Timestamp) -> bool {
        let (at_start, first_after) = self.gap;
        let is_in_gap: bool = at_start < serial && first_after.is_some_and(|first| serial < first);
        // Each host brings it once more.
        let is_known = |at: Timestamp| now < at.plus(MINUTE * 10);
        (serial > self.serial || is_in_gap) && !self.restored_at.is_some_and(is_known)
    }

    pub fn note_restored(&mut self, now: Timestamp) {
        self.restored_at = Some(now);
        self.is_doubted = true;
    }

    pub fn restore_warning(&self) -> Option<Problem> {
        let problem = Problem::new(
            "the hub's state was restored, copied or moved, so it holds each gate for leaves that it may not know of",
            "repeat each join, `sign` and `forget` since the backup, and then run `certwheel ca waive backup`",
        );
        self.is_doubted.then_some(problem)
    }
}
