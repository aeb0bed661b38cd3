//! A hub's hosts and devices: a document for each, and a hidden one that shows if that is lost.

use std::collections::BTreeSet;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Consumer};
use certwheel_core::fleet::{Host, HubState, Title, VERSION, Viewpoint};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use super::attendance::Attendance;
use super::{ConsumerVisitor, HUB_OWNER, StateStore, Unreadable, Wanted, decode, encode};

/// An object in a cluster holds little more.
const MAX_BYTES: usize = 1 << 20;

/// Is given a host, or why it cannot be read.
pub type HostVisitor<'a> = &'a mut (dyn FnMut(&Title, Result<Host, Problem>) + Send);

pub fn host_document(title: &Title) -> String {
    format!("{}.{}.json", title.kind(), title.name)
}

pub fn host_title(document: &str) -> Option<Title> {
    Title::split(document.strip_suffix(".json")?, '.')
}

fn marker(title: &Title) -> String {
    format!(".{}.{}", title.kind(), title.name)
}

fn marked_title(document: &str) -> Option<Title> {
    Title::split(document.strip_prefix('.')?, '.')
}

impl StateStore {
    pub async fn host(&self, title: &Title) -> Result<Option<Host>, Problem> {
        match self.backend.read(&host_document(title)).await? {
            Some(bytes) => self.decode_host(title, &bytes).map(Some),
            None => self.absent_host(title).await,
        }
    }

