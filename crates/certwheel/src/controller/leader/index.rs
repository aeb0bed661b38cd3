//! The little that is kept of each RotatingCertificate between passes: enough to know whom a change
//! concerns, and to tell the echo of the controller's own write from news.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use certwheel_core::time::Timestamp;

use super::front::generated::{DECLARED_BY, Origin, PASSED_RENEW, REFUSAL};
use super::targets::{Meant, OptIn, Targets};
use crate::cluster::secret::RENEW;
use crate::cluster::{Meta, MetadataOnly, Object, WatchEvent, within};
use crate::controller::api::certificate::{REVOKE, ROLLBACK, RotatingCertificate, Spec, Status};
use crate::engine::{Handle, Key, Urgency};

/// For the copies of all objects, and of one. An object without a copy is read for each pass.
const ROOM_FOR_COPIES: usize = 32 << 20;
const LARGEST_COPY: usize = 8 << 10;

#[derive(Default)]
pub struct CertificateIndex {
    entries: BTreeMap<Arc<str>, Entry>,
    readers: Readers,
    targets: Targets,
    bytes_of_copies: usize,
}

/// The id of a Secret, and of a certificate that reads it.
#[derive(Default)]
struct Readers(BTreeSet<(Arc<str>, Arc<str>)>);

impl Readers {
    fn insert(&mut self, secret: &Arc<str>, id: &Arc<str>) {
        self.0.insert((secret.clone(), id.clone()));
    }

    fn remove(&mut self, secret: &Arc<str>, id: &Arc<str>) {
        self.0.remove(&(secret.clone(), id.clone()));
    }

    fn of<'a>(&'a self, secret: &'a str) -> impl Iterator<Item = &'a Arc<str>> {
        let from: (Arc<str>, Arc<str>) = (secret.into(), "".into());
        let pairs = self.0.range(from..);
        let own = pairs.take_while(move |(read, _)| **read == *secret);
        own.map(|(_, id)| id)
    }
}

struct Entry {
    authority: Option<Box<str>>,
    /// Its own, and that of its password.
    secrets: [Option<Arc<str>>; 2],
    writes: bool,
    discovers: bool,
    /// The controller has made it.
    is_declared: bool,
    expires: Timestamp,
    renews_at: Timestamp,
    /// The newest that the watches have shown.
    seen: Versions,
    /// The newest that a pass has dealt with.
    known: Versions,
    is_in_pass: bool,
    /// As the watch last showed it, so that a pass need not read it.
    copy: Option<Arc<RotatingCertificate>>,
}

/// The resource versions of an object and of its Secret.
#[derive(Clone, Copy, Default)]
pub struct Versions {
    pub object: u64,
    pub secret: u64,
}

/// A version that is no number always counts as news.
fn number(object: &Meta) -> u64 {
    object.resource_version.parse().unwrap_or(u64::MAX)
}

/// With only the metadata that a pass reads, since thousands are kept.
fn slim(object: &RotatingCertificate) -> RotatingCertificate {
    let whole: &Meta = &object.metadata;
    let mut metadata = Meta {
        uid: whole.uid.clone(),
        generation: whole.generation,
        resource_version: whole.resource_version.clone(),
        ..Meta::default()
    };
    if let Some(origin) = Origin::of(whole) {
        metadata.name = whole.name.clone();
        metadata
            .labels
            .insert(DECLARED_BY.into(), origin.label().into());
    }
    for key in [RENEW, REVOKE, ROLLBACK, REFUSAL, PASSED_RENEW] {
        if let Some(value) = whole.annotations.get(key) {
            metadata.annotations.insert(key.into(), value.clone());
        }
    }
    object.with_metadata(metadata)
}

impl CertificateIndex {
    pub fn note_certificate(
        &mut self,
        news: WatchEvent<'_, RotatingCertificate>,
        scheduler: &Handle,
    ) {
        let Some((id, found)) = news.parts() else {
            return;
        };
        let (id, before) = self
            .entries
            .remove_entry(id)
            .map_or_else(|| (id.into(), None), |(id, entry)| (id, Some(entry)));
        for secret in before
            .iter()
            .flat_map(|entry| entry.secrets.iter().flatten())
        {
            self.readers.remove(secret, &id);
        }
        if let Some(copy) = before.as_ref().and_then(|entry| entry.copy.as_ref()) {
            self.bytes_of_copies -= copy.bytes();
        }
        let Some(object) = found else {
            return scheduler.wake(Key::Certificate(id));
        };
        let status: Status = object.status().unwrap_or_default();
        let mut entry = Entry::of(object, &status);
        let bytes: usize = object.bytes();
        // One that is only followed has no renewal ahead that must be quick.
        let is_worth_a_copy: bool = entry.writes || !entry.is_declared;
        if is_worth_a_copy
            && bytes <= LARGEST_COPY
            && self.bytes_of_copies + bytes <= ROOM_FOR_COPIES
        {
            self.bytes_of_copies += bytes;
            entry.copy = Some(Arc::new(slim(object)));
        }
        if let Some(before) = before {
            entry.seen.secret = before.seen.secret;
            entry.known = before.known;
            entry.is_in_pass = before.is_in_pass;
        }
        for secret in entry.secrets.iter().flatten() {
            self.readers.insert(secret, &id);
        }
        // After a restore of etcd the versions start lower.
        if matches!(news, WatchEvent::Listed(..)) && entry.seen.object != entry.known.object {
            entry.known = Versions::default();
        }

        let is_at_rest = matches!(news, WatchEvent::Listed(..))
            && status.observed_generation == object.generation();
        if entry.has_news() {
            entry.wake(&id, is_at_rest, scheduler);
        }
        self.entries.insert(id, entry);
    }

