//! `signer`: who holds the built-in CA's key in place of certwheel.

use std::sync::Arc;

use certwheel_core::authority::{SourceId, SourceRef};

use super::exec_signer;
use crate::issuer::staged::reference;
use crate::issuer::vault::transit;
use crate::settings::{Kind, Setting, SignerSettings};

pub const KINDS: &[&Kind<dyn SignerSettings>] = &[&transit::KIND, &exec_signer::KIND];

pub fn read(setting: Setting<'_>) -> Option<(SourceRef, Arc<dyn SignerSettings>)> {
    let settings: Arc<dyn SignerSettings> = setting.read_kind(KINDS)?;
    Some((reference(SourceId::Given(settings.id()), setting), settings))
}
