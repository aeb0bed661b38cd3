//! Who must know a root before a leaf under it is served.

pub mod bundle;
pub mod ca_bundle;
pub mod config_map;
mod container;
pub mod file;

use crate::settings::{Kind, TrustSettings};

pub const KINDS: &[&Kind<dyn TrustSettings>] = &[&file::KIND, &ca_bundle::KIND, &config_map::KIND];
