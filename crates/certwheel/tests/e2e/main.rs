//! The real binary against real servers.
//!
//! A test's name says what it needs beyond OpenSSL: `nginx`, `haproxy`, `postgres`, `java`, `as_root`
//! or `cluster`. `scripts/test` leaves tiers out by those words. `rN` is a known field fault.

mod ca_rotation;
mod child;
mod cluster;
mod command_line;
mod crashes;
mod files;
mod formats;
mod hooks;
mod inspect;
mod nginx;
mod reloads;
mod servers;
mod sources;
mod state;
mod support;
mod surface;
