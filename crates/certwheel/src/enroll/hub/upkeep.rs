//! What only one process of a hub does: granting turns, tidying, and showing how the hosts fare.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::fleet::{CaRoots, Cue, Entry, Host, Title, Turns};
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
        let mut roots: BTreeMap<String, CaRoots> = BTreeMap::new();
        let mut read_all_at: Instant = Instant::now();
        let mut last_fault: Option<Problem> = None;
        loop {
            let began: Instant = Instant::now();
            let has_new_roots: bool = self.refresh_roots(&mut roots).await;
            let reads_all: bool = has_new_roots || began >= read_all_at;
            let looking = self.look(observer, reads_all, &mut asking, &mut roots);
            let fault: Option<Problem> = looking.await.err();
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

    /// Returns whether any have changed. A source that hangs must not hold up the turns.
    async fn refresh_roots(&self, all: &mut BTreeMap<String, CaRoots>) -> bool {
        let mut has_changed: bool = false;
        for (authority, known) in all {
            if let Ok(Ok(offer)) = timeout(LOOK_EVERY, self.offer_of(authority)).await {
                let roots: CaRoots = CaRoots::of_offer(&offer);
                has_changed |= roots != *known;
                *known = roots;
            }
        }
        has_changed
    }

    /// `asking` are the hosts that wait for a turn. `roots` are those of each authority that has a
    /// host which can be stranded.
    async fn look(
        &self,
        observer: &dyn Observer,
        reads_all: bool,
        asking: &mut BTreeSet<Title>,
        roots: &mut BTreeMap<String, CaRoots>,
    ) -> Result<(), Problem> {
        let now: Timestamp = self.platform.now();
        let changed: BTreeSet<Title> = std::mem::take(&mut lock(&self.changed));
        let mut untidy: Vec<Title> = Vec::new();
        let mut see = |title: &Title, host: Option<Host>| {
            asking.remove(title);
            let Some(mut host) = host else {
                return observer.host(title, None);
            };
            if host.certificates.values().any(Entry::awaits_turn) {
                asking.insert(title.clone());
            }
            if reads_all && host.is_untidy(now) {
                untidy.push(title.clone());
            }
            if host.can_be_stranded() {
                let known: &CaRoots = roots.entry(host.authority.clone()).or_default();
                host.note_if_stranded(known, now);
            }
            observer.host(title, Some(&host));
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
        for (name, id, cue) in turns.cues() {
            let note = |host: &mut Option<Host>| {
                let entry = host.as_mut().and_then(|it| it.certificates.get_mut(id));
                Ok(entry.is_some_and(|entry| entry.note_cue(cue)))
            };
            let title: Title = Title::host(name);
            let applies: bool = self.state_store.update_host(&title, note).await?;
            if applies && matches!(cue, Cue::Turn(_)) {
                info!(event = "turn", "{title} has its group's turn to escalate");
            }
            self.note_change(title);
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
