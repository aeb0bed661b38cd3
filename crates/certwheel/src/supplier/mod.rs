//! The sources of a finished pair, whose key someone else makes.

mod etcd;
mod exec;
mod files;
pub mod hooks;
pub mod secret;
mod staging;

pub use self::staging::Staging;
use crate::settings::{Kind, SourceSettings};

pub const KINDS: &[&Kind<dyn SourceSettings>] =
    &[&files::KIND, &secret::KIND, &exec::KIND, &etcd::KIND];
