//! Where a certificate goes.

mod contents;
pub mod files;
mod formats;
pub mod kubeconfig;
mod pkcs12;
pub mod secret;
mod spares;
mod stamp;

pub use self::contents::{Contents, FileNames};
pub use self::formats::parse_alias;
pub use self::pkcs12::{Password, Pkcs12, java_truststore};

use crate::settings::{Kind, StoreSettings};

pub const KINDS: &[&Kind<dyn StoreSettings>] = &[&files::KIND, &secret::KIND, &kubeconfig::KIND];
