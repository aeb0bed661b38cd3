//! The keys of source `etcd`.

use std::path::PathBuf;
use std::sync::Arc;

use certwheel_core::Problem;
use hyper::Uri;

use super::Etcd;
use crate::engine::Source;
use crate::net::http::{authority, parse_url};
use crate::settings::{Environment, Fields, Kind, Needs, Role, Setting, SourceSettings};

pub const KIND: Kind<dyn SourceSettings> = Kind::new("etcd", read);
const MAX_ENDPOINTS: usize = 16;

#[derive(Clone, Debug)]
pub struct Settings {
    pub endpoints: Vec<Uri>,
    pub is_v2: bool,
    /// Of the chain, the key and, if there is one, the CA bundle.
    pub keys: Vec<String>,
    pub ca: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// A user, and the file with the password.
    pub login: Option<(String, PathBuf)>,
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        KIND.name
    }

    fn needs(&self) -> Needs {
        let mut needs: Needs = Needs::server(self.endpoints.first().map_or("", authority));
        needs.reads.extend(self.ca.clone());
        if let Some((cert, key)) = self.identity.clone() {
            needs.reads.extend([cert, key]);
        }
        if let Some((_, password)) = self.login.clone() {
            needs.reads.push(password);
        }
        needs
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source::supplier(Etcd::new(Self::clone(&self))))
    }

    fn role(&self) -> Role {
        Role::IsFollowed
    }
}

fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    let fields: Fields<'_> = setting.source_fields(&[
        "endpoints",
        "api",
        "cert",
        "key",
        "ca",
        "tls",
        "username",
        "passwordFile",
    ]);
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
    Some(Arc::new(Settings {
        endpoints: endpoints.into_iter().collect::<Option<_>>()?,
        keys: [cert?, key?].into_iter().chain(ca).collect(),
        ca: tls.and_then(|tls| tls.get("ca")?.path()),
        is_v2,
        identity,
        login,
    }))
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
