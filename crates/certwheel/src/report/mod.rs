//! How every mode tells what the engine did: the log, metrics and probes, Events and notifications.

mod ca_progress;
pub mod events;
pub mod log;
pub mod metrics;
pub mod notify;
pub mod registry;
pub mod remote;
pub mod summary;
