use certwheel_core::Problem;

/// Why files cannot be used. Its text names the file, the cause and the fix, and holds no key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) Problem);
