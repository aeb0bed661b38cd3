//! A certificate as the user described it, checked but not yet connected to anything.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::authority::Policy;
use certwheel_core::pki::Request;
use certwheel_core::schedule::Renewal;
use certwheel_core::spec::{Endpoint, Proof};
use certwheel_core::time::SignedDuration;

use crate::os::command::{Paths, Program};
use crate::os::hooks::Hooks;
use crate::reload::http::Http;
use crate::reload::signal::Signaller;
use crate::store::files::Folder;

#[derive(Clone, Debug)]
pub struct Description {
    pub name: String,
    /// `None` where the source decides what the leaf says.
    pub request: Option<Request>,
    pub renewal: Renewal,
    pub source: SourceKind,
    pub settle: Option<SignedDuration>,
    pub trust: Vec<TrustKind>,
    pub store: Vec<StoreKind>,
    pub reload: Vec<ReloadKind>,
    pub escalate: Vec<ReloadKind>,
    pub verify: Vec<Endpoint>,
    pub hooks: Option<Hooks>,
    pub verify_timeout: SignedDuration,
    pub min_proof: Proof,
}

#[derive(Clone, Debug)]
pub enum SourceKind {
    BuiltIn { policy: Policy, bridge: bool },
    OwnCa(Paths),
    Files(Paths),
    Exec(Program, Duration),
}

#[derive(Clone, Debug, PartialEq)]
pub enum TrustKind {
    File(PathBuf),
}

#[derive(Clone, Debug)]
pub enum StoreKind {
    Files(Arc<Folder>),
}

#[derive(Clone, Debug)]
pub enum ReloadKind {
    Signal(Signaller),
    Exec(Program, Duration),
    Http(Http),
}

impl Description {
    pub fn folders(&self) -> impl Iterator<Item = &Folder> {
        self.store.iter().map(|StoreKind::Files(folder)| &**folder)
    }

    pub fn trust_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.trust.iter().map(|TrustKind::File(path)| path)
    }

    /// The files that the source reads.
    pub fn inputs(&self) -> Vec<&PathBuf> {
        match &self.source {
            SourceKind::OwnCa(paths) | SourceKind::Files(paths) => {
                [&paths.cert, &paths.key].into_iter().chain(&paths.ca).collect()
            }
            SourceKind::BuiltIn { .. } | SourceKind::Exec(..) => Vec::new(),
        }
    }

    /// Where the application finds the certificate.
    pub fn paths(&self) -> Option<Paths> {
        match (self.folders().next(), &self.source) {
            (Some(folder), _) => Some(folder.paths()),
            (None, SourceKind::Files(paths)) => Some(paths.clone()),
            (None, _) => None,
        }
    }
}

impl SourceKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::BuiltIn { .. } | Self::OwnCa(_) => "ca",
            Self::Files(_) => "files",
            Self::Exec(..) => "exec",
        }
    }

    /// Whether certwheel makes the key and says what the leaf holds.
    pub fn signs(&self) -> bool {
        matches!(self, Self::BuiltIn { .. } | Self::OwnCa(_))
    }
}
