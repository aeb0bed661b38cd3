//! What cert-manager's objects and annotations become. The controller and `import` both go by this.
//!
//! It only translates JSON into JSON, and reads nothing.

pub mod certificate;
mod fields;
pub mod issuer;
mod proof;
pub mod shim;
mod subject;

pub use self::fields::{strangers, unsupported};
pub use self::proof::{PROOF_ANNOTATIONS, asks_for_restart, proof_settings};

pub const GROUP: &str = "cert-manager.io";
/// On a Secret: the Certificate that it was written for.
pub const CERTIFICATE_NAME: &str = "cert-manager.io/certificate-name";
/// On an object with a caBundle. The first of the three that it has counts.
pub const INJECT_FROM_SECRET: &str = "cert-manager.io/inject-ca-from-secret";
pub const INJECT_FROM: &str = "cert-manager.io/inject-ca-from";
pub const INJECT_API_SERVER: &str = "cert-manager.io/inject-apiserver-ca";
/// With the value `true`, on a Secret that [`INJECT_FROM_SECRET`] may name.
pub const ALLOW_INJECTION: &str = "cert-manager.io/allow-direct-injection";
