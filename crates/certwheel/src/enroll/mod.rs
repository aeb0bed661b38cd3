//! The protocol of sidecars and hosts: its types, its client and its server.
//!
//! A host is a sidecar with another way to prove who it is. Both have a [`link::Link`], and the
//! controller and a [`hub::Hub`] answer both through [`relay`].

pub mod budget;
pub mod http;
pub mod hub;
pub mod link;
mod pinned;
pub mod protocol;
pub mod relay;
pub mod to_controller;
pub mod to_hub;
