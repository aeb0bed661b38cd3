//! One version of an Authority's object: what signs for it, and what it allows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::Policy;
use certwheel_core::facts::Offer;
use certwheel_core::grant::{DEFAULT_PATTERNS, Holder, check_pattern};
use certwheel_core::pki::{Cert, Csr, Fingerprint, Name, Request, Subject};
use certwheel_core::record::Record;
use certwheel_core::time::{DAY, MINUTE, SECOND, SignedDuration, Timestamp, human};
use serde_json::Value;

use super::api::authority::{FORCE, IssuerRef, Spec, Status};
use super::api::{self, Labels, duration};
use super::cache::ClusterCache;
use super::state::OfAuthority;
use crate::cluster::secret::RENEW;
use crate::cluster::{Cached, annotation, version};
use crate::engine::{Order, Outside, Reply, Source};
use crate::inject::CONTROLLER_ROOTS;
use crate::issuer::built_in::BuiltIn;
use crate::issuer::cert_manager::{self, CertManager};
use crate::issuer::own_ca::OwnCa;
use crate::issuer::step_ca::{self, Login, Password, StepCa};
use crate::json::text;
use crate::state::StateStore;

/// Less than a sidecar waits for its answer.
const RELAY_WAITS: Duration = Duration::from_secs(10);

pub struct ResolvedAuthority {
    pub name: Arc<str>,
    pub uid: String,
    pub version: String,
    pub generation: u64,
    pub spec: Spec,
    pub status: Status,
    /// The values of its two annotations.
    pub renew: Option<String>,
    pub force: String,
    /// The longest `maxLifetime` that it has had, in seconds.
    pub longest: i64,
    /// The built-in CA's state, the user's own CA, or step-ca's password.
    pub secret: Arc<Cached>,
    /// Of the built-in CA.
    pub state_store: Arc<StateStore>,
    pub rules: Result<Rules, Problem>,
    source: Box<dyn Source>,
}

pub struct Rules {
    pub policy: Policy,
    patterns: Vec<String>,
    shortest: SignedDuration,
    longest: SignedDuration,
}

/// What a tenant asks to have in a leaf.
pub struct Wish {
    pub names: Vec<Name>,
    pub common_name: Option<Name>,
    pub lifetime: Option<SignedDuration>,
    pub default_lifetime: SignedDuration,
}

impl ResolvedAuthority {
    pub fn new(cache: &ClusterCache, object: &Value) -> Self {
        let name: Arc<str> = text(&object["metadata"]["name"]).into();
        let read: Result<Spec, Problem> = api::read(&object["spec"]);
        let rules = read.as_ref().map_err(Clone::clone).and_then(Rules::read);
        let (spec, status) = (
            read.unwrap_or_default(),
            api::read::<Status>(&object["status"]).unwrap_or_default(),
        );
        let renew = Some(annotation(object, RENEW))
            .filter(|value| !value.is_empty())
            .map(str::to_owned);
        let password = spec
            .source
            .step_ca
            .as_ref()
            .map(|step_ca| &step_ca.password_secret.name);
        let own = spec.source.ca.secret_name.as_ref().or(password);
        let secret = cache.own_secret(own.unwrap_or(&format!("certwheel-authority-{name}")));
        let longest = rules
            .as_ref()
            .map_or(0, |rules| rules.longest.as_secs())
            .max(status.longest_lifetime_seconds);

        let backend = OfAuthority {
            request: renew
                .as_ref()
                .map(|value| Fingerprint::of(value.as_bytes())),
            policy: rules.as_ref().map(|rules| rules.policy).unwrap_or_default(),
            longest: SignedDuration::from_secs(longest),
            ..OfAuthority::new(cache.cluster.clone(), &name, secret.clone())
        };
        let state_store = Arc::new(StateStore::new(&name, Box::new(backend)));
        let built_in = || {
            Box::new(BuiltIn {
                state_store: state_store.clone(),
                bridge: spec.source.ca.bridge.unwrap_or(true),
            }) as Box<dyn Source>
        };
        let generation = object["metadata"]["generation"]
            .as_u64()
            .unwrap_or_default();
        // A new spec may pin another root, for which the earlier ones must not stand in.
        let vouched = status
            .roots
            .iter()
            .filter(|_| status.observed_generation == generation)
            .map(|root| root.fingerprint)
            .collect();
        let (source, rules) = match other_source(cache, &spec, &secret, vouched) {
            Ok(source) => (source.unwrap_or_else(built_in), rules),
            Err(problem) => (built_in(), Err(problem)),
        };
        Self {
            uid: text(&object["metadata"]["uid"]).into(),
            version: version(object).into(),
            generation,
            force: annotation(object, FORCE).trim().into(),
            name,
            spec,
            status,
            longest,
            renew,
            secret,
            state_store,
            rules,
            source,
        }
    }

