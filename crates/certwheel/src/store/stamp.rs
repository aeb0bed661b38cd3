//! The stamp that says what a store was given.
//!
//! This is a stored format. Add fields with defaults; anything else needs a new version.

use std::collections::BTreeMap;

use certwheel_core::Problem;
use certwheel_core::authority::CaVersion;
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::Timestamp;
use serde::{Deserialize, Serialize};

pub(super) const STAMP_VERSION: u32 = 1;

/// Keystores are salted, so only this can tell whether one is still what was written.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Stamp {
    pub version: u32,
    #[serde(rename = "mark")]
    pub ca_version: Option<CaVersion>,
    pub files: BTreeMap<String, Fingerprint>,
    pub rendering: Fingerprint,
    /// The leaf's root and end, for a gate that finds the Secret with no owner.
    #[serde(default)]
    pub leaf: Option<(Fingerprint, Timestamp)>,
    /// Who else could read the key that a folder had when it was taken over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_readers: Option<String>,
}

impl Stamp {
    /// `None` if it is damaged. A newer certwheel's stamp must not be written over.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Problem> {
        let value: serde_json::Value = serde_json::from_slice(bytes).unwrap_or_default();
        if value["version"]
            .as_u64()
            .is_some_and(|version| version > STAMP_VERSION.into())
        {
            return Err(Problem::new(
                "a newer certwheel wrote it",
                "upgrade certwheel",
            ));
        }
        Ok(serde_json::from_value(value).ok())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    pub fn to_json(&self) -> Result<String, Problem> {
        serde_json::to_string(self).map_err(Problem::internal)
    }
}
