//! How an application learns of a new certificate.

pub mod bootstrap;
pub mod child;
pub mod evict;
pub mod exec;
pub mod http;
pub mod mounters;
mod not_at_first;
pub mod restart;
pub mod signal;
pub mod touch;

pub use self::not_at_first::NotAtFirst;
