//! What the `verify` targets showed.

use crate::Problem;
use crate::pki::{Fingerprint, RootName};
use crate::time::Timestamp;

/// What one server, or one command, showed.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub target: String,
    pub seen: Seen,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    Served(Served),
    NoHandshake(Problem),
    /// The target is a workload that is scaled to zero.
    NoPods,
    /// A pod that mounts the certificate, and has no port at which it was found.
    Unprobed {
        /// It has the key, and has run since before the stored leaf.
        may_lag: bool,
    },
    /// How the user's own client fared.
    Command(Result<(), Problem>),
}

impl Observation {
    pub fn served(&self) -> Option<&Served> {
        match &self.seen {
            Seen::Served(served) => Some(served),
            Seen::NoHandshake(_) | Seen::NoPods | Seen::Unprobed { .. } | Seen::Command(_) => None,
        }
    }

    /// Whether it leaves open which roots the server trusts, although another look may not.
    pub(crate) fn is_inconclusive(&self) -> bool {
        match &self.seen {
            Seen::Served(served) => served.trusts.as_ref().is_some_and(|it| it.was_cut_short),
            Seen::NoHandshake(_) => true,
            Seen::NoPods | Seen::Unprobed { .. } | Seen::Command(_) => false,
        }
    }
}

/// From the first handshake of a round that showed something wrong, or else from the last.
#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    pub leaf: Fingerprint,
    pub not_after: Timestamp,
    /// Why a strict client refuses the chain.
    pub rejection: Option<Problem>,
    /// It would refuse the stored chain too, so no reload can help.
    pub is_stored_unfit: bool,
    /// It is the stored leaf, with a chain that clients will refuse sooner than the stored one.
    pub is_chain_behind: bool,
    /// An earlier handshake of the round showed the stored leaf.
    pub is_after_stored: bool,
    /// It began to turn connections away during a long round, as under a rate limit.
    pub is_limited: bool,
    /// `None` if the server asks for no client certificate.
    pub trusts: Option<Trusts>,
    /// The name that brought it, if the usual one brings the stored leaf.
    pub other_name: Option<String>,
}

/// The roots under which a server takes its clients' certificates.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trusts {
    /// Of the stored roots.
    pub has: Vec<RootName>,
    pub lacks: Vec<RootName>,
    /// It showed neither of some stored root.
    pub is_unsure: bool,
    /// A probe got no answer.
    pub was_cut_short: bool,
    /// Those that it has, and that are stored no longer.
    pub retired: Vec<RootName>,
    /// It names a root of a built-in CA, whether or not that root is known here.
    pub names_built_in_root: bool,
}

impl Trusts {
    pub fn has_all(&self) -> bool {
        !self.has.is_empty() && self.lacks.is_empty() && !self.is_unsure
    }

    /// Whether it knows no root of this certificate, present or past.
    pub fn is_foreign(&self) -> bool {
        self.has.is_empty() && self.retired.is_empty() && !self.lacks.is_empty() && !self.is_unsure
    }
}
