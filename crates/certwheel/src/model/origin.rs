//! Where descriptions come from, and the ids of their records.

use std::path::Path;
use std::sync::Arc;

use certwheel_core::pki::Fingerprint;

use super::Description;
use crate::os::command::Context;
use crate::settings::{Home, Supplied};

/// A config, a command line or an object.
#[derive(Clone)]
pub struct Origin {
    /// Tells it apart from others that share a state folder.
    pub owner: String,
    /// Differs when it has changed.
    pub version: Fingerprint,
    /// Where relative paths start, and commands run.
    pub folder: Arc<Path>,
}

impl Origin {
    /// For a mode that has no config and runs no command.
    pub fn of(owner: &str, version: Fingerprint) -> Self {
        Self {
            owner: owner.into(),
            version,
            folder: Path::new("/").into(),
        }
    }

    /// A certificate is known by where it is stored, so it keeps its record when it is renamed.
    pub fn record_id(&self, description: &Description) -> String {
        let name: &str = &description.name;
        let is_shared: bool = description.home() != Home::StateFolder;
        // Machines that share a CA's Secret may well use the same paths.
        let system = rustix::system::uname();
        let machine: &[u8] = if is_shared {
            system.nodename().to_bytes()
        } else {
            b""
        };
        let (label, digest) = match (description.store.first(), description.source.supplied()) {
            (Some(store), _) => store.identity(machine),
            (None, Some(Supplied::Secret { secret, .. })) if is_shared => {
                let digest = Fingerprint::of_parts([&secret.to_string(), name]);
                (secret.name, digest)
            }
            (None, _) => (name.into(), Fingerprint::of_parts([&self.owner, name])),
        };
        let plain = |c: char| {
            if c.is_ascii_alphanumeric() || c == '.' {
                c
            } else {
                '-'
            }
        };
        let label: String = label.chars().take(40).map(plain).collect();
        format!("{label}-{}", digest.short())
    }

    /// What the commands of this certificate are told.
    pub fn commands(&self, description: &Description) -> Arc<Context> {
        Arc::new(Context {
            name: description.name.clone(),
            folder: self.folder.clone(),
            paths: description.paths(),
        })
    }
}
