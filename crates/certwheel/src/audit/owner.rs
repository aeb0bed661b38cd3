//! Who writes a Secret. A cure must not have certwheel write one that another will write back.

use crate::cert_manager::CERTIFICATE_NAME;
use crate::cluster::Meta;
use crate::store::secret::STAMP;

/// Annotations, each with the tool that sets it on what it writes.
const MARKS: [(&str, &str); 7] = [
    (
        "service.beta.openshift.io/originating-service-name",
        "OpenShift's service CA",
    ),
    (
        "reconcile.external-secrets.io/data-hash",
        "External Secrets",
    ),
    ("reflector.v1.k8s.emberstack.com/reflects", "Reflector"),
    ("replicator.v1.mittwald.de/replicated-at", "the replicator"),
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("meta.helm.sh/release-name", "Helm"),
    ("listener.cattle.io/fingerprint", "Rancher's listener"),
];

#[derive(Clone, PartialEq)]
pub enum Owner {
    Nobody,
    Certwheel,
    /// With its name, for people.
    Other(String),
}

impl Owner {
    pub fn of(secret: &Meta) -> Self {
        if !secret.annotation(STAMP).is_empty() {
            return Self::Certwheel;
        }
        let certificate: &str = secret.annotation(CERTIFICATE_NAME);
        let marked = MARKS
            .iter()
            .find(|(mark, _)| !secret.annotation(mark).is_empty());
        let name: Option<String> = if !certificate.is_empty() {
            Some(format!("cert-manager's Certificate {certificate}"))
        } else if let Some((_, tool)) = marked {
            Some((*tool).into())
        } else if let Some(owner) = secret.owner_references.first() {
            Some(format!("{} {}", owner.kind, owner.name))
        } else if secret
            .labels
            .contains_key("kustomize.toolkit.fluxcd.io/name")
        {
            Some("Flux".into())
        } else {
            secret.labels.get("app.kubernetes.io/managed-by").cloned()
        };
        name.map_or(Self::Nobody, Self::Other)
    }
}
