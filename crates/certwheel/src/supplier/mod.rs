//! The sources of a finished pair, whose key someone else makes.

pub mod etcd;
pub mod exec;
pub mod files;
pub mod hooks;
pub mod secret;
mod staging;

pub use self::staging::Staging;
