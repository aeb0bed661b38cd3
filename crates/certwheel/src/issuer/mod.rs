//! The sources that sign a request, whose key certwheel makes.

pub mod acme;
pub mod ca;
mod catalog;
mod cert_manager;
pub mod controller;
mod csr;
#[cfg(test)]
mod example;
pub mod hub;
pub mod staged;
mod step_ca;
mod vault;

use crate::settings::{Kind, SourceSettings};

/// A config may name each, and an Authority those that have a schema.
pub const KINDS: &[&Kind<dyn SourceSettings>] = &[
    &ca::KIND,
    &csr::KIND,
    &cert_manager::KIND,
    &step_ca::KIND,
    &vault::KIND,
    &acme::KIND,
    &hub::KIND,
];
