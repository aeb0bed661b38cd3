//! What certwheel remembers: the CAs, and a record for each certificate.
//!
//! A [`StateBackend`] keeps named documents with compare-and-swap. A [`StateStore`] gives them their format.

pub mod attendance;
mod cas;
mod folder;
mod hosts;
mod hub;
mod journals;
pub mod lease;
mod ledgers;
mod life;
pub mod machines;
mod mark;
mod members;
mod membership;
mod orders;
pub mod owner;
mod pulse_file;
mod remote_keys;
mod secret;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Consumer, Policy, SourceId};
use certwheel_core::fleet::Title;
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::{self, Record};
use certwheel_core::spec::About;
use certwheel_core::time::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::attendance::Attendance;
pub use self::cas::is_ca_document;
pub use self::folder::Folder;
pub use self::hosts::{decode_host, encode_host, host_document, host_title};
pub use self::hub::{HUB_DOCUMENT, HUB_KEY_DOCUMENT, HUB_OWNER, SignedLeaf};
pub use self::journals::journal_document;
pub use self::life::{Keeper, Pulse, Word};
#[cfg(test)]
pub use self::members::Member;
pub use self::members::member_id;
pub use self::membership::{Membership, is_joined, read_membership};
pub use self::orders::is_order_document;
#[cfg(test)]
pub use self::remote_keys::RemoteKeys;
pub use self::remote_keys::Reservation;
pub use self::secret::InSecret;

pub const CA_DOCUMENT: &str = "ca.json";
const MAX_UPDATE_TRIES: usize = 50;

/// The digest of a document's bytes.
pub type Revision = Fingerprint;

#[async_trait]
pub trait StateBackend: Send + Sync {
    /// Where a document is, for messages.
    fn place(&self, name: &str) -> String;
    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem>;
    /// Replaces a document, or removes it, if it is still as `expected`. Durable once it says so.
    async fn swap(
        &self,
        name: &str,
        expected: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem>;
    /// Every document that `is_wanted`, read afresh. A hidden one may come with any content.
    async fn each_document(
        &self,
        _is_wanted: Wanted,
        _visit: DocumentVisitor<'_>,
    ) -> Result<(), Problem> {
        Ok(())
    }

    /// Whether a hub may keep its hosts here.
    fn has_hosts(&self) -> bool {
        false
    }

    /// By which the hosts' leaves are judged.
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    /// Whom its hub has heard from.
    async fn attendance(&self) -> Arc<Attendance> {
        Arc::default()
    }

    /// Makes something that a copy of this state would not preserve, and names it.
    async fn make_mark(&self) -> Result<Option<String>, Problem> {
        Ok(None)
    }

    async fn has_mark(&self, _mark: &str) -> Result<bool, Problem> {
        Ok(true)
    }

    async fn remove_mark(&self, _mark: &str) {}

    /// Adds a line to the log of what was signed, if this kind of backend has one.
    async fn log_signed(&self, _line: String) -> Result<(), Problem> {
        Ok(())
    }

    /// Whether an owner is running, if this kind of backend can tell.
    fn is_alive(&self, _owner: &str) -> Option<bool> {
        None
    }

    /// Whether only this user, or root, can have written it. Else it may not name a file or a
    /// command of this machine.
    fn is_own(&self) -> bool {
        false
    }

    /// Whether it keeps a document for each member of its CA.
    fn has_members(&self) -> bool {
        false
    }

    async fn keeper(&self, _id: &str, _about: &About) -> Keeper {
        Keeper::Unknown(None)
    }

    /// Gives a sign of life for these records of `owner`.
    async fn pulse(&self, _owner: &str, _pulse: Pulse) -> Result<(), Problem> {
        Ok(())
    }

    /// No long-running process is expected for these records any more.
    async fn release(&self, _ids: &[&str]) {}

    /// Each new value asks for one rotation of the CA.
    async fn rotation_request(&self) -> Result<Option<Fingerprint>, Problem> {
        Ok(None)
    }

    /// Makes the next read of the CA at least as new as this call, where reads are cached.
    async fn refresh(&self) -> Result<(), Problem> {
        Ok(())
    }

    /// What is set for the CA apart from its consumers.
    fn policy(&self) -> Policy {
        Policy::default()
    }

    /// The consumers that have no document here, listed afresh. `gate` is the CA that asks.
    async fn each_elsewhere(
        &self,
        _gate: Option<&Authority>,
        _visit: ConsumerVisitor<'_>,
    ) -> Result<(), Problem> {
        Ok(())
    }

    /// Asks for a renewal without writing the record, if that is the way here.
    async fn request_renewal(&self, _id: &str) -> Result<bool, Problem> {
        Ok(false)
    }

    /// The same for a renewal after which `leaf` is revoked.
    async fn request_revocation(&self, _id: &str, _leaf: Fingerprint) -> Result<bool, Problem> {
        Ok(false)
    }

    /// The same for a rollback from `leaf`.
    async fn request_rollback(&self, _id: &str, _leaf: Fingerprint) -> Result<bool, Problem> {
        Ok(false)
    }
}

/// Picks documents by their names.
pub type Wanted = fn(&str) -> bool;
/// Is given a name, and what could be read under it.
pub type DocumentVisitor<'a> = &'a mut (dyn FnMut(&str, Result<Vec<u8>, Problem>) + Send);
pub type ConsumerVisitor<'a> = &'a mut (dyn FnMut(Consumer) + Send);

pub struct StateStore {
    name: Arc<str>,
    backend: Box<dyn StateBackend>,
    cas: Mutex<cas::Known>,
    making_key: tokio::sync::Mutex<()>,
    changing_hub: tokio::sync::Mutex<()>,
}

#[derive(Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

enum Unreadable {
    Damaged,
    Newer(Problem),
}

impl StateStore {
    pub fn new(name: &str, backend: Box<dyn StateBackend>) -> Self {
        Self {
            name: name.into(),
            backend,
            cas: Mutex::default(),
            making_key: Default::default(),
            changing_hub: Default::default(),
        }
    }

