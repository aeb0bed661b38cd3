//! One of cert-manager's Certificates: keep the RotatingCertificate that follows or fulfils it.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::text::quote;
use serde::Deserialize;
use serde_json::{Value, json};

use super::certificate_status::{self, Outcome};
use super::generated::{self, Generated, Origin, PASSED_RENEW};
use super::later;
use crate::cert_manager::certificate::{Certificate, Signer, Translation};
use crate::cert_manager::proof_settings;
use crate::cluster::secret::RENEW;
use crate::cluster::{Cluster, Conditions, Kind, Meta, Object, WatchEvent, decode, is_outage};
use crate::controller::api::certificate::{RotatingCertificate, Spec};
use crate::controller::leader::describe::Refusal;
use crate::controller::leader::{Leader, Next};
use crate::engine::Key;
use crate::lock::lock;

/// cmctl and others ask for a renewal by setting the condition `Issuing`.
const ASKED: &str = "ManuallyTriggered";
const TEMPORARY: &str = "cert-manager.io/issue-temporary-certificate";

#[derive(Deserialize)]
pub(super) struct Declared {
    pub metadata: Meta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    pub status: Value,
}

impl Leader {
    /// Wakes what a RotatingCertificate is made from, if it is made from anything.
    pub fn note_generated(&self, news: WatchEvent<'_, RotatingCertificate>) {
        let options = &self.cache.options.front_ends;
        let Some((id, found)) = news.parts() else {
            return;
        };
        let namespace: Arc<str> = id.split('/').next().unwrap_or_default().into();
        let is_as_it_was: bool = match news {
            WatchEvent::Changed(_, found) => found
                .status()
                .is_ok_and(|status| status.observed_generation == found.generation()),
            WatchEvent::Listed(..) | WatchEvent::Gone(_) | WatchEvent::Gap => false,
        };
        // In the mode `replace` its status is passed on.
        if let Some(stem) = Origin::Certificate.stem(id)
            && options.cert_manager.is_some()
            && (options.replaces() || !is_as_it_was)
        {
            self.scheduler.wake(Key::Declared(stem.into()));
        }
        if Origin::Route.stem(id).is_some() && options.has_routes() && !is_as_it_was {
            self.scheduler.wake(Key::Routes(namespace.clone()));
        }
        if options.replaces() && (found.is_none() || !is_as_it_was) {
            self.scheduler.wake(Key::Issuers(namespace));
        }
    }

    /// Why a RotatingCertificate that the controller has made is not acted on.
    pub fn refusal(&self, object: &Meta, spec: &Spec) -> Option<Problem> {
        if Origin::of(object)? == Origin::Certificate && spec.writes() {
            // cert-manager may be back, and the Secret is then its own again.
            if !self.cache.options.front_ends.replaces() {
                return Some(Problem::new(
                    "it is left over from the mode `replace`",
                    "delete it, or set certManager.mode",
                ));
            } else if let Some(problem) = &lock(&self.front).rival {
                return Some(problem.clone());
            }
        }
        generated::refusal(object)
    }

