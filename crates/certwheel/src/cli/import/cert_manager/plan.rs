//! Which Authorities and RotatingCertificates stand for a set of cert-manager's objects.

use std::collections::{BTreeMap, BTreeSet};

use certwheel_core::Problem;
use certwheel_core::time::{SignedDuration, parse_duration};
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::Manifest;
use super::{Source, acme, vault};
use crate::cert_manager::certificate::{Certificate, Signer, Translation, written};
use crate::cert_manager::issuer::{PrivateCa, authority_name};
use crate::cert_manager::{
    INJECT_API_SERVER, INJECT_FROM, INJECT_FROM_SECRET, PROOF_ANNOTATIONS, shim,
};
use crate::cluster::route::{Route, RouteObject};
use crate::cluster::{Kind, Object, parse_name};
use crate::controller::api::authority::DEFAULT_MAX_LIFETIME;
use crate::inject::DEFAULT_AUTHORITY;

#[derive(Default)]
pub struct Plan {
    /// The Authorities come first.
    pub objects: Vec<Value>,
    pub notes: Vec<(Object, String)>,
    pub left_out: Vec<(Object, Problem)>,
    /// `None` for one that is left out.
    issuers: BTreeMap<Object, Option<Issuer>>,
    /// Their specs, by name.
    authorities: BTreeMap<String, Value>,
}

#[derive(Clone)]
enum Issuer {
    Private(PrivateCa),
    /// By the name of its Authority.
    Shared {
        authority: String,
        is_acme: bool,
    },
}

impl Plan {
    pub fn of(manifests: &[Manifest]) -> Self {
        let mut plan = Self::default();
        let is_issuer =
            |it: &&Manifest| [&Kind::ISSUER, &Kind::CLUSTER_ISSUER].contains(&it.object.kind);
        for manifest in manifests.iter().filter(is_issuer) {
            let issuer: Result<Issuer, Problem> = plan.add_issuer(manifest);
            let issuer: Option<Issuer> = plan.unless_left_out(manifest, issuer);
            plan.issuers.insert(manifest.object.clone(), issuer);
        }
        // These are taken over by an annotation, so the Certificates made for them are not.
        let mut of_routes: BTreeSet<Object> = BTreeSet::new();
        for manifest in manifests {
            let secrets: Result<Vec<Object>, Problem> = plan.add_route(manifest);
            of_routes.extend(
                plan.unless_left_out(manifest, secrets)
                    .into_iter()
                    .flatten(),
            );
        }
        for manifest in manifests {
            let secret: &str = manifest.json["spec"]["secretName"]
                .as_str()
                .unwrap_or_default();
            let secret = Object::new(&Kind::SECRET, &manifest.object.namespace, secret);
            if *manifest.object.kind == Kind::CERT_MANAGER_CERTIFICATE
                && !of_routes.contains(&secret)
            {
                let outcome: Result<(), Problem> = plan.add_certificate(manifest);
                plan.unless_left_out(manifest, outcome);
            }
            plan.note_injection(manifest);
        }
        let authorities = std::mem::take(&mut plan.authorities).into_iter();
        let authority =
            |(name, spec): (String, Value)| object(&Kind::AUTHORITY, json!({"name": name}), spec);
        plan.objects.splice(..0, authorities.map(authority));
        plan
    }

    fn unless_left_out<T>(
        &mut self,
        manifest: &Manifest,
        outcome: Result<T, Problem>,
    ) -> Option<T> {
        let leave_out = |problem: Problem| self.left_out.push((manifest.object.clone(), problem));
        outcome.map_err(leave_out).ok()
    }

    fn note(&mut self, subject: &Object, note: impl Into<String>) {
        self.notes.push((subject.clone(), note.into()));
    }

    fn add_issuer(&mut self, Manifest { object, json, .. }: &Manifest) -> Result<Issuer, Problem> {
        parse_name(&object.name)?;
        let spec: &Value = &json["spec"];
        let is_acme: bool = spec["acme"].is_object();
        let source: Source = if is_acme {
            acme::source(spec, &object.namespace)?
        } else if spec["vault"].is_object() {
            vault::source(spec)?
        } else {
            match PrivateCa::read(spec)? {
                PrivateCa::InSecret(name) if object.namespace.is_empty() => Source {
                    spec: json!({"ca": {"secretName": name}}),
                    secrets: vec![name],
                    notes: vec!["if a Certificate renews that Secret, move its RotatingCertificate there too".into()],
                },
                ca => return Ok(Issuer::Private(ca)),
            }
        };
        let mut spec: Value = json!({"source": source.spec});
        let mut authority: String = object.name.clone();
        if !object.namespace.is_empty() {
            authority = authority_name(object, &object.namespace);
            spec["namespaceSelector"] =
                json!({"matchLabels": {"kubernetes.io/metadata.name": object.namespace}});
        }
        if authority == DEFAULT_AUTHORITY {
            self.note(object, "it takes the place of the chart's Authority, so set defaultAuthority.create to false");
        }
        for secret in source.secrets {
            self.note(
                object,
                format!("copy its Secret {secret} to the controller's namespace"),
            );
        }
        for note in source.notes {
            self.note(object, note);
        }
        self.authorities.insert(authority.clone(), spec);
        Ok(Issuer::Shared { authority, is_acme })
    }

