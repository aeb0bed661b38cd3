use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// Something that is wrong, and what the operator can do about it. It never holds key material.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct Problem {
    pub cause: String,
    pub fix: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    /// Names the file, flag or key that the problem is in.
    #[must_use]
    pub fn at(self, place: impl Display) -> Self {
        Self {
            cause: format!("{place}: {}", self.cause),
            fix: self.fix,
        }
    }

    /// The reverse of `to_string`.
    pub fn from_sentence(text: &str) -> Self {
        text.split_once("; ").map_or_else(
            || Self::new(text, "read the log"),
            |(cause, fix)| Self::new(cause, fix),
        )
    }

    /// For failures that no input should be able to cause.
    pub fn internal(error: impl Display) -> Self {
        Self::new(
            format!("internal error: {error}"),
            "report this as a bug in certwheel",
        )
    }
}
