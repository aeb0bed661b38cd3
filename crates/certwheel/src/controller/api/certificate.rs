//! `RotatingCertificate`.

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use certwheel_core::time::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, DURATION, Labels, NAME, Resource, Time};
use crate::cluster::Meta;
use crate::inject::DEFAULT_AUTHORITY;

/// Its value is the `status.fingerprint` of the leaf to leave. So it is safe to leave in place.
pub const ROLLBACK: &str = "certwheel.dev/rollback";
/// Its value is a `status.fingerprint` too.
pub const REVOKE: &str = "certwheel.dev/revoke";

pub type RotatingCertificate = Resource<Spec, Status>;

/// A certificate in a Secret that is renewed, delivered, and checked to be served.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.source) && has(self.source.external)) || has(self.names) || has(self.commonName) || has(self.subject)",
    "message": "give names, or set source to {external: {}}",
}, {
    "rule": "!(has(self.source) && has(self.source.external)) || !(has(self.names) || has(self.commonName) || has(self.subject) || has(self.lifetime) || has(self.keyType) || has(self.usages) || has(self.renewAt) || has(self.renewBefore) || has(self.formats) || has(self.secretTemplate))",
    "message": "someone else writes an external Secret: leave out names, commonName, subject, lifetime, keyType, usages, renewAt, renewBefore, formats and secretTemplate",
}, {
    "rule": "!(has(self.subject) && has(self.commonName))",
    "message": "give subject or commonName, not both",
}, {
    "rule": "!(has(self.renewAt) && has(self.renewBefore))",
    "message": "give renewAt or renewBefore, not both",
}, {
    "rule": "!has(self.escalate) || size(self.escalate) == 0 || (has(self.verify) && size(self.verify) > 0) || (has(self.minRootsProof) && self.minRootsProof == 'restarted')",
    "message": "escalate runs only when verify finds an old certificate: add verify or minRootsProof: restarted, or use reload",
}, {
    "rule": "!has(self.minRootsProof) || self.minRootsProof != 'verified' || (has(self.verify) && size(self.verify) > 0)",
    "message": "only verify can show the roots: add verify, or set minRootsProof to restarted",
}]))]
pub struct Spec {
    /// The Secret, in this namespace, with tls.crt, tls.key and ca.crt.
    #[schemars(regex(pattern = NAME), length(max = 253))]
    pub secret_name: String,
    /// Where the certificate comes from. The default is the Authority named default.
    #[serde(default)]
    pub source: Source,
    /// DNS names, IP addresses, URIs and e-mail addresses. The Authority must allow each.
    #[serde(default)]
    #[schemars(length(min = 1, max = 1000), inner(length(min = 1, max = 2048)))]
    pub names: Vec<String>,
    /// The subject's common name, checked like a name. The default is the first name that fits.
    #[schemars(length(min = 1, max = 64))]
    pub common_name: Option<String>,
    /// The whole subject, such as CN=web,O=team. Only from a private Authority, or for selfSignedCa.
    #[schemars(length(min = 1, max = 2048))]
    pub subject: Option<String>,
    /// How long each certificate lasts. The default is 30d, within the Authority's limits.
    #[schemars(regex(pattern = DURATION))]
    pub lifetime: Option<String>,
    /// The default is ecdsa-p256. Each renewal has a new key.
    #[schemars(extend("enum" = ["ecdsa-p256", "ecdsa-p384", "ed25519", "rsa-2048", "rsa-3072", "rsa-4096"]))]
    pub key_type: Option<String>,
    /// The default is both.
    #[serde(default)]
    #[schemars(length(min = 1, max = 2))]
    pub usages: Vec<Usage>,
    /// The share of its life at which it is renewed, or a range. The default is 60%-70%.
    #[schemars(regex(pattern = r"^[0-9.]+%?(-[0-9.]+)?%$"))]
    pub renew_at: Option<String>,
    /// How long before its end it is renewed, in place of renewAt.
    #[schemars(regex(pattern = DURATION))]
    pub renew_before: Option<String>,
    /// How long before its end a certificate in the chain that certwheel cannot renew is Expiring.
    /// The default is the Authority's, or else a sixth of that certificate's life and at most 30d.
    #[schemars(regex(pattern = DURATION))]
    pub warn_before: Option<String>,
    /// Further keys in the Secret.
    #[serde(default)]
    pub formats: Formats,
    /// Labels and annotations for the Secret.
    #[serde(default)]
    pub secret_template: Template,
    /// What is done after each change of the Secret.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub reload: Vec<Reload>,
    /// Where the certificate must be seen served.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub verify: Vec<Verify>,
    /// What is done, once, if a pod still serves an old certificate or lacks a root after verifyTimeout.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub escalate: Vec<Reload>,
    /// How long pods get to serve a new certificate. The default is 2m.
    #[schemars(regex(pattern = DURATION))]
    pub verify_timeout: Option<String>,
    /// What lets a CA rotation drop the old root before the old leaf expires. The default is verified.
    #[schemars(extend("enum" = ["verified", "acknowledged", "assumed"]))]
    pub min_proof: Option<String>,
    /// What a CA rotation waits for before the new root signs. A refusal holds it whatever this says.
    #[schemars(extend("enum" = ["verified", "restarted", "acknowledged", "assumed"]))]
    pub min_roots_proof: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("maxProperties" = 1))]
