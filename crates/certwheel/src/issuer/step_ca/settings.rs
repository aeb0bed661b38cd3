//! The keys of source `stepCa`.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::SourceId;
use certwheel_core::pki::Fingerprint;
use certwheel_core::text::quote;
use hyper::Uri;

use super::StepCa;
use crate::engine::Source;
use crate::issuer::staged::{BRIDGE, SETTLE};
use crate::net::http::authority;
use crate::settings::{
    Environment, Fields, Input, Key, Kind, Needs, Schema, Setting, Shape, SourceSettings,
};

pub const KIND: Kind<dyn SourceSettings> = Kind::new("stepCa", read).with_schema(Schema {
    about: "Smallstep's CA.",
    keys: KEYS,
});
const KEYS: &[Key] = &[
    Key::required(
        "url",
        Shape::Url,
        "Its address, such as https://ca.step.svc.cluster.local.",
    ),
    Key::required(
        "fingerprint",
        Shape::Text,
        "SHA-256 of its root, in hexadecimal.",
    ),
    Key::required("provisioner", Shape::Text, "The name of a JWK provisioner."),
    Key::required(
        "password",
        Shape::Credential,
        "A Secret in the controller's namespace with that provisioner's password.",
    ),
    Key::config_only("tokenFile"),
    SETTLE,
    BRIDGE,
];

pub struct Settings {
    pub url: Uri,
    pub fingerprint: Fingerprint,
    pub login: Login,
}

pub enum Login {
    /// A JWK provisioner, with the password of its key.
    Provisioner(String, Input),
    /// A one-time token for the first certificate, which then vouches for the next.
    Token(Input),
}

impl Login {
    pub fn secret(&self) -> &Input {
        let (Self::Provisioner(_, secret) | Self::Token(secret)) = self;
        secret
    }
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        KIND.name
    }

    fn needs(&self) -> Needs {
        Needs::server(authority(&self.url)).and(self.login.secret().needs())
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem> {
        let vouched = environment.authority.map(|it| it.known_roots.clone());
        Ok(Source::issuer(StepCa::new(
            self,
            vouched.unwrap_or_default(),
        )))
    }

    fn ca(&self) -> Option<SourceId> {
        Some(SourceId::Given(Fingerprint::of(
            authority(&self.url).as_bytes(),
        )))
    }

    fn may_reuse_key(&self) -> bool {
        true
    }
}

fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    let fields: Fields<'_> = setting.declared(KEYS);
    let url = fields.require("url", "https://ca.example.test");
    let url: Option<Uri> = url.and_then(|url| url.with(parse_url));
    let root = fields.require("fingerprint", "SHA-256 of the root");
    let fingerprint: Option<Fingerprint> = root.and_then(|root| root.with(parse_fingerprint));
    let login: Login = login(&fields)?;
    Some(Arc::new(Settings {
        url: url?,
        fingerprint: fingerprint?,
        login,
    }))
}

fn login(fields: &Fields<'_>) -> Option<Login> {
    if let Some(token) = fields.get("tokenFile") {
        fields.forbid(
            &["provisioner", "passwordFile", "passwordSecret"],
            "`tokenFile` is given too",
        );
        return Some(Login::Token(Input::File(token.path()?)));
    }
    let name: &str = fields
        .require("provisioner", "admin` (or `tokenFile")?
        .text()?;
    Some(Login::Provisioner(
        name.into(),
        Input::credential(fields, "password")?,
    ))
}

fn parse_url(text: &str) -> Result<Uri, Problem> {
    let refusal = || Problem::new("it is not an https URL", "write https://HOST:PORT");
    crate::net::http::parse_url(text)
        .ok()
        .filter(|url| url.scheme_str() == Some("https"))
        .ok_or_else(refusal)
}

fn parse_fingerprint(text: &str) -> Result<Fingerprint, Problem> {
    let refusal = |_| {
        Problem::new(
            format!("{} is no SHA-256 fingerprint", quote(text)),
            "give what `step certificate fingerprint root_ca.crt` prints",
        )
    };
    Fingerprint::try_from(text.trim().replace([':', '-'], "")).map_err(refusal)
}
