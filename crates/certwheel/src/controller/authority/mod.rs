//! One version of an Authority's object, and what signs for it.

mod grant;
mod rules;

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::Policy;
use certwheel_core::facts::Offer;
use certwheel_core::pki::{Cert, Csr, Fingerprint, Request};
use certwheel_core::record::{Record, Suggestion};
use certwheel_core::time::{SignedDuration, Timestamp};

pub use self::grant::Wish;
use self::rules::Rules;
use super::api::authority::{
    ABORT, AuthorityObject, EMERGENCY, FOR_ISSUER, FORCE, Spec, Status, WAIVE, state_secret,
};
use super::cache::ClusterCache;
use super::issuer::{self, AuthorityIssuer};
use super::state::{OfAuthority, OfHosts};
use crate::cluster::secret::{self, RENEW};
use crate::cluster::{Cached, Meta, Object};
use crate::engine::{Issuer, Order, Reply, Staged};
use crate::settings::{ForAuthority, OwnSecrets};
use crate::state::StateStore;

pub struct ResolvedAuthority {
    pub name: Arc<str>,
    pub uid: String,
    pub version: String,
    pub generation: u64,
    pub spec: Spec,
    pub status: Status,
    pub annotations: Annotations,
    /// The longest `maxLifetime` that it has had, in seconds.
    pub longest: i64,
    /// With its CA's state.
    pub secret: Arc<Cached>,
    pub state_store: Arc<StateStore>,
    pub rules: Result<Rules, Problem>,
    pub issuer: Result<AuthorityIssuer, Problem>,
}

/// The values of those that give it orders. Each is empty where it is not set.
pub struct Annotations {
    pub renew: String,
    pub force: String,
    pub emergency: String,
    pub abort: String,
    pub waive: String,
    /// The id of the Issuer or ClusterIssuer for which the controller made it.
    pub issuer: String,
}

impl ResolvedAuthority {
    pub fn new(cache: &ClusterCache, object: &AuthorityObject) -> Self {
        let metadata: &Meta = &object.metadata;
        let name: Arc<str> = metadata.name.as_str().into();
        let read: Result<Spec, Problem> = object.spec();
        let rules = read.as_ref().map_err(Clone::clone).and_then(Rules::read);
        let spec: Spec = read.unwrap_or_default();
        let status: Status = object.status().unwrap_or_default();
        let value = |key: &str| metadata.annotation(key).trim().to_owned();
        let annotations = Annotations {
            renew: metadata.annotation(RENEW).into(),
            force: value(FORCE),
            emergency: value(EMERGENCY),
            abort: value(ABORT),
            waive: value(WAIVE),
            issuer: value(FOR_ISSUER),
        };
        let own_secrets: Box<OwnSecrets> = cache.own_secrets();
        let secret: Arc<Cached> = own_secrets(&state_secret(&name));
        let policy: Policy = rules.as_ref().map(|rules| rules.policy).unwrap_or_default();
        let longest = rules
            .as_ref()
            .map_or(0, |rules| rules.longest.as_secs())
            .max(status.longest_lifetime_seconds);

        let hosts = || OfHosts::in_controller(&cache.cluster, &*own_secrets, Some(&name));
        let backend = OfAuthority {
            request: Some(&annotations.renew)
                .filter(|value| !value.is_empty())
                .map(|value| Fingerprint::of(value.as_bytes())),
            policy,
            longest: SignedDuration::from_secs(longest),
            hosts: cache.options.hub.hub_listen.is_some().then(hosts),
            ..OfAuthority::new(cache.cluster.clone(), &name, secret.clone())
        };
        let state_store = Arc::new(StateStore::new(&name, Box::new(backend)));

        let generation: u64 = object.generation();
        // A new spec may pin another root, for which the earlier ones must not stand in.
        let known_roots: Vec<Fingerprint> = status
            .roots
            .iter()
            .filter(|_| status.observed_generation == generation)
            .map(|root| root.fingerprint)
            .collect();
        let context = Arc::new(ForAuthority {
            own_secrets: Some(match &spec.namespace {
                Some(namespace) => cache.secrets_of(namespace),
                None => own_secrets,
            }),
            known_roots,
            policy,
            is_unchecked: status.step.is_none(),
        });
        let issuer = issuer::build(&cache.cluster, &spec, &state_store, &context);
        let rules: Result<Rules, Problem> = issuer.as_ref().map_err(Clone::clone).and(rules);
        Self {
            uid: metadata.uid.clone(),
            version: metadata.resource_version.clone(),
            generation,
            annotations,
            name,
            spec,
            status,
            longest,
            secret,
            state_store,
            rules,
            issuer,
        }
    }

