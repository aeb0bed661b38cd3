//! From a RotatingCertificate's spec to what the engine needs. Everything that it can name lies in
//! its own namespace, and no kind that runs a command, reads a file or calls a URL can come of it.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::{Name, Request, Usages};
use certwheel_core::schedule::Renewal;
use certwheel_core::spec::DEFAULT_VERIFY_TIMEOUT;
use certwheel_core::spec::{Hello, Pods, Proof, RootsProof, Service, Starttls, Target};
use certwheel_core::time::{DAY, SECOND, SignedDuration};
use serde_json::Value;

use crate::cluster::secret::{self, Metadata};
use crate::cluster::{Kind, Object};
use crate::controller::api::certificate::{Reload, Spec, Usage, Verify};
use crate::controller::api::{Labels, duration, field};
use crate::controller::authority::{ResolvedAuthority, Wish};
use crate::controller::cache::ClusterCache;
use crate::controller::state::OWNER;
use crate::inject::AUTHORITY_LABEL;
use crate::reload::restart;
use crate::settings::ReloadSettings;
use crate::store::secret::Secret;
use crate::store::{Contents, Password};

/// Why the spec is not acted on: a reason for the condition, and the problem.
pub type Refusal = (&'static str, Problem);

#[derive(Default)]
pub struct Wanted {
    /// `None` for an external Secret.
    pub signed: Option<(Arc<ResolvedAuthority>, Request)>,
    pub renewal: Renewal,
    pub reloads: Vec<Arc<dyn ReloadSettings>>,
    pub escalations: Vec<Arc<dyn ReloadSettings>>,
    pub verify_timeout: SignedDuration,
    pub warn_before: Option<SignedDuration>,
}

pub async fn wanted(cache: &ClusterCache, namespace: &str, spec: &Spec) -> Result<Wanted, Refusal> {
    let invalid = |problem: Problem| ("Invalid", problem);
    let mut wanted = settings(namespace, spec).map_err(invalid)?;
    let Some(name) = spec.authority() else {
        return Ok(wanted);
    };
    let wish: Wish = wish(spec).map_err(invalid)?;
    let key_type = field("keyType", spec.key_type.as_ref(), str::parse);
    let authority = cache
        .authority(name)
        .map_err(|problem| ("NoAuthority", problem))?;
    authority.rules.as_ref().map_err(|problem| {
        (
            "NoAuthority",
            problem.clone().at(format!("Authority {name}")),
        )
    })?;
    let labels = cache
        .labels(namespace)
        .await
        .map_err(|problem| ("Failed", problem))?
        .unwrap_or_default();
    let granted = authority
        .check_namespace(namespace, &labels)
        .and_then(|()| authority.grant(&cache.holder(namespace), wish));
    let mut request = Request {
        key_type: key_type.map_err(invalid)?.unwrap_or_default(),
        ..granted.map_err(|problem| ("Refused", problem))?
    };
    if !spec.usages.is_empty() {
        request.usages = Usages {
            server: spec.usages.contains(&Usage::Server),
            client: spec.usages.contains(&Usage::Client),
        };
    }
    if !request.lifetime.is_zero() && !wanted.renewal.fits(request.lifetime) {
        return Err(invalid(Problem::new(
            "renewBefore leaves too little of the lifetime",
            "use at most nine tenths of it",
        )));
    }
    wanted.signed = Some((authority, request));
    Ok(wanted)
}

pub fn store(object: &Object, spec: &Spec, authority: &str) -> Secret {
    let mut labels: Labels = spec.secret_template.labels.clone();
    let mut annotations: Labels = spec.secret_template.annotations.clone();
    labels.insert(AUTHORITY_LABEL.into(), authority.into());
    annotations.insert(OWNER.into(), object.name.clone());
    let password = spec.password_secret().map_or(Password::Default, |given| {
        Password::Secret(secret::object(&object.namespace, &given.name), given.key())
    });
    let pkcs12 = spec.formats.pkcs12.as_ref().map(|_| password);
    Secret {
        object: secret::object(&object.namespace, &spec.secret_name),
        metadata: Metadata {
            labels,
            annotations,
            owner: None,
        },
        contents: Contents {
            combined: spec.formats.combined.is_some(),
            pkcs12,
            ..Contents::default()
        },
        // `Owned` touches them, and knows when it need not.
        touch_pods: false,
    }
}

pub fn targets(namespace: &str, spec: &Spec) -> Vec<Target> {
    let port = |port: &Value| match port {
        Value::Null => None,
        Value::String(name) => Some(name.clone()),
        number => Some(number.to_string()),
    };
    let target = |verify: &Verify| {
        let starttls: Option<&str> = verify.starttls.as_deref();
        let hello = Hello {
            server_name: verify.server_name.clone(),
            starttls: starttls.and_then(|protocol| Starttls::parse(protocol).ok()),
            proxy_protocol: verify.proxy_protocol.unwrap_or_default(),
            skips_roots: verify.check_roots == Some(false),
        };
        match &verify.service {
            Some(service) => Target::Service(Service {
                namespace: namespace.into(),
                name: service.name.clone(),
                port: port(&service.port),
                hello,
            }),
            None => Target::Pods(Pods {
                namespace: namespace.into(),
                secret: spec.secret_name.clone(),
                port: verify.pods.as_ref().and_then(|pods| port(&pods.port)),
                hello,
            }),
        }
    };
    spec.verify.iter().map(target).collect()
}

pub fn min_roots_proof(spec: &Spec) -> RootsProof {
    let given: &str = spec.min_roots_proof.as_deref().unwrap_or_default();
    RootsProof::parse_minimum(given).unwrap_or_default()
}

pub fn min_proof(spec: &Spec) -> Proof {
    Proof::ALL
        .into_iter()
        .find(|proof| Some(proof.name()) == spec.min_proof.as_deref())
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
