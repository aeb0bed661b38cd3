//! Where a certificate comes from.

pub mod built_in;
pub mod controller;
pub mod exec;
pub mod files;
pub mod hooks;
pub mod own_ca;
pub mod secret;
mod staging;

pub use self::staging::Staging;
