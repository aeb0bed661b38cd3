//! Where a certificate goes.

mod contents;
pub mod files;
mod formats;
pub mod kubeconfig;
mod layout;
pub mod secret;
mod spares;

pub use self::contents::{Contents, FileNames, Password, java_truststore};

use crate::settings::{Kind, StoreSettings};

pub const KINDS: &[&Kind<dyn StoreSettings>] = &[&files::KIND, &secret::KIND, &kubeconfig::KIND];
