//! From a RotatingCertificate's spec to what the engine needs. Everything that it can name lies in
//! its own namespace, and no kind that runs a command, reads a file or calls a URL can come of it.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::{Name, Request, Subject, Usages};
use certwheel_core::schedule::Renewal;
use certwheel_core::spec::DEFAULT_VERIFY_TIMEOUT;
use certwheel_core::spec::{Hello, Pods, Proof, RootsProof, Service, Starttls, Target};
use certwheel_core::time::{DAY, SECOND, SignedDuration};
use serde_json::Value;

use super::front::users::Users;
use super::restart_stale;
use crate::cluster::secret::{self, Metadata};
use crate::cluster::{Kind, Object};
use crate::controller::api::certificate::{Discover, Reload, Spec, Usage};
use crate::controller::api::{Labels, duration, field};
use crate::controller::authority::{ResolvedAuthority, Wish};
use crate::controller::cache::ClusterCache;
use crate::controller::state::OWNER;
use crate::inject::AUTHORITY_LABEL;
use crate::model::Description;
use crate::reload::restart;
use crate::settings::ReloadSettings;
use crate::store::secret::Secret;
use crate::store::{Contents, Password, Pkcs12};
use crate::verify::discover;
use crate::verify::pods::secret_object;

/// Why the spec is not acted on: a reason for the condition, and the problem.
pub type Refusal = (&'static str, Problem);

#[derive(Default)]
pub struct Wanted {
    /// `None` if no Authority signs it.
    pub signed: Option<(Arc<ResolvedAuthority>, Request)>,
    pub self_signed: Option<Request>,
    pub renewal: Renewal,
    pub reloads: Vec<Arc<dyn ReloadSettings>>,
    pub escalations: Vec<Arc<dyn ReloadSettings>>,
    pub verify_timeout: SignedDuration,
    pub warn_before: Option<SignedDuration>,
}

impl Wanted {
    /// `None` for an external Secret.
    pub fn request(&self) -> Option<&Request> {
        let signed: Option<&Request> = self.signed.as_ref().map(|(_, request)| request);
        signed.or(self.self_signed.as_ref())
    }
}

pub async fn wanted(cache: &ClusterCache, namespace: &str, spec: &Spec) -> Result<Wanted, Refusal> {
    let invalid = |problem: Problem| ("Invalid", problem);
    let mut wanted = settings(namespace, spec).map_err(invalid)?;
    if spec.discovers() && !cache.options.front_ends.discovers() {
        return Err(invalid(Problem::new(
            "verify: this controller discovers nothing",
            "set the chart's ingress.enabled or certManager.mode, or verify by service or pods",
        )));
    } else if spec.source.external.is_some() {
        return Ok(wanted);
    }
    let wish: Wish = wish(spec).map_err(invalid)?;
    let subject: Option<Subject> =
        field("subject", spec.subject.as_ref(), str::parse).map_err(invalid)?;
    let Some(name) = spec.authority() else {
        let request = self_signed(wish, subject).and_then(|it| refine(it, spec, wanted.renewal));
        wanted.self_signed = Some(request.map_err(invalid)?);
        return Ok(wanted);
    };
    let authority = cache
        .authority(name)
        .map_err(|problem| ("NoAuthority", problem))?;
    authority
        .valid_rules()
        .map_err(|problem| ("NoAuthority", problem))?;
    let labels = cache
        .labels(namespace)
        .await
        .map_err(|problem| ("Failed", problem))?
        .unwrap_or_default();
    let granted = authority
        .check_namespace(namespace, &labels)
        .and_then(|()| match subject {
            Some(subject) => authority.grant_subject(wish, subject),
            None => authority.grant(&cache.holder(namespace), wish),
        });
    let request: Request = granted.map_err(|problem| ("Refused", problem))?;
    wanted.signed = Some((
        authority,
        refine(request, spec, wanted.renewal).map_err(invalid)?,
    ));
    Ok(wanted)
}

/// Nobody trusts it who has not asked to, so no policy applies.
fn self_signed(wish: Wish, subject: Option<Subject>) -> Result<Request, Problem> {
    let common: Option<Subject> = wish.common_name.as_ref().map(Subject::common).transpose()?;
    let mut request = Request::new(wish.names, wish.lifetime.unwrap_or(wish.default_lifetime));
    request.subject = subject.or(common).unwrap_or(request.subject);
    if request.subject.is_empty() {
        return Err(Problem::new("a CA needs a subject", "give commonName"));
    }
    Ok(request)
}

/// With what is the tenant's own to choose.
fn refine(mut request: Request, spec: &Spec, renewal: Renewal) -> Result<Request, Problem> {
    request.key_type = field("keyType", spec.key_type.as_ref(), str::parse)?.unwrap_or_default();
    if !spec.usages.is_empty() {
        request.usages = Usages {
            server: spec.usages.contains(&Usage::Server),
            client: spec.usages.contains(&Usage::Client),
        };
    }
    if !request.lifetime.is_zero() && !renewal.fits(request.lifetime) {
        return Err(Problem::new(
            "renewBefore leaves too little of the lifetime",
            "use at most nine tenths of it",
        ));
    }
    Ok(request)
}

pub fn store(object: &Object, spec: &Spec) -> Secret {
    let mut labels: Labels = spec.secret_template.labels.clone();
    let mut annotations: Labels = spec.secret_template.annotations.clone();
    labels.extend(
        spec.authority()
            .map(|name| (AUTHORITY_LABEL.into(), name.into())),
    );
    annotations.insert(OWNER.into(), object.name.clone());
    let password = spec.password_secret().map_or(Password::Default, |given| {
        Password::Secret(secret::object(&object.namespace, &given.name), given.key())
    });
    let pkcs12: Option<Pkcs12> = spec.formats.pkcs12.as_ref().map(|given| Pkcs12 {
        password,
        alias: given.alias.clone(),
        is_legacy: given.legacy == Some(true),
    });
    Secret {
        object: secret::object(&object.namespace, &spec.secret_name),
        metadata: Metadata {
            labels,
            annotations,
            owner: None,
        },
        contents: Contents {
            combined: spec.formats.combined.is_some(),
            key_first: spec
                .formats
                .combined
                .iter()
                .any(|it| it.key_first == Some(true)),
            pkcs1: spec.formats.pkcs1.is_some(),
            der: spec.formats.der.is_some(),
            pkcs12,
            ..Contents::default()
        },
        // `Owned` touches them, and knows when it need not.
        touch_pods: false,
    }
}

/// Adds its `verify`. `users` are those of its Secret.
pub fn add_targets(description: &mut Description, secret: &Object, spec: &Spec, users: &Users) {
    let namespace: &str = &secret.namespace;
    let port = |port: &Value| match port {
        Value::Null => None,
        Value::String(name) => Some(name.clone()),
        number => Some(number.to_string()),
    };
    for verify in &spec.verify {
        let starttls: Option<&str> = verify.starttls.as_deref();
        let hello = Hello {
            server_name: verify.server_name.clone(),
            starttls: starttls.and_then(|protocol| Starttls::parse(protocol).ok()),
            proxy_protocol: verify.proxy_protocol.unwrap_or_default(),
            skips_roots: verify.check_roots == Some(false),
        };
        let pods = Pods {
            namespace: namespace.into(),
            secret: secret.name.clone(),
            port: verify.pods.as_ref().and_then(|pods| port(&pods.port)),
            hello: hello.clone(),
        };
        match (&verify.service, &verify.discover) {
            (Some(service), _) => description.verify.push(Arc::new(Target::Service(Service {
                namespace: namespace.into(),
                name: service.name.clone(),
                port: port(&service.port),
                hello,
            }))),
            (None, Some(discover)) => add_discovered(description, pods, discover, users),
            (None, None) => description.verify.push(Arc::new(Target::Pods(pods))),
        }
    }
}

fn add_discovered(description: &mut Description, pods: Pods, discover: &Discover, users: &Users) {
    description.discovers = true;
    for controller in &users.controllers {
        description.verify.push(Arc::new(controller.clone()));
    }
    if !users.is_mounted && users.ca_bundles.is_empty() {
        return;
    }
    let is_for_all: bool = discover.restart == Some(true);
    if is_for_all || !users.askers.is_empty() {
        description.escalate.push(Arc::new(restart_stale::Settings {
            secret: secret_object(&pods),
            is_for_all,
            askers: users.askers.clone(),
        }));
    }
    description.verify.push(Arc::new(discover::Settings {
        pods,
        ports: discover.ports.clone(),
        ca_bundles: users.ca_bundles.clone(),
    }));
}

pub fn min_roots_proof(spec: &Spec) -> RootsProof {
    let given: &str = spec.min_roots_proof.as_deref().unwrap_or_default();
    RootsProof::parse_minimum(given).unwrap_or_default()
}

pub fn min_proof(spec: &Spec) -> Proof {
    let text: Option<&str> = spec.min_proof.as_deref();
    text.and_then(|it| Proof::parse(it).ok())
        .unwrap_or_default()
}

fn wish(spec: &Spec) -> Result<Wish, Problem> {
    let names: Vec<Name> = Name::parse_distinct(&spec.names).map_err(|it| it.at("names"))?;
    Ok(Wish {
        names,
        common_name: field("commonName", spec.common_name.as_ref(), str::parse)?,
        lifetime: duration("lifetime", spec.lifetime.as_ref(), SECOND * 5)?,
        default_lifetime: DAY * 30,
    })
}

fn settings(namespace: &str, spec: &Spec) -> Result<Wanted, Problem> {
    let template = &spec.secret_template;
    if template
        .labels
        .keys()
        .chain(template.annotations.keys())
        .any(|key| secret::is_own_key(key))
    {
        return Err(Problem::new(
            "secretTemplate: certwheel.dev/ is certwheel's own prefix",
            "choose another",
        ));
    }
    let restart = |Reload { restart }: &Reload| -> Result<Arc<dyn ReloadSettings>, Problem> {
        let kind: &Kind = restart::KINDS
            .into_iter()
            .find(|kind| kind.name == restart.kind)
            .ok_or_else(|| {
                Problem::new(
                    "restart: that kind cannot be restarted",
                    "use Deployment, StatefulSet or DaemonSet",
                )
            })?;
        let interval = duration("interval", restart.interval.as_ref(), SignedDuration::ZERO)?;
        Ok(Arc::new(restart::Settings {
            workload: Object::new(kind, namespace, &restart.name),
            interval,
        }))
    };
    let before = duration("renewBefore", spec.renew_before.as_ref(), SECOND)?.map(Renewal::Before);
    Ok(Wanted {
        signed: None,
        self_signed: None,
        warn_before: duration(
            "warnBefore",
            spec.warn_before.as_ref(),
            SignedDuration::ZERO,
        )?,
        renewal: field("renewAt", spec.renew_at.as_ref(), Renewal::parse_share)?
            .or(before)
            .unwrap_or_default(),
        reloads: spec
            .reload
            .iter()
            .map(restart)
            .collect::<Result<_, Problem>>()?,
        escalations: spec
            .escalate
            .iter()
            .map(restart)
            .collect::<Result<_, Problem>>()?,
        verify_timeout: duration("verifyTimeout", spec.verify_timeout.as_ref(), SECOND / 10)?
            .unwrap_or(DEFAULT_VERIFY_TIMEOUT),
    })
}
