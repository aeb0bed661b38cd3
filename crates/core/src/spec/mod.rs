//! What the decisions need to know of a certificate's description.

mod advice;
mod proof;
mod target;

use serde::{Deserialize, Serialize};

pub(crate) use self::advice::Advice;
pub use self::proof::{Proof, RootsProof};
pub use self::target::{Endpoint, Hello, Pods, Service, Starttls, Target};
use crate::authority::Policy;
use crate::fleet::{self, Remote};
use crate::pki::{Fingerprint, Request};
use crate::schedule::Renewal;
use crate::time::SignedDuration;

pub const DEFAULT_VERIFY_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug)]
pub struct Spec {
    pub about: About,
    /// `None` where someone else decides what the leaf says.
    pub request: Option<Request>,
    pub renewal: Renewal,
    /// How long trust targets hold a supplier's new root before a leaf under it is stored, and
    /// the old one after it was last presented. The built-in CA has its own, in [`Policy`].
    pub settle: SignedDuration,
    /// Whether a `pre-` hook may have to run before an issuance.
    pub has_hooks: bool,
    pub has_preflight: bool,
    pub reloads: Vec<Reload>,
    pub escalations: Vec<ReloadId>,
    /// `None` lets it follow from each certificate's life.
    pub warn_before: Option<SignedDuration>,
    pub verify_timeout: SignedDuration,
    /// The longest time between passes.
    pub poll: SignedDuration,
    /// Differs when the config or the objects that describe it have changed.
    pub revision: Fingerprint,
}

impl Spec {
    /// Zero where someone else decides it.
    pub(crate) fn lifetime(&self) -> SignedDuration {
        self.request
            .as_ref()
            .map_or(SignedDuration::ZERO, |request| request.lifetime)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Reload {
    pub id: ReloadId,
    pub repeat: Repeat,
}

/// Knows a reload by what it does. It only has to tell those of one certificate apart, and is too
/// short to give away a token in a command or a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReloadId(u32);

impl ReloadId {
    pub fn of(identity: &str) -> Self {
        Self(Fingerprint::of(identity.as_bytes()).prefix())
    }
}

/// Whether a reload is harmless to repeat while the server is stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    WhileStale,
    Never,
}

/// The part of a description that is kept in the record, for gates and for other commands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct About {
    pub name: String,
    /// Tells apart the configs and command lines that share a state folder.
    #[serde(rename = "keeper")]
    pub owner: String,
    pub source: String,
    /// Whether certwheel can get a new leaf when asked.
    pub renewable: bool,
    pub stores: Vec<Place>,
    pub verify: Vec<Target>,
    /// Its targets are whatever is found to use its Secret, which may be no server at all.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub discovers: bool,
    /// It gives its application roots, and no certificate.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_trust_only: bool,
    pub min_proof: Proof,
    #[serde(skip_serializing_if = "RootsProof::is_default")]
    pub min_roots_proof: RootsProof,
    /// Whether it has an `escalate`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub escalates: bool,
    pub ca: Policy,
    /// The generation of the object that describes it, where the controller keeps it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<u64>,
    /// The namespace of the controller's Lease, where the controller or a sidecar keeps it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<String>,
    /// The group whose escalations take turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turns: Option<String>,
    /// Set where a hub shows the record of a host or a device.
    #[serde(skip)]
    pub remote: Option<Box<Remote>>,
}

impl About {
    /// What keeps it, in a message.
    pub fn owner_title(&self) -> &'static str {
        match self.generation {
            Some(_) if self.is_sidecar() => "its sidecar",
            Some(_) => "the controller",
            None => "its `certwheel run`",
        }
    }

    pub fn is_sidecar(&self) -> bool {
        self.source == "sidecar"
    }

    /// Whether it is a host's, on that host or on its hub.
    pub fn is_of_hub(&self) -> bool {
        self.source == fleet::SOURCE
    }

    pub fn is_device(&self) -> bool {
        self.remote.as_ref().is_some_and(|it| it.title.is_device)
    }

    /// Whether it is a RotatingCertificate.
    pub fn is_object(&self) -> bool {
        self.generation.is_some() && !self.is_sidecar()
    }
}

/// Where a stored set can be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    /// A folder that certwheel writes, and names in it.
    Files {
        dir: String,
        cert: String,
        ca: String,
        /// An earlier release did not note it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
    },
    /// The source's own files.
    #[serde(rename_all = "camelCase")]
    Supplied {
        cert: String,
        ca: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        password_file: Option<String>,
    },
    #[serde(rename_all = "camelCase")]
    Secret {
        namespace: String,
        name: String,
        is_supplied: bool,
    },
    /// With where it is, in words.
    Kubeconfig(String),
}

impl Place {
    /// Whether someone else writes it.
    pub fn is_supplied(&self) -> bool {
        matches!(
            self,
            Self::Supplied { .. }
                | Self::Secret {
                    is_supplied: true,
                    ..
                }
        )
    }

    /// Whether writing to one would undo the other.
    pub fn collides_with(&self, other: &Self) -> bool {
        match (self, other) {
            // Sets share a folder only within one config, which has checked their names.
            (Self::Files { dir: a, .. }, Self::Files { dir: b, .. }) => a == b,
            _ => self == other && !self.is_supplied(),
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Files { dir: path, .. }
            | Self::Supplied { cert: path, .. }
            | Self::Kubeconfig(path) => f.write_str(path),
            Self::Secret {
                namespace, name, ..
            } => write!(f, "Secret {namespace}/{name}"),
        }
    }
}
