//! The real engine on in-memory kinds and a clock that the test moves.

mod hub_calls;
mod memory;
mod orders;
mod replicas;
mod scale;
mod scenarios;
mod scheduler;
mod signer;
mod simulation;
mod sources;
mod witness;
mod world;
