//! The one deadline queue. To wait is to be in it.

use std::collections::{BTreeMap, BTreeSet};

use certwheel_core::time::Timestamp;

/// Keys by deadline, each at most once.
pub(super) struct Queue<K> {
    by_time: BTreeSet<(Timestamp, K)>,
    by_key: BTreeMap<K, Timestamp>,
}

impl<K: Ord + Clone> Queue<K> {
    pub fn new() -> Self {
        Self { by_time: BTreeSet::new(), by_key: BTreeMap::new() }
    }

    /// An earlier deadline that `key` already has stands.
    pub fn schedule(&mut self, key: K, at: Timestamp) {
        if self.by_key.get(&key).is_none_or(|known| at < *known) {
            self.remove(&key);
            self.by_key.insert(key.clone(), at);
            self.by_time.insert((at, key));
        }
    }

    pub fn remove(&mut self, key: &K) {
        if let Some(at) = self.by_key.remove(key) {
            self.by_time.remove(&(at, key.clone()));
        }
    }

    pub fn first(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<K> {
        let key = self.by_time.first().filter(|(at, _)| *at <= now)?.1.clone();
        self.remove(&key);
        Some(key)
    }
}
