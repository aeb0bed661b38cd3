//! Source `certManager`: a CertificateRequest to one of cert-manager's issuers.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::pki::{Fingerprint, pem};
use certwheel_core::record::Record;
use certwheel_core::redact::first_words;
use certwheel_core::time::Timestamp;
use serde_json::{Value, json};

use crate::cluster::holding;
use crate::cluster::{Cluster, Kind, Object, Right, condition};
use crate::engine::{Order, Outside, Reply, Source};
use crate::json::{bytes, text};

#[derive(Clone, Debug)]
pub struct Settings {
    /// Of the requests, and of an Issuer.
    pub namespace: String,
    pub name: String,
    pub kind: String,
    pub group: String,
}

pub struct CertManager(pub Settings, pub Arc<Cluster>);

impl Settings {
    pub fn new(
        namespace: &str,
        name: &str,
        kind: Option<&str>,
        group: Option<&str>,
    ) -> Result<Self, Problem> {
        let (kind, group) = (
            kind.unwrap_or(Kind::ISSUER.name).into(),
            group.unwrap_or(Kind::ISSUER.group).into(),
        );
        let settings = Self {
            namespace: namespace.into(),
            name: name.into(),
            kind,
            group,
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

    pub fn rights(&self) -> Vec<Right> {
        let issuer = self
            .own_issuer()
            .into_iter()
            .flat_map(|issuer| issuer.rights(&["get"]));
        self.request("")
            .rights(&["create", "get", "delete"])
            .into_iter()
            .chain(issuer)
            .collect()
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
impl Source for CertManager {
    async fn observe(&self, _: &Record, _: Timestamp) -> Result<Offer, Problem> {
        let Settings {
            namespace,
            name,
            kind,
            group,
        } = &self.0;
        Ok(Offer::Issuer(Issuing {
            id: Fingerprint::of_parts([namespace, name, kind, group]),
            roots: Vec::new(),
            pin: None,
        }))
    }

    fn outside(&self) -> Option<&dyn Outside> {
        Some(self)
    }
}

#[async_trait]
impl Outside for CertManager {
    async fn submit(
        &self,
        Order {
            ticket,
            csr,
            request,
            ..
        }: Order<'_>,
    ) -> Result<Reply, Problem> {
        let (Self(settings, cluster), object) = (self, self.0.request(ticket));
        if let Some(issuer) = settings.own_issuer()
            && cluster
                .get(&issuer)
                .await
                .ok()
                .flatten()
                .is_some_and(|found| found["spec"]["selfSigned"].is_object())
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
        Ok(reply(&object, &content))
    }

    async fn collect(&self, ticket: &str) -> Result<Reply, Problem> {
        let object = self.0.request(ticket);
        let deleted = || {
            Reply::Refused(Problem::new(
                format!("{object} was deleted"),
                "leave the next one for cert-manager",
            ))
        };
        Ok(self
            .1
            .get(&object)
            .await?
            .map_or_else(deleted, |content| reply(&object, &content)))
    }

    async fn withdraw(&self, ticket: &str) {
        self.1.delete(&self.0.request(ticket)).await.ok();
    }
}

fn reply(object: &Object, content: &Value) -> Reply {
    let (ready, said) = (condition(content, "Ready"), |found: &Value| {
        first_words(text(&found["message"]).as_bytes())
    });
    let holds = |kind: &str| holding(content, kind);
    let has_ended =
        ready["status"] == "False" && ["Failed", "Denied"].contains(&text(&ready["reason"]));
    if let Some(found) = holds("Denied")
        .or_else(|| holds("InvalidRequest"))
        .or(has_ended.then_some(ready))
    {
        let verdict = text(if found["type"] == "Ready" {
            &found["reason"]
        } else {
            &found["type"]
        });
        return Reply::Refused(Problem::new(
            format!("{object} ended as {verdict}{}", said(found)),
            "check the issuer, its policy and its approver",
        ));
    } else if holds("Ready").is_none() {
        let step = if holds("Approved").is_some() {
            "cert-manager to sign"
        } else {
            "the approval of"
        };
        return Reply::Pending(format!("{step} {object}{}", said(ready)));
    }
    let (chain, roots) = (
        bytes(&content["status"]["certificate"]),
        bytes(&content["status"]["ca"]),
    );
    let roots = if roots.is_empty() {
        Ok(Vec::new())
    } else {
        pem::certificates(&roots)
    };
    let granted = pem::certificates(&chain).and_then(|chain| {
        Ok(Reply::Granted {
            chain,
            roots: roots?,
        })
    });
    granted.unwrap_or_else(|problem| Reply::Refused(problem.at(object)))
}
