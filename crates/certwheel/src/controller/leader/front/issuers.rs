//! Issuers and ClusterIssuers: the Authority behind each, and their condition `Ready`.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::CertSet;
use certwheel_core::time::{MINUTE, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::certificate_status::{conditions_of, holds};
use super::generated::{Generated, Origin};
use super::later;
use crate::cert_manager::certificate::{Signer, written};
use crate::cert_manager::issuer::{PrivateCa, authority_name};
use crate::cluster::secret::{self, Secret};
use crate::cluster::{Cluster, Kind, Meta, Object, WatchEvent, within};
use crate::controller::api::authority::FOR_ISSUER;
use crate::controller::api::{Condition, Finding};
use crate::controller::authority::ResolvedAuthority;
use crate::controller::leader::{Leader, Next, after};
use crate::engine::{Key, Urgency};
use crate::lock::lock;
use crate::settings::pair_in_secret;

/// Each is an object and a Secret outside the tenant's own quota.
const MAX_PRIVATE_CAS: usize = 50;

#[derive(Clone, Deserialize)]
pub struct Issuer {
    metadata: Meta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl Issuer {
    fn object(&self) -> Object {
        match self.metadata.namespace.is_empty() {
            true => self.metadata.object(&Kind::CLUSTER_ISSUER),
            false => self.metadata.object(&Kind::ISSUER),
        }
    }

    /// An Authority that has its name by chance, as `default` may, must not change its clients' CA.
    fn check_stand_in(&self, authority: &ResolvedAuthority) -> Result<(), Problem> {
        if !authority.is_built_in() || self.spec["selfSigned"].is_object() {
            return Ok(());
        }
        Err(Problem::new(
            format!(
                "{} has a CA of its own, and the Authority of that name has the built-in one",
                self.object()
            ),
            "give the Authority the source that `certwheel import` prints, or delete the ClusterIssuer to move to the built-in CA",
        ))
    }

    /// A `ca` ClusterIssuer would give every namespace any name, which is for an Authority to allow.
    fn private_ca(&self) -> Result<PrivateCa, Problem> {
        if self.metadata.namespace.is_empty() && !self.spec["selfSigned"].is_object() {
            return Err(no_authority(&self.metadata.name));
        }
        PrivateCa::read(&self.spec).map_err(|it| it.at(self.object()))
    }
}

impl Leader {
    pub(super) fn note_issuer(&self, news: WatchEvent<'_, Issuer>) {
        let Some((id, found)) = news.parts() else {
            return;
        };
        let before: Option<Arc<Issuer>> = match found {
            Some(found) => lock(&self.front)
                .issuers
                .insert(id.into(), Arc::new(found.clone())),
            None => lock(&self.front).issuers.remove(id),
        };
        let namespace: String = Kind::ISSUER.with_id(id).namespace;
        if before.as_ref().map(|it| &it.spec) != found.map(|it| &it.spec) {
            self.wake_declared(&namespace);
        }
        self.scheduler.wake(Key::Issuers(namespace.into()));
    }

    /// An Authority has come, gone or been changed.
    pub fn note_authority_spec(&self, name: &str) {
        if !self.cache.options.front_ends.replaces() {
            return;
        }
        let authority: Option<Arc<ResolvedAuthority>> = self.cache.authority(name).ok();
        let namespace: Option<&str> = authority
            .as_ref()
            .and_then(|it| it.spec.namespace.as_deref());
        self.wake_declared(namespace.unwrap_or_default());
    }

    pub fn note_issuers_secret(&self, id: &str) {
        let secret: Object = Kind::SECRET.with_id(id);
        let front = lock(&self.front);
        let mut issuers = within(&front.issuers, &secret.namespace);
        if issuers.any(|(_, issuer)| issuer.spec["ca"]["secretName"] == *secret.name) {
            self.scheduler
                .wake(Key::Issuers(secret.namespace.as_str().into()));
        }
    }

    /// The Certificates of one namespace, or with none of all.
    fn wake_declared(&self, namespace: &str) {
        let only: Option<&str> = Some(namespace).filter(|it| !it.is_empty());
        for id in lock(&self.index).declared(only) {
            if let Some(stem) = Origin::Certificate.stem(&id) {
                self.scheduler
                    .wake_as(Key::Declared(stem.into()), Urgency::ROUTINE);
            }
        }
    }

    /// What signs for a Certificate in `namespace`. A private Authority is made at its first use.
    pub(super) async fn signer(
        &self,
        issuer: &Object,
        namespace: &str,
        is_ca: bool,
    ) -> Result<Signer, Problem> {
        let found: Option<Arc<Issuer>> = lock(&self.front).issuers.get(&*issuer.id()).cloned();
        let ca: Result<PrivateCa, Problem> = match &found {
            Some(found) => found.private_ca(),
            None if issuer.namespace.is_empty() => Err(no_authority(&issuer.name)),
            None => Err(issuer.missing()),
        };
        if is_ca && ca == Ok(PrivateCa::SelfSigned) {
            return Ok(Signer::Itself);
        }
        if let Some(authority) = self.authority_named_as(issuer) {
            found
                .iter()
                .try_for_each(|found| found.check_stand_in(&authority))?;
            return Ok(Signer::Shared {
                authority: authority.name.to_string(),
                longest: authority.longest_lifetime(),
            });
        }
        let name: String = authority_name(issuer, namespace);
        self.keep_private_authority(&name, issuer, namespace, &ca?)
            .await?;
        Ok(Signer::Private(name))
    }

    fn authority_named_as(&self, issuer: &Object) -> Option<Arc<ResolvedAuthority>> {
        let authority: Arc<ResolvedAuthority> = self.cache.authority(&issuer.name).ok()?;
        (issuer.namespace.is_empty() && authority.spec.namespace.is_none()).then_some(authority)
    }

    async fn keep_private_authority(
        &self,
        name: &str,
        issuer: &Object,
        namespace: &str,
        ca: &PrivateCa,
    ) -> Result<(), Problem> {
        let mut own: Vec<Arc<ResolvedAuthority>> = self.cache.authorities();
        own.retain(|it| it.spec.namespace.as_deref() == Some(namespace));
        match own.iter().find(|it| *it.name == *name) {
            // An administrator has written it, with settings of their own.
            Some(found) if found.annotations.issuer.is_empty() => return Ok(()),
            None if own.len() >= MAX_PRIVATE_CAS => {
                return Err(Problem::new(
                    format!(
                        "namespace {namespace} is at its limit of {MAX_PRIVATE_CAS} issuers in use"
                    ),
                    "have several Certificates share one",
                ));
            }
            Some(_) | None => {}
        }
        let mut spec: Value = ca.authority(namespace);
        spec["source"]["ca"]["settle"] =
            written(self.cache.options.front_ends.issuer_settle).into();
        let generated = Generated {
            object: Kind::AUTHORITY.with_id(name),
            label: "issuer",
            owners: Vec::new(),
            annotations: vec![(FOR_ISSUER.into(), Some(issuer.id()))],
        };
        generated.keep(&self.cache.cluster, &spec).await.map(drop)
    }

    /// With no `namespace`, the ClusterIssuers.
    pub async fn keep_issuers(&self, namespace: &str) -> Result<Next, Problem> {
        if !lock(&self.front).may_replace() {
            return Ok(later());
        }
        let is_here = |it: &&Arc<Issuer>| it.metadata.namespace == namespace;
        let issuers: Vec<Arc<Issuer>> = lock(&self.front)
            .issuers
            .values()
            .filter(is_here)
            .cloned()
            .collect();
        for issuer in &issuers {
            let Meta {
                generation,
                resource_version,
                ..
            } = &issuer.metadata;
            let before: Vec<Condition> = conditions_of(&issuer.status);
            let finding: Finding = self.readiness(issuer).await?;
            let ready = Condition::new("Ready", finding, generation.unwrap_or_default(), &before);
            if before != [ready.clone()] {
                let status: Value = json!({"conditions": [ready]});
                let cluster: &Cluster = &self.cache.cluster;
                cluster
                    .put_status(&issuer.object(), resource_version, &status)
                    .await?;
            }
        }
        self.drop_unused_authorities(namespace).await?;
        // A CA may expire.
        Ok(after(MINUTE * 60, Urgency::ROUTINE).filter(|_| !issuers.is_empty()))
    }

    async fn readiness(&self, issuer: &Issuer) -> Result<Finding, Problem> {
        if let Some(authority) = self.authority_named_as(&issuer.object()) {
            if let Err(problem) = issuer.check_stand_in(&authority) {
                return Ok((Some(false), "Unsupported", problem.to_string()));
            }
            let ready: Option<&Condition> = authority.status.condition("Ready");
            let state: &str = ready.map_or("it is being set up", |it| &it.message);
            let message: String =
                format!("the Authority {} stands for it: {state}", authority.name);
            return Ok((ready.map_or(Some(false), holds), "Authority", message));
        }
        let name: String = match issuer.private_ca() {
            Err(problem) => return Ok((Some(false), "Unsupported", problem.to_string())),
            Ok(PrivateCa::SelfSigned) => {
                let message: &str = "a CA that is private to each Certificate's namespace signs";
                return Ok((Some(true), "IsReady", message.into()));
            }
            Ok(PrivateCa::InSecret(name)) => name,
        };
        let object: Object = secret::object(&issuer.metadata.namespace, &name);
        let content: Option<Secret> = self.cache.cluster.read(&object).await?;
        let is_ca = |set: &CertSet| set.pair.leaf().may_sign();
        Ok(
            match pair_in_secret(&object, content.as_ref(), Timestamp::now()) {
                Ok(set) if is_ca(&set) => (
                    Some(true),
                    "KeyPairVerified",
                    format!("the CA in {object} signs"),
                ),
                Ok(_) => (
                    Some(false),
                    "ErrInvalidKeyPair",
                    format!("{object} holds no CA; give its Certificate isCA: true"),
                ),
                Err(problem) => (Some(false), "ErrGetKeyPair", problem.to_string()),
            },
        )
    }

    /// A CA outlasts its Issuer while a certificate names it, since charts delete Issuers and
    /// create them anew.
    async fn drop_unused_authorities(&self, only: &str) -> Result<(), Problem> {
        for authority in self.cache.authorities() {
            let issuer: &str = &authority.annotations.issuer;
            let Some(namespace) = authority.spec.namespace.as_deref() else {
                continue;
            };
            if issuer.is_empty() || !(only.is_empty() || only == namespace) {
                continue;
            }
            let is_wanted: bool = lock(&self.front).issuers.contains_key(issuer);
            let is_named: bool = lock(&self.index).has_consumer(namespace, &authority.name);
            if (is_wanted || is_named) && self.cache.labels(namespace).await?.is_some() {
                continue;
            }
            let cluster: &Cluster = &self.cache.cluster;
            cluster
                .delete(&Kind::AUTHORITY.with_id(&authority.name))
                .await?;
            cluster.delete(&authority.secret.object).await?;
        }
        Ok(())
    }
}

fn no_authority(name: &str) -> Problem {
    Problem::new(
        format!("there is no Authority {name}, and no `selfSigned` ClusterIssuer of that name"),
        "have an administrator create the Authority, for which `certwheel import` prints a start",
    )
}
