//! `Authority`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use certwheel_core::Problem;
use certwheel_core::authority::{self, Authority, Policy, Root, Stage};
use certwheel_core::pki::{Cert, Fingerprint};
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, TimestampExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{Condition, DURATION, NAME, Resource, Selector, Time, duration};
use crate::issuer;

/// Its value is a `status.gate`, which no later gate has. So it is safe to leave in place.
pub const FORCE: &str = "certwheel.dev/force";

pub type AuthorityObject = Resource<Spec, Status>;

/// A CA, and who may have which names from it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    /// What signs. The default is the built-in CA.
    pub source: Source,
    /// The namespaces that may use it. The default is all.
    pub namespace_selector: Selector,
    /// Patterns of the names that it signs. * is one label, and ** is one or more. {namespace} and
    /// {clusterDomain} are filled in, and for pods {serviceAccount}, {pod} and {podIP}. The default
    /// allows a namespace its own Service names, and a pod its address and SPIFFE id.
    #[schemars(length(max = 256), inner(length(min = 1, max = 2048)))]
    pub allowed_names: Option<Vec<String>>,
    /// The shortest lifetime that may be asked for. The default is 5m.
    #[schemars(regex(pattern = DURATION))]
    pub min_lifetime: Option<String>,
    /// The longest lifetime that may be asked for. The default is 90d.
    #[schemars(regex(pattern = DURATION))]
    pub max_lifetime: Option<String>,
    /// How long before its end your own CA, or an outside issuer's root, is Expiring. It is also the
    /// default of its certificates and pods. The default is a sixth of its life, and at most 30d.
    #[schemars(regex(pattern = DURATION))]
    pub warn_before: Option<String>,
    /// Keeps the trusted roots under the key ca.crt of a ConfigMap, for pods that only need trust.
    pub config_map: Option<ConfigMap>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("maxProperties" = 1))]
pub struct Source {
    /// The built-in CA, or with secretName your own.
    pub ca: Ca,
    #[serde(flatten)]
    pub outside: OutsideIssuers,
}

/// The settings of an issuer by its kind, which reads them itself.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct OutsideIssuers(pub BTreeMap<String, serde_json::Value>);

impl JsonSchema for OutsideIssuers {
    fn schema_name() -> Cow<'static, str> {
        "OutsideIssuers".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let kinds = issuer::KINDS.iter();
        let properties: BTreeMap<&str, serde_json::Value> = kinds
            .filter_map(|kind| Some((kind.name, kind.schema?.open_api())))
            .collect();
        json_schema!({"type": "object", "properties": properties})
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.secretName) || (!has(self.lifetime) && !has(self.bridge))",
    "message": "lifetime and bridge are settings of the built-in CA, and secretName names your own",
}]))]
pub struct Ca {
    /// How long each root lasts. It is replaced at two thirds of that. The default is 10y.
    #[schemars(regex(pattern = DURATION))]
    pub lifetime: Option<String>,
    /// How long a stage of a rotation waits once nothing blocks it. The default is 2m.
    #[schemars(regex(pattern = DURATION))]
    pub settle: Option<String>,
    /// Whether chains carry the new root signed by the old one. The default is true.
    pub bridge: Option<bool>,
    /// A Secret in the controller's namespace with your own CA: tls.crt, tls.key and optionally ca.crt.
    #[schemars(regex(pattern = NAME), length(max = 253))]
    pub secret_name: Option<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMap {
    /// Its name in each namespace.
    #[schemars(regex(pattern = NAME), length(max = 253))]
    pub name: String,
    /// The namespaces that get it. The default is all.
    #[serde(default)]
    pub namespace_selector: Selector,
}

/// Where the CA stands.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// Ready: it can sign. Blocked: a consumer holds a rotation up. Expiring, only for a CA
    /// that is not built in: one of its certificates nears its end.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this is about.
    pub observed_generation: u64,
    /// Steady, Spreading or Reissuing. Only the built-in CA has stages.
    #[schemars(with = "Option<String>")]
    pub stage: Option<Stage>,
    /// Internal. Counts the changes of stage.
    pub step: Option<u64>,
    /// During a rotation: the value for the annotation certwheel.dev/force that passes this stage's gate.
    pub gate: Option<String>,
    /// When the stage began.
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
    /// When the stage ends, if nothing blocks it.
    #[schemars(with = "Option<Time>")]
    pub moves_at: Option<Timestamp>,
    /// The trusted roots, oldest first.
    pub roots: Vec<RootStatus>,
    /// The first 50 consumers that hold the stage.
    pub blockers: Vec<Blocker>,
    /// How many consumers hold the stage.
    pub blocker_count: usize,
    /// Internal. The last value of the annotation certwheel.dev/renew that was met.
    pub answered: Option<String>,
    /// NAMESPACE/NAME of the Secret that holds the CA. Back it up.
    pub secret: Option<String>,
    /// Internal. The namespace of the controller's Lease.
    pub controller: Option<String>,
    /// Internal. The longest maxLifetime that it has had. No tenant holds an old root for longer.
    pub longest_lifetime_seconds: i64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RootStatus {
    /// SHA-256, in hexadecimal.
    #[schemars(with = "String")]
    pub fingerprint: Fingerprint,
    /// Its distinguished name.
    pub subject: String,
    /// When it ends.
    #[schemars(with = "Time")]
    pub not_after: Timestamp,
    /// Whether new leaves lead to it.
    pub signs: bool,
    /// Until when clients that know only the root before it still work.
    #[schemars(with = "Option<Time>")]
    pub bridged_until: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    /// Names its record.
    pub id: String,
    /// The consumer.
    pub name: String,
    /// What the stage waits for.
    pub lacks: String,
    /// When it stops mattering.
    #[schemars(with = "Time")]
    pub until: Timestamp,
}

impl Source {
    pub fn is_built_in(&self) -> bool {
        self.ca.secret_name.is_none() && self.outside.0.is_empty()
    }
}

impl Ca {
    pub fn policy(&self) -> Result<Policy, Problem> {
        Ok(Policy {
            lifetime: duration("source.ca.lifetime", self.lifetime.as_ref(), SECOND * 15)?,
            settle: duration(
                "source.ca.settle",
                self.settle.as_ref(),
                SignedDuration::ZERO,
            )?,
        })
    }
}

impl RootStatus {
    pub fn of(root: &Cert, signs: bool) -> Self {
        Self {
            fingerprint: root.fingerprint(),
            subject: root.title(),
            not_after: root.not_after(),
            signs,
            bridged_until: None,
        }
    }

    pub fn all(authority: &Authority, now: Timestamp) -> Vec<Self> {
        let status = |root: &Root| Self {
            bridged_until: root.live_bridge(now).map(Cert::not_after),
            ..Self::of(&root.certificate, root == authority.signing_root())
        };
        authority.roots().map(status).collect()
    }
}

impl From<&authority::Blocker> for Blocker {
    fn from(
        authority::Blocker {
            id,
            name,
            lacks,
            until,
        }: &authority::Blocker,
    ) -> Self {
        Self {
            id: id.clone(),
            name: name.clone(),
            lacks: lacks.clone(),
            until: until.whole(),
        }
    }
}

pub fn gate_of(authority: &Authority) -> Option<String> {
    authority.next.as_ref().map(|next| {
        format!(
            "{}-{}",
            authority.stage.name(),
            next.certificate.fingerprint().short()
        )
    })
}
