//! Who must know a root before a leaf under it is served.

pub mod bundle;
pub mod ca_bundle;
pub mod config_map;
pub mod file;