    /// `change` leaves `None` to remove it, which only [`Self::remove_spent_host`] should.
    pub async fn update_host<T>(
        &self,
        title: &Title,
        change: impl Fn(&mut Option<Host>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let update = |bytes: &mut Option<Vec<u8>>| {
            let stored = bytes.as_deref().map(|it| self.decode_host(title, it));
            let mut host: Option<Host> = stored.transpose()?;
            let before: Option<Host> = host.clone();
            let outcome: T = change(&mut host)?;
            if host != before {
                *bytes = host.as_ref().map(encode_host).transpose()?;
            }
            Ok(outcome)
        };
        self.update_document(&host_document(title), update).await
    }

    /// As [`Self::update_host`], where it may be new or lost. Returns it as it is stored.
    pub async fn put_host(
        &self,
        title: &Title,
        now: Timestamp,
        change: impl Fn(Option<Host>) -> Result<Host, Problem>,
    ) -> Result<Host, Problem> {
        let hub: HubState = self.hub_state().await?;
        let absent: Option<Host> = self.absent_host(title).await?;
        let put = |found: &mut Option<Host>| {
            let mut before: Option<Host> = found.take().or_else(|| absent.clone());
            if let Some(before) = &mut before {
                before.presume_leaves(hub.unknown_lifetime(), now);
            }
            Ok(found.insert(change(before)?).clone())
        };
        let host: Host = self.update_host(title, put).await?;
        if self.backend.has_members() && absent.is_none() {
            let mark = |bytes: &mut Option<Vec<u8>>| Ok(bytes.replace(Vec::new()));
            self.update_document(&marker(title), mark).await?;
        }
        Ok(host)
    }

    /// Tidies it, and removes it if nothing of it matters any more.
    pub async fn remove_spent_host(&self, title: &Title, now: Timestamp) -> Result<(), Problem> {
        let tidy = |host: &mut Option<Host>| Ok(host.as_mut().is_some_and(|it| it.sweep(now)));
        if !self.update_host(title, tidy).await? {
            return Ok(());
        }
        if self.backend.has_members() {
            self.remove_document(&marker(title)).await?;
        }
        let remove = |host: &mut Option<Host>| Ok(host.take_if(|it| it.sweep(now)));
        self.update_host(title, remove).await.map(drop)
    }

    /// With the devices, read afresh.
    pub async fn each_host(&self, visit: HostVisitor<'_>) -> Result<(), Problem> {
        let is_wanted = |name: &str| host_title(name).or(marked_title(name)).is_some();
        self.each_host_of(is_wanted, visit).await
    }

    pub async fn each_device(&self, visit: HostVisitor<'_>) -> Result<(), Problem> {
        let is_wanted = |name: &str| host_title(name).is_some_and(|title| title.is_device);
        self.each_host_of(is_wanted, visit).await
    }

    pub async fn attendance(&self) -> Arc<Attendance> {
        self.backend.attendance().await
    }

    /// The consumers that hosts and devices are. A gate also sees what the hub may have missed.
    pub async fn each_remote(
        &self,
        gate: Option<&Authority>,
        visit: ConsumerVisitor<'_>,
    ) -> Result<(), Problem> {
        let hub: HubState = self.hub_state().await?;
        let now: Timestamp = self.backend.now();
        let from = Viewpoint {
            hub: &hub,
            gate,
            now,
        };
        let mut add = |title: &Title, host: Result<Host, Problem>| match host {
            Ok(host) => host.consumers(from).into_iter().for_each(&mut *visit),
            Err(problem) => visit(Consumer {
                id: title.consumer_id(""),
                record: Err(problem),
            }),
        };
        self.each_host(&mut add).await?;
        if gate.is_some() {
            let is_running: bool = self.is_alive(HUB_OWNER) != Some(false);
            hub.doubts(is_running).into_iter().for_each(visit);
        }
        Ok(())
    }

    pub(super) async fn record_of_host(&self, title: &Title, id: &str) -> Result<Record, Problem> {
        let from = Viewpoint {
            hub: &HubState::default(),
            gate: None,
            now: self.backend.now(),
        };
        let host: Option<Host> = self.host(title).await?;
        let mut consumers = host.iter().flat_map(|host| host.consumers(from));
        let found: Option<Consumer> = consumers.find(|consumer| consumer.id == id);
        found.ok_or_else(|| not_here(title))?.record
    }

    pub(super) async fn request_renewal_of_host(
        &self,
        title: &Title,
        id: &str,
    ) -> Result<(), Problem> {
        let ask = |host: &mut Option<Host>| {
            let entry = host.as_mut().and_then(|it| it.certificates.get_mut(id));
            let entry = entry.ok_or_else(|| not_here(title))?;
            entry.renewals = entry
                .renewals
                .max(entry.record.hub_renewals)
                .saturating_add(1);
            Ok(())
        };
        self.update_host(title, ask).await
    }

    async fn each_host_of(&self, is_wanted: Wanted, visit: HostVisitor<'_>) -> Result<(), Problem> {
        let mut marked: Vec<Title> = Vec::new();
        let mut found: BTreeSet<Title> = BTreeSet::new();
        let mut decode = |name: &str, bytes: Result<Vec<u8>, Problem>| {
            let Some(title) = host_title(name) else {
                return marked.extend(marked_title(name));
            };
            visit(&title, bytes.and_then(|it| self.decode_host(&title, &it)));
            found.insert(title);
        };
        self.backend.each_document(is_wanted, &mut decode).await?;
        for title in marked.iter().filter(|title| !found.contains(title)) {
            // It may have been written, or removed with its marker, since the list was made.
            if let Some(host) = self.host(title).await.transpose() {
                visit(title, host);
            }
        }
        Ok(())
    }

    async fn absent_host(&self, title: &Title) -> Result<Option<Host>, Problem> {
        if !self.backend.has_members() {
            return Ok(None);
        }
        let marked: Option<Vec<u8>> = self.backend.read(&marker(title)).await?;
        Ok(marked.map(|_| Host::lost(title.clone())))
    }

    fn decode_host(&self, title: &Title, bytes: &[u8]) -> Result<Host, Problem> {
        let place = || self.backend.place(&host_document(title));
        decode_host(title, bytes).map_err(|problem| problem.at(place()))
    }
}

/// One that is damaged is lost. It is an error if a later release wrote it.
pub fn decode_host(title: &Title, bytes: &[u8]) -> Result<Host, Problem> {
    match decode::<Host>(bytes, VERSION) {
        Ok(host) if host.title() == *title => Ok(host),
        Ok(_) | Err(Unreadable::Damaged) => Ok(Host::lost(title.clone())),
        Err(Unreadable::Newer(problem)) => Err(problem),
    }
}

pub fn encode_host(host: &Host) -> Result<Vec<u8>, Problem> {
    let bytes: Vec<u8> = encode(host, VERSION)?;
    if bytes.len() > MAX_BYTES {
        return Err(Problem::new(
            format!("the reports of {} pass the limit of 1 MiB", host.title()),
            "give it fewer certificates, names or `verify` targets",
        ));
    }
    Ok(bytes)
}

fn not_here(title: &Title) -> Problem {
    Problem::new(
        format!("{title} has that certificate no more"),
        "`certwheel status` shows those that it has",
    )
}
