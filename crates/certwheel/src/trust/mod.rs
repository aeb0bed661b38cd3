//! Who must know a root before a leaf under it is served.

mod bundle;
pub mod file;
