//! A certificate as its user described it, and the only builder of the engine's `Certificate`.

mod builder;
mod description;
mod origin;
mod reloads;
pub mod watches;

pub use self::builder::{CertificateBuilder, Identity};
pub use self::description::Description;
pub use self::origin::Origin;
pub use self::reloads::Child;
