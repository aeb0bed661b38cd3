//! Giving a pod a certificate by annotation: what the controller and the sidecar both must know.

mod autocert;
mod combinations;
pub mod mutation;
mod parse;
mod settings;
pub mod sidecar;

pub use self::autocert::NAMESPACE_LABEL as AUTOCERT_LABEL;
pub use self::settings::{Annotations, MIN_ROOTS_PROOF, Settings};

/// With the value `enabled`, on a namespace.
pub const NAMESPACE_LABEL: &str = "certwheel.dev/inject";
/// On injected pods, and on what the controller writes for an Authority.
pub const AUTHORITY_LABEL: &str = "certwheel.dev/authority";
pub const DEFAULT_AUTHORITY: &str = "default";
/// The ConfigMap with the roots of the controller's own certificate.
pub const CONTROLLER_ROOTS: &str = "certwheel-ca";
/// On a pod: `sidecar` or `once`, a space, and a digest of the settings that were injected.
pub const INJECTED: &str = "internal.certwheel.dev/injected";
/// On a pod: its sidecar's last report.
pub const RECORD: &str = "internal.certwheel.dev/record";
/// On a pod: the turn to reload that it has been given, as a [`crate::enroll::protocol::Grant`].
pub const TURN: &str = "internal.certwheel.dev/turn";

/// Where the sidecar finds its volumes.
pub mod folders {
    pub const ALL: &str = "/.certwheel";
    pub const PROGRAM: &str = "/.certwheel/bin";
    pub const STATE: &str = "/.certwheel/state";
    /// The token, the controller's roots, the renew and turn annotations, and the keystore's password.
    pub const GIVEN: &str = "/.certwheel/given";
    pub const HOOKS: &str = "/.certwheel/hooks";
}
