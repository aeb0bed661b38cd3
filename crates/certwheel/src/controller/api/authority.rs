//! `Authority`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use certwheel_core::Problem;
use certwheel_core::authority::{self, Authority, Census, Policy, Root, Stage};
use certwheel_core::pki::{Cert, Fingerprint};
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, TimestampExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{Condition, DURATION, NAME, Resource, Selector, Time, duration};
use crate::issuer;
use crate::settings::Kind;
use serde_json::{Value, json};

/// Its value is a `status.gate`, which no later gate has. So it is safe to leave in place.
pub const FORCE: &str = "certwheel.dev/force";

/// Its value is a `status.gate` too.
pub const ABORT: &str = "certwheel.dev/abort";
/// A `status.gate`, and then consumers, with spaces in between.
pub const WAIVE: &str = "certwheel.dev/waive";
/// Each new value asks once. After a space it may give the longest wait at each gate.
pub const EMERGENCY: &str = "certwheel.dev/emergency";
/// On one that stands for an Issuer or a ClusterIssuer: the id of that.
pub const FOR_ISSUER: &str = "internal.certwheel.dev/issuer";
/// The type of a condition.
pub const REFUSED: &str = "Refused";
pub const DEFAULT_MAX_LIFETIME: SignedDuration = SignedDuration::from_hours(90 * 24);

pub type AuthorityObject = Resource<Spec, Status>;

/// A CA, and who may have which names from it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    /// What signs. The default is the built-in CA.
    pub source: Source,
    /// Makes it private to this namespace. No other may use it, it signs any name and subject, and
    /// source.ca.secretName is a Secret there.
    #[schemars(regex(pattern = NAME), length(max = 63))]
    pub namespace: Option<String>,
    /// The namespaces that may use it. The default is all.
    pub namespace_selector: Selector,
    /// Patterns of the names that it signs. * is one label, and ** is one or more. {namespace} and
    /// {clusterDomain} are filled in, and for pods {serviceAccount}, {pod} and {podIP}. The default
    /// allows a namespace its own Service names, and a pod its address and SPIFFE id; with acme it is none.
    #[schemars(length(max = 256), inner(length(min = 1, max = 2048)))]
    pub allowed_names: Option<Vec<String>>,
    /// For each namespace, patterns of further names that it alone may have.
    pub allowed_names_by_namespace: BTreeMap<String, Vec<String>>,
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
pub struct OutsideIssuers(pub BTreeMap<String, Value>);

impl JsonSchema for OutsideIssuers {
    fn schema_name() -> Cow<'static, str> {
        "OutsideIssuers".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let properties: BTreeMap<&str, Value> = schemas(issuer::KINDS);
        json_schema!({"type": "object", "properties": properties})
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.secretName) || (!has(self.lifetime) && !has(self.signer))",
    "message": "lifetime and signer are settings of the built-in CA, and secretName names your own",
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
    /// Holds the key in place of the controller, from the next root on.
    pub signer: Option<Signer>,
}

/// The settings of a signer by its kind, which reads them itself.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Signer(Value);

impl JsonSchema for Signer {
    fn schema_name() -> Cow<'static, str> {
        "Signer".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let properties: BTreeMap<&str, Value> = schemas(issuer::ca::signer::KINDS);
        json_schema!({"type": "object", "properties": properties, "minProperties": 1, "maxProperties": 1})
    }
}

fn schemas<S: ?Sized>(kinds: &[&Kind<S>]) -> BTreeMap<&'static str, Value> {
    let schema = |kind: &&Kind<S>| Some((kind.name, kind.schema?.open_api()));
    kinds.iter().filter_map(schema).collect()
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
    /// Further roots, in PEM.
    #[schemars(length(max = 262144))]
    pub extra_roots: Option<String>,
    /// Adds the public roots that the controller's image has.
    pub public_roots: Option<bool>,
    /// Adds truststore.p12, for Java. Its password is changeit.
    pub truststore: Option<bool>,
}

