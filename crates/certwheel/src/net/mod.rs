//! What the kinds and the modes share of the network.

pub mod dial;
mod error;
pub mod http;
mod incoming;
mod lookup;
pub mod proxy;
mod tls;

use std::io;
use std::time::Duration;

pub use self::error::{describe, find, is_certificate_refused};
pub use self::incoming::{accept, listen, next_connection};
pub use self::lookup::resolve;
pub use self::tls::{
    certified, check_chain, client_config, is_trusted, provider, system_roots, unverified,
    verified_by,
};

/// Running out of time is an error like any other of `work`.
pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(limit, work)
        .await
        .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}
