//! How much has been seen of a leaf, and of the roots, being in use.

use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::text::one_of;

/// The evidence that the application presents the stored leaf, weakest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Proof {
    /// It is stored.
    Assumed,
    /// At least one reload ran and succeeded.
    Acknowledged,
    /// Many fresh handshakes in a row, with every target, showed it, and a strict client accepts it.
    #[default]
    Verified,
}

impl Proof {
    pub const ALL: [Self; 3] = [Self::Assumed, Self::Acknowledged, Self::Verified];

    pub fn name(self) -> &'static str {
        match self {
            Self::Assumed => "assumed",
            Self::Acknowledged => "acknowledged",
            Self::Verified => "verified",
        }
    }

    pub fn parse(text: &str) -> Result<Self, Problem> {
        one_of(text, &Self::ALL.map(|proof| (proof.name(), proof)))
    }
}

/// The evidence that the application trusts every stored root, weakest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RootsProof {
    /// A target that takes its clients from this CA lacks one.
    Refused,
    /// They are stored.
    #[default]
    Assumed,
    /// A reload ran, or a leaf that was stored with them is served.
    Acknowledged,
    /// The application started after they were stored.
    Restarted,
    /// Each target that asks for client certificates showed them, or the user's own client passed.
    Verified,
}

impl RootsProof {
    pub const ALL: [Self; 5] = [
        Self::Refused,
        Self::Assumed,
        Self::Acknowledged,
        Self::Restarted,
        Self::Verified,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::Assumed => "assumed",
            Self::Acknowledged => "acknowledged",
            Self::Restarted => "restarted",
            Self::Verified => "verified",
        }
    }

    /// Reads a value of `minRootsProof`.
    pub fn parse_minimum(text: &str) -> Result<Self, Problem> {
        let [_refused, choices @ ..] = Self::ALL.map(|proof| (proof.name(), proof));
        one_of(text, &choices)
    }

    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}
