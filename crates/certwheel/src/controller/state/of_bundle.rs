//! What a ConfigMap of roots says of itself. The leader writes it, and the gates read it.

use certwheel_core::pki::Fingerprint;

use crate::cluster::config_map::ConfigMap;

/// A digest of the roots for which the pods that mount it have been touched.
pub const DELIVERED: &str = "internal.certwheel.dev/delivered";
pub const KEY: &str = "ca.crt";

/// The roots in it, once the pods that mount it have been touched for them.
pub fn delivered_roots(config_map: &ConfigMap) -> Option<&str> {
    let roots: &str = config_map.text(KEY);
    (config_map.metadata.annotation(DELIVERED) == digest(roots)).then_some(roots)
}

pub fn digest(roots: &str) -> String {
    Fingerprint::of(roots.as_bytes()).short()
}
