//! The one deadline queue. To wait is to be in it.

use std::collections::{BTreeMap, BTreeSet};

use certwheel_core::time::Timestamp;

/// Of those that are due, the least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Urgency {
    /// It is one of very many, and nobody waits for it in particular.
    pub is_routine: bool,
    pub expires: Timestamp,
}

impl Urgency {
    pub const FIRST: Self = Self {
        is_routine: false,
        expires: Timestamp::MIN,
    };
}

#[derive(Clone, Copy)]
enum Slot {
    Waiting(Timestamp),
    Due(Urgency, Timestamp),
}

/// Keys by deadline, each at most once.
pub(super) struct Queue<K> {
    waiting: BTreeSet<(Timestamp, K)>,
    due: BTreeSet<(Urgency, Timestamp, K)>,
    by_key: BTreeMap<K, Slot>,
}

impl<K: Ord + Clone> Queue<K> {
    pub fn new() -> Self {
        Self {
            waiting: BTreeSet::new(),
            due: BTreeSet::new(),
            by_key: BTreeMap::new(),
        }
    }

    /// An earlier deadline that `key` already has stands, and its urgency is asked anew.
    pub fn schedule(&mut self, key: K, at: Timestamp) {
        let at = self.remove(&key).map_or(at, |known| known.min(at));
        self.by_key.insert(key.clone(), Slot::Waiting(at));
        self.waiting.insert((at, key));
    }

    /// The earliest deadline of those that were not due at the last look.
    pub fn first(&self) -> Option<Timestamp> {
        self.waiting.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Timestamp, urgency: impl Fn(&K) -> Urgency) -> Option<K> {
        while self.first().is_some_and(|at| at <= now) {
            let (at, key) = self.waiting.pop_first()?;
            let urgency = urgency(&key);
            self.by_key.insert(key.clone(), Slot::Due(urgency, at));
            self.due.insert((urgency, at, key));
        }
        let (.., key) = self.due.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }

    fn remove(&mut self, key: &K) -> Option<Timestamp> {
        match self.by_key.remove(key)? {
            Slot::Waiting(at) => self.waiting.remove(&(at, key.clone())).then_some(at),
            Slot::Due(urgency, at) => self.due.remove(&(urgency, at, key.clone())).then_some(at),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_those_that_are_due_the_urgent_go_first_and_routine_last() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut queue = Queue::new();
        for (key, deadline) in [
            ((true, 10), 1),
            ((false, 30), 2),
            ((false, 20), 3),
            ((false, 5), 9),
            ((false, 20), 8),
        ] {
            queue.schedule(key, at(deadline));
        }
        let pop = || {
            queue.pop_due(at(5), |&(is_routine, expires)| Urgency {
                is_routine,
                expires: at(expires),
            })
        };
        assert_eq!(
            std::iter::from_fn(pop).collect::<Vec<_>>(),
            [(false, 20), (false, 30), (true, 10)]
        );
        assert_eq!(queue.first(), Some(at(9)));
    }
}
