//! An Issuer or a ClusterIssuer, and the private Authority that stands for it.

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use certwheel_core::text::quote;
use serde::Deserialize;
use serde_json::{Value, json};

use super::GROUP;
use super::fields::{refuse_strangers, unsupported};
use crate::cluster::{Kind, Object, parse_name};

/// An Authority's name is the value of a label.
const MAX_NAME: usize = 63;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct IssuerRef {
    pub name: String,
    pub kind: Option<String>,
    pub group: Option<String>,
}

/// The kinds of issuer that need nothing outside a namespace.
#[derive(Clone, PartialEq)]
pub enum PrivateCa {
    SelfSigned,
    /// With the name of its Secret.
    InSecret(String),
}

impl IssuerRef {
    /// `namespace` is that of the Certificate.
    pub fn object(&self, namespace: &str) -> Result<Object, Problem> {
        let name: String = parse_name(&self.name).map_err(|it| it.at("issuerRef.name"))?;
        let group: &str = self.group.as_deref().unwrap_or(GROUP);
        match (group, self.kind.as_deref().unwrap_or(Kind::ISSUER.name)) {
            (GROUP, "Issuer") => Ok(Object::new(&Kind::ISSUER, namespace, &name)),
            (GROUP, "ClusterIssuer") => Ok(Object::new(&Kind::CLUSTER_ISSUER, "", &name)),
            (group, kind) => Err(unsupported(
                &format!("the issuer {}", quote(&format!("{kind}.{group}"))),
                "name an Issuer, or an Authority as a ClusterIssuer",
            )),
        }
    }
}

impl PrivateCa {
    pub fn read(spec: &Value) -> Result<Self, Problem> {
        let is_set = |kind: &&str| spec[kind].is_object();
        if let Some(kind) = ["acme", "vault", "venafi"].into_iter().find(is_set) {
            return Err(unsupported(
                &format!("an Issuer of the kind `{kind}`"),
                "have an administrator create an Authority, for which `certwheel import` prints a start, and name that as a ClusterIssuer",
            ));
        }
        // No path is below `selfSigned.`, so whatever it holds is a stranger.
        refuse_strangers(spec, &["selfSigned.", "ca.secretName"])?;
        match (is_set(&"selfSigned"), spec["ca"]["secretName"].as_str()) {
            (true, None) => Ok(Self::SelfSigned),
            (false, Some(name)) => parse_name(name)
                .map(Self::InSecret)
                .map_err(|it| it.at("ca.secretName")),
            _ => Err(Problem::new(
                "it does not say what signs",
                "give either `selfSigned: {}` or `ca.secretName`",
            )),
        }
    }

    /// The spec of its Authority.
    pub fn authority(&self, namespace: &str) -> Value {
        let ca: Value = match self {
            Self::SelfSigned => json!({}),
            Self::InSecret(name) => json!({"secretName": name}),
        };
        json!({"namespace": namespace, "minLifetime": "5s", "maxLifetime": "100y", "source": {"ca": ca}})
    }
}

/// Of the Authority that stands for `issuer` in one namespace. No namespace has a dot in its name,
/// so none can get the name of another's.
pub fn authority_name(issuer: &Object, namespace: &str) -> String {
    let plain: String = format!("{namespace}.{}", issuer.name);
    if *issuer.kind == Kind::ISSUER && plain.len() <= MAX_NAME {
        return plain;
    }
    let digest: String = Fingerprint::of_parts([issuer.kind.name, &plain]).to_string();
    let start: &str = &plain[..plain.len().min(MAX_NAME - 17)];
    format!("{}-{digest:.16}", start.trim_end_matches(['.', '-']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_issuers_or_namespaces_share_the_name_of_an_authority() {
        let long = "a".repeat(63);
        let mut names = std::collections::BTreeSet::new();
        for namespace in ["a", "a-b", &long, &format!("{}b", &long[1..]), &long[..45]] {
            for name in ["b", "b.c", &long, &format!("{long}.b")] {
                for kind in [&Kind::ISSUER, &Kind::CLUSTER_ISSUER] {
                    let name = authority_name(&Object::new(kind, "", name), namespace);
                    assert!(
                        name.len() <= MAX_NAME && parse_name(&name).is_ok(),
                        "{name}"
                    );
                    assert!(names.insert(name));
                }
            }
        }
    }
}