    pub fn is_built_in(&self) -> bool {
        self.spec.source.is_built_in()
    }

    pub fn check_namespace(&self, namespace: &str, labels: &Labels) -> Result<(), Problem> {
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

    /// The subject is certwheel's own making: a common name that is allowed as a name, and no more.
    pub fn grant(&self, holder: &Holder<'_>, wish: Wish) -> Result<Request, Problem> {
        let Rules {
            patterns,
            shortest,
            longest,
            ..
        } = self.rules.as_ref().map_err(|problem| self.about(problem))?;
        wish.names
            .iter()
            .chain(&wish.common_name)
            .try_for_each(|name| holder.may_have(name, patterns))?;
        let lifetime = wish
            .lifetime
            .unwrap_or(wish.default_lifetime.clamp(*shortest, *longest));
        if !(shortest..=longest).contains(&&lifetime) {
            let (from, to) = (human(*shortest), human(*longest));
            let cause = format!(
                "the Authority {} does not allow a lifetime of {}",
                self.name,
                human(lifetime)
            );
            return Err(Problem::new(cause, format!("ask for {from} to {to}")));
        }
        let subject = wish
            .common_name
            .as_ref()
            .map_or_else(|| Ok(Subject::for_names(&wish.names)), Subject::common)?;
        let names = if wish.names.is_empty() {
            wish.common_name.into_iter().collect()
        } else {
            wish.names
        };
        if names.is_empty() {
            return Err(Problem::new("no name is asked for", "give at least one"));
        }
        Ok(Request {
            names,
            subject,
            usages: Default::default(),
            key_type: Default::default(),
            lifetime,
        })
    }

    /// The chain and the roots from an outside issuer, for a caller who waits and whose request is its own.
    pub async fn relay(self: &Arc<Self>, csr: Csr, request: Request) -> Result<Reply, Problem> {
        if !csr.is_within(&request) {
            let fix =
                "leave out every extension but the names, and all of the subject but a common name";
            return Ok(Reply::Refused(Problem::new(
                "the request holds more than an outside issuer may be shown",
                fix,
            )));
        }
        let authority = self.clone();
        // A task of its own, so that the request is withdrawn even if the caller leaves.
        let work = tokio::spawn(async move {
            let outside = authority
                .source
                .outside()
                .ok_or_else(|| Problem::internal("this Authority signs by itself"))?;
            let (ticket, deadline) = (outside.ticket(&csr, &request), Instant::now() + RELAY_WAITS);
            let mut reply = outside
                .submit(Order {
                    ticket: &ticket,
                    csr: &csr,
                    request: &request,
                    renews: None,
                })
                .await;
            while matches!(reply, Ok(Reply::Pending(_))) && Instant::now() < deadline {
                tokio::time::sleep(RELAY_WAITS / 50).await;
                reply = outside.collect(&ticket).await;
            }
            outside.withdraw(&ticket).await;
            let is_as_asked = |leaf: &Cert| {
                leaf.public_key_der() == csr.public_key_der()
                    && request.missing_name(leaf).is_none()
                    && Timestamp::now() < leaf.not_after()
            };
            match reply.map_err(|problem| authority.about(&problem))? {
                Reply::Pending(what) => Err(authority.about(&Problem::new(
                    format!("gave up waiting for {what}"),
                    "have requests approved and signed at once",
                ))),
                Reply::Granted { chain, .. } if !chain.first().is_some_and(is_as_asked) => {
                    Err(authority.about(&Problem::new(
                        "the issuer's answer has another key, lacks a name, or has expired",
                        "check the issuer",
                    )))
                }
                reply => Ok(reply),
            }
        });
        work.await.map_err(Problem::internal)?
    }

    fn about(&self, problem: &Problem) -> Problem {
        problem.clone().at(format!("Authority {}", self.name))
    }

    /// Only the Authority's own errand makes its CA.
    fn checked(&self, offer: Result<Offer, Problem>) -> Result<Offer, Problem> {
        match self.rules.as_ref().map_err(Clone::clone).and(offer) {
            Ok(Offer::NoAuthority) => Err(Problem::new("it has no CA", "read its Ready condition")),
            offer => offer,
        }
        .map_err(|problem| self.about(&problem))
    }
}

#[async_trait]
impl Source for Arc<ResolvedAuthority> {
    async fn observe(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        self.checked(self.source.observe(record, now).await)
    }

