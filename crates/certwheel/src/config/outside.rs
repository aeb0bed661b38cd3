//! The keys of etcd, of the outside issuers, and of a kubeconfig.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::text::quote;
use certwheel_core::time::{MINUTE, SECOND};

use super::description::SourceKind;
use super::objects::{self, named};
use super::reader::{Fields, Setting};
use crate::cluster::kubeconfig::{Credential, Location};
use crate::cluster::{Cached, Kind, parse_name};
use crate::issuer::step_ca::{Login, Password};
use crate::issuer::{cert_manager, csr, step_ca};
use crate::net::http::parse_url;
use crate::supplier::etcd;

const MAX_ENDPOINTS: usize = 16;
const FOR_KUBECONFIG: [&str; 3] = ["profile", "bootstrap", "fallback"];

pub fn etcd(fields: &Fields<'_>) -> Option<SourceKind> {
    let listed = fields.require("endpoints", "[http://etcd:2379]")?;
    if !(1..=MAX_ENDPOINTS).contains(&listed.items().len()) {
        return listed.refuse("it lists no endpoint, or more than 16", "give 1 to 16");
    }
    let endpoints: Vec<_> = listed
        .items()
        .into_iter()
        .map(|url| url.with(parse_url))
        .collect();
    let is_v2 = fields
        .get("api")
        .and_then(|api| api.one_of(&[("v2", true), ("v3", false)]))
        .unwrap_or_default();
    let keys = [
        fields.require("cert", "/tls/cert"),
        fields.require("key", "/tls/key"),
        fields.get("ca"),
    ];
    let keys = keys.map(|key| key?.with(parse_etcd_key));
    let tls = fields
        .get("tls")
        .map(|tls| tls.fields(&["ca", "cert", "key"]));
    let identity = tls
        .as_ref()
        .filter(|tls| tls.get("cert").or(tls.get("key")).is_some());
    let identity = identity.and_then(|tls| {
        tls.require("cert", "client.crt")?
            .path()
            .zip(tls.require("key", "client.key")?.path())
    });
    let login = fields
        .get("username")
        .or(fields.get("passwordFile"))
        .and_then(|_| {
            Some((
                fields.require("username", "reader")?.text()?.into(),
                fields.require("passwordFile", "password")?.path()?,
            ))
        });
    let [cert, key, ca] = keys;
    Some(SourceKind::Etcd(etcd::Settings {
        endpoints: endpoints.into_iter().collect::<Option<_>>()?,
        keys: [cert?, key?].into_iter().chain(ca).collect(),
        ca: tls.and_then(|tls| tls.get("ca")?.path()),
        is_v2,
        identity,
        login,
    }))
}

/// `kubeconfig` is the store of that kind, if the certificate has one.
pub fn csr(fields: &Fields<'_>, kubeconfig: Option<Setting<'_>>) -> Option<SourceKind> {
    let approve = fields
        .get("approve")
        .and_then(Setting::boolean)
        .unwrap_or_default();
    let timeout = fields
        .get("timeout")
        .and_then(|timeout| timeout.duration(SECOND))
        .unwrap_or(MINUTE * 15);
    let (signer, credential) = match kubeconfig {
        None => {
            fields.forbid(
                &FOR_KUBECONFIG,
                "it is a setting for the store `kubeconfig`",
            );
            (
                fields
                    .require("signerName", "example.test/signer")?
                    .with(parse_signer)?,
                None,
            )
        }
        Some(store) => {
            fields.forbid(
                &["ca"],
                "a kubeconfig holds no roots for its own certificate",
            );
            let signer = fields
                .get("signerName")
                .map_or(Some(csr::API_SERVER_CLIENT.into()), |signer| {
                    signer.with(parse_signer)
                });
            (signer?, Some(Arc::new(credential(fields, store)?)))
        }
    };
    Some(SourceKind::Csr(csr::Settings {
        signer,
        approve,
        timeout,
        ca: fields.get("ca").and_then(Setting::path),
        credential,
    }))
}

pub fn cert_manager(fields: &Fields<'_>) -> Option<SourceKind> {
    let namespace = objects::namespace(fields);
    let issuer = fields
        .require("issuerRef", "{name: my-issuer}")?
        .fields(&["name", "kind", "group"]);
    let (name, [kind, group]) = (
        issuer.require("name", "my-issuer")?.with(parse_name),
        ["kind", "group"].map(|key| issuer.get(key)?.text()),
    );
    issuer
        .whole
        .check(cert_manager::Settings::new(
            &namespace?,
            &name?,
            kind,
            group,
        ))
        .map(SourceKind::CertManager)
}

pub fn step_ca(fields: &Fields<'_>) -> Option<SourceKind> {
    let url = fields
        .require("url", "https://ca.example.test")
        .and_then(|url| url.with(step_ca::parse_url));
    let fingerprint = fields
        .require("fingerprint", "SHA-256 of the root")
        .and_then(|root| root.with(step_ca::parse_fingerprint));
    let login = match (fields.get("tokenFile"), fields.get("passwordSecret")) {
        (Some(token), _) => {
            fields.forbid(
                &["provisioner", "passwordFile", "passwordSecret"],
                "`tokenFile` is given too",
            );
            Login::Token(token.path()?)
        }
        (None, secret) => {
            let name = fields
                .require("provisioner", "admin` (or `tokenFile")?
                .text()?
                .into();
            let password = match secret {
                None => Password::File(fields.require("passwordFile", "password")?.path()?),
                Some(secret) => {
                    fields.forbid(&["passwordFile"], "`passwordSecret` is given too");
                    let (object, key) = objects::secret_key(secret)?;
                    Password::Secret(Arc::new(Cached::new(secret.cluster().clone(), object)), key)
                }
            };
            Login::Provisioner(name, password)
        }
    };
    Some(SourceKind::StepCa(step_ca::Settings {
        url: url?,
        fingerprint: fingerprint?,
        login,
    }))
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

fn parse_etcd_key(text: &str) -> Result<String, Problem> {
    let refusal = || {
        Problem::new(
            "it is no key of etcd",
            "give its path, of up to 1,024 bytes, and not its value",
        )
    };
    ((1..=1024).contains(&text.len()) && !text.contains("-----"))
        .then(|| text.into())
        .ok_or_else(refusal)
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
