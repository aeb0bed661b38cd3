//! Which key goes next. Keys wait for their time, and then in one of three lanes for their turn.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use certwheel_core::time::Timestamp;

use super::key::{Key, Urgency};

#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Renewal,
    Changed,
    Routine,
}

const LANES: [Lane; 3] = [Lane::Renewal, Lane::Changed, Lane::Routine];
/// Each lane has a share of the turns, so none can starve another. An empty one passes.
const TURNS: [Lane; 4] = [Lane::Renewal, Lane::Changed, Lane::Renewal, Lane::Routine];

/// When it expires, when it fell due, and the key.
type Place = (Timestamp, Timestamp, Key);

/// The keys of one lane. Their owners take turns.
#[derive(Default)]
struct FairLane {
    by_owner: BTreeMap<Box<str>, BTreeSet<Place>>,
    last_owner: Box<str>,
}

#[derive(Clone, Copy)]
struct Entry {
    due_at: Timestamp,
    urgency: Urgency,
    /// `None` until it is due.
    lane: Option<Lane>,
}

/// It holds each key at most once.
#[derive(Default)]
pub(super) struct Queue {
    entries: BTreeMap<Key, Entry>,
    timers: BTreeSet<(Timestamp, Key)>,
    lanes: [FairLane; 3],
    turn: usize,
}

impl Queue {
    /// An earlier time that `key` already has stands.
    pub fn schedule(&mut self, key: Key, at: Timestamp, urgency: Urgency) {
        let due_at: Timestamp = match self.remove(&key) {
            Some(before) => before.due_at.min(at),
            None => at,
        };
        self.insert(
            key,
            Entry {
                due_at,
                urgency,
                lane: None,
            },
        );
    }

    /// When a key next falls due, or changes its lane.
    pub fn next_timer(&self) -> Timestamp {
        self.timers.first().map_or(Timestamp::MAX, |(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Key> {
        self.fire_timers(now);
        let in_turn: Lane = TURNS[self.turn];
        let mut lanes = std::iter::once(in_turn).chain(LANES);
        let key: Key = lanes.find_map(|lane| self.lanes[lane as usize].take_turn())?;
        self.turn = (self.turn + 1) % TURNS.len();
        self.remove(&key);
        Some(key)
    }

    fn fire_timers(&mut self, now: Timestamp) {
        while self.next_timer() <= now {
            let Some((_, key)) = self.timers.pop_first() else {
                return;
            };
            let Some(mut entry) = self.remove(&key) else {
                continue;
            };
            entry.lane = Some(match entry.urgency {
                urgency if urgency.renews_at <= now => Lane::Renewal,
                urgency if urgency.is_routine => Lane::Routine,
                _ => Lane::Changed,
            });
            self.insert(key, entry);
        }
    }

    fn insert(&mut self, key: Key, entry: Entry) {
        if let Some(at) = entry.timer() {
            self.timers.insert((at, key.clone()));
        }
        if let Some(lane) = entry.lane {
            self.lanes[lane as usize].insert(entry.place(&key));
        }
        self.entries.insert(key, entry);
    }

    fn remove(&mut self, key: &Key) -> Option<Entry> {
        let entry: Entry = self.entries.remove(key)?;
        if let Some(at) = entry.timer() {
            self.timers.remove(&(at, key.clone()));
        }
        if let Some(lane) = entry.lane {
            self.lanes[lane as usize].remove(&entry.place(key));
        }
        Some(entry)
    }
}

impl Entry {
    fn timer(&self) -> Option<Timestamp> {
        match self.lane {
            None => Some(self.due_at),
            Some(Lane::Renewal) => None,
            // Its renewal may fall due while it stands in a long lane.
            Some(Lane::Changed | Lane::Routine) => Some(self.urgency.renews_at),
        }
    }

    fn place(&self, key: &Key) -> Place {
        (self.urgency.expires, self.due_at, key.clone())
    }
}

impl FairLane {
    fn insert(&mut self, place: Place) {
        let owner: Box<str> = place.2.owner().into();
        self.by_owner.entry(owner).or_default().insert(place);
    }

    fn remove(&mut self, place: &Place) {
        let owner: &str = place.2.owner();
        let Some(places) = self.by_owner.get_mut(owner) else {
            return;
        };
        places.remove(place);
        if places.is_empty() {
            self.by_owner.remove(owner);
        }
    }

    /// The first key of the next owner.
    fn take_turn(&mut self) -> Option<Key> {
        let after = (Bound::Excluded(&*self.last_owner), Bound::Unbounded);
        let next = self.by_owner.range::<str, _>(after).next();
        let (owner, places) = next.or_else(|| self.by_owner.first_key_value())?;
        self.last_owner = owner.clone();
        places.first().map(|(_, _, key)| key.clone())
    }
}
