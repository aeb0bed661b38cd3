//! How an application learns of a new certificate.

pub mod bootstrap;
pub mod child;
pub mod evict;
pub mod exec;
pub mod hook;
pub mod http;
pub mod mounters;
mod not_at_first;
mod personal;
pub mod preflight;
pub mod restart;
pub mod shared;
pub mod signal;
mod signalling;
pub mod touch;

pub use self::not_at_first::NotAtFirst;

use crate::settings::{Kind, ReloadSettings};

pub const KINDS: &[&Kind<dyn ReloadSettings>] =
    &[&signal::KIND, &exec::KIND, &http::KIND, &restart::KIND];
