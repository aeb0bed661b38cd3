//! The Ingresses and Gateways of a namespace: keep a certificate for each Secret that they ask for.

use std::collections::BTreeMap;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::text::quote;
use serde_json::{Value, json};

use super::certificate::merge;
use super::generated::{Generated, Origin};
use super::later;
use crate::cert_manager::{PROOF_ANNOTATIONS, proof_settings, shim, unsupported};
use crate::cluster::route::{Route, TLS_ACME, Termination};
use crate::cluster::{Cluster, Kind, Object, is_outage, parse_name};
use crate::controller::leader::{Leader, Next};
use crate::inject::AUTHORITY_LABEL;
use crate::lock::lock;
use crate::report::events::{Events, Notice};

/// What is to sign.
#[derive(PartialEq)]
enum Ask {
    Authority(String),
    /// By cert-manager's annotations, as an `issuerRef`.
    Issuer(Value),
}

/// Several routes may share a Secret, which then has the hosts of all. The oldest has the settings.
struct Claim<'a> {
    ask: Ask,
    routes: Vec<&'a Route>,
    hosts: Vec<String>,
}

impl Leader {
    pub async fn keep_routes(&self, namespace: &str) -> Result<Next, Problem> {
        if self.cache.labels(namespace).await?.is_none() {
            return Ok(None);
        }
        let replaces: bool = self.cache.options.front_ends.replaces();
        let keeps_shims: bool = replaces && lock(&self.front).may_replace();
        let routes: Vec<Route> = lock(&self.front).users.routes(namespace);
        let mut claims: BTreeMap<&str, Claim<'_>> = BTreeMap::new();
        let mut warnings: Vec<(&Route, Problem)> = Vec::new();
        for route in &routes {
            let problems: Vec<Problem> = self.add_claims(route, &mut claims);
            warnings.extend(problems.into_iter().map(|problem| (route, problem)));
        }
        let cluster: &Cluster = &self.cache.cluster;
        for (secret, claim) in &claims {
            let outcome: Result<(), Problem> = match &claim.ask {
                Ask::Authority(name) => claim.keep_certificate(cluster, secret, name).await,
                Ask::Issuer(_) if keeps_shims => claim.keep_shim(cluster, secret).await,
                Ask::Issuer(_) => Ok(()),
            };
            match outcome {
                Err(problem) if is_outage(&problem) => return Err(problem),
                outcome => warnings.extend(outcome.err().map(|it| (claim.routes[0], it))),
            }
        }
        self.warn_of(namespace, warnings);
        if !lock(&self.front).knows(&Kind::GATEWAY) {
            return Ok(later());
        }
        for unwanted in self.unwanted(namespace, &claims, keeps_shims) {
            unwanted.delete(cluster).await?;
        }
        Ok(later().filter(|_| replaces && !keeps_shims))
    }

    /// Returns what its owner should know.
    fn add_claims<'a>(
        &self,
        route: &'a Route,
        claims: &mut BTreeMap<&'a str, Claim<'a>>,
    ) -> Vec<Problem> {
        let options = &self.cache.options.front_ends;
        let ask = || match route.annotation(AUTHORITY_LABEL) {
            "" => shim::issuer_ref(route)
                .filter(|_| options.replaces())
                .map(Ask::Issuer),
            name => Some(Ask::Authority(name.into())),
        };
        let mut problems: Vec<Problem> = Vec::new();
        for termination in &route.terminations {
            let Some(ask) = ask() else {
                if options.replaces() && route.annotation(TLS_ACME) == "true" {
                    problems.push(Problem::new(
                        format!("{TLS_ACME} names no issuer, so no Certificate is made or changed for it"),
                        "add cert-manager.io/cluster-issuer",
                    ));
                }
                return problems;
            };
            problems.extend(add_claim(route, termination, ask, claims).err());
        }
        if options.service_of(route, None).is_none() {
            problems.push(Problem::new(
                format!("no ingress controller is known for the class {}, so nothing proves what it serves", quote(&route.class)),
                "have an administrator name its Service in the chart's ingress.controllers",
            ));
        }
        let idle: Vec<&str> = shim::idle_annotations(route);
        if !matches!(ask(), Some(Ask::Issuer(_))) {
            return problems;
        }
        problems.extend(proof_settings(&route.annotations).err());
        if !idle.is_empty() {
            problems.push(unsupported(&idle.join(", "), "leave that out"));
        }
        problems
    }

    fn unwanted(
        &self,
        namespace: &str,
        claims: &BTreeMap<&str, Claim<'_>>,
        with_shims: bool,
    ) -> Vec<Generated> {
        let ask_of = |secret: &str| claims.get(secret).map(|claim| &claim.ask);
        let mut all: Vec<Generated> = Vec::new();
        for id in lock(&self.index).declared(Some(namespace)) {
            let name: String = Kind::CERTIFICATE.with_id(&id).name;
            if let Some(secret) = Origin::Route.stem(&name)
                && !matches!(ask_of(secret), Some(Ask::Authority(_)))
            {
                all.push(Generated::certificate(Origin::Route, namespace, secret));
            }
        }
        let shims: Vec<Arc<str>> = lock(&self.front).shims.iter().cloned().collect();
        for object in shims
            .iter()
            .map(|id| Kind::CERT_MANAGER_CERTIFICATE.with_id(id))
        {
            if with_shims
                && object.namespace == namespace
                && !matches!(ask_of(&object.name), Some(Ask::Issuer(_)))
            {
                all.push(shim_at(object));
            }
        }
        all
    }

    /// Each is told once, for as long as it stands.
    fn warn_of(&self, namespace: &str, warnings: Vec<(&Route, Problem)>) {
        let key = |(route, problem): &(&Route, Problem)| format!("{} {problem}", route.uid);
        let mut front = lock(&self.front);
        let told: Vec<String> = front.warned.remove(namespace).unwrap_or_default();
        for warning @ (route, problem) in &warnings {
            if told.contains(&key(warning)) {
                continue;
            }
            tracing::warn!(event = "warning", fix = %problem.fix, "{}: {}", route.object, problem.cause);
            self.announce(Notice {
                to: Events::on(route.object.clone()),
                uid: Some(route.uid.clone()),
                is_warning: true,
                reason: "CertificateFailed".into(),
                message: problem.to_string(),
            });
        }
        if !warnings.is_empty() {
            front
                .warned
                .insert(namespace.into(), warnings.iter().map(key).collect());
        }
    }
}

