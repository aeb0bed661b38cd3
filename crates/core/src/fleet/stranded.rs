//! A rotation that did not wait for a device or a run from cron leaves it behind. Nothing runs
//! there that could say so.

use super::{Entry, Host};
use crate::Problem;
use crate::authority::Authority;
use crate::facts::Offer;
use crate::pki::{Fingerprint, fingerprints};
use crate::record::{Part, Record, Stored};
use crate::time::Timestamp;

/// What a CA's consumers trust now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CaRoots {
    /// Empty where the source tells none.
    pub trusted: Vec<Fingerprint>,
    pub signing: Option<Fingerprint>,
}

impl CaRoots {
    pub fn of_offer(offer: &Offer) -> Self {
        Self {
            trusted: fingerprints(offer.roots()),
            signing: match offer {
                Offer::Signer(signing) => Some(signing.root.fingerprint()),
                _ => offer.staging().map(|staging| staging.root),
            },
        }
    }

    pub fn of_authority(authority: &Authority) -> Self {
        Self {
            trusted: fingerprints(&authority.trusted()),
            signing: Some(authority.signing_root().certificate.fingerprint()),
        }
    }

    /// Why its handshakes with the other consumers may fail.
    pub fn shortfall(&self, record: &Record, is_device: bool) -> Option<Problem> {
        let stored: &Stored = record.stored.as_ref()?;
        let is_dropped = |root: Fingerprint| !self.trusted.contains(&root);
        // A device gets its roots by hand.
        let is_lacking = |root: Fingerprint| !is_device && !stored.bundle.contains(&root);
        let cause: &str = if self.trusted.is_empty() {
            return None;
        } else if stored.root.is_some_and(is_dropped) {
            "its leaf is under a root that the CA has dropped, so its peers refuse it"
        } else if self.signing.is_some_and(is_lacking) {
            "it lacks the root that signs now, so it may refuse its peers"
        } else {
            return None;
        };
        let fix: &str = match is_device {
            true => "run `certwheel sign` again, and install the new leaf and ca.crt",
            false => "have its `certwheel run --once` run now",
        };
        Some(Problem::new(cause, fix))
    }
}

impl Host {
    /// Whether nothing is running for one of its certificates.
    pub fn can_be_stranded(&self) -> bool {
        self.is_device || self.certificates.values().any(|entry| entry.is_once)
    }

    /// For a copy that is only shown.
    pub fn note_if_stranded(&mut self, roots: &CaRoots, now: Timestamp) {
        let is_device: bool = self.is_device;
        let is_unkept = |entry: &&mut Entry| is_device || entry.is_once;
        for entry in self.certificates.values_mut().filter(is_unkept) {
            if let Some(problem) = roots.shortfall(&entry.record, is_device) {
                entry.record.stand(Part::State, problem, now);
            }
        }
    }
}
