//! Giving a pod a certificate by annotation: what the controller and the sidecar both must know.

mod autocert;
pub mod mutation;
pub mod protocol;
mod settings;
pub mod sidecar;

pub use self::autocert::NAMESPACE_LABEL as AUTOCERT_LABEL;
pub use self::settings::{Annotations, Settings};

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

/// Where the sidecar finds its volumes.
mod folders {
    pub const ALL: &str = "/.certwheel";
    pub const PROGRAM: &str = "/.certwheel/bin";
    pub const STATE: &str = "/.certwheel/state";
    /// The token, the controller's roots, the renew annotation and the keystore's password.
    pub const GIVEN: &str = "/.certwheel/given";
    pub const HOOKS: &str = "/.certwheel/hooks";
}
