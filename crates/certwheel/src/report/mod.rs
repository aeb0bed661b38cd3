//! How every mode tells what the engine did: the log, metrics and probes, and Events.

pub mod events;
pub mod log;
pub mod metrics;
pub mod registry;
