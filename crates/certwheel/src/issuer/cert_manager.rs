//! Source `certManager`: a CertificateRequest to one of cert-manager's issuers.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::authority::SourceId;
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, Fingerprint, pem};
use certwheel_core::record::Record;
use certwheel_core::redact::first_words;
use certwheel_core::time::Timestamp;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::cluster::{Cluster, Condition, Conditions, Kind, Object, Right, parse_name};
use crate::engine::{Issuer, Order, Reply, Source};
use crate::issuer::staged::{BRIDGE, SETTLE};
use crate::settings::common::namespace;
use crate::settings::{
    self, Environment, Fields, Key, Needs, Schema, Setting, Shape, SourceSettings,
};

pub const KIND: settings::Kind<dyn SourceSettings> = settings::Kind::new("certManager", read).with_schema(Schema { about: "One of cert-manager's issuers. The requests are made in the controller's namespace.", keys: KEYS });
const KEYS: &[Key] = &[
    Key::config_only("namespace"),
    Key::required(
        "issuerRef",
        Shape::Map(ISSUER_REF),
        "A ClusterIssuer, or an Issuer in the controller's namespace.",
    ),
    SETTLE,
    BRIDGE,
];
const ISSUER_REF: &[Key] = &[
    Key::required("name", Shape::Name, "The issuer's name."),
    Key::optional("kind", Shape::Text, "The default is Issuer."),
    Key::optional("group", Shape::Text, "The default is cert-manager.io."),
];

fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    let fields: Fields<'_> = setting.declared(KEYS);
    let namespace: Option<String> = namespace(&fields);
    let issuer: Fields<'_> = fields
        .require("issuerRef", "{name: my-issuer}")?
        .declared(ISSUER_REF);
    let name: Option<String> = issuer.require("name", "my-issuer")?.with(parse_name);
    let kind: Option<&str> = issuer.get("kind").and_then(Setting::text);
    let group: Option<&str> = issuer.get("group").and_then(Setting::text);
    let settings: Result<Settings, Problem> = Settings::new(&namespace?, &name?, kind, group);
    Some(Arc::new(issuer.whole.check(settings)?))
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        KIND.name
    }

    fn needs(&self) -> Needs {
        Needs::server(format!("{} {}", self.kind, self.name)).and(Needs::rights(self.rights()))
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source::issuer(CertManager(
            self,
            environment.cluster.clone(),
        )))
    }

    fn ca(&self) -> Option<SourceId> {
        Some(SourceId::Given(self.id()))
    }

    fn tells_roots(&self) -> bool {
        false
    }
}

struct Settings {
    /// Of the requests, and of an Issuer.
    pub namespace: String,
    pub name: String,
    pub kind: String,
    pub group: String,
}

struct CertManager(Arc<Settings>, Arc<Cluster>);

