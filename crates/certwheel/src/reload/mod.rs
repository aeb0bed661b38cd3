//! How an application learns of a new certificate.

pub mod child;
pub mod exec;
pub mod http;
pub mod restart;
pub mod signal;
pub mod touch;
