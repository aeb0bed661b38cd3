//! The ends that certwheel cannot put off: those of a followed leaf, and of other people's CAs.

use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::facts::Offer;
use crate::pki::{Cert, CertSet};
use crate::time::{DAY, SignedDuration, Timestamp, TimestampExt};

/// It goes into records and into the labels of metrics.
const MAX_SUBJECT: usize = 200;
pub(crate) const SIGN_AGAIN: &str =
    "run `certwheel sign` for it again and install the new leaf, or `certwheel forget` it";

/// One certificate that someone else must renew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct End {
    pub role: Role,
    pub subject: String,
    pub not_after: Timestamp,
    /// From then on it is expiring. With `warnBefore: 0` that is its end.
    pub warn_at: Timestamp,
    /// It is a leaf from `certwheel sign`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_of_device: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Leaf,
    Intermediate,
    Root,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leaf => "leaf",
            Self::Intermediate => "intermediate",
            Self::Root => "root",
        }
    }

    fn of_issuer(cert: &Cert) -> Self {
        if cert.is_self_signed() {
            Self::Root
        } else {
            Self::Intermediate
        }
    }
}

pub fn default_warn_before(life: SignedDuration) -> SignedDuration {
    (life / 6).min(DAY * 30)
}

impl End {
    fn new(role: Role, cert: &Cert, warn_before: Option<SignedDuration>) -> Self {
        let life: SignedDuration = cert.not_after().duration_since(cert.not_before());
        let margin: SignedDuration = warn_before.unwrap_or(default_warn_before(life));
        Self {
            role,
            subject: cert.title().chars().take(MAX_SUBJECT).collect(),
            not_after: cert.not_after(),
            warn_at: cert.not_after().plus(-margin).whole(),
            is_of_device: false,
        }
    }

    pub(crate) fn of_device(leaf: &Cert) -> Self {
        Self {
            is_of_device: true,
            ..Self::new(Role::Leaf, leaf, None)
        }
    }

    pub fn is_near(&self, now: Timestamp) -> bool {
        self.warn_at <= now
    }

    pub fn problem(&self) -> Problem {
        let (role, subject, end) = (self.role.name(), &self.subject, self.not_after);
        let fix: &str = match self.role {
            Role::Leaf if self.is_of_device => SIGN_AGAIN,
            Role::Leaf => "renew it at its source, which certwheel only follows",
            Role::Intermediate => "have the CA's owner renew it, and give the source the new one",
            Role::Root => "move the source to a new root, once its clients trust that one",
        };
        Problem::new(format!("the {role} {subject} ends at {end}"), fix)
    }
}

/// Of the path from the leaf to its root. Other roots in the bundle may end without harm.
pub fn ends_of_set(
    set: &CertSet,
    is_leaf_followed: bool,
    warn_before: Option<SignedDuration>,
) -> Vec<End> {
    let leaf: &Cert = set.pair.leaf();
    let issuers = set.pair.path(&set.bundle).filter(|cert| *cert != leaf);
    let mut ends: Vec<End> = ends_of_issuers(issuers, warn_before);
    if is_leaf_followed {
        ends.insert(0, End::new(Role::Leaf, leaf, warn_before));
    }
    ends
}

/// Of what signs for an offer. The built-in CA has none, since it replaces its own roots.
pub fn ends_of_offer(offer: &Offer, warn_before: Option<SignedDuration>) -> Vec<End> {
    match offer {
        Offer::Signer(signing) if signing.lineage.is_none() => {
            // What follows the root, such as a cross-signed copy of it, is on no path.
            let is_below_root = |cert: &&Cert| cert.subject() != signing.root.subject();
            let chain = signing.chain.iter().take_while(is_below_root);
            ends_of_issuers(chain.chain([&signing.root]), warn_before)
        }
        // Which of its roots signs is not known, but none lasts longer than this one.
        Offer::Issuer(issuing) => {
            let last: Option<&Cert> = issuing.roots.iter().max_by_key(|root| root.not_after());
            ends_of_issuers(last.into_iter(), warn_before)
        }
        Offer::Signer(_) | Offer::Supplied { .. } | Offer::OnRequest | Offer::NoAuthority => {
            Vec::new()
        }
    }
}

/// Of two with one role and subject, the first to end stands for both.
fn ends_of_issuers<'a>(
    issuers: impl Iterator<Item = &'a Cert>,
    warn_before: Option<SignedDuration>,
) -> Vec<End> {
    let mut ends: Vec<End> = Vec::new();
    for cert in issuers {
        let end = End::new(Role::of_issuer(cert), cert, warn_before);
        let is_twin = |other: &&mut End| other.role == end.role && other.subject == end.subject;
        match ends.iter_mut().find(is_twin) {
            Some(twin) if end.not_after < twin.not_after => *twin = end,
            Some(_) => {}
            None => ends.push(end),
        }
    }
    ends
}
