//! The part of certwheel that only computes: no I/O, no clock, no runtime.
//!
//! [`pki`] reads and makes keys and certificates. [`step`] decides the next thing to do for one
//! certificate from its [`spec`], its [`record`] and the [`facts`] just observed. [`authority`]
//! does the same for a CA, from the records of all its consumers.
//!
//! This crate is internal to `certwheel` and `certwheel-rustls`. Its API may change in any release.

pub mod authority;
pub mod expiry;
pub mod facts;
pub mod fleet;
pub mod grant;
pub mod health;
pub mod notify;
pub mod order;
pub mod pki;
mod problem;
pub mod reason;
pub mod record;
pub mod redact;
pub mod schedule;
pub mod spec;
pub mod standing;
pub mod step;
pub mod text;
pub mod time;

pub use problem::{Problem, ProblemKind};
