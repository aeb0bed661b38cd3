//! What certwheel remembers: the CAs, and a record for each certificate.
//!
//! A [`StateBackend`] keeps named documents with compare-and-swap. A [`StateStore`] gives them their format.

pub mod attendance;
mod backend;
mod cas;
mod folder;
mod format;
mod hosts;
mod hub;
mod invitations;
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
pub mod presence;
mod pulse_file;
mod records;
mod remote_keys;
mod secret;

use std::sync::{Arc, Mutex};

use certwheel_core::Problem;
use certwheel_core::authority::{Policy, SourceId};
use certwheel_core::pki::Fingerprint;
use certwheel_core::spec::About;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::backend::{ConsumerVisitor, DocumentVisitor, Revision, StateBackend, Wanted};
pub use self::cas::is_ca_document;
pub use self::folder::Folder;
use self::format::{Unreadable, decode, encode};
pub use self::hosts::{decode_host, encode_host, host_document, host_title};
pub use self::hub::{HUB_DOCUMENT, HUB_KEY_DOCUMENT, HUB_OWNER, SignedLeaf};
pub use self::journals::journal_document;
pub use self::life::{Keeper, Pulse, Word};
#[cfg(test)]
pub use self::members::Member;
pub use self::members::member_id;
pub use self::membership::{Membership, is_joined, read_membership};
pub use self::orders::is_order_document;
pub use self::records::{decode_record, encode_record, record_document, record_id};
#[cfg(test)]
pub use self::remote_keys::RemoteKeys;
pub use self::remote_keys::Reservation;
pub use self::secret::InSecret;

pub const CA_DOCUMENT: &str = "ca.json";
const MAX_UPDATE_TRIES: usize = 50;

pub struct StateStore {
    name: Arc<str>,
    backend: Box<dyn StateBackend>,
    cas: Mutex<cas::Known>,
    making_key: tokio::sync::Mutex<()>,
    changing_hub: tokio::sync::Mutex<()>,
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

    /// As [`Self::update_document`], for one that starts as its default, and is never written over
    /// if it is `damaged`. That is given its place.
    async fn update_decoded<T, R>(
        &self,
        name: &str,
        version: u32,
        damaged: fn(&str) -> Problem,
        change: impl Fn(&mut T) -> R,
    ) -> Result<R, Problem>
    where
        T: Clone + Default + PartialEq + Serialize + DeserializeOwned,
    {
        let place: String = self.backend.place(name);
        let update = |bytes: &mut Option<Vec<u8>>| {
            let before: T = match bytes.as_deref().map(|bytes| decode(bytes, version)) {
                None => T::default(),
                Some(Ok(content)) => content,
                Some(Err(Unreadable::Newer(problem))) => return Err(problem.at(&place)),
                Some(Err(Unreadable::Damaged)) => return Err(damaged(&place)),
            };
            let mut after: T = before.clone();
            let outcome: R = change(&mut after);
            if after != before {
                *bytes = Some(encode(&after, version)?);
            }
            Ok(outcome)
        };
        self.update_document(name, update).await
    }

    /// One try, for a document in which a rival's write may stand. `None` removes it.
    async fn overwrite(&self, name: &str, after: Option<Vec<u8>>) -> Result<(), Problem> {
        let before: Option<Vec<u8>> = self.backend.read(name).await?;
        if before != after {
            let expected: Option<Revision> = before.as_deref().map(Revision::of);
            self.backend.swap(name, expected.as_ref(), after).await?;
        }
        Ok(())
    }

    async fn remove_document(&self, name: &str) -> Result<(), Problem> {
        let remove = |bytes: &mut Option<Vec<u8>>| Ok(bytes.take());
        self.update_document(name, remove).await.map(drop)
    }

    fn keeps_changing(&self, name: &str) -> Problem {
        Problem::new("it keeps changing", "try again").at(self.backend.place(name))
    }
}
