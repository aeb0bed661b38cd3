//! What an emergency has ruled out. It goes by keys, since a certificate can be made anew for one.

use serde::{Deserialize, Serialize};

use super::Root;
use crate::pki::{Cert, Fingerprint};
use crate::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Leaks {
    pub roots: Vec<Fingerprint>,
    /// Of those roots and their intermediates, as by [`Cert::key_fingerprint`].
    keys: Vec<Fingerprint>,
    /// The last links of their bridges. Whoever trusts a root that signed one takes the leaked key.
    bridges: Vec<Cert>,
}

impl Leaks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, root: &Root, now: Timestamp) {
        self.merge(&Self {
            roots: vec![root.certificate.fingerprint()],
            keys: keys_of(root),
            bridges: root.live_bridge(now).pop().into_iter().collect(),
        });
    }

    pub fn merge(&mut self, other: &Self) {
        add_new(&mut self.roots, &other.roots);
        add_new(&mut self.keys, &other.keys);
        add_new(&mut self.bridges, &other.bridges);
    }

    pub fn take_back(&mut self, root: &Root) {
        let keys: Vec<Fingerprint> = keys_of(root);
        let link: Option<&Cert> = root.bridge_issuers.last().or(root.bridge.as_ref());
        self.roots
            .retain(|it| *it != root.certificate.fingerprint());
        self.keys.retain(|it| !keys.contains(it));
        self.bridges.retain(|it| Some(it) != link);
    }

    /// Whether a leaked key can sign a leaf that leads to this root.
    pub fn reach(&self, root: &Root) -> bool {
        let mut issuer_keys = root.issuer_keys.iter();
        self.reach_certificate(&root.certificate) || issuer_keys.any(|it| self.keys.contains(it))
    }

    pub fn reach_certificate(&self, root: &Cert) -> bool {
        let has_leaked_key =
            || !self.keys.is_empty() && self.keys.contains(&root.key_fingerprint());
        has_leaked_key() || self.bridges.iter().any(|link| link.is_issued_by(root))
    }
}

fn keys_of(root: &Root) -> Vec<Fingerprint> {
    let mut keys: Vec<Fingerprint> = root.issuer_keys.clone();
    keys.push(root.certificate.key_fingerprint());
    keys
}

fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, items: &[T]) {
    for item in items {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}