fn add_claim<'a>(
    route: &'a Route,
    Termination { secret, hosts, .. }: &'a Termination,
    ask: Ask,
    claims: &mut BTreeMap<&'a str, Claim<'a>>,
) -> Result<(), Problem> {
    if secret.namespace != route.object.namespace {
        let cause: String = format!("{secret} is in another namespace, so it is not kept");
        return Err(Problem::new(
            cause,
            "keep it with a RotatingCertificate there",
        ));
    }
    parse_name(&secret.name)?;
    if hosts.is_empty() {
        let cause: String = format!("it names no host for {secret}");
        return Err(Problem::new(
            cause,
            "give `hosts`, or the listener a `hostname`",
        ));
    }
    if let Some(first) = claims.get(&*secret.name).filter(|first| first.ask != ask) {
        let cause: String = format!(
            "{} has {secret} from another issuer",
            first.routes[0].object
        );
        return Err(Problem::new(cause, "name the same one, or another Secret"));
    }
    let claim: &mut Claim<'a> = claims.entry(&secret.name).or_insert_with(|| Claim {
        ask,
        routes: Vec::new(),
        hosts: Vec::new(),
    });
    if !claim.routes.contains(&route) {
        claim.routes.push(route);
    }
    for host in hosts {
        if !claim.hosts.contains(host) {
            claim.hosts.push(host.clone());
        }
    }
    Ok(())
}

impl Claim<'_> {
    fn owners(&self) -> Vec<(Object, String)> {
        let owner = |route: &&Route| (route.object.clone(), route.uid.clone());
        self.routes.iter().map(owner).collect()
    }

    async fn keep_certificate(
        &self,
        cluster: &Cluster,
        secret: &str,
        authority: &str,
    ) -> Result<(), Problem> {
        let first: &Route = self.routes[0];
        let spec = proof_settings(&first.annotations).map(|mut spec| {
            let source: Value = json!({"authority": {"name": authority}});
            merge(
                &mut spec,
                json!({"secretName": secret, "names": self.hosts, "source": source}),
            );
            spec
        });
        let generated = Generated {
            owners: self.owners(),
            ..Generated::certificate(Origin::Route, &first.object.namespace, secret)
        };
        generated
            .keep_or_refuse(cluster, spec, secret)
            .await?
            .map(drop)
    }

    /// A Certificate, as cert-manager makes one. So one that it has left is taken over.
    async fn keep_shim(&self, cluster: &Cluster, secret: &str) -> Result<(), Problem> {
        let first: &Route = self.routes[0];
        let passed_on = |key: &&str| (key.to_string(), first.annotations.get(*key).cloned());
        let object = Object::new(
            &Kind::CERT_MANAGER_CERTIFICATE,
            &first.object.namespace,
            secret,
        );
        let generated = Generated {
            owners: self.owners(),
            annotations: PROOF_ANNOTATIONS.iter().map(passed_on).collect(),
            ..shim_at(object)
        };
        let spec: Value = shim::certificate(first, secret, &self.hosts)?;
        generated.keep(cluster, &spec).await.map(drop)
    }
}

fn shim_at(object: Object) -> Generated {
    Generated {
        object,
        label: Origin::Route.label(),
        owners: Vec::new(),
        annotations: Vec::new(),
    }
}
