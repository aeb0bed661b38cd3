//! Where a certificate goes.

mod contents;
pub mod files;
mod formats;
pub mod kubeconfig;
pub mod secret;
mod spares;

pub use self::contents::{Contents, FileNames, Password, Pkcs12, java_truststore};
pub use self::formats::parse_alias;

use crate::settings::{Kind, StoreSettings};

pub const KINDS: &[&Kind<dyn StoreSettings>] = &[&files::KIND, &secret::KIND, &kubeconfig::KIND];
