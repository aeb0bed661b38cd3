//! How many Events the controller sends. Those beyond it are only logged.

use std::time::{Duration, Instant};

use crate::enroll::budget::{Budget, Budgets, Rate};

/// For all normal Events, and for the warnings of one namespace.
const EVENTS: Rate = Rate {
    burst: 25,
    then_one_every: Duration::from_secs(1),
};
/// More than one namespace can use up, so that a tenant cannot silence the others.
const ALL_WARNINGS: Rate = Rate {
    burst: 100,
    then_one_every: Duration::from_millis(250),
};

#[derive(Default)]
pub struct EventBudget {
    normal: Budget,
    all_warnings: Budget,
    warnings_by_namespace: Budgets,
}

impl EventBudget {
    pub fn spend_on_normal(&mut self, now: Instant) -> bool {
        self.normal.spend(EVENTS, now)
    }

    pub fn spend_on_warning(&mut self, namespace: &str, now: Instant) -> bool {
        self.warnings_by_namespace.spend(namespace, EVENTS, now)
            && self.all_warnings.spend(ALL_WARNINGS, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_namespace_cannot_use_up_the_warnings_of_another() {
        let mut budget = EventBudget::default();
        let now = Instant::now();
        let mut sent = |namespace| {
            (0..500)
                .filter(|_| budget.spend_on_warning(namespace, now))
                .count()
        };
        let counts = ["a", "a", "b", "c", "d", "e"].map(&mut sent);
        assert_eq!(counts, [25, 0, 25, 25, 25, 0]);
        assert!(budget.spend_on_normal(now));
    }
}
