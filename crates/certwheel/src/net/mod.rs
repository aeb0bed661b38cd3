//! What the kinds and the modes share of the network.

pub mod dial;
mod error;
pub mod http;
mod incoming;
mod lookup;
pub mod proxy;
mod tls;

pub use self::error::{describe, find, is_certificate_refused};
pub use self::incoming::{accept, listen, next_connection};
pub use self::lookup::resolve;
pub use self::tls::{
    certified, client_config, is_trusted, provider, system_roots, unverified, verified_by,
};
