//! One version of an Authority's object: what signs for it, and what it allows.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::Policy;
use certwheel_core::facts::Offer;
use certwheel_core::grant::{DEFAULT_PATTERNS, Holder, check_pattern};
use certwheel_core::pki::{Cert, Csr, Fingerprint, Name, Request, Subject, pem};
use certwheel_core::record::{Record, Suggestion};
use certwheel_core::time::{DAY, MINUTE, SECOND, SignedDuration, Timestamp, human};

use super::api::authority::{
    ABORT, AuthorityObject, EMERGENCY, FOR_ISSUER, FORCE, Spec, Status, WAIVE, state_secret,
};
use super::api::{Labels, duration, field};
use super::cache::ClusterCache;
use super::issuer::{self, AuthorityIssuer};
use super::state::{OfAuthority, OfHosts};
use crate::cluster::secret::{self, RENEW};
use crate::cluster::{Cached, Meta, Object};
use crate::engine::{Issuer, Order, Reply, Staged};
use crate::inject::CONTROLLER_ROOTS;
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

pub struct Rules {
    pub policy: Policy,
    warn_before: Option<SignedDuration>,
    /// `None` leaves them to the source.
    patterns: Option<Vec<String>>,
    shortest: SignedDuration,
    longest: SignedDuration,
    /// For its ConfigMaps.
    pub extra_roots: Vec<Cert>,
}

/// What a tenant asks to have in a leaf.
pub struct Wish {
    pub names: Vec<Name>,
    pub common_name: Option<Name>,
    pub lifetime: Option<SignedDuration>,
    pub default_lifetime: SignedDuration,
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

    pub fn warn_before(&self) -> Option<SignedDuration> {
        self.rules.as_ref().ok()?.warn_before
    }

    pub fn check_namespace(&self, namespace: &str, labels: &Labels) -> Result<(), Problem> {
        self.check_privacy(namespace)?;
        if self.spec.namespace_selector.selects(labels) {
            return Ok(());
        }
        Err(Problem::new(
            format!(
                "the Authority {} does not select namespace {namespace}",
                self.name
            ),
            "name another Authority, or have the namespace labelled to match its `namespaceSelector`",
        ))
    }

    fn check_privacy(&self, namespace: &str) -> Result<(), Problem> {
        if self
            .spec
            .namespace
            .as_ref()
            .is_none_or(|own| own == namespace)
        {
            return Ok(());
        }
        Err(Problem::new(
            format!(
                "the Authority {} is private to another namespace",
                self.name
            ),
            "name another Authority",
        ))
    }

    pub fn check_name(&self, holder: &Holder<'_>, name: &Name) -> Result<(), Problem> {
        let rules: &Rules = self.rules.as_ref().map_err(|problem| self.about(problem))?;
        if self.spec.namespace.is_some() {
            return self.check_privacy(holder.namespace);
        }
        let mut patterns: Vec<String> = match &rules.patterns {
            Some(given) => given.clone(),
            // No ACME CA could check a name that only the cluster knows.
            None if self.is_acme() => Vec::new(),
            None => DEFAULT_PATTERNS.map(str::to_owned).into(),
        };
        let own = self.spec.allowed_names_by_namespace.get(holder.namespace);
        patterns.extend(own.into_iter().flatten().cloned());
        holder.may_have(name, &patterns)
    }

    pub fn is_acme(&self) -> bool {
        self.issuer.iter().any(|it| it.settings.signs_only_names())
    }

    /// For a pod or a CertificateSigningRequest, each of which brings a key of its own.
    pub fn check_signs_any_key(&self) -> Result<(), Problem> {
        if !self.is_acme() {
            return Ok(());
        }
        Err(self.about(&Problem::new(
            "an ACME CA rations its leaves, so it serves only RotatingCertificates",
            "mount the Secret of one, or name another Authority",
        )))
    }

    fn grant_names(&self, wish: Wish) -> Result<Request, Problem> {
        if wish.lifetime.is_some() {
            let problem = Problem::new(
                "an ACME CA decides the lifetime itself",
                "leave `lifetime` out",
            );
            return Err(self.about(&problem));
        }
        let mut names: Vec<Name> = wish.names;
        names.extend(wish.common_name.filter(|name| !names.contains(name)));
        if let Ok(issuer) = &self.issuer {
            issuer.settings.check_names(&names)?;
        }
        Ok(Request::of_names(names))
    }

    /// The subject is certwheel's own making: a common name that is allowed as a name, and no more.
    pub fn grant(&self, holder: &Holder<'_>, wish: Wish) -> Result<Request, Problem> {
        let Rules {
            shortest, longest, ..
        } = self.rules.as_ref().map_err(|problem| self.about(problem))?;
        for name in wish.names.iter().chain(&wish.common_name) {
            self.check_name(holder, name)?;
        }
        if wish.names.is_empty() && wish.common_name.is_none() {
            return Err(Problem::new("no name is asked for", "give at least one"));
        }
        if self.is_acme() {
            return self.grant_names(wish);
        }
        let lifetime = wish
            .lifetime
            .unwrap_or(wish.default_lifetime.clamp(*shortest, *longest));
        self.check_lifetime(lifetime)?;
        let subject = wish
            .common_name
            .as_ref()
            .map_or_else(|| Ok(Subject::for_names(&wish.names)), Subject::common)?;
        let names = if wish.names.is_empty() {
            wish.common_name.into_iter().collect()
        } else {
            wish.names
        };
        Ok(Request {
            names,
            subject,
            usages: Default::default(),
            key_type: Default::default(),
            lifetime,
        })
    }

