//! The protocol between a sidecar and the controller: its types, and its client.

pub mod client;
pub mod protocol;
