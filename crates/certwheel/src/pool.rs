//! Values that their users share by a name.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use crate::lock::lock;

/// Each value lasts as long as anything holds it. So it can outlast a reread of the config.
pub struct Pool<K, T>(Mutex<BTreeMap<K, Weak<T>>>);

impl<K: Ord, T> Pool<K, T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn get(&self, name: K, make: impl FnOnce() -> T) -> Arc<T> {
        let mut all = lock(&self.0);
        if let Some(known) = all.get(&name).and_then(Weak::upgrade) {
            return known;
        }
        // Not at each new name, of which a config may have thousands.
        if all.len().is_power_of_two() {
            all.retain(|_, value| value.strong_count() > 0);
        }
        let value: Arc<T> = Arc::new(make());
        all.insert(name, Arc::downgrade(&value));
        value
    }

    pub fn find(&self, name: &K) -> Option<Arc<T>> {
        lock(&self.0).get(name).and_then(Weak::upgrade)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        lock(&self.0).values().filter_map(Weak::upgrade).collect()
    }
}
