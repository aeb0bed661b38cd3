use std::fmt;

use serde::{Deserialize, Serialize};

/// Why something is done or waited for. The same reason goes to the log, the record and hooks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    Bootstrap,
    Due,
    Expired,
    NotYetValid,
    Requested,
    /// With the setting that changed.
    Changed(String),
    /// With what was wrong.
    Repair(String),
    NewSigner,
    /// An outside issuer is to be asked for something else than last time.
    Reordered,
    /// A leaf that goes out with a new root, so that seeing it served shows that both were loaded.
    Witness,
    Supplied,
    Bundle,
    Stale,
    Unproven,
    Recheck,
    Settling,
    Retry,
    AtRest,
}

impl Reason {
    /// The value of `CERTWHEEL_REASON`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Bootstrap => "bootstrap",
            Self::Due => "due",
            Self::Expired | Self::NotYetValid => "expired",
            Self::Requested => "requested",
            Self::Changed(_) | Self::Reordered => "changed",
            Self::Repair(_) => "repair",
            Self::NewSigner => "signer",
            Self::Witness | Self::Bundle => "bundle",
            Self::Supplied => "supplied",
            Self::Stale => "stale",
            Self::Unproven => "unproven",
            Self::Recheck => "recheck",
            Self::Settling => "settling",
            Self::Retry => "retry",
            Self::AtRest => "rest",
        }
    }

    /// Whether an issuance for it counts towards the limit that stops a loop.
    pub(crate) fn is_unscheduled(&self) -> bool {
        !matches!(self, Self::Due | Self::Requested)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Changed(setting) => return write!(f, "`{setting}` changed"),
            Self::Repair(damage) => damage,
            Self::Bootstrap => "first certificate",
            Self::Due => "renewal is due",
            Self::Expired => "the certificate has expired",
            Self::NotYetValid => "the certificate is not valid yet by this clock",
            Self::Requested => "renewal was requested",
            Self::Reordered => "the request or the issuer changed",
            Self::NewSigner => "another CA signs now",
            Self::Witness => "a new root is spreading",
            Self::Supplied => "the source has a new certificate",
            Self::Bundle => "the trusted roots or the chain changed",
            Self::Stale => "an old certificate or old roots are still in use",
            Self::Unproven => "the certificate has not been seen served yet",
            Self::Recheck => "routine check",
            Self::Settling => "the last change is settling",
            Self::Retry => "a failed step will be tried again",
            Self::AtRest => "nothing to do",
        })
    }
}
