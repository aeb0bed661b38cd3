//! The real engine on in-memory kinds and a clock that the test moves.

mod memory;
mod scale;
mod scenarios;
mod simulation;
mod world;
