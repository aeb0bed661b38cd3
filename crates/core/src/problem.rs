//! What is wrong, in words for an operator and as a kind for the code.

use std::fmt::Display;

use serde::{Deserialize, Serialize, Serializer};

/// Something that is wrong, and what the operator can do about it. It never holds key material.
///
/// The cause and the fix are only shown. Code matches on the kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct Problem {
    pub cause: String,
    pub fix: String,
    /// Left out of what commands print, so that it is no promise. See [`Problem::with_its_kind`].
    #[serde(default, skip_serializing)]
    pub kind: ProblemKind,
}

/// Records and a sidecar's calls carry it, so a kind that this release does not know is `Other`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ProblemKind {
    /// A server is away or overloaded, which passes with nobody's help.
    Unavailable,
    /// A TLS handshake failed over a certificate: the server's, or the one shown to it.
    CertificateRefused,
    /// A server does not take these credentials, or they cannot be used at all.
    Unauthenticated,
    /// A server knows who asks, and does not allow it.
    Forbidden,
    /// A key is not the one of its certificate.
    KeyMismatch,
    /// A file is encrypted, and no password was given.
    NeedsPassword,
    /// A chain has something that certwheel cannot check. It is neither valid nor faulty.
    Unchecked,
    /// The built-in CA is missing, damaged, or not the one that its consumers know.
    CaNeedsRecovery,
    /// The target of a signal is not running.
    NoProcess,
    /// Several processes have the name that a signal is for.
    SeveralProcesses,
    MayNotSignal,
    /// This user may not make another the owner of a file.
    MayNotGiveFiles,
    CommandTimedOut,
    /// Nothing takes a connection at a `verify` target.
    NothingListens,
    /// The cluster does not have that kind of object.
    NotInstalled,
    #[default]
    #[serde(other)]
    Other,
}

impl ProblemKind {
    fn is_other(&self) -> bool {
        *self == Self::Other
    }
}

impl Problem {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            fix: fix.into(),
            kind: ProblemKind::Other,
        }
    }

    /// For failures that no input should be able to cause.
    pub fn internal(error: impl Display) -> Self {
        Self::new(
            format!("internal error: {error}"),
            "report this as a bug in certwheel",
        )
    }

    #[must_use]
    pub fn of_kind(self, kind: ProblemKind) -> Self {
        Self { kind, ..self }
    }

    /// Names the file, flag or key that the problem is in.
    #[must_use]
    pub fn at(self, place: impl Display) -> Self {
        Self {
            cause: format!("{place}: {}", self.cause),
            ..self
        }
    }

    /// For a record or a sidecar, where certwheel reads it again.
    pub fn with_its_kind<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Whole<'a> {
            cause: &'a str,
            fix: &'a str,
            #[serde(skip_serializing_if = "ProblemKind::is_other")]
            kind: ProblemKind,
        }
        let whole = Whole {
            cause: &self.cause,
            fix: &self.fix,
            kind: self.kind,
        };
        whole.serialize(serializer)
    }

    /// For a caller that knows better what its user can do.
    #[must_use]
    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self {
            fix: fix.into(),
            ..self
        }
    }
}
