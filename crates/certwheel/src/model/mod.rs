//! A certificate as its user described it, and the only builder of the engine's `Certificate`.

mod builder;
mod description;
mod reloads;
pub mod watches;

pub use self::builder::{CertificateBuilder, Identity, Origin};
pub use self::description::Description;
pub use self::reloads::Child;