    /// Makes the Authority that it needs, and has that allow it.
    fn translate(&mut self, subject: &Object, spec: &Value) -> Result<Value, Problem> {
        let namespace: &str = &subject.namespace;
        let certificate: Certificate = Certificate::read_whole(spec)?;
        let named: Object = certificate.issuer_ref.object(namespace)?;
        let issuer: Issuer = match self.issuers.get(&named) {
            Some(Some(issuer)) => issuer.clone(),
            Some(None) => return Err(Problem::new(format!("so is {named}"), "see to that first")),
            None => {
                return Err(Problem::new(
                    format!("{named} is not in the input"),
                    "add its manifest; certManager.mode=replace needs none for an Authority of that name",
                ));
            }
        };
        let private: String = authority_name(&named, namespace);
        let signer: Signer = match &issuer {
            Issuer::Private(PrivateCa::SelfSigned) if certificate.is_ca => Signer::Itself,
            Issuer::Private(_) => Signer::Private(private.clone()),
            Issuer::Shared { authority, is_acme } => Signer::Shared {
                authority: authority.clone(),
                longest: (!is_acme).then_some(SignedDuration::MAX),
            },
        };
        let Translation { spec, differences } = certificate.translate(&signer)?;
        for difference in differences {
            self.note(subject, difference);
        }
        match (&signer, &issuer) {
            (Signer::Private(_), Issuer::Private(ca)) => {
                self.authorities.insert(private, ca.authority(namespace));
            }
            (Signer::Shared { authority, .. }, _) => {
                allow(
                    self.authorities.entry(authority.clone()).or_default(),
                    namespace,
                    &spec,
                );
            }
            _ => {}
        }
        Ok(spec)
    }

    fn add_certificate(&mut self, manifest: &Manifest) -> Result<(), Problem> {
        let Object {
            namespace, name, ..
        } = &manifest.object;
        parse_name(name)?;
        let spec: Value = self.translate(&manifest.object, &manifest.json["spec"])?;
        for key in PROOF_ANNOTATIONS {
            if manifest.metadata.annotations.contains_key(key) {
                self.note(
                    &manifest.object,
                    format!(
                        "if you apply the RotatingCertificate printed here, set its field for the annotation {key}"
                    ),
                );
            }
        }
        let metadata: Value = json!({"name": name, "namespace": namespace});
        self.objects
            .push(object(&Kind::CERTIFICATE, metadata, spec));
        Ok(())
    }

    /// Returns the Secrets that its annotations ask for.
    fn add_route(
        &mut self,
        Manifest { object, json, .. }: &Manifest,
    ) -> Result<Vec<Object>, Problem> {
        let is_route: bool = [&Kind::INGRESS, &Kind::GATEWAY].contains(&object.kind);
        let found: Option<RouteObject> = is_route
            .then(|| RouteObject::deserialize(json).ok())
            .flatten();
        let route: Option<Route> = found.and_then(|found| found.route(object.kind));
        let Some(route) = route.filter(|route| shim::issuer_ref(route).is_some()) else {
            return Ok(Vec::new());
        };
        let mut authority: Value = Value::Null;
        for termination in route.terminations.iter().filter(|it| !it.hosts.is_empty()) {
            let spec: Value =
                shim::certificate(&route, &termination.secret.name, &termination.hosts)?;
            authority = self.translate(object, &spec)?["source"]["authority"]["name"].take();
        }
        let authority: &str = authority.as_str().unwrap_or_default();
        self.note(object, format!("set the chart's ingress.enabled, and replace its annotations for cert-manager with certwheel.dev/authority: {authority}. Those that shape the certificate do not carry over"));
        Ok(route.terminations.into_iter().map(|it| it.secret).collect())
    }

    fn note_injection(
        &mut self,
        Manifest {
            object, metadata, ..
        }: &Manifest,
    ) {
        let has = |key: &&str| metadata.annotations.contains_key(*key);
        match [INJECT_FROM_SECRET, INJECT_FROM, INJECT_API_SERVER]
            .into_iter()
            .find(has)
        {
            Some(INJECT_FROM) => self.note(
                object,
                format!("rename its annotation {INJECT_FROM} to certwheel.dev/inject-ca-from"),
            ),
            Some(key) => self.note(
                object,
                format!("{key} works only with certManager.mode: replace"),
            ),
            None => {}
        }
    }
}

/// Gives a namespace the names and the lifetime of one certificate.
fn allow(authority: &mut Value, namespace: &str, certificate: &Value) {
    let allowed: &mut Value = &mut authority["allowedNamesByNamespace"][namespace];
    let mut names: Vec<Value> = allowed.as_array().cloned().unwrap_or_default();
    let asked = certificate["names"].as_array().into_iter().flatten();
    for name in asked.chain(certificate.get("commonName")) {
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
    *allowed = names.into();
    let read = |text: &Value| parse_duration(text.as_str()?).ok();
    let longest: SignedDuration = authority
        .get("maxLifetime")
        .and_then(read)
        .unwrap_or(DEFAULT_MAX_LIFETIME);
    if let Some(lifetime) = read(&certificate["lifetime"]).filter(|it| *it > longest) {
        authority["maxLifetime"] = written(lifetime).into();
    }
}

fn object(kind: &Kind, metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, "spec": spec})
}
