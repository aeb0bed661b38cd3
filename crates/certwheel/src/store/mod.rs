//! Where a certificate goes.

mod contents;
pub mod files;
mod layout;

pub use self::contents::{Contents, FileNames, Pkcs12};
