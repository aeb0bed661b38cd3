//! The real binary against real servers.
//!
//! A test's name says what it needs beyond OpenSSL and Python: a server such as `nginx`, or `as_root`
//! or `cluster`. `scripts/test` leaves tiers out by those words.

mod absence;
mod acme;
mod any_ca;
mod audit_host;
mod ca_commands;
mod ca_rotation;
mod chains;
mod changed_source;
mod child;
mod cluster;
mod command_line;
mod containers;
mod crashes;
mod drill;
mod earlier_stages;
mod expiring;
mod files;
mod fleet;
mod formats;
mod guides;
mod hooks;
mod import;
mod init;
mod inspect;
mod layers;
mod leaked_key;
mod limits;
mod lost_state;
mod manual;
mod matrix;
mod networks;
mod nginx;
mod notify;
mod outputs;
mod packages;
mod preflight;
mod preflight_together;
mod reloads;
mod rollback;
mod roots;
mod scheduling;
mod schema;
mod servers;
mod shared_reloads;
mod signers;
mod sources;
mod starttls;
mod state;
mod strict;
mod support;
mod surface;
mod troubles;
mod vault;