/// Where the CA stands.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// Ready: it can sign. Blocked: a consumer holds a rotation up. Expiring, only for a CA
    /// that is not built in: one of its certificates nears its end. Refused, only while it holds: the
    /// source in the spec is not taken up, and the one before it goes on.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this is about.
    pub observed_generation: u64,
    /// Steady, Spreading or Reissuing. Empty while its source has shown no root.
    #[schemars(with = "Option<String>")]
    pub stage: Option<Stage>,
    /// Internal. Counts the changes of stage.
    pub step: Option<u64>,
    /// During a rotation: the value for the annotations certwheel.dev/force, abort and waive.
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
    /// During a rotation: how many consumers it has.
    pub consumer_count: Option<usize>,
    /// The consumers that this rotation does not wait for.
    pub waived: Vec<String>,
    /// Internal. Why certwheel.dev/abort would change nothing now.
    pub unabortable: Option<String>,
    /// A change of its source was aborted, and the spec still names the new one.
    pub aborted: bool,
    /// True from the start of an emergency until nobody can use the leaked root.
    pub emergency: bool,
    /// Internal. The last value of the annotation certwheel.dev/emergency that was met.
    pub answered_emergency: Option<String>,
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
    /// During a rotation: how many consumers have it stored.
    pub consumers: Option<usize>,
    /// The same by their rootsProof.
    #[serde(default)]
    pub proofs: BTreeMap<String, usize>,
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

    pub fn policy(&self) -> Result<Policy, Problem> {
        let (place, settle): (String, Option<String>) = match self.outside.0.first_key_value() {
            Some((kind, keys)) => (
                format!("source.{kind}.settle"),
                keys["settle"].as_str().map(str::to_owned),
            ),
            None => ("source.ca.settle".into(), self.ca.settle.clone()),
        };
        Ok(Policy {
            lifetime: duration("source.ca.lifetime", self.ca.lifetime.as_ref(), SECOND * 15)?,
            settle: duration(&place, settle.as_ref(), SignedDuration::ZERO)?,
            has_signer: self.ca.signer.is_some(),
        })
    }

    /// As its kind reads it. The built-in CA's [`Self::policy`] is left out.
    pub fn to_json(&self) -> Value {
        if !self.outside.0.is_empty() {
            return json!(self.outside.0);
        }
        let mut keys: Value = json!({"bridge": self.ca.bridge.unwrap_or(true)});
        if let Some(name) = &self.ca.secret_name {
            keys["secretName"] = name.as_str().into();
        }
        if let Some(Signer(signer)) = &self.ca.signer {
            keys["signer"] = signer.clone();
        }
        json!({"ca": keys})
    }
}

impl Status {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.r#type == kind)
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
            consumers: None,
            proofs: BTreeMap::new(),
        }
    }

    pub fn all(authority: &Authority, census: Option<&Census>, now: Timestamp) -> Vec<Self> {
        let status = |cert: &Cert| {
            let root: Option<&Root> = authority.roots().find(|root| root.certificate == *cert);
            let bridge: Vec<Cert> = root.map(|root| root.live_bridge(now)).unwrap_or_default();
            let counts = census.and_then(|census| census.proofs.get(&cert.fingerprint()));
            let proofs: BTreeMap<String, usize> = counts
                .into_iter()
                .flatten()
                .map(|(proof, count)| (proof.to_string(), *count))
                .collect();
            Self {
                bridged_until: bridge.first().map(Cert::not_after),
                consumers: census.map(|_| proofs.values().sum()),
                proofs,
                ..Self::of(cert, *cert == authority.signing_root().certificate)
            }
        };
        authority.trusted().iter().map(status).collect()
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

/// The name of the Secret with an Authority's CA.
pub fn state_secret(authority: &str) -> String {
    format!("certwheel-authority-{authority}")
}

pub fn gate_of(authority: &Authority) -> Option<String> {
    if authority.next.is_none() && !authority.is_leaked() {
        return None;
    }
    let mut id: Fingerprint = authority.newest().certificate.fingerprint();
    // Someone else's root may come a second time.
    if !authority.newest().is_own() {
        id = Fingerprint::of_parts([id.to_string(), authority.since.to_string()]);
    }
    Some(format!("{}-{}", authority.stage.name(), id.short()))
}