    pub fn note_secret(&mut self, news: WatchEvent<'_, MetadataOnly>, scheduler: &Handle) {
        let Some((secret, found)) = news.parts() else {
            for (id, entry) in &mut self.entries {
                entry.seen.secret = 0;
                entry.known.secret = 0;
                entry.wake(id, true, scheduler);
            }
            for meant in self.targets.meanings() {
                self.wake_meant(meant, scheduler);
            }
            return;
        };
        if !self.plain_targets(secret).is_empty() {
            scheduler.wake(Key::Injections(secret.into()));
        }
        for id in self.readers.of(secret) {
            let Some(entry) = self.entries.get_mut(id) else {
                continue;
            };
            let own = found.filter(|_| entry.secrets[0].as_deref() == Some(secret));
            if let Some(own) = own {
                entry.seen.secret = number(&own.metadata);
            }
            if own.is_none() || entry.has_news() {
                entry.wake(id, false, scheduler);
            }
        }
    }

    pub fn note_target(&mut self, target: Object, opt_in: Option<OptIn>, scheduler: &Handle) {
        for meant in self.targets.note(target, opt_in) {
            self.wake_meant(&meant, scheduler);
        }
    }

    fn wake_meant(&self, meant: &Meant, scheduler: &Handle) {
        match meant {
            Meant::Certificate(ids) => {
                for (id, entry) in ids
                    .iter()
                    .filter_map(|id| self.entries.get_key_value(&**id))
                {
                    entry.wake(id, false, scheduler);
                }
            }
            Meant::Secret(id) => {
                self.wake_readers(id, scheduler);
                scheduler.wake(Key::Injections(id.as_str().into()));
            }
            Meant::Nothing => {}
        }
    }

    /// Those that name the certificate.
    pub fn targets_of(&self, id: &str) -> Vec<(Object, OptIn)> {
        let is_there = |named: &&String| *named == id || self.entries.contains_key(named.as_str());
        self.targets.select(|meant| match meant {
            Meant::Certificate(ids) => ids.iter().find(is_there).is_some_and(|first| first == id),
            Meant::Secret(_) | Meant::Nothing => false,
        })
    }

    /// Those that name the Secret.
    pub fn targets_of_secret(&self, secret: &str) -> Vec<(Object, OptIn)> {
        self.targets
            .select(|meant| matches!(meant, Meant::Secret(id) if id == secret))
    }

    /// The same, unless a certificate writes the Secret, and so has them among its trust targets.
    pub fn plain_targets(&self, secret: &str) -> Vec<(Object, OptIn)> {
        let writes = |entry: &Entry| entry.writes && entry.secrets[0].as_deref() == Some(secret);
        if self.readers_of(secret).any(|(_, entry)| writes(entry)) {
            return Vec::new();
        }
        self.targets_of_secret(secret)
    }

