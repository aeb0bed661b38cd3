//! An Ingress or a Gateway, as far as it concerns certificates.

use std::collections::BTreeMap;

use certwheel_core::time::Timestamp;
use serde::Deserialize;

use super::decode::or_default;
use super::{Kind, Meta, Object};

const CLASS: &str = "kubernetes.io/ingress.class";
/// Asks cert-manager for a certificate from its default issuer.
pub const TLS_ACME: &str = "kubernetes.io/tls-acme";
/// On a Gateway: the names of listeners whose certificates are someone else's affair.
const IGNORED: &str = "cert-manager.io/ignore-tls-listeners";

#[derive(Clone, PartialEq)]
pub struct Route {
    pub object: Object,
    pub uid: String,
    pub created: Option<Timestamp>,
    /// Those of certwheel and of cert-manager.
    pub annotations: BTreeMap<String, String>,
    /// Empty for an Ingress that names none.
    pub class: String,
    pub terminations: Vec<Termination>,
}

/// Where TLS ends with the certificate in one Secret.
#[derive(Clone, PartialEq)]
pub struct Termination {
    /// A Gateway may name one in another namespace.
    pub secret: Object,
    pub hosts: Vec<String>,
    /// Of a Gateway's listener.
    pub port: Option<u16>,
}

/// It has the fields of both kinds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RouteObject {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    ingress_class_name: Option<String>,
    #[serde(deserialize_with = "or_default")]
    tls: IngressTlsList,
    #[serde(deserialize_with = "or_default")]
    rules: Vec<Rule>,
    gateway_class_name: Option<String>,
    #[serde(deserialize_with = "or_default")]
    listeners: Vec<Listener>,
}

/// A Gateway's `tls` is something else, and no list.
#[derive(Deserialize)]
#[serde(untagged)]
enum IngressTlsList {
    Entries(Vec<IngressTls>),
    Other(serde::de::IgnoredAny),
}

impl Default for IngressTlsList {
    fn default() -> Self {
        Self::Entries(Vec::new())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct IngressTls {
    #[serde(deserialize_with = "or_default")]
    hosts: Vec<String>,
    secret_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    host: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listener {
    name: String,
    hostname: Option<String>,
    port: Option<u16>,
    tls: Option<ListenerTls>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListenerTls {
    mode: String,
    #[serde(deserialize_with = "or_default")]
    certificate_refs: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    group: String,
    kind: Option<String>,
    namespace: Option<String>,
    name: String,
}

impl RouteObject {
    /// `None` if it ends no TLS with a Secret, or is on its way out.
    pub fn route(&self, kind: &'static Kind) -> Option<Route> {
        let Self { metadata, spec } = self;
        let mut terminations: Vec<Termination> = self.of_ingress();
        terminations.extend(self.of_gateway());
        terminations.retain(|it| !it.secret.name.is_empty());
        if terminations.is_empty() || metadata.is_being_deleted() {
            return None;
        }
        let class = spec.ingress_class_name.as_ref();
        let class = class.or(spec.gateway_class_name.as_ref());
        let mut annotations: BTreeMap<String, String> = metadata.annotations.clone();
        annotations.retain(|key, _| {
            key.starts_with("certwheel.dev/")
                || key.starts_with("cert-manager.io/")
                || key == TLS_ACME
        });
        Some(Route {
            object: metadata.object(kind),
            uid: metadata.uid.clone(),
            created: metadata.creation_timestamp,
            class: class
                .map_or(metadata.annotation(CLASS), String::as_str)
                .into(),
            annotations,
            terminations,
        })
    }

    fn of_ingress(&self) -> Vec<Termination> {
        let IngressTlsList::Entries(entries) = &self.spec.tls else {
            return Vec::new();
        };
        let termination = |entry: &IngressTls| {
            let mut hosts: Vec<String> = entry.hosts.clone();
            if hosts.is_empty() && entries.len() == 1 {
                hosts.extend(self.spec.rules.iter().filter_map(|it| it.host.clone()));
            }
            Termination {
                secret: Object::new(&Kind::SECRET, &self.metadata.namespace, &entry.secret_name),
                hosts,
                port: None,
            }
        };
        entries.iter().map(termination).collect()
    }

    fn of_gateway(&self) -> Vec<Termination> {
        let ignored = || self.metadata.annotation(IGNORED).split(',').map(str::trim);
        let mut all: Vec<Termination> = Vec::new();
        for listener in &self.spec.listeners {
            let Some(tls) = &listener.tls else { continue };
            if tls.mode == "Passthrough" || ignored().any(|name| name == listener.name) {
                continue;
            }
            let is_secret = |it: &&Reference| {
                ["", "core"].contains(&it.group.as_str())
                    && it
                        .kind
                        .as_deref()
                        .is_none_or(|kind| kind == Kind::SECRET.name)
            };
            for reference in tls.certificate_refs.iter().filter(is_secret) {
                let namespace = reference.namespace.as_ref();
                let namespace: &str = namespace.unwrap_or(&self.metadata.namespace);
                all.push(Termination {
                    secret: Object::new(&Kind::SECRET, namespace, &reference.name),
                    hosts: listener.hostname.iter().cloned().collect(),
                    port: listener.port,
                });
            }
        }
        all
    }
}

impl Route {
    /// Empty if there is none.
    pub fn annotation(&self, key: &str) -> &str {
        self.annotations.get(key).map_or("", |value| value.trim())
    }
}