    pub fn is_built_in(&self) -> bool {
        self.spec.source.is_built_in()
    }

    /// The error names the Authority.
    pub fn valid_rules(&self) -> Result<&Rules, Problem> {
        self.rules.as_ref().map_err(|problem| self.about(problem))
    }

    pub fn warn_before(&self) -> Option<SignedDuration> {
        self.rules.as_ref().ok()?.warn_before
    }

    pub fn is_acme(&self) -> bool {
        self.issuer.iter().any(|it| it.settings.signs_only_names())
    }

    /// Whether a server of someone else's signs for it.
    pub fn is_outside(&self) -> bool {
        !self.spec.source.outside.0.is_empty()
    }

    /// The Secret with its own CA, if it has one.
    pub fn ca_secret(&self) -> Option<Object> {
        let own: &String = &self.secret.object.namespace;
        let namespace: &str = self.spec.namespace.as_ref().unwrap_or(own);
        let name: &str = self.spec.source.ca.secret_name.as_ref()?;
        Some(secret::object(namespace, name))
    }

    /// Whether a change of this Secret may concern it.
    pub fn reads(&self, secret: &Object) -> bool {
        let credentials = self.issuer.iter().flat_map(|issuer| &issuer.secrets);
        credentials
            .chain([&self.secret])
            .any(|it| it.object == *secret)
    }

    pub fn staged(&self) -> Result<&Staged, Problem> {
        match (&self.rules, &self.issuer) {
            (Ok(_), Ok(built)) => Ok(&built.issuer),
            (Err(problem), _) | (_, Err(problem)) => Err(problem.clone()),
        }
    }

    fn signer(&self) -> Result<&Staged, Problem> {
        self.staged().map_err(|problem| self.about(&problem))
    }

    pub fn about(&self, problem: &Problem) -> Problem {
        problem.clone().at(format!("Authority {}", self.name))
    }

    /// Only the Authority's own reconciler makes its CA.
    fn checked(&self, offer: Result<Offer, Problem>) -> Result<Offer, Problem> {
        match offer {
            Ok(Offer::NoAuthority) => Err(Problem::new("it has no CA", "read its Ready condition")),
            // A new spec may be the cure for a pod's failed order too.
            Ok(Offer::Issuer(mut issuing)) => {
                let mut parts: Vec<Fingerprint> =
                    vec![Fingerprint::of(&self.generation.to_be_bytes())];
                parts.extend(issuing.credentials);
                issuing.credentials = Some(Fingerprint::of_parts(parts));
                Ok(Offer::Issuer(issuing))
            }
            offer => offer,
        }
        .map_err(|problem| self.about(&problem))
    }
}

#[async_trait]
impl Issuer for ResolvedAuthority {
    async fn describe(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        self.checked(self.signer()?.describe(record, now).await)
    }

    async fn confirm(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        self.checked(self.signer()?.confirm(record, now).await)
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        self.signer()?.submit(order).await
    }

    async fn collect(&self, order: Order<'_>) -> Result<Reply, Problem> {
        self.signer()?.collect(order).await
    }

    async fn suggest_renewal(&self, leaf: &Cert) -> Result<Suggestion, Problem> {
        self.signer()?.suggest_renewal(leaf).await
    }

    async fn revoke(&self, leaf: &Cert) -> Result<(), Problem> {
        self.signer()?.revoke(leaf).await
    }

    async fn cancel(&self, ticket: &str) {
        if let Ok(signer) = self.signer() {
            signer.cancel(ticket).await;
        }
    }

    async fn close(&self) {
        if let Some(given) = self.staged().ok().and_then(|it| it.given.as_ref()) {
            given.issuer.close().await;
        }
    }

    fn ticket(&self, csr: &Csr, request: &Request) -> String {
        let signer = self.signer();
        signer.map(|it| it.ticket(csr, request)).unwrap_or_default()
    }
}
