//! The front ends: cert-manager's objects, Ingresses and Gateways.
//!
//! None of them issues, stores or proves anything. Each makes RotatingCertificates and Authorities,
//! which the engine keeps like any other.

mod certificate;
mod certificate_status;
pub mod generated;
mod injection;
mod issuers;
mod routes;
pub mod users;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::time::SECOND;

use self::issuers::Issuer;
use self::users::SecretUsers;
use super::{Next, after};
use crate::cluster::Kind;
use crate::engine::Urgency;

/// What the watches have shown.
#[derive(Default)]
pub struct Front {
    pub users: SecretUsers,
    /// Why the mode `replace` stands still.
    pub rival: Option<Problem>,
    /// By id, so that a ClusterIssuer's has no slash.
    issuers: BTreeMap<Arc<str>, Arc<Issuer>>,
    /// The ids of the Certificates that an Ingress or a Gateway owns.
    shims: BTreeSet<Arc<str>>,
    /// By namespace: what its Ingresses and Gateways were last warned of.
    warned: BTreeMap<String, Vec<String>>,
    /// The kinds whose CRD is installed, and those of them that have been listed.
    installed: BTreeSet<&'static Kind>,
    listed: BTreeSet<&'static Kind>,
}

impl Front {
    /// Whether an object of this kind that no watch has shown does not exist.
    fn knows(&self, kind: &Kind) -> bool {
        self.listed.contains(kind) || !self.installed.contains(kind)
    }

    /// Whether it may act in cert-manager's place now.
    fn may_replace(&self) -> bool {
        self.rival.is_none() && self.knows(&Kind::ISSUER) && self.knows(&Kind::CLUSTER_ISSUER)
    }
}

fn later() -> Next {
    after(SECOND * 3, Urgency::ROUTINE)
}
