//! Finding out what is really served.

pub mod address;
pub mod handshake;
