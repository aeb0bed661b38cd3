//! How much may go on at once.
//!
//! Working takes one of a few slots. Waiting for a server or a command gives the slot up, and takes
//! a place in some pools instead, which only bound the sockets, processes and memory. A key that
//! finds a pool full ends its turn, and is parked until there is room.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use tokio::sync::Notify;

use super::key::Key;
use super::platform::Clock;
use crate::lock::lock;

/// Work that has overstayed its slot is mostly stuck on a disk or on the API server.
const MAX_WORKING: usize = 256;
const WAITS_FOR_ONE_SERVER: usize = 64;
/// For each owner. The generator itself takes two at a time.
const WAITS_FOR_KEYS: usize = 2;
const SLOW: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Limits {
    pub slots: usize,
    /// Work that takes longer gives its slot up.
    pub slot_time: SignedDuration,
    /// A wait keeps the slot for this long, so that quick waits start no crowd.
    pub grace: SignedDuration,
    /// For applications, and as many again for sources.
    pub waits: usize,
    pub waits_for_one_owner: usize,
}

impl Limits {
    /// `open_files` is the process's limit. Waits leave half of it for renewals.
    pub fn for_host(open_files: u64) -> Self {
        let waits: usize = (open_files / 4).clamp(16, 4_096) as usize;
        Self {
            slots: 8,
            slot_time: SignedDuration::from_millis(500),
            grace: SignedDuration::from_millis(20),
            waits,
            waits_for_one_owner: waits,
        }
    }

    /// Its work is mostly requests to one server, whose being slow must start no further ones.
    pub const CONTROLLER: Self = Self {
        slots: 24,
        slot_time: SignedDuration::from_secs(2),
        grace: SignedDuration::from_millis(100),
        waits: 1_024,
        waits_for_one_owner: 256,
    };
}