/// An Issuer or a ClusterIssuer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct IssuerObject {
    spec: IssuerSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct IssuerSpec {
    self_signed: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CertificateRequest {
    status: RequestStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RequestStatus {
    conditions: Conditions,
    certificate: Option<ByteString>,
    ca: Option<ByteString>,
}

impl Settings {
    pub fn new(
        namespace: &str,
        name: &str,
        kind: Option<&str>,
        group: Option<&str>,
    ) -> Result<Self, Problem> {
        let settings = Self {
            namespace: namespace.into(),
            name: name.into(),
            kind: kind.unwrap_or(Kind::ISSUER.name).into(),
            group: group.unwrap_or(Kind::ISSUER.group).into(),
        };
        let unknown = || {
            Problem::new(
                "cert-manager has no such kind of issuer",
                "use Issuer or ClusterIssuer, or give the other kind's `group`",
            )
        };
        (settings.group != Kind::ISSUER.group || settings.own_issuer().is_some())
            .then_some(settings)
            .ok_or_else(unknown)
    }

    fn id(&self) -> Fingerprint {
        Fingerprint::of_parts([&self.namespace, &self.name, &self.kind, &self.group])
    }

    pub fn rights(&self) -> Vec<Right> {
        let mut rights: Vec<Right> = self.request("").rights(&["create", "get", "delete"]);
        if let Some(issuer) = self.own_issuer() {
            rights.extend(issuer.rights(&["get"]));
        }
        rights
    }

    /// `None` for the issuers of other projects.
    fn own_issuer(&self) -> Option<Object> {
        let kinds = [
            (&Kind::ISSUER, &*self.namespace),
            (&Kind::CLUSTER_ISSUER, ""),
        ];
        let (kind, namespace) = kinds
            .into_iter()
            .find(|(kind, _)| kind.name == self.kind && kind.group == self.group)?;
        Some(Object::new(kind, namespace, &self.name))
    }

    fn request(&self, ticket: &str) -> Object {
        Object::new(&Kind::CERTIFICATE_REQUEST, &self.namespace, ticket)
    }
}

#[async_trait]
impl Issuer for CertManager {
    async fn describe(&self, _: &Record, _: Timestamp) -> Result<Offer, Problem> {
        Ok(Offer::Issuer(Issuing::new(self.0.id(), Vec::new())))
    }

    async fn submit(
        &self,
        Order {
            ticket,
            csr,
            request,
            ..
        }: Order<'_>,
    ) -> Result<Reply, Problem> {
        let Self(settings, cluster) = self;
        let object: Object = settings.request(ticket);
        if let Some(issuer) = settings.own_issuer()
            && let Ok(Some(found)) = cluster.read::<IssuerObject>(&issuer).await
            && found.spec.self_signed.is_some()
        {
            let fix = "let a cert-manager Certificate write a Secret, and follow that with source `secret` or `external`";
            return Err(Problem::new(
                format!("{issuer} is SelfSigned, and would need the private key"),
                fix,
            ));
        }
        let mut content = object.blank();
        content["spec"] = json!({
            "request": STANDARD.encode(csr.to_pem()),
            "issuerRef": {"name": settings.name, "kind": settings.kind, "group": settings.group},
            "duration": format!("{}s", request.lifetime.as_secs()),
            "usages": request.usage_names(),
        });
        cluster.write(&object, &content).await?;
        Ok(reply(&object, RequestStatus::default()))
    }

    async fn collect(&self, Order { ticket, .. }: Order<'_>) -> Result<Reply, Problem> {
        let object = self.0.request(ticket);
        let deleted = || {
            Reply::Refused(Problem::new(
                format!("{object} was deleted"),
                "leave the next one for cert-manager",
            ))
        };
        Ok(self
            .1
            .read::<CertificateRequest>(&object)
            .await?
            .map_or_else(deleted, |found| reply(&object, found.status)))
    }

    async fn cancel(&self, ticket: &str) {
        self.1.delete(&self.0.request(ticket)).await.ok();
    }
}

fn reply(object: &Object, status: RequestStatus) -> Reply {
    let said = |found: &Condition| first_words(found.message.as_bytes());
    let holds = |kind: &str| status.conditions.holding(kind);
    let ready: Option<&Condition> = status.conditions.get("Ready");
    let ended: Option<&Condition> = ready.filter(|ready| {
        ready.status == "False" && matches!(ready.reason.as_str(), "Failed" | "Denied")
    });
    if let Some(found) = holds("Denied").or(holds("InvalidRequest")).or(ended) {
        let verdict: &str = if found.kind == "Ready" {
            &found.reason
        } else {
            &found.kind
        };
        return Reply::Refused(Problem::new(
            format!("{object} ended as {verdict}{}", said(found)),
            "check the issuer, its policy and its approver",
        ));
    }
    if holds("Ready").is_none() {
        let step: &str = if holds("Approved").is_some() {
            "cert-manager to sign"
        } else {
            "the approval of"
        };
        let detail: String = ready.map(said).unwrap_or_default();
        return Reply::pending(format!("{step} {object}{detail}"));
    }
    match answer(status) {
        Ok(answer) => Reply::Issued(answer),
        Err(problem) => Reply::Refused(problem.at(object)),
    }
}

fn answer(status: RequestStatus) -> Result<Answer, Problem> {
    let chain: Vec<Cert> = pem::certificates(&status.certificate.unwrap_or_default().0)?;
    let roots: Vec<Cert> = match status.ca {
        Some(ca) if !ca.0.is_empty() => pem::certificates(&ca.0)?,
        _ => Vec::new(),
    };
    Ok(Answer { chain, roots })
}
