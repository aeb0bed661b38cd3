//! Naming objects, and the rights that it takes to use them.

use std::fmt;

use certwheel_core::Problem;
use certwheel_core::text::{printable, quote};

use serde_json::{Value, json};

use crate::net::http::escape;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub name: &'static str,
    pub group: &'static str,
    pub resource: &'static str,
    pub version: &'static str,
}

const fn kind(name: &'static str, group: &'static str, resource: &'static str) -> Kind {
    Kind {
        name,
        group,
        resource,
        version: "v1",
    }
}

impl Kind {
    pub const SECRET: Self = kind("Secret", "", "secrets");
    pub const CONFIG_MAP: Self = kind("ConfigMap", "", "configmaps");
    pub const SERVICE: Self = kind("Service", "", "services");
    pub const POD: Self = kind("Pod", "", "pods");
    pub const EVICTION: Self = Self {
        resource: "pods/eviction",
        ..Self::POD
    };
    pub const EVENT: Self = kind("Event", "", "events");
    pub const DEPLOYMENT: Self = kind("Deployment", "apps", "deployments");
    pub const STATEFUL_SET: Self = kind("StatefulSet", "apps", "statefulsets");
    pub const DAEMON_SET: Self = kind("DaemonSet", "apps", "daemonsets");
    pub const MUTATING: Self = kind(
        "MutatingWebhookConfiguration",
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations",
    );
    pub const VALIDATING: Self = kind(
        "ValidatingWebhookConfiguration",
        "admissionregistration.k8s.io",
        "validatingwebhookconfigurations",
    );
    pub const API_SERVICE: Self = kind("APIService", "apiregistration.k8s.io", "apiservices");
    pub const CRD: Self = kind(
        "CustomResourceDefinition",
        "apiextensions.k8s.io",
        "customresourcedefinitions",
    );

    pub const INGRESS: Self = kind("Ingress", "networking.k8s.io", "ingresses");
    pub const GATEWAY: Self = kind("Gateway", "gateway.networking.k8s.io", "gateways");
    pub const HTTP_ROUTE: Self = kind("HTTPRoute", "gateway.networking.k8s.io", "httproutes");

    pub const NAMESPACE: Self = kind("Namespace", "", "namespaces");
    pub const TOKEN_REVIEW: Self = kind("TokenReview", "authentication.k8s.io", "tokenreviews");
    pub const LEASE: Self = kind("Lease", "coordination.k8s.io", "leases");
    pub const CSR: Self = kind(
        "CertificateSigningRequest",
        "certificates.k8s.io",
        "certificatesigningrequests",
    );
    pub const CSR_APPROVAL: Self = Self {
        resource: "certificatesigningrequests/approval",
        ..Self::CSR
    };
    pub const SIGNER: Self = Self {
        resource: "signers",
        ..Self::CSR
    };
    pub const SELF_REVIEW: Self = kind(
        "SelfSubjectReview",
        "authentication.k8s.io",
        "selfsubjectreviews",
    );
    pub const SERVICE_ACCOUNT: Self = kind("ServiceAccount", "", "serviceaccounts");
    pub const CLUSTER_ROLE_BINDING: Self = kind(
        "ClusterRoleBinding",
        "rbac.authorization.k8s.io",
        "clusterrolebindings",
    );
    pub const CERTIFICATE_REQUEST: Self = kind(
        "CertificateRequest",
        "cert-manager.io",
        "certificaterequests",
    );
    pub const CERT_MANAGER_CERTIFICATE: Self =
        kind("Certificate", "cert-manager.io", "certificates");
    pub const ISSUER: Self = kind("Issuer", "cert-manager.io", "issuers");
    pub const CLUSTER_ISSUER: Self = kind("ClusterIssuer", "cert-manager.io", "clusterissuers");
    pub const SEED: Self = Self {
        version: "v1beta1",
        ..kind("Seed", "core.gardener.cloud", "seeds")
    };
    pub const AUTHORITY: Self = Self {
        version: "v1alpha1",
        ..kind("Authority", "certwheel.dev", "authorities")
    };
    pub const HOST: Self = Self {
        version: "v1alpha1",
        ..kind("Host", "certwheel.dev", "hosts")
    };
    pub const CERTIFICATE: Self = Self {
        version: "v1alpha1",
        ..kind(
            "RotatingCertificate",
            "certwheel.dev",
            "rotatingcertificates",
        )
    };

    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.into()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    /// All objects of this kind, in every namespace.
    pub fn everywhere(&'static self) -> Object {
        Object::new(self, "", "")
    }

    /// From `NAMESPACE/NAME`, or `NAME` for a cluster-wide kind.
    pub fn with_id(&'static self, id: &str) -> Object {
        let (namespace, name) = id.split_once('/').unwrap_or(("", id));
        Object::new(self, namespace, name)
    }
}

/// One object, or with no name all of its kind in a namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    pub kind: &'static Kind,
    /// Empty for a cluster-wide kind.
    pub namespace: String,
    pub name: String,
}

/// A verb on an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right(pub Object, pub &'static str);

impl Object {
    pub fn new(kind: &'static Kind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// `NAMESPACE/NAME`, or `NAME` for a cluster-wide object.
    pub fn id(&self) -> String {
        super::meta::id(&self.namespace, &self.name)
    }

    /// All objects of `kind` in this one's namespace.
    pub fn all(&self, kind: &'static Kind) -> Self {
        Self::new(kind, &self.namespace, "")
    }

    /// RBAC cannot limit `create` to a name.
    pub fn rights(&self, verbs: &[&'static str]) -> Vec<Right> {
        verbs
            .iter()
            .map(|verb| {
                Right(
                    if *verb == "create" {
                        self.all(self.kind)
                    } else {
                        self.clone()
                    },
                    verb,
                )
            })
            .collect()
    }

    pub fn missing(&self) -> Problem {
        Problem::new(
            format!("{self} does not exist"),
            "create it, or correct its name or namespace",
        )
    }

    /// What a new object starts from.
    pub fn blank(&self) -> Value {
        json!({"apiVersion": self.kind.api_version(), "kind": self.kind.name, "metadata": {"namespace": self.namespace, "name": self.name}})
    }

    pub(super) fn path(&self) -> String {
        let part = |prefix: &str, name: &str| {
            if name.is_empty() {
                String::new()
            } else {
                format!("{prefix}/{}", escape(name))
            }
        };
        let root = if self.kind.group.is_empty() {
            "api"
        } else {
            "apis"
        };
        format!(
            "/{root}/{}{}/{}{}",
            self.kind.api_version(),
            part("/namespaces", &self.namespace),
            self.kind.resource,
            part("", &self.name)
        )
    }
}

/// Its namespace and name, if the user is one.
pub fn service_account(user: &str) -> Option<(&str, &str)> {
    user.strip_prefix("system:serviceaccount:")?.split_once(':')
}

pub fn parse_name(text: &str) -> Result<String, Problem> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    if text.len() <= 253 && text.split('.').all(is_label) {
        return Ok(text.into());
    }
    Err(Problem::new(
        format!("{} is not a Kubernetes name", quote(text)),
        "use lower-case letters, digits, and inner hyphens and dots",
    ))
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&match (&*self.namespace, &*self.name) {
            ("", "") => self.kind.resource.into(),
            (namespace, "") => format!("{} in namespace {namespace}", self.kind.resource),
            ("", name) => format!("{} {name}", self.kind.name),
            (namespace, name) => format!("{} {namespace}/{name}", self.kind.name),
        }))
    }
}