    /// A peer may take a subject's organization for a group, so only a private Authority signs one.
    pub fn grant_subject(&self, wish: Wish, subject: Subject) -> Result<Request, Problem> {
        if self.spec.namespace.is_none() {
            return Err(Problem::new(
                format!(
                    "the Authority {} is not private, so it signs no subject",
                    self.name
                ),
                "give commonName in place of subject",
            ));
        }
        let lifetime: SignedDuration = wish.lifetime.unwrap_or(wish.default_lifetime);
        self.check_lifetime(lifetime)?;
        Ok(Request {
            subject,
            ..Request::new(wish.names, lifetime)
        })
    }

    /// `None` for an ACME CA, which decides the lifetime itself.
    pub fn longest_lifetime(&self) -> Option<SignedDuration> {
        let longest = self
            .rules
            .as_ref()
            .map_or(SignedDuration::MAX, |it| it.longest);
        (!self.is_acme()).then_some(longest)
    }

    /// A host's names are those of its invitation, which only an administrator can make.
    pub fn check_for_host(&self, holder: &Holder<'_>, request: &Request) -> Result<(), Problem> {
        let common_name = request.subject.common_name().and_then(|it| it.parse().ok());
        for name in request.names.iter().chain(&common_name) {
            holder.refuse_api_server(name)?;
        }
        if let Ok(issuer) = &self.issuer {
            issuer.settings.check_names(&request.names)?;
        }
        self.check_lifetime(request.lifetime)
    }

    fn check_lifetime(&self, lifetime: SignedDuration) -> Result<(), Problem> {
        let rules: &Rules = self.rules.as_ref().map_err(|problem| self.about(problem))?;
        if (rules.shortest..=rules.longest).contains(&lifetime) {
            return Ok(());
        }
        let (from, to) = (human(rules.shortest), human(rules.longest));
        let cause = format!(
            "the Authority {} does not allow a lifetime of {}",
            self.name,
            human(lifetime)
        );
        Err(Problem::new(cause, format!("ask for {from} to {to}")))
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

impl Rules {
    fn read(spec: &Spec) -> Result<Self, Problem> {
        let patterns: Option<Vec<String>> = spec.allowed_names.clone();
        for pattern in patterns.iter().flatten() {
            check_pattern(pattern).map_err(|problem| problem.at("allowedNames"))?;
        }
        for pattern in spec.allowed_names_by_namespace.values().flatten() {
            check_pattern(pattern).map_err(|problem| problem.at("allowedNamesByNamespace"))?;
        }
        if spec
            .config_map
            .as_ref()
            .is_some_and(|wanted| wanted.name == CONTROLLER_ROOTS)
        {
            return Err(Problem::new(
                format!("configMap: {CONTROLLER_ROOTS} holds the controller's own roots"),
                "choose another name",
            ));
        }
        check_private(spec)?;
        let extra: Option<&String> = spec
            .config_map
            .as_ref()
            .and_then(|it| it.extra_roots.as_ref());
        let wants_public_roots = spec
            .config_map
            .iter()
            .any(|it| it.public_roots == Some(true));
        if wants_public_roots && crate::net::system_roots().is_empty() {
            return Err(Problem::new(
                "configMap.publicRoots: the controller's image has none",
                "build it with the Dockerfile, or give them in extraRoots",
            ));
        }
        let parse = |text: &str| pem::certificates(text.as_bytes());
        let extra_roots: Option<Vec<Cert>> = field("configMap.extraRoots", extra, parse)?;
        let longest =
            duration("maxLifetime", spec.max_lifetime.as_ref(), SECOND * 5)?.unwrap_or(DAY * 90);
        let shortest = duration("minLifetime", spec.min_lifetime.as_ref(), SECOND * 5)?;
        if shortest.is_some_and(|shortest| shortest > longest) {
            return Err(Problem::new(
                "minLifetime is longer than maxLifetime",
                "correct one of them",
            ));
        }
        let policy = spec.source.policy()?;
        Ok(Self {
            policy,
            warn_before: duration(
                "warnBefore",
                spec.warn_before.as_ref(),
                SignedDuration::ZERO,
            )?,
            patterns,
            shortest: shortest.unwrap_or(longest.min(MINUTE * 5)),
            longest,
            extra_roots: extra_roots.unwrap_or_default(),
        })
    }
}

/// Whoever may use a private Authority can have any name, and can change the Secret that it reads.
fn check_private(spec: &Spec) -> Result<(), Problem> {
    let has_rules: bool =
        spec.allowed_names.is_some() || !spec.allowed_names_by_namespace.is_empty();
    let is_own: bool = spec.source.outside.0.is_empty() && spec.source.ca.signer.is_none();
    if spec.namespace.is_none() || (is_own && !has_rules) {
        return Ok(());
    }
    Err(Problem::new(
        "namespace: a private Authority has the source `ca` with no signer, and no allowed names",
        "use namespaceSelector in its place",
    ))
}