    pub async fn keep_declared(&self, id: &str) -> Result<Next, Problem> {
        let replaces: bool = self.cache.options.front_ends.replaces();
        if replaces && !lock(&self.front).may_replace() {
            return Ok(later());
        }
        let cluster: &Cluster = &self.cache.cluster;
        let object: Object = Kind::CERT_MANAGER_CERTIFICATE.with_id(id);
        let mut generated =
            Generated::certificate(Origin::Certificate, &object.namespace, &object.name);
        let found: Option<Declared> = cluster.read(&object).await?;
        let Some(declared) = found.filter(|it| !it.metadata.is_being_deleted()) else {
            return generated.delete(cluster).await.map(|()| None);
        };
        if self.cache.labels(&object.namespace).await?.is_none() {
            return Ok(None);
        }
        generated
            .owners
            .push((object.clone(), declared.metadata.uid.clone()));
        let secret: &str = declared.spec["secretName"].as_str().unwrap_or_default();
        if !replaces {
            let kept = generated.keep_or_refuse(cluster, to_follow(&declared), secret);
            return kept.await.map(|_| None);
        }

        let translation: Result<Translation, Refusal> = self.to_fulfil(&declared).await;
        let (spec, reason, differences) = match translation {
            Ok(translation) => (Ok(translation.spec), "Invalid", translation.differences),
            Err((_, problem)) if is_outage(&problem) => return Err(problem),
            Err((reason, problem)) => (Err(problem), reason, Vec::new()),
        };
        generated.annotations.extend(declared.renewal_request());
        if let Some(value) = declared.metadata.annotations.get(RENEW) {
            generated
                .annotations
                .push((PASSED_RENEW.into(), Some(value.clone())));
        }
        let outcome: Outcome = match generated.keep_or_refuse(cluster, spec, secret).await? {
            Ok(stored) => Outcome::Kept(Box::new(decode(&object, &stored)?), differences),
            Err(problem) => Outcome::Refused((reason, problem)),
        };
        let status: Value = certificate_status::status(&declared, &outcome);
        if status != declared.status {
            // After a conflict the watch wakes this again.
            let version: &str = &declared.metadata.resource_version;
            cluster.put_status(&object, version, &status).await?;
        }
        Ok(None)
    }

    async fn to_fulfil(&self, declared: &Declared) -> Result<Translation, Refusal> {
        let Meta {
            namespace,
            name,
            annotations,
            ..
        } = &declared.metadata;
        let unsupported = |problem: Problem| ("Unsupported", problem);
        let certificate: Certificate =
            Certificate::read_whole(&declared.spec).map_err(unsupported)?;
        let proof: Value = proof_settings(annotations).map_err(|it| ("Invalid", it))?;
        let issuer: Object = certificate
            .issuer_ref
            .object(namespace)
            .map_err(unsupported)?;
        let signer: Signer = self
            .signer(&issuer, namespace, certificate.is_ca)
            .await
            .map_err(|it| ("IssuerNotReady", it))?;
        let mut translation: Translation = certificate.translate(&signer).map_err(unsupported)?;
        certificate.mark_secret(name, &mut translation.spec);
        merge(&mut translation.spec, proof);
        if declared.metadata.annotation(TEMPORARY) == "true" {
            let difference: String = format!("{TEMPORARY}: only the real one is stored");
            translation.differences.push(difference);
        }
        Ok(translation)
    }
}

impl Declared {
    fn conditions(&self) -> Conditions {
        Conditions::deserialize(&self.status["conditions"]).unwrap_or_default()
    }

    /// The annotation that passes it on.
    fn renewal_request(&self) -> Option<(String, Option<String>)> {
        self.conditions()
            .holding("Issuing")
            .filter(|it| it.reason == ASKED)?;
        let value: String = format!("{ASKED} {}", self.metadata.resource_version);
        Some((RENEW.into(), Some(value)))
    }
}

fn to_follow(declared: &Declared) -> Result<Value, Problem> {
    let certificate: Certificate = Certificate::read(&declared.spec)?;
    if let Some(ready) = declared
        .conditions()
        .get("Ready")
        .filter(|it| it.status == "False")
    {
        return Err(Problem::new(
            format!(
                "cert-manager says that it is not ready: {}",
                quote(&ready.message)
            ),
            "see why with `kubectl describe certificate`",
        ));
    }
    let mut spec: Value =
        json!({"secretName": certificate.secret_name, "source": {"external": {}}});
    if let Some(warn_before) = certificate.warn_before() {
        spec["warnBefore"] = warn_before.into();
    }
    merge(&mut spec, proof_settings(&declared.metadata.annotations)?);
    Ok(spec)
}

pub(super) fn merge(spec: &mut Value, more: Value) {
    if let (Some(fields), Value::Object(more)) = (spec.as_object_mut(), more) {
        fields.extend(more);
    }
}
