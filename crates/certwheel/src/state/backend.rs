//! Where documents are kept: a folder, a Secret, or the objects of the controller.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Consumer, Policy};
use certwheel_core::pki::Fingerprint;
use certwheel_core::spec::About;
use certwheel_core::time::Timestamp;

use super::attendance::Attendance;
use super::{Keeper, Pulse};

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
