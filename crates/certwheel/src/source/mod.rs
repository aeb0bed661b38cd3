//! Where a certificate comes from.

pub mod built_in;
pub mod exec;
pub mod files;
pub mod hooks;
pub mod own_ca;
mod staging;

pub use self::staging::Staging;