/// Whom a pass waits for.
#[derive(Clone, Copy)]
pub enum Party<'a> {
    /// A reload, a handshake or a `verify` command.
    Application,
    /// A source's command or hook.
    Command,
    /// The issuer or supplier of this name.
    Server(&'a str),
    KeyGenerator,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Pool {
    /// With an owner, or for all.
    Applications(Option<Box<str>>),
    Sources(Option<Box<str>>),
    /// With the owner, and the server.
    Server(Box<str>, Box<str>),
    Keys(Box<str>),
}

/// A pool, and how many places in it there are for the one who asks.
type Quota = (Pool, usize);

/// How a key's last waits went. The slower, the less of a shared pool it may fill, so that those
/// that are known to be quick find room.
#[derive(Clone, Copy, Default)]
pub(super) enum Pace {
    Quick,
    #[default]
    Unknown,
    Slow,
}

/// There is no room to wait. The key is woken when there is.
pub struct Parked;

#[derive(Default)]
struct Load {
    /// Until when each key counts as holding a slot.
    slots: BTreeMap<Key, Timestamp>,
    waiting: usize,
    taken: BTreeMap<Pool, usize>,
    /// The one that expires first is woken first.
    parked: BTreeMap<Quota, BTreeSet<(Timestamp, Key)>>,
}

pub(super) struct Slots {
    limits: Limits,
    clock: Arc<dyn Clock>,
    load: Mutex<Load>,
    /// A slot will be free sooner than it seemed.
    pub changed: Notify,
}

/// One key's turn.
pub struct Slot {
    slots: Arc<Slots>,
    key: Key,
    pace: Pace,
    /// Its renewal is due.
    is_due: bool,
    longest_wait: Mutex<Option<SignedDuration>>,
    /// What was full, if it could not wait.
    full: Mutex<Option<Quota>>,
}

impl Slots {
    pub fn new(limits: Limits, clock: Arc<dyn Clock>) -> Arc<Self> {
        Arc::new(Self {
            limits,
            clock,
            load: Mutex::default(),
            changed: Notify::new(),
        })
    }

    /// When another key may start, with `running` under way. That is `now` if a slot is free.
    pub fn next_free(&self, running: usize, now: Timestamp) -> Timestamp {
        let mut load = lock(&self.load);
        // After the clock is set back, an end may lie further off than any should.
        let latest: Timestamp = now.plus(self.limits.slot_time);
        load.slots
            .retain(|_, until| now < *until && *until <= latest);
        if running - load.waiting >= MAX_WORKING {
            return Timestamp::MAX;
        }
        if load.slots.len() < self.limits.slots {
            return now;
        }
        load.slots.values().copied().min().unwrap_or(now)
    }

    pub fn take(self: &Arc<Self>, key: &Key, pace: Pace, is_due: bool, now: Timestamp) -> Slot {
        let until: Timestamp = now.plus(self.limits.slot_time);
        lock(&self.load).slots.insert(key.clone(), until);
        Slot {
            slots: self.clone(),
            key: key.clone(),
            pace,
            is_due,
            longest_wait: Mutex::new(None),
            full: Mutex::new(None),
        }
    }

    /// Ends a turn, and parks its key if it found a pool full. Returns a parked key for each pool
    /// that has room; their turns end too, and so bring the next.
    pub fn release(&self, slot: &Slot, expires: Timestamp) -> Vec<Key> {
        let load: &mut Load = &mut lock(&self.load);
        load.slots.remove(&slot.key);
        if let Some(full) = lock(&slot.full).take() {
            let waiting = load.parked.entry(full).or_default();
            waiting.insert((expires, slot.key.clone()));
        }
        let mut unparked: Vec<Key> = Vec::new();
        for ((pool, places), keys) in &mut load.parked {
            if load.taken.get(pool).is_some_and(|taken| taken >= places) {
                continue;
            }
            if let Some((_, next)) = keys.pop_first() {
                unparked.push(next);
            }
        }
        load.parked.retain(|_, keys| !keys.is_empty());
        unparked
    }
}

impl Slot {
    /// Runs `wait` without holding a slot.
    pub async fn wait_for<T>(
        &self,
        party: Party<'_>,
        wait: impl Future<Output = T>,
    ) -> Result<T, Parked> {
        let quotas: Vec<Quota> = self.quotas(party);
        let began: Timestamp = self.slots.clock.now();
        self.enter(&quotas, began)?;
        let outcome: T = wait.await;
        let ended: Timestamp = self.slots.clock.now();
        self.leave(&quotas, ended);
        let mut longest = lock(&self.longest_wait);
        *longest = (*longest).max(Some(ended.duration_since(began)));
        Ok(outcome)
    }

    pub(super) fn pace(&self) -> Pace {
        match *lock(&self.longest_wait) {
            Some(longest) if longest > SLOW => Pace::Slow,
            Some(_) => Pace::Quick,
            None => self.pace,
        }
    }

    fn quotas(&self, party: Party<'_>) -> Vec<Quota> {
        let owner = || Box::<str>::from(self.key.owner());
        let limits: &Limits = &self.slots.limits;
        let share = |places: usize| match self.pace {
            Pace::Quick => places,
            Pace::Unknown => places / 4 * 3,
            Pace::Slow => places / 2,
        };
        // A due renewal has places that new certificates and a CA rotation cannot take.
        let with_reserve = |places: usize| if self.is_due { places * 2 } else { places };
        let shared = |pool: fn(Option<Box<str>>) -> Pool| {
            vec![
                (pool(Some(owner())), share(limits.waits_for_one_owner)),
                (pool(None), share(limits.waits)),
            ]
        };
        match party {
            Party::Application => shared(Pool::Applications),
            Party::Command => shared(Pool::Sources),
            Party::Server(name) => {
                let own: Quota = (
                    Pool::Server(owner(), name.into()),
                    with_reserve(WAITS_FOR_ONE_SERVER),
                );
                [vec![own], shared(Pool::Sources)].concat()
            }
            Party::KeyGenerator => vec![(Pool::Keys(owner()), with_reserve(WAITS_FOR_KEYS))],
        }
    }

    fn enter(&self, quotas: &[Quota], now: Timestamp) -> Result<(), Parked> {
        let load: &mut Load = &mut lock(&self.slots.load);
        let is_full = |(pool, places): &&Quota| load.taken.get(pool).is_some_and(|it| it >= places);
        if let Some(full) = quotas.iter().find(is_full) {
            *lock(&self.full) = Some(full.clone());
            return Err(Parked);
        }
        for (pool, _) in quotas {
            *load.taken.entry(pool.clone()).or_default() += 1;
        }
        load.waiting += 1;
        if let Some(until) = load.slots.get_mut(&self.key) {
            *until = now.plus(self.slots.limits.grace).min(*until);
        }
        self.slots.changed.notify_one();
        Ok(())
    }

    /// It works again, and holds a slot even if that makes one too many.
    fn leave(&self, quotas: &[Quota], now: Timestamp) {
        let mut load = lock(&self.slots.load);
        for (pool, _) in quotas {
            match load.taken.get_mut(pool) {
                Some(taken) if *taken > 1 => *taken -= 1,
                _ => drop(load.taken.remove(pool)),
            }
        }
        load.waiting -= 1;
        let until: Timestamp = now.plus(self.slots.limits.slot_time);
        load.slots.insert(self.key.clone(), until);
    }
}
