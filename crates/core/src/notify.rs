//! What to tell a notifier, and when. It compares what is wrong with what has been told, so a
//! message that fails is simply made again, and a restart repeats nothing.
//!
//! A [`Ledger`] is a stored format. Add fields with defaults; anything else needs a new [`VERSION`].

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::pki::Fingerprint;
use crate::standing::Trouble;
use crate::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};

pub const VERSION: u32 = 1;
/// What a retry cures within this time is no news, and nor is a recovery that lasts no longer.
const GRACE: SignedDuration = SignedDuration::from_secs(3);
/// How long a change waits for others of the same storm.
const LONGEST_GATHERING: SignedDuration = SignedDuration::from_secs(30);
/// A little under a day, so that a daily run from cron reminds each time.
const REMIND_AFTER: SignedDuration = SignedDuration::from_mins(24 * 60 - 10);
/// After this many messages within ten minutes, there is one a minute.
const BURST: usize = 10;
/// A Secret holds 1 MiB. Those past it are told once more after a restart.
const MAX_STORED: usize = 200;
const MAX_STORED_CAUSE: usize = 300;

/// Something that is wrong now.
pub struct Concern {
    /// The id of a certificate, a workload or a CA.
    pub subject: String,
    pub name: String,
    pub trouble: Trouble,
    pub problem: Problem,
    /// How long it may last before it is news.
    pub patience: SignedDuration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    open: BTreeMap<String, Entry>,
    #[serde(skip)]
    recent_messages: Vec<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub subject: String,
    pub name: String,
    /// A [`Trouble::name`].
    pub kind: String,
    pub cause: String,
    #[serde(skip)]
    pub fix: String,
    pub since: Timestamp,
    /// When it is news, if it lasts until then.
    due: Timestamp,
    has_lasted: bool,
    told_at: Option<Timestamp>,
    gone_at: Option<Timestamp>,
}

/// One message.
#[derive(Debug, Default)]
pub struct News {
    pub problems: Vec<Entry>,
    /// Those that were told a day ago, and still stand.
    pub reminders: Vec<Entry>,
    pub recovered: Vec<Entry>,
    keys: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Patient,
    /// The process is about to end, so nothing more can be waited for.
    LastChance,
}

impl Concern {
    /// Each end in a chain is news of its own. A stage that fails in another way is not.
    fn key(&self) -> String {
        let detail: &str = match self.trouble {
            Trouble::Expiring => &self.problem.cause,
            _ => "",
        };
        Fingerprint::of_parts([&self.subject, self.trouble.name(), detail]).short()
    }
}

impl Ledger {
    /// What it has of a subject that `is_unknown`, as just after a start, stays as it is.
    pub fn update(
        &mut self,
        present: Vec<Concern>,
        is_unknown: impl Fn(&str) -> bool,
        pace: Pace,
        now: Timestamp,
    ) {
        let mut before: BTreeMap<String, Entry> = std::mem::take(&mut self.open);
        let failing = present.iter().filter(|it| it.trouble != Trouble::Expiring);
        let unwell: BTreeSet<String> = failing.map(|it| it.subject.clone()).collect();
        for concern in present {
            let key: String = concern.key();
            let earlier: Option<Entry> = before.remove(&key);
            let entry: Entry = Entry::new(concern, earlier, pace, now);
            self.open.entry(key).or_insert(entry);
        }
        for (key, mut entry) in before {
            // These two only stand in for a cause. To get one is no recovery.
            let is_vague: bool = [Trouble::Overdue, Trouble::Unfinished]
                .iter()
                .any(|it| it.name() == entry.kind);
            let goes_on: bool = is_vague && entry.has_lasted && unwell.contains(&entry.subject);
            let is_gone: bool = !goes_on && !is_unknown(&entry.subject);
            if is_gone {
                entry.gone_at = Some(entry.gone_at.map_or(now, |at| at.min(now)));
            }
            if entry.has_lasted || !is_gone {
                self.open.insert(key, entry);
            }
        }
    }

