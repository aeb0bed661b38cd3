//! Telling a CA that went back in time, or another CA, from the one that a consumer knows.

use serde::{Deserialize, Serialize};

use crate::pki::Fingerprint;
use crate::time::Timestamp;
use crate::{Problem, ProblemKind};

/// A state of the built-in CA. Records and stores both carry the last one that they saw, so it
/// survives the loss or restoration of the whole state folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CaVersion {
    pub lineage: Fingerprint,
    pub founded: Timestamp,
    pub generation: u64,
    pub newest_root: Fingerprint,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    #[serde(rename = "mark")]
    pub ca_version: CaVersion,
    pub recovered: bool,
    /// Every root that this CA has ever had.
    pub roots: Vec<Fingerprint>,
}

impl Lineage {
    /// Whether `ca recover` has made this CA the heir of `other`.
    pub(crate) fn has_taken_over(&self, other: &CaVersion) -> bool {
        self.recovered && other.founded <= self.ca_version.founded
    }

    /// Checks this CA against the CA versions in a consumer's record and in its stores.
    pub fn admits(
        &self,
        recorded: Option<&CaVersion>,
        stored: &[&CaVersion],
    ) -> Result<(), Problem> {
        let is_member =
            recorded.is_some_and(|ca_version| ca_version.lineage == self.ca_version.lineage);
        for ca_version in recorded.into_iter().chain(stored.iter().copied()) {
            if ca_version.lineage == self.ca_version.lineage {
                if ca_version.generation > self.ca_version.generation
                    || !self.roots.contains(&ca_version.newest_root)
                {
                    return Err(needs_recovery(
                        "the CA is older than the one that this certificate last saw, as after restoring a backup",
                        "restore a newer backup, or run `certwheel ca recover` to go on with this one; clients may then need the new ca.crt",
                    ));
                }
            } else if !is_member && !self.has_taken_over(ca_version) {
                return Err(needs_recovery(
                    "the stored certificate is from another certwheel CA than the one in this state",
                    "use the state that it was made with, or run `certwheel ca recover` to move it to this CA; clients then need the new ca.crt",
                ));
            }
        }
        Ok(())
    }
}

fn needs_recovery(cause: &str, fix: &str) -> Problem {
    Problem::new(cause, fix).of_kind(ProblemKind::CaNeedsRecovery)
}

pub fn missing() -> Problem {
    needs_recovery(
        "the CA is missing, though certificates were issued from it",
        "use the state that they were made with, or restore it from a backup, or run `certwheel ca recover` to make a new CA; clients then need the new ca.crt",
    )
}
