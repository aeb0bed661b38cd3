//! The commands of hosts under one CA.

pub mod forget;
pub mod invite;
pub mod join;
pub mod serve;
pub mod sign;