    fn readers_of<'a>(
        &'a self,
        secret: &'a str,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Entry)> {
        let ids = self.readers.of(secret);
        ids.filter_map(|id| self.entries.get_key_value(id))
    }

    pub fn wake_readers(&self, secret: &str, scheduler: &Handle) {
        for (id, entry) in self.readers_of(secret) {
            entry.wake(id, false, scheduler);
        }
    }

    /// Something has begun or ceased to use these Secrets.
    pub fn wake_discoverers(&self, secrets: &[String], scheduler: &Handle) {
        let readers = secrets.iter().flat_map(|secret| self.readers_of(secret));
        for (id, entry) in readers.filter(|(_, entry)| entry.discovers) {
            entry.wake(id, true, scheduler);
        }
    }

    /// The ids of those that the controller has made, in one namespace or all.
    pub fn declared(&self, namespace: Option<&str>) -> Vec<Arc<str>> {
        let pick = |(id, entry): (&Arc<str>, &Entry)| entry.is_declared.then(|| id.clone());
        match namespace {
            Some(namespace) => within(&self.entries, namespace).filter_map(pick).collect(),
            None => self.entries.iter().filter_map(pick).collect(),
        }
    }

    pub fn has_consumer(&self, namespace: &str, authority: &str) -> bool {
        within(&self.entries, namespace)
            .any(|(_, entry)| entry.authority.as_deref() == Some(authority))
    }

    pub fn wake_consumers(&self, authority: &str, scheduler: &Handle) {
        let consumers = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.authority.as_deref() == Some(authority));
        for (id, entry) in consumers {
            entry.wake(id, true, scheduler);
        }
    }

    pub fn wake_namespace(&self, namespace: &str, scheduler: &Handle) {
        for (id, entry) in within(&self.entries, namespace) {
            entry.wake(id, true, scheduler);
        }
    }

    /// Gives the object, unless the watch is known to be behind. If it is behind unknown, the
    /// pass's first write of the status is a conflict.
    pub fn begin_pass(&mut self, id: &str) -> Option<Arc<RotatingCertificate>> {
        let entry: &mut Entry = self.entries.get_mut(id)?;
        let is_behind: bool = entry.seen.object < entry.known.object;
        entry.is_in_pass = true;
        entry.known.secret = entry.seen.secret;
        if is_behind {
            return None;
        }
        entry.known.object = entry.seen.object;
        entry.copy.clone()
    }

    /// After a conflict.
    pub fn drop_copy(&mut self, id: &str) {
        if let Some(copy) = self.entries.get_mut(id).and_then(|entry| entry.copy.take()) {
            self.bytes_of_copies -= copy.bytes();
        }
    }

    /// `written` are the versions that the pass itself made.
    pub fn end_pass(&mut self, id: &Arc<str>, written: Versions, scheduler: &Handle) {
        let Some(entry) = self.entries.get_mut(id) else {
            return;
        };
        entry.is_in_pass = false;
        entry.known = Versions {
            object: entry.known.object.max(written.object),
            secret: entry.known.secret.max(written.secret),
        };
        if entry.seen.object > entry.known.object || entry.seen.secret > entry.known.secret {
            entry.wake(id, false, scheduler);
        }
    }
}

impl Entry {
    fn of(object: &RotatingCertificate, status: &Status) -> Self {
        let spec: Spec = object.spec().unwrap_or_default();
        let beside = |name: &str| format!("{}/{name}", object.metadata.namespace).into();
        Self {
            authority: spec.authority().map(Into::into),
            secrets: [
                Some(beside(&spec.secret_name)),
                spec.password_secret().map(|secret| beside(&secret.name)),
            ],
            writes: spec.writes(),
            discovers: spec.discovers(),
            is_declared: Origin::of(&object.metadata).is_some(),
            expires: status.not_after.unwrap_or(Timestamp::MAX),
            renews_at: status.renewal_time.unwrap_or(Timestamp::MAX),
            seen: Versions {
                object: number(&object.metadata),
                secret: 0,
            },
            known: Versions::default(),
            is_in_pass: false,
            copy: None,
        }
    }

    /// During a pass that is not known yet, since the pass may have made these versions.
    fn has_news(&self) -> bool {
        let is_newer = |seen: u64, known: u64| seen > known || seen == u64::MAX;
        !self.is_in_pass
            && (is_newer(self.seen.object, self.known.object)
                || is_newer(self.seen.secret, self.known.secret))
    }

    fn wake(&self, id: &Arc<str>, is_routine: bool, scheduler: &Handle) {
        scheduler.wake_as(
            Key::Certificate(id.clone()),
            Urgency {
                is_routine,
                renews_at: self.renews_at,
                expires: self.expires,
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(version: u64) -> RotatingCertificate {
        let status = json!({"observedGeneration": 1, "renewalTime": "2020-01-01T00:00:00Z", "notAfter": "2999-01-01T00:00:00Z"});
        let metadata = json!({"namespace": "a", "name": "b", "generation": 1, "resourceVersion": version.to_string()});
        let object = json!({"metadata": metadata, "spec": {"secretName": "s"}, "status": status});
        serde_json::from_str(&object.to_string()).unwrap()
    }

    #[test]
    fn a_new_leader_wakes_an_overdue_certificate_as_a_renewal() {
        let (scheduler, mut inbox) = crate::engine::channel();
        CertificateIndex::default()
            .note_certificate(WatchEvent::Listed("a/b", &object(1)), &scheduler);
        let (key, urgency) = inbox.next_wake().unwrap();
        assert_eq!(key, Key::Certificate("a/b".into()));
        assert_eq!(urgency.renews_at.to_string(), "2020-01-01T00:00:00Z");
    }

    #[test]
    fn a_copy_from_before_the_controllers_own_write_is_not_used() {
        let (scheduler, _inbox) = crate::engine::channel();
        let id: Arc<str> = "a/b".into();
        let mut index = CertificateIndex::default();
        index.note_certificate(WatchEvent::Listed(&id, &object(1)), &scheduler);
        assert!(index.begin_pass(&id).is_some());
        index.end_pass(
            &id,
            Versions {
                object: 2,
                secret: 0,
            },
            &scheduler,
        );
        for _ in 0..2 {
            assert!(index.begin_pass(&id).is_none());
            index.end_pass(&id, Versions::default(), &scheduler);
        }
        index.note_certificate(WatchEvent::Changed(&id, &object(2)), &scheduler);
        assert!(index.begin_pass(&id).is_some());
        index.note_certificate(WatchEvent::Gone(&id), &scheduler);
        assert_eq!(index.bytes_of_copies, 0);
    }
}
