//! The pods that a certificate's targets were found to be, where nobody named them.

use serde::{Deserialize, Serialize};

use super::Record;
use crate::facts::{Observation, Seen};
use crate::pki::Fingerprint;

/// A record must stay small, however many replicas there are.
const MAX_SIGHTINGS: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    pub target: String,
    pub shows: Shows,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaf: Option<Fingerprint>,
}

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Shows {
    /// An earlier leaf or chain, or it lacks a root.
    Stale,
    NoHandshake,
    /// It is not probed, and may still have an earlier leaf.
    Unknown,
    Stored,
    /// It is not probed, and has never had an earlier leaf.
    Nothing,
}

impl Record {
    /// Whether there is a server that a handshake can ask.
    pub fn has_targets(&self) -> bool {
        let is_probed = |it: &Sighting| !matches!(it.shows, Shows::Unknown | Shows::Nothing);
        let has_found_none: bool = self
            .sightings
            .as_ref()
            .is_some_and(|all| self.serving.is_none() && !all.iter().any(is_probed));
        !self.about.verify.is_empty() && !has_found_none
    }

    /// The first that may hold an earlier leaf which no handshake can show.
    pub fn unseen_holder(&self) -> Option<&str> {
        let mut all = self.sightings.iter().flatten();
        Some(&all.find(|it| it.shows == Shows::Unknown)?.target)
    }

    /// `is_stale` tells whether a server that answered is behind.
    pub(super) fn note_sightings(
        &mut self,
        observations: &[Observation],
        is_stale: impl Fn(&Observation) -> bool,
    ) {
        let sighting = |one: &Observation| {
            let mut refusals = self.roots.refusals.iter();
            let lacks_root: bool = refusals.any(|refusal| refusal.target == one.target);
            let shows: Shows = match one.seen {
                Seen::Served(_) if lacks_root || is_stale(one) => Shows::Stale,
                Seen::Served(_) => Shows::Stored,
                Seen::NoHandshake(_) => Shows::NoHandshake,
                Seen::Unprobed { may_lag: true } => Shows::Unknown,
                Seen::Unprobed { may_lag: false } => Shows::Nothing,
                Seen::NoPods | Seen::Command(_) => return None,
            };
            Some(Sighting {
                target: one.target.clone(),
                shows,
                leaf: one.served().map(|served| served.leaf),
            })
        };
        let mut all: Vec<Sighting> = observations.iter().filter_map(sighting).collect();
        all.sort_by_key(|it| it.shows);
        all.truncate(MAX_SIGHTINGS);
        self.sightings = Some(all);
    }
}