    pub fn in_folder(path: &std::path::Path) -> Self {
        Self::new(&crate::os::files::shown(path), Box::new(Folder::new(path)))
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn is_alive(&self, owner: &str) -> Option<bool> {
        self.backend.is_alive(owner)
    }

    pub fn has_hosts(&self) -> bool {
        self.backend.has_hosts()
    }

    pub fn is_own(&self) -> bool {
        self.backend.is_own()
    }

    pub async fn keeper(&self, id: &str, about: &About) -> Keeper {
        match &about.remote {
            Some(remote) => self
                .attendance()
                .await
                .keeper(id, remote, self.backend.now()),
            None => self.backend.keeper(id, about).await,
        }
    }

    pub async fn pulse(&self, owner: &str, pulse: Pulse) -> Result<(), Problem> {
        self.backend.pulse(owner, pulse).await
    }

    pub async fn release(&self, ids: &[&str]) {
        self.backend.release(ids).await;
    }

    pub async fn rotation_request(&self) -> Result<Option<Fingerprint>, Problem> {
        self.backend.rotation_request().await
    }

    pub async fn refresh(&self) -> Result<(), Problem> {
        self.backend.refresh().await
    }

    /// What is set for the CA at `home` apart from its consumers.
    pub async fn policy(&self, home: SourceId) -> Result<Policy, Problem> {
        let own: Policy = self.backend.policy();
        match home {
            SourceId::BuiltIn => Ok(own.merge(self.hub_state().await?.policy)),
            SourceId::Given(_) => Ok(own),
        }
    }

    /// Returns the record as it is once the request is counted.
    pub async fn request_renewal(&self, id: &str, revokes: bool) -> Result<Record, Problem> {
        if let Some((title, certificate)) = Title::of_consumer(id) {
            self.request_renewal_of_host(&title, certificate).await?;
            return Ok(self.record(id).await?.0);
        }
        let (before, _) = self.record(id).await?;
        let to_revoke =
            |record: &Record| record.stored.as_ref().filter(|_| revokes).map(|it| it.leaf);
        let is_asked: bool = match to_revoke(&before) {
            Some(leaf) => self.backend.request_revocation(id, leaf).await?,
            None => self.backend.request_renewal(id).await?,
        };
        if is_asked {
            return Ok(Record {
                renewals_asked: before.renewals_asked + 1,
                ..before
            });
        }
        let ask = |record: &mut Record| {
            record.renewals_asked += 1;
            record.revocations.asked = to_revoke(record).or(record.revocations.asked);
            // The later request wins.
            record.rollback_asked = None;
        };
        self.update_record(id, ask).await
    }

    pub async fn request_rollback(&self, id: &str, leaf: Fingerprint) -> Result<(), Problem> {
        if !self.backend.request_rollback(id, leaf).await? {
            let ask = |record: &mut Record| record.rollback_asked = Some(leaf);
            self.update_record(id, ask).await?;
        }
        Ok(())
    }

    /// A record that never existed is empty. One that is damaged or gone is `lost`.
    pub async fn record(&self, id: &str) -> Result<(Record, Option<Revision>), Problem> {
        if let Some((title, _)) = Title::of_consumer(id) {
            return Ok((self.record_of_host(&title, id).await?, None));
        }
        let name = record_document(id);
        let Some(bytes) = self.backend.read(&name).await? else {
            return Ok((self.absent_record(id).await?, None));
        };
        let record = match decode(&bytes, record::VERSION) {
            Ok(record) => record,
            Err(Unreadable::Damaged) => Record {
                lost: true,
                ..Record::default()
            },
            Err(Unreadable::Newer(problem)) => return Err(problem.at(self.backend.place(&name))),
        };
        Ok((record, Some(Revision::of(&bytes))))
    }

    /// `None` if the record is no longer at the `expected` revision.
    pub async fn swap_record(
        &self,
        id: &str,
        record: &Record,
        expected: Option<&Revision>,
    ) -> Result<Option<Revision>, Problem> {
        if let Some((title, _)) = Title::of_consumer(id) {
            let cause: String = format!("{title} keeps this record itself");
            return Err(Problem::new(cause, "run this command there"));
        }
        let bytes = encode_record(record)?;
        let revision = Revision::of(&bytes);
        Ok(self
            .backend
            .swap(&record_document(id), expected, Some(bytes))
            .await?
            .then_some(revision))
    }

    pub async fn update_record(
        &self,
        id: &str,
        change: impl Fn(&mut Record),
    ) -> Result<Record, Problem> {
        for _ in 0..MAX_UPDATE_TRIES {
            let (mut record, revision) = self.record(id).await?;
            change(&mut record);
            if self
                .swap_record(id, &record, revision.as_ref())
                .await?
                .is_some()
            {
                return Ok(record);
            }
        }
        Err(self.keeps_changing(&record_document(id)))
    }

    pub async fn remove_record(
        &self,
        id: &str,
        is_spent: impl Fn(&Record) -> bool,
    ) -> Result<bool, Problem> {
        let (record, revision) = self.record(id).await?;
        if !is_spent(&record) {
            return Ok(false);
        }
        self.disenrol(id).await?;
        self.release(&[id]).await;
        let name: String = record_document(id);
        self.backend.swap(&name, revision.as_ref(), None).await
    }

    pub async fn consumers(&self) -> Result<Vec<Consumer>, Problem> {
        let mut all: Vec<Consumer> = Vec::new();
        self.each_consumer(None, &mut |consumer| all.push(consumer))
            .await
            .map(|()| all)
    }

    pub async fn each_consumer(
        &self,
        gate: Option<&Authority>,
        visit: ConsumerVisitor<'_>,
    ) -> Result<(), Problem> {
        self.each_record(visit).await?;
        if self.backend.has_hosts() {
            self.each_remote(gate, visit).await?;
        }
        self.backend.each_elsewhere(gate, visit).await
    }

    /// Those whose records are documents of their own here, and so not a hub's hosts.
    pub async fn own_consumers(&self) -> Result<Vec<Consumer>, Problem> {
        let mut all: Vec<Consumer> = Vec::new();
        self.each_record(&mut |consumer| all.push(consumer)).await?;
        Ok(all)
    }

    /// The name of a certificate of this machine that is under the built-in CA, if there is one.
    pub async fn own_under_built_in(&self) -> Result<Option<String>, Problem> {
        let consumers: Vec<Consumer> = self.own_consumers().await?;
        let mut records = consumers.into_iter().filter_map(|it| it.record.ok());
        let found = records.find(|it| !it.retired && it.ca() == Some(SourceId::BuiltIn));
        Ok(found.map(|record| record.about.name))
    }

    async fn each_record(&self, visit: ConsumerVisitor<'_>) -> Result<(), Problem> {
        let mut members: Vec<String> = Vec::new();
        let mut recorded: BTreeSet<String> = BTreeSet::new();
        let mut decode = |name: &str, bytes: Result<Vec<u8>, Problem>| {
            if let Some(id) = member_id(name) {
                return members.push(id.into());
            }
            recorded.extend(record_id(name).map(str::to_owned));
            let record = bytes.and_then(|bytes| decode_record(&bytes, &self.backend.place(name)));
            visit(Consumer {
                id: record_id(name).unwrap_or_default().to_owned(),
                record,
            });
        };
        let is_wanted = |name: &str| record_id(name).or(member_id(name)).is_some();
        self.backend.each_document(is_wanted, &mut decode).await?;
        for id in members.into_iter().filter(|id| !recorded.contains(id)) {
            // It may have been written, or removed with its member, since the list was made.
            let record: Result<Record, Problem> = self.record(&id).await.map(|(record, _)| record);
            if record != Ok(Record::default()) {
                visit(Consumer { id, record });
            }
        }
        Ok(())
    }

    /// Compare-and-swap, until it wins. `change` gets the bytes, and leaves `None` to remove them.
    async fn update_document<T>(
        &self,
        name: &str,
        mut change: impl FnMut(&mut Option<Vec<u8>>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        for _ in 0..MAX_UPDATE_TRIES {
            let mut bytes: Option<Vec<u8>> = self.backend.read(name).await?;
            let expected: Option<Revision> = bytes.as_deref().map(Revision::of);
            let outcome: T = change(&mut bytes)?;
            let is_unchanged: bool = bytes.as_deref().map(Revision::of) == expected;
            if is_unchanged || self.backend.swap(name, expected.as_ref(), bytes).await? {
                return Ok(outcome);
            }
        }
        Err(self.keeps_changing(name))
    }

    fn keeps_changing(&self, name: &str) -> Problem {
        Problem::new("it keeps changing", "try again").at(self.backend.place(name))
    }
}

pub fn record_document(id: &str) -> String {
    format!("cert.{id}.json")
}

pub fn record_id(document: &str) -> Option<&str> {
    document.strip_prefix("cert.")?.strip_suffix(".json")
}

pub fn encode_record(record: &Record) -> Result<Vec<u8>, Problem> {
    encode(record, record.version())
}

pub fn decode_record(bytes: &[u8], place: &str) -> Result<Record, Problem> {
    decode(bytes, record::VERSION).map_err(|unreadable| match unreadable {
        Unreadable::Newer(problem) => problem.at(place),
        Unreadable::Damaged => Problem::new(
            format!("{place} is damaged"),
            "start its `certwheel run`, which writes it anew; if there is none, delete it and run `certwheel forget`",
        ),
    })
}

fn encode<T: Serialize>(content: &T, version: u32) -> Result<Vec<u8>, Problem> {
    serde_json::to_vec(&Versioned { version, content }).map_err(Problem::internal)
}

/// serde's own message is dropped, because it may quote a key.
fn decode<T: DeserializeOwned>(bytes: &[u8], known: u32) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    // A backup may have been through an editor.
    let text: Cow<'_, str> = str::from_utf8(bytes)
        .ok()
        .filter(|text| text.starts_with("{\""))
        .map_or_else(|| certwheel_core::text::decode(bytes).into(), Cow::from);
    match serde_json::from_str::<Header>(&text)
        .map_err(|_| Unreadable::Damaged)?
        .version
    {
        version if version > known => Err(Unreadable::Newer(Problem::new(
            format!("it has format version {version}, and this certwheel knows only up to {known}"),
            "upgrade certwheel",
        ))),
        _ => serde_json::from_str(&text).map_err(|_| Unreadable::Damaged),
    }
}