    async fn confirm(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        self.checked(self.source.confirm(record, now).await)
    }

    fn outside(&self) -> Option<&dyn Outside> {
        self.source.outside()
    }

    async fn sign(&self, csr: &Csr, request: &Request, now: Timestamp) -> Result<Cert, Problem> {
        self.source.sign(csr, request, now).await
    }
}

/// `None` for the built-in CA.
fn other_source(
    cache: &ClusterCache,
    spec: &Spec,
    secret: &Arc<Cached>,
    vouched: Vec<Fingerprint>,
) -> Result<Option<Box<dyn Source>>, Problem> {
    Ok(Some(
        match (&spec.source.step_ca, &spec.source.cert_manager) {
            (Some(given), _) => Box::new(StepCa::new(
                step_ca::Settings {
                    url: step_ca::parse_url(&given.url).map_err(|problem| problem.at("url"))?,
                    fingerprint: step_ca::parse_fingerprint(&given.fingerprint)?,
                    login: Login::Provisioner(
                        given.provisioner.clone(),
                        Password::Secret(secret.clone(), given.password_secret.key()),
                    ),
                },
                vouched,
            )),
            (_, Some(_)) if spec.config_map.is_some() => {
                return Err(Problem::new(
                    "configMap: cert-manager tells its roots only with a certificate",
                    "leave it out, and mount a Secret's ca.crt",
                ));
            }
            (_, Some(given)) => {
                let (IssuerRef { name, kind, group }, cluster) =
                    (&given.issuer_ref, &cache.cluster);
                let settings = cert_manager::Settings::new(
                    cluster.default_namespace(),
                    name,
                    kind.as_deref(),
                    group.as_deref(),
                )?;
                Box::new(CertManager(settings, cluster.clone()))
            }
            _ if spec.source.is_built_in() => return Ok(None),
            _ => Box::new(OwnCa {
                supplier: Box::new(secret.clone()),
                place: secret.object.to_string(),
            }),
        },
    ))
}

impl Rules {
    fn read(spec: &Spec) -> Result<Self, Problem> {
        let patterns = spec
            .allowed_names
            .clone()
            .unwrap_or_else(|| DEFAULT_PATTERNS.map(str::to_owned).into());
        patterns
            .iter()
            .try_for_each(|pattern| check_pattern(pattern))
            .map_err(|problem| problem.at("allowedNames"))?;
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
        let longest =
            duration("maxLifetime", spec.max_lifetime.as_ref(), SECOND * 5)?.unwrap_or(DAY * 90);
        let shortest = duration("minLifetime", spec.min_lifetime.as_ref(), SECOND * 5)?;
        if shortest.is_some_and(|shortest| shortest > longest) {
            return Err(Problem::new(
                "minLifetime is longer than maxLifetime",
                "correct one of them",
            ));
        }
        let policy = spec.source.ca.policy()?;
        Ok(Self {
            policy,
            patterns,
            shortest: shortest.unwrap_or(longest.min(MINUTE * 5)),
            longest,
        })
    }
}
