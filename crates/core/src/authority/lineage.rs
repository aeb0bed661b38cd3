//! Telling a CA that went back in time, or another CA, from the one that a consumer knows.

use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::pki::Fingerprint;
use crate::time::Timestamp;

/// A state of the built-in CA. Records and stores both carry the last one that they saw, so it
/// survives the loss or restoration of the whole state folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    pub lineage: Fingerprint,
    pub founded: Timestamp,
    pub generation: u64,
    pub newest_root: Fingerprint,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub mark: Mark,
    pub recovered: bool,
    /// Every root that this CA has ever had.
    pub roots: Vec<Fingerprint>,
}

impl Lineage {
    /// Checks this CA against the marks in a consumer's record and in its stores.
    pub fn admits(&self, recorded: Option<&Mark>, stored: &[&Mark]) -> Result<(), Problem> {
        let is_member = recorded.is_some_and(|mark| mark.lineage == self.mark.lineage);
        let has_taken_over = |mark: &Mark| self.recovered && mark.founded <= self.mark.founded;
        for mark in recorded.into_iter().chain(stored.iter().copied()) {
            if mark.lineage == self.mark.lineage {
                if mark.generation > self.mark.generation || !self.roots.contains(&mark.newest_root)
                {
                    return Err(Problem::new(
                        "the CA is older than the one that this certificate last saw, as after restoring a backup",
                        "restore a newer backup, or run `certwheel ca recover` to go on with this one; clients may then need the new ca.crt",
                    ));
                }
            } else if !is_member && !has_taken_over(mark) {
                return Err(Problem::new(
                    "the stored certificate is from another certwheel CA than the one in this state",
                    "use the state that it was made with, or run `certwheel ca recover` to move it to this CA; clients then need the new ca.crt",
                ));
            }
        }
        Ok(())
    }
}

/// Whether `ca recover` is a way out of it.
pub fn calls_for_recovery(problem: &Problem) -> bool {
    problem.fix.contains("`certwheel ca recover`")
}

pub fn missing() -> Problem {
    Problem::new(
        "the CA is missing, though certificates were issued from it",
        "use the state that they were made with, or restore it from a backup, or run `certwheel ca recover` to make a new CA; clients then need the new ca.crt",
    )
}
