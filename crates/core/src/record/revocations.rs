//! The leaves that are to be revoked once their successor is served.

use serde::{Deserialize, Serialize};

use super::{Part, Record};
use crate::Problem;
use crate::pki::{Cert, Fingerprint};
use crate::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Revocations {
    /// The leaf that `renew --revoke` names.
    pub asked: Option<Fingerprint>,
    /// Kept whole, since a store forgets an old leaf.
    pub waiting: Vec<Cert>,
    pub last_done: Option<Fingerprint>,
}

impl Revocations {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn awaits(&self, leaf: Fingerprint) -> bool {
        self.asked == Some(leaf) || self.waiting.iter().any(|it| it.fingerprint() == leaf)
    }

    pub(super) fn warning(&self) -> Option<Problem> {
        let leaf: String = self.waiting.first()?.fingerprint().short();
        Some(Problem::new(
            format!("{leaf} is not revoked yet"),
            "that follows once `verify` has seen its successor served",
        ))
    }
}

impl Record {
    /// Whether `renew --revoke` can work.
    pub fn check_revocable(&self) -> Result<(), Problem> {
        // Each leaf of an ACME CA has this, even where that CA suggests nothing.
        if self.renewal_info.is_none() {
            return Err(Problem::new(
                "only a certificate from an ACME CA can be revoked here",
                "renew it without --revoke, and revoke the old one at its CA",
            ));
        }
        if !self.has_targets() {
            return Err(Problem::new(
                "with no `verify`, nothing shows that the old certificate is out of use",
                "add `verify`, and ask again",
            ));
        }
        Ok(())
    }

    pub fn note_revocation(
        &mut self,
        leaf: Fingerprint,
        outcome: Result<(), Problem>,
        now: Timestamp,
    ) {
        if let Err(problem) = outcome {
            // One that the CA refuses must not hold up the others.
            self.revocations
                .waiting
                .sort_by_key(|it| it.fingerprint() == leaf);
            let place: String = format!("cannot revoke {}", leaf.short());
            return self.fail(Part::Revocation, problem.at(place), now);
        }
        let revocations: &mut Revocations = &mut self.revocations;
        revocations.waiting.retain(|it| it.fingerprint() != leaf);
        revocations.last_done = Some(leaf);
        self.clear(Part::Revocation);
    }
}
