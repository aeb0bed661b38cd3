//! A limit on how often something is done.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// With this many keys, those whose budget is full again are forgotten.
const MANY_KEYS: usize = 2_048;

#[derive(Clone, Copy)]
pub struct Rate {
    /// How many are allowed at once after a rest.
    pub burst: u32,
    pub then_one_every: Duration,
}

#[derive(Default)]
pub struct Budget {
    full_at: Option<Instant>,
}

impl Budget {
    fn is_full(&self, now: Instant) -> bool {
        self.full_at.is_none_or(|at| at <= now)
    }

    pub fn spend(&mut self, rate: Rate, now: Instant) -> bool {
        let full_at = self.full_at.map_or(now, |at| at.max(now)) + rate.then_one_every;
        let is_allowed = full_at <= now + rate.then_one_every * rate.burst;
        if is_allowed {
            self.full_at = Some(full_at);
        }
        is_allowed
    }
}

/// A budget for each key.
#[derive(Default)]
pub struct Budgets(BTreeMap<String, Budget>);

impl Budgets {
    pub fn spend(&mut self, key: &str, rate: Rate, now: Instant) -> bool {
        if self.0.len() >= MANY_KEYS {
            self.0.retain(|_, budget| !budget.is_full(now));
        }
        self.0.entry(key.into()).or_default().spend(rate, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allows_a_burst_and_then_the_rate() {
        let mut budget = Budget::default();
        let rate = Rate {
            burst: 3,
            then_one_every: Duration::from_secs(10),
        };
        let start = Instant::now();
        let mut spent = |second| {
            (0..9)
                .filter(|_| budget.spend(rate, start + Duration::from_secs(second)))
                .count()
        };
        assert_eq!([0, 9, 10, 30, 1_000].map(&mut spent), [3, 0, 1, 2, 3]);
    }
}
