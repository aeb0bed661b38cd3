//! What only one process of a hub does: granting turns, tidying, and showing how the hosts fare.

use std::collections::BTreeSet;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::fleet::{Entry, Host, Title, Turns};
use certwheel_core::time::{DAY, Timestamp, TimestampExt};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::Hub;
use crate::lock::lock;
use crate::state::attendance::{Attendance, Contact};

/// Backs the watch up.
const READ_ALL_EVERY: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_secs(2);
const LEAST_REST: Duration = Duration::from_millis(100);

pub trait Observer: Send + Sync {
    /// `None` once it is gone.
    fn host(&self, title: &Title, host: Option<&Host>);
    /// After a look at all of them.
    fn all_hosts(&self, titles: &BTreeSet<Title>);
    fn attendance(&self, attendance: &Attendance);
}

impl Hub {
    /// Runs until it is dropped.
    pub async fn keep(&self, observer: &dyn Observer) {
        let mut asking: BTreeSet<Title> = BTreeSet::new();
        let mut read_all_at: Instant = Instant::now();
        let mut last_fault: Option<Problem> = None;
        loop {
            let began: Instant = Instant::now();
            let reads_all: bool = began >= read_all_at;
            let fault: Option<Problem> = self.look(observer, reads_all, &mut asking).await.err();
            match &fault {
                Some(Problem { cause, fix, .. }) if fault != last_fault => {
                    warn!(event = "failed", stage = "state", fix, "{cause}");
                }
                None if reads_all => read_all_at = began + READ_ALL_EVERY,
                _ => {}
            }
            last_fault = fault;
            observer.attendance(&lock(&self.attendance));
            sleep(began.elapsed().max(LEAST_REST)).await;
            timeout(LOOK_EVERY, self.has_changed.notified()).await.ok();
        }
    }

    /// `asking` are the hosts that wait for a turn.
    async fn look(
        &self,
        observer: &dyn Observer,
        reads_all: bool,
        asking: &mut BTreeSet<Title>,
    ) -> Result<(), Problem> {
        let now: Timestamp = self.platform.now();
        let changed: BTreeSet<Title> = std::mem::take(&mut lock(&self.changed));
        let mut untidy: Vec<Title> = Vec::new();
        let mut see = |title: &Title, host: Option<Host>| {
            observer.host(title, host.as_ref());
            asking.remove(title);
            let Some(host) = host else { return };
            if host.certificates.values().any(Entry::awaits_turn) {
                asking.insert(title.clone());
            }
            if reads_all && host.is_untidy(now) {
                untidy.push(title.clone());
            }
        };
        if reads_all {
            let mut titles: BTreeSet<Title> = BTreeSet::new();
            let mut visit = |title: &Title, host: Result<Host, Problem>| {
                see(
                    title,
                    Some(host.unwrap_or_else(|_| Host::lost(title.clone()))),
                );
                titles.insert(title.clone());
            };
            self.state_store.each_host(&mut visit).await?;
            observer.all_hosts(&titles);
            self.tidy(&titles, &untidy, now).await?;
        } else {
            for title in &changed {
                see(title, self.state_store.host(title).await?);
            }
        }
        if !asking.is_empty() {
            self.grant_turns().await?;
        }
        Ok(())
    }

    pub async fn grant_turns(&self) -> Result<(), Problem> {
        let now: Timestamp = self.platform.now();
        let mut turns = Turns::default();
        let mut add = |title: &Title, host: Result<Host, Problem>| {
            let attendance = lock(&self.attendance);
            // Between its runs, a host that cron keeps says nothing.
            let is_silent = |id: &str, entry: &Entry| {
                !entry.is_once && attendance.is_silent(&title.consumer_id(id), entry.heard_at, now)
            };
            if let Ok(host) = host {
                turns.add(&host, is_silent);
            }
        };
        self.state_store.each_host(&mut add).await?;
        for (name, id, asked) in turns.grants() {
            let grant = |host: &mut Option<Host>| {
                let entry = host.as_mut().and_then(|it| it.certificates.get_mut(id));
                let entry = entry.filter(|entry| entry.record.turn_asked == Some(asked));
                Ok(entry.map(|entry| entry.turn = Some(asked)).is_some())
            };
            let title: Title = Title::host(name);
            if self.state_store.update_host(&title, grant).await? {
                info!(event = "turn", "{title} has its group's turn to escalate");
                self.note_change(title);
            }
        }
        Ok(())
    }

    async fn tidy(
        &self,
        all: &BTreeSet<Title>,
        untidy: &[Title],
        now: Timestamp,
    ) -> Result<(), Problem> {
        for title in untidy {
            self.state_store.remove_spent_host(title, now).await?;
            self.note_change(title.clone());
        }
        let is_there =
            |id: &String| Title::of_consumer(id).is_some_and(|(it, _)| all.contains(&it));
        // One may have joined since the list was made.
        let is_needed = |id: &String, contact: &mut Contact| now < contact.due || is_there(id);
        lock(&self.attendance).contacts.retain(is_needed);
        lock(&self.budgets).retain(|id, _| is_there(id));
        lock(&self.waiting).retain(|_, calls| calls.receiver_count() > 0);
        // For a day, whoever comes late is told that it has expired.
        let removing = self
            .state_store
            .remove_invitations(|it| now > it.expires.plus(DAY));
        removing.await.map(drop)
    }
}