pub struct Source {
    /// An Authority signs it.
    pub authority: Option<Reference>,
    /// Someone else, such as cert-manager, writes the Secret. certwheel never does.
    pub external: Option<Empty>,
    /// It is a root CA with its key. Each renewal makes a new one, and the old one stays in ca.crt while it is needed.
    pub self_signed_ca: Option<Empty>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Reference {
    /// The Authority's name.
    #[schemars(regex(pattern = NAME), length(max = 63))]
    pub name: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Empty {}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Usage {
    Server,
    Client,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct Formats {
    /// tls-combined.pem: the chain and the key.
    pub combined: Option<Combined>,
    /// tls.key as PKCS#1 or SEC1, in place of PKCS#8.
    pub pkcs1: Option<Empty>,
    /// key.der: the key in DER.
    pub der: Option<Empty>,
    /// keystore.p12 and truststore.p12.
    pub pkcs12: Option<Pkcs12>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Combined {
    /// Puts the key before the chain.
    pub key_first: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pkcs12 {
    /// A Secret in this namespace with the password. Without one it is changeit.
    pub password_secret: Option<SecretKey>,
    /// The name of the key's entry. The default is certificate.
    #[schemars(regex(pattern = r"^[ -~]+$"), length(max = 255))]
    pub alias: Option<String>,
    /// 3DES and SHA-1, for Java before 8u301 and 11.0.12.
    pub legacy: Option<bool>,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(regex(pattern = NAME), length(max = 253))]
    pub name: String,
    /// The key in it. The default is password.
    #[schemars(regex(pattern = r"^[-._a-zA-Z0-9]+$"), length(max = 253))]
    pub key: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Template {
    /// Added to the Secret's labels.
    #[schemars(extend("maxProperties" = 64))]
    pub labels: Labels,
    /// Added to the Secret's annotations.
    #[schemars(extend("maxProperties" = 64))]
    pub annotations: Labels,
}

#[derive(Deserialize, JsonSchema)]
pub struct Reload {
    /// A rollout of a workload in this namespace.
    pub restart: Restart,
}

#[derive(Deserialize, JsonSchema)]
pub struct Restart {
    /// The workload's kind.
    #[schemars(extend("enum" = ["Deployment", "StatefulSet", "DaemonSet"]))]
    pub kind: String,
    /// The workload's name.
    #[schemars(regex(pattern = NAME), length(max = 253))]
    pub name: String,
    /// The least time between two rollouts. The default is 1m.
    #[schemars(regex(pattern = DURATION))]
    pub interval: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.service), has(self.pods), has(self.discover)].exists_one(it, it)",
    "message": "give either service or pods, or discover",
}]))]
pub struct Verify {
    /// Each pod behind a Service in this namespace.
    pub service: Option<Service>,
    /// Each pod that mounts the Secret.
    pub pods: Option<Pods>,
    /// Whatever is found to use the Secret: pods that mount it, and the ingress controller of an
    /// Ingress or Gateway that names it. It needs the chart's certManager.mode or ingress.enabled.
    pub discover: Option<Discover>,
    /// The name to ask for in the handshake. The default is one of the certificate's.
    #[schemars(regex(pattern = NAME), length(max = 253))]
    pub server_name: Option<String>,
    /// What is spoken before the handshake.
    #[schemars(extend("enum" = ["postgres", "mysql", "smtp", "imap", "pop3", "ldap"]))]
    pub starttls: Option<String>,
    /// Send a PROXY header first, as a load balancer would.
    pub proxy_protocol: Option<bool>,
    /// Set it to false for pods that take their clients from another CA, and need not trust the stored roots.
    pub check_roots: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Discover {
    /// The containers' ports, by number or name. The default is those that are known to speak TLS.
    #[schemars(length(max = 16), inner(length(min = 1, max = 63)))]
    pub ports: Option<Vec<String>>,
    /// Restarts the workload of each pod that is stale after verifyTimeout. A pod may also ask
    /// for that itself, with the annotation certwheel.dev/escalate: restart.
    pub restart: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Pods {
    /// A container's port, by number or name. The default is each declared port that speaks TLS.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-int-or-string" = true))]
    pub port: serde_json::Value,
}

#[derive(Deserialize, JsonSchema)]
pub struct Service {
    /// The Service's name.
    #[schemars(regex(pattern = NAME), length(max = 63))]
    pub name: String,
    /// The Service's port, by number or name. A Service with one port needs none.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-int-or-string" = true))]
    pub port: serde_json::Value,
}

/// What is stored, and what is served.
#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// Ready: a valid certificate for this spec is in the Secret. Served: every pod under verify
    /// was seen serving it, and none refuses a root. Healthy: no step fails. Expiring, only
    /// where the chain has a certificate that certwheel cannot renew: that one nears its end.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this is about.
    pub observed_generation: u64,
    /// verified, acknowledged or assumed.
    pub proof: Option<String>,
    /// The evidence that the pods trust the stored roots: verified, restarted, acknowledged, assumed or refused.
    pub roots_proof: Option<String>,
    /// SHA-256 of the stored leaf, in hexadecimal.
    pub fingerprint: Option<String>,
    /// When the stored chain ends.
    #[schemars(with = "Option<Time>")]
    pub not_after: Option<Timestamp>,
    /// When it is due for renewal.
    #[schemars(with = "Option<Time>")]
    pub renewal_time: Option<Timestamp>,
    /// The controller's memory of this certificate. It holds no key. Do not read or change it.
    pub record: Option<String>,
}

/// The fields of a spec on which others depend.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Outline {
    pub secret_name: String,
    pub source: Source,
}