    pub fn news(&self, pace: Pace, now: Timestamp) -> Option<News> {
        if pace == Pace::Patient && (self.is_gathering(now) || self.is_throttled(now)) {
            return None;
        }
        let is_stale = |at: Timestamp| now >= at.plus(REMIND_AFTER) || at > now.plus(MINUTE);
        let reminds: bool = self
            .open
            .values()
            .any(|it| it.gone_at.is_none() && it.told_at.is_some_and(is_stale));
        let mut news = News::default();
        for (key, entry) in &self.open {
            let list: &mut Vec<Entry> = match (entry.gone_at, entry.told_at) {
                (Some(at), _) if now >= at.plus(grace(pace)) => &mut news.recovered,
                // After a restart, a fix is known only once the problem has been seen again.
                (None, _) if entry.fix.is_empty() => continue,
                (None, None) if entry.has_lasted => &mut news.problems,
                (None, Some(_)) if reminds => &mut news.reminders,
                _ => continue,
            };
            list.push(entry.clone());
            news.keys.push(key.clone());
        }
        (!news.keys.is_empty()).then_some(news)
    }

    /// Notes that `news` has arrived.
    pub fn told(&mut self, news: &News, now: Timestamp) {
        for key in &news.keys {
            match self.open.get_mut(key) {
                Some(entry) if entry.gone_at.is_none() => entry.told_at = Some(now),
                _ => drop(self.open.remove(key)),
            }
        }
        let is_recent = |at: &Timestamp| *at <= now && now < at.plus(MINUTE * 10);
        self.recent_messages.retain(is_recent);
        self.recent_messages.push(now);
    }

    /// What the next process needs. A running one keeps to itself what may yet pass.
    #[must_use]
    pub fn to_store(&self, pace: Pace) -> Self {
        let mut kept: Vec<(&String, &Entry)> = self.open.iter().collect();
        kept.retain(|(_, entry)| entry.has_lasted || pace == Pace::LastChance);
        kept.sort_by_key(|(_, entry)| entry.told_at.is_none());
        let shorten = |(key, entry): (&String, &Entry)| {
            let short = Entry {
                cause: entry.cause.chars().take(MAX_STORED_CAUSE).collect(),
                fix: String::new(),
                gone_at: None,
                ..entry.clone()
            };
            (key.clone(), short)
        };
        Self {
            open: kept.into_iter().take(MAX_STORED).map(shorten).collect(),
            recent_messages: Vec::new(),
        }
    }

    /// Whether the two differ in more than their words.
    pub fn differs_from(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|ledger| {
            let entries = ledger.open.iter();
            entries.map(|(key, entry)| (key, entry.has_lasted, entry.told_at))
        });
        own.ne(others)
    }

    /// Whether more changes are about to be news, and the first can still wait for them.
    fn is_gathering(&self, now: Timestamp) -> bool {
        let untold = self.open.values().filter_map(|entry| match entry.gone_at {
            Some(at) => Some(at.plus(GRACE)),
            None => entry.told_at.is_none().then_some(entry.due),
        });
        let is_coming = |due: Timestamp| now < due && due <= now.plus(GRACE);
        let has_waited = |due: Timestamp| now >= due.plus(LONGEST_GATHERING);
        untold.clone().any(is_coming) && !untold.clone().any(has_waited)
    }

    fn is_throttled(&self, now: Timestamp) -> bool {
        let is_fresh = |at: &Timestamp| *at <= now && now < at.plus(SECOND * 60);
        self.recent_messages.len() >= BURST && self.recent_messages.last().is_some_and(is_fresh)
    }
}

impl Entry {
    fn new(concern: Concern, earlier: Option<Self>, pace: Pace, now: Timestamp) -> Self {
        let since: Timestamp = earlier.as_ref().map_or(now, |it| it.since.min(now));
        let due: Timestamp = since.plus(concern.patience.max(grace(pace)));
        Self {
            subject: concern.subject,
            name: concern.name,
            kind: concern.trouble.name().into(),
            cause: concern.problem.cause,
            fix: concern.problem.fix,
            since,
            due,
            has_lasted: now >= due || earlier.as_ref().is_some_and(|it| it.has_lasted),
            told_at: earlier.and_then(|it| it.told_at),
            gone_at: None,
        }
    }
}

fn grace(pace: Pace) -> SignedDuration {
    match pace {
        Pace::Patient => GRACE,
        Pace::LastChance => SignedDuration::ZERO,
    }
}
