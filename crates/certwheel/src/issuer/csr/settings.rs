//! The keys of source `csr`, and of the kubeconfig that it may renew.

use std::path::PathBuf;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::text::quote;
use certwheel_core::time::{MINUTE, SECOND, SignedDuration};

use super::SigningRequest;
use crate::cluster::kubeconfig::{Credential, Location};
use crate::cluster::{Kind, Object, parse_name};
use crate::engine::Source;
use crate::settings::common::named;
use crate::settings::{self, Environment, Fields, Needs, Setting, SourceSettings};

pub const KIND: settings::Kind<dyn SourceSettings> = settings::Kind::new("csr", read);
const API_SERVER_CLIENT: &str = "kubernetes.io/kube-apiserver-client";
const FOR_KUBECONFIG: [&str; 3] = ["profile", "bootstrap", "fallback"];

pub struct Settings {
    pub signer: String,
    pub approve: bool,
    pub timeout: SignedDuration,
    /// The signer's roots, which no answer holds.
    pub ca: Option<PathBuf>,
    /// With one, the request goes to its cluster and under its identity.
    pub credential: Option<Arc<Credential>>,
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        KIND.name
    }

    fn needs(&self) -> Needs {
        let mut needs: Needs = Needs::server(&self.signer);
        needs.reads.extend(self.ca.clone());
        if let Some(credential) = &self.credential {
            // The request goes to the kubeconfig's cluster, under its identity.
            let others = credential.fallback.iter().chain(&credential.bootstrap);
            for location in others.chain([&credential.location]) {
                if let Location::File(path) = location {
                    needs.reads.push(path.clone());
                }
            }
            return needs;
        }
        needs.rights = Kind::CSR.everywhere().rights(&["create", "get", "delete"]);
        if self.approve {
            let signer = Object::new(&Kind::SIGNER, "", &self.signer);
            needs
                .rights
                .extend(Kind::CSR_APPROVAL.everywhere().rights(&["update"]));
            needs.rights.extend(signer.rights(&["approve"]));
        }
        needs
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source::issuer(SigningRequest::new(
            self,
            environment.cluster.clone(),
        )))
    }

    fn credential(&self) -> Option<&Arc<Credential>> {
        self.credential.as_ref()
    }

    fn shortest_lifetime(&self) -> Option<(SignedDuration, &'static str)> {
        Some((MINUTE * 10, "Kubernetes takes no request for less than 10m"))
    }
}

fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    let own: [&str; 4] = ["signerName", "approve", "timeout", "ca"];
    let fields: Fields<'_> = setting.source_fields(&[&own[..], &FOR_KUBECONFIG].concat());
    let approve: Option<bool> = fields.get("approve").and_then(Setting::boolean);
    let timeout: Option<SignedDuration> = fields.get("timeout").and_then(|it| it.duration(SECOND));
    let (signer, credential): (String, Option<Arc<Credential>>) = match kubeconfig(setting) {
        None => {
            fields.forbid(
                &FOR_KUBECONFIG,
                "it is a setting for the store `kubeconfig`",
            );
            let signer: Setting<'_> = fields.require("signerName", "example.test/signer")?;
            (signer.with(parse_signer)?, None)
        }
        Some(store) => {
            fields.forbid(
                &["ca"],
                "a kubeconfig holds no roots for its own certificate",
            );
            let signer: String = match fields.get("signerName") {
                Some(signer) => signer.with(parse_signer)?,
                None => API_SERVER_CLIENT.into(),
            };
            (signer, Some(Arc::new(credential(&fields, store)?)))
        }
    };
    Some(Arc::new(Settings {
        signer,
        approve: approve.unwrap_or_default(),
        timeout: timeout.unwrap_or(MINUTE * 15),
        ca: fields.get("ca").and_then(Setting::path),
        credential,
    }))
}

/// The certificate's store `kubeconfig`, if that is its only one.
fn kubeconfig(source: Setting<'_>) -> Option<Setting<'_>> {
    let [only] = source.certificate().peek("store")?.items()[..] else {
        return None;
    };
    only.sole_entry().filter(|kind| kind.key() == "kubeconfig")
}

fn credential(source: &Fields<'_>, store: Setting<'_>) -> Option<Credential> {
    let fields = store.fields(&["path", "secret", "context"]);
    let [fallback, bootstrap] = ["fallback", "bootstrap"]
        .map(|key| location(&source.get(key)?.fields(&["path", "secret"])));
    Some(Credential {
        is_gardeners: source
            .get("profile")
            .and_then(|profile| profile.one_of(&[("gardener", true)]))
            .unwrap_or_default(),
        context: fields
            .get("context")
            .and_then(Setting::text)
            .map(Into::into),
        location: location(&fields)?,
        bootstrapped_as: None.into(),
        fallback,
        bootstrap,
    })
}

fn location(fields: &Fields<'_>) -> Option<Location> {
    let Some(secret) = fields.get("secret") else {
        return fields
            .require("path", "kubeconfig` (or `secret")?
            .path()
            .map(Location::File);
    };
    fields.forbid(&["path"], "`secret` is given too");
    named(&secret.fields(&["namespace", "name"]), &Kind::SECRET).map(Location::Secret)
}

fn parse_signer(text: &str) -> Result<String, Problem> {
    let is_whole = text.split_once('/').is_some_and(|(domain, path)| {
        domain.contains('.') && parse_name(domain).and(parse_name(path)).is_ok()
    });
    is_whole.then(|| text.into()).ok_or_else(|| {
        Problem::new(
            format!("{} is no signer's name", quote(text)),
            "write DOMAIN/NAME",
        )
    })
}
