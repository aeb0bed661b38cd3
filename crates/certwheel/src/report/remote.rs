//! Keeping what hosts report and what devices were given, for metrics and notifications.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::authority::Consumer;
use certwheel_core::fleet::{
    CaRoots, DEVICE_CERTIFICATE, Entry, Host, HubState, Remote, Title, Viewpoint,
};
use certwheel_core::spec::DEFAULT_VERIFY_TIMEOUT;
use certwheel_core::time::Timestamp;

use super::registry::StatusRegistry;
use super::summary::{Heard, Summary};
use crate::enroll::hub::Observer;
use crate::state::attendance::Attendance;
use crate::state::{HUB_OWNER, Keeper, StateStore};

const LOOK_EVERY: Duration = Duration::from_secs(60);

impl Observer for StatusRegistry {
    fn host(&self, title: &Title, host: Option<&Host>) {
        let from = Viewpoint {
            hub: &HubState::default(),
            gate: None,
            now: Timestamp::now(),
        };
        let consumers = host.into_iter().flat_map(|host| host.consumers(from));
        let summaries = consumers.filter_map(|consumer| summary(consumer, from.now));
        let mut entries = self.entries();
        let before: Box<[Summary]> = entries.remote.remove(title).unwrap_or_default();
        let mut summaries: Box<[Summary]> = summaries.collect();
        // Until the next look at the attendance, a silent one stays so.
        for heard in summaries.iter_mut().filter_map(|it| it.heard.as_mut()) {
            let mut earlier = before.iter().filter_map(|it| it.heard.as_ref());
            heard.is_silent = earlier.any(|it| it.id == heard.id && it.is_silent);
        }
        if !summaries.is_empty() {
            entries.remote.insert(title.clone(), summaries);
        }
    }

    fn all_hosts(&self, titles: &BTreeSet<Title>) {
        self.entries()
            .remote
            .retain(|title, _| titles.contains(title));
    }

    fn attendance(&self, attendance: &Attendance) {
        let now: Timestamp = Timestamp::now();
        let mut entries = self.entries();
        let summaries = entries.remote.values_mut().flatten();
        for heard in summaries.filter_map(|summary| summary.heard.as_mut()) {
            let keeper: Keeper = attendance.keeper(&heard.id, &heard.remote, now);
            heard.is_silent = matches!(keeper, Keeper::Gone(_));
            heard.at = attendance.last_heard(&heard.id, heard.remote.heard_at);
        }
    }
}

fn summary(Consumer { id, record }: Consumer, now: Timestamp) -> Option<Summary> {
    let mut record = record.ok().filter(|record| !record.retired)?;
    let mut summary = Summary {
        name: record.about.name.clone(),
        verify_timeout: DEFAULT_VERIFY_TIMEOUT,
        ..Summary::default()
    };
    summary.take(&record, now);
    let remote: Box<Remote> = record.about.remote.take()?;
    summary.heard = Some(Box::new(Heard {
        id,
        at: remote.heard_at,
        remote: *remote,
        is_silent: false,
    }));
    Some(summary)
}

/// For a `run`, which warns of the devices in its state folder unless a hub does.
pub async fn look_at_devices(registry: &StatusRegistry, state_store: &StateStore) {
    let now: Timestamp = Timestamp::now();
    let mut devices: Vec<Host> = Vec::new();
    let mut add = |title: &Title, device: Result<Host, Problem>| {
        devices.push(device.unwrap_or_else(|_| Host::lost(title.clone())));
    };
    // The records have the same fault, and report it.
    if state_store.each_device(&mut add).await.is_err() {
        return;
    }
    let untidy = devices.iter().filter(|device| device.is_untidy(now));
    let untidy: Vec<Title> = untidy.map(Host::title).collect();
    if !devices.is_empty() && state_store.is_alive(HUB_OWNER) == Some(true) {
        devices.clear();
    }
    let titles: BTreeSet<Title> = devices.iter().map(Host::title).collect();
    for mut device in devices {
        let entry: Option<&Entry> = device.certificates.get(DEVICE_CERTIFICATE);
        if let Some(ca) = entry.and_then(|entry| entry.record.ca())
            && let Ok(Some((authority, _))) = state_store.ca(ca).await
        {
            device.note_if_stranded(&CaRoots::of_authority(&authority), now);
        }
        registry.host(&device.title(), Some(&device));
    }
    registry.all_hosts(&titles);
    for title in &untidy {
        state_store.remove_spent_host(title, now).await.ok();
    }
}

/// Runs until it is dropped.
pub async fn follow_devices(registry: Arc<StatusRegistry>, state_store: Arc<StateStore>) {
    loop {
        look_at_devices(&registry, &state_store).await;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
