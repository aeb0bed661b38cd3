//! Where a certificate goes.

mod contents;
pub mod files;
pub mod kubeconfig;
mod layout;
pub mod secret;

pub use self::contents::{Contents, FileNames, Password};