#[derive(Default, Deserialize)]
struct RecordOnly {
    record: Option<String>,
}

impl RotatingCertificate {
    /// It can be read even if the rest of the spec cannot.
    pub fn outline(&self) -> Result<Outline, Problem> {
        self.spec_as()
    }

    /// It can be read even if the rest of the status cannot.
    pub fn record(&self) -> Result<Option<String>, Problem> {
        Ok(self.status_as::<RecordOnly>()?.record)
    }
}

impl Source {
    /// `None` for an external Secret, and for one that signs itself.
    pub fn authority(&self) -> Option<&str> {
        if self.external.is_some() || self.self_signed_ca.is_some() {
            return None;
        }
        Some(
            self.authority
                .as_ref()
                .map_or(DEFAULT_AUTHORITY, |authority| &authority.name),
        )
    }
}

impl SecretKey {
    pub fn key(&self) -> String {
        self.key.as_deref().unwrap_or("password").into()
    }
}

impl Spec {
    pub fn authority(&self) -> Option<&str> {
        self.source.authority()
    }

    /// Whether the controller writes its Secret.
    pub fn writes(&self) -> bool {
        self.source.external.is_none() && !self.secret_name.is_empty()
    }

    pub fn discovers(&self) -> bool {
        self.verify.iter().any(|verify| verify.discover.is_some())
    }

    pub fn password_secret(&self) -> Option<&SecretKey> {
        self.formats.pkcs12.as_ref()?.password_secret.as_ref()
    }
}

/// The leaf that an annotation such as [`ROLLBACK`] names.
pub fn named_leaf(certificate: &Meta, annotation: &str) -> Option<Fingerprint> {
    serde_json::from_value(certificate.annotation(annotation).trim().into()).ok()
}
