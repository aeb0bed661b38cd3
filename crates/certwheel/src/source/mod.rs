//! Where a certificate comes from.

pub mod built_in;
pub mod cert_manager;
pub mod controller;
pub mod csr;
pub mod etcd;
pub mod exec;
pub mod files;
pub mod hooks;
pub mod own_ca;
pub mod secret;
mod staging;
pub mod step_ca;

pub use self::staging::Staging;
