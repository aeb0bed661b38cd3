//! The keys of source `acme`, for a config and for an Authority.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::SourceId;
use certwheel_core::pki::{Cert, Fingerprint, Name, Request};
use certwheel_core::text::quote;
use certwheel_core::time::{MINUTE, SECOND, SignedDuration};
use hyper::Uri;

use super::Acme;
use super::dns::{self, Resolver};
use super::server::Server;
use super::solver::{self, Solver};
use crate::engine::{Issuer, Source};
use crate::issuer::staged::{BRIDGE, SETTLE};
use crate::net::http::{authority, parse_url};
use crate::settings::{
    Environment, Fields, Input, Key, Kind, Needs, Rehearsal, Schema, Setting, Shape, SourceSettings,
};

pub const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
const LETS_ENCRYPT_STAGING: &str = "https://acme-staging-v02.api.letsencrypt.org/directory";
/// Let's Encrypt's limit, which also keeps one order from filling an account's journal.
const MAX_NAMES: usize = 100;

pub const KIND: Kind<dyn SourceSettings> = Kind::new("acme", read).with_schema(Schema {
    about: "A CA that speaks ACME, such as Let's Encrypt. It serves RotatingCertificates, and no pods.",
    keys: KEYS,
});
const KEYS: &[Key] = &[
    Key::required(
        "directory",
        Shape::Text,
        "letsencrypt, letsencrypt-staging, or the URL of a directory.",
    ),
    Key::required(
        "agreeToTerms",
        Shape::Flag,
        "It must be true: you agree to the CA's terms of service.",
    ),
    Key::required(
        "solver",
        Shape::OneOf(solver::KEYS),
        "How control of a name is proved.",
    ),
    Key::optional(
        "ca",
        Shape::Roots,
        "The roots for the directory's address, in PEM. The default is the system's.",
    ),
    Key::optional(
        "roots",
        Shape::Roots,
        "The roots of a private CA's certificates, in PEM, for ca.crt.",
    ),
    Key::optional("email", Shape::Text, "A contact for a new account."),
    Key::optional(
        "eab",
        Shape::Map(BINDING),
        "An external account binding, where the CA needs one.",
    ),
    Key::optional(
        "accountKey",
        Shape::Credential,
        "A Secret in the controller's namespace with the key of an account. The default is a new one.",
    ),
    Key::optional(
        "profile",
        Shape::Text,
        "One of the CA's profiles, such as shortlived.",
    ),
    Key::optional(
        "preferredChain",
        Shape::Text,
        "The common name of the root that the chain should lead to.",
    ),
    Key::optional(
        "selfCheck",
        Shape::Flag,
        "Whether the controller looks at a challenge before the CA does. The default is true.",
    ),
    Key::optional(
        "checkTimeout",
        Shape::Text,
        "How long that check may fail. The default is 3m.",
    ),
    Key::optional(
        "wait",
        Shape::Text,
        "A pause before the CA is told to look. The default is 0s, with Cloudflare 10s, and with no check 1m.",
    ),
    Key::optional(
        "resolver",
        Shape::Text,
        "IP or IP:PORT of a resolver that sees what the CA sees. The default is the system's.",
    ),
    Key::config_only("staging"),
    SETTLE,
    BRIDGE,
];
const BINDING: &[Key] = &[
    Key::required("keyId", Shape::Text, "The id that the CA gave you."),
    Key::required(
        "key",
        Shape::Credential,
        "A Secret in the controller's namespace with its HMAC key, in base64url.",
    ),
];

#[derive(Clone)]
pub struct Settings {
    pub server: Server,
    pub solver: Solver,
    pub roots: Option<Input>,
    pub email: Option<String>,
    pub binding: Option<Binding>,
    pub account_key: Option<Input>,
    pub profile: Option<String>,
    pub preferred_chain: Option<String>,
    pub checks_itself: bool,
    pub check_timeout: SignedDuration,
    pub wait: SignedDuration,
    pub resolver: Resolver,
    pub is_on_authority: bool,
    staging: Option<Uri>,
    /// Of all the keys.
    digest: Fingerprint,
}

#[derive(Clone)]
pub struct Binding {
    pub key_id: String,
    pub key: Input,
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        KIND.name
    }

    fn needs(&self) -> Needs {
        let own: Needs = self.inputs().map(|input| input.needs()).sum();
        let server: Needs = Needs::server(authority(&self.server.directory));
        server.and(own).and(self.solver.needs())
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source::issuer(Acme::new(
            self,
            Some(environment.state_store),
        )))
    }

    fn ca(&self) -> Option<SourceId> {
        let roots: String = self.roots.as_ref().map(Input::name).unwrap_or_default();
        let parts: [&str; 3] = [KIND.name, &self.server.directory.to_string(), &roots];
        Some(SourceId::Given(Fingerprint::of_parts(parts)))
    }

    fn tells_roots(&self) -> bool {
        self.roots.is_some()
    }

    fn signs_only_names(&self) -> bool {
        true
    }

    fn check_names(&self, names: &[Name]) -> Result<(), Problem> {
        if names.len() > MAX_NAMES {
            return Err(Problem::new(
                format!("an ACME order takes at most {MAX_NAMES} names"),
                "split it into several certificates",
            ));
        }
        names
            .iter()
            .try_for_each(|name| self.solver.check_name(name))
    }

    fn rehearsal(&self) -> Option<Rehearsal> {
        let directory: String = self.server.directory.to_string();
        let staging: Result<Uri, Problem> = match &self.staging {
            Some(staging) => Ok(staging.clone()),
            None if [LETS_ENCRYPT, LETS_ENCRYPT_STAGING].contains(&&*directory) => {
                parse_url(LETS_ENCRYPT_STAGING)
            }
            None => Err(Problem::new(
                "the staging directory of its CA is not known",
                "give its URL as `staging`. For a private CA with no limits that may be its `directory`",
            )),
        };
        Some(staging.map(|directory| -> Arc<dyn Issuer> {
            let mut settings: Self = self.clone();
            settings.server.directory = directory;
            settings.roots = None;
            settings.solver = self.solver.as_for_renewals();
            // A staging CA's chains have other names.
            settings.preferred_chain = None;
            Arc::new(Acme::new(Arc::new(settings), None))
        }))
    }
}

impl Settings {
    /// Differs when a stored leaf is no longer what would be ordered. Records hold it.
    pub fn id(&self) -> Fingerprint {
        Fingerprint::of_parts([
            &self.server.directory.to_string(),
            self.profile.as_deref().unwrap_or_default(),
            self.preferred_chain.as_deref().unwrap_or_default(),
        ])
    }

    /// Names the account's journal, so it must never change.
    pub fn account_id(&self) -> String {
        let key_id: Option<&str> = self.binding.as_ref().map(|it| &*it.key_id);
        let given: String = match &self.account_key {
            Some(key) => format!("given {}", key.name()),
            None => String::new(),
        };
        let directory: String = self.server.directory.to_string();
        Fingerprint::of_parts([&directory, key_id.unwrap_or_default(), &given]).short()
    }

    /// The same for two requests that one order would do for.
    pub fn digest_of(&self, request: &Request) -> String {
        let mut parts: Vec<String> = request.names.iter().map(Name::to_string).collect();
        parts.sort();
        parts.push(self.profile.clone().unwrap_or_default());
        Fingerprint::of_parts(parts).short()
    }

    /// Differs after a change that may cure a failed order.
    pub async fn revision(&self) -> Fingerprint {
        let mut parts: Vec<Fingerprint> = vec![self.digest];
        let inputs: Vec<&Input> = self.credentials().collect();
        for input in inputs {
            parts.extend(input.revision().await);
        }
        Fingerprint::of_parts(parts)
    }

    /// Empty for a public CA.
    pub async fn roots(&self) -> Result<Vec<Cert>, Problem> {
        match &self.roots {
            Some(roots) => roots.root_certificates().await,
            None => Ok(Vec::new()),
        }
    }

    pub fn patience(&self) -> SignedDuration {
        MINUTE * 15 + self.check_timeout + self.wait
    }

    fn credentials(&self) -> impl Iterator<Item = &Input> {
        let binding: Option<&Input> = self.binding.as_ref().map(|it| &it.key);
        let of_solver: Option<&Input> = self
            .solver
            .publisher
            .as_ref()
            .and_then(|it| it.credential());
        [binding, self.account_key.as_ref(), of_solver]
            .into_iter()
            .flatten()
    }

    fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.credentials().chain(&self.server.ca).chain(&self.roots)
    }
}

fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    let fields: Fields<'_> = setting.declared(KEYS);
    let text = |key: &str| {
        fields
            .get(key)
            .and_then(Setting::text)
            .map(|it| it.trim().to_owned())
    };
    let duration = |key: &str| fields.get(key).and_then(|it| it.with(parse_pause));
    let directory = fields
        .require("directory", "letsencrypt")
        .and_then(|it| it.with(parse_directory));
    let has_agreed: Option<()> = agreement(&fields);
    let solver: Option<Solver> = fields
        .require("solver", "{http: {webroot: /var/www}}")
        .and_then(solver::read);
    let checks_itself: bool = fields
        .get("selfCheck")
        .and_then(Setting::boolean)
        .unwrap_or(true);
    let is_slow: bool = solver.as_ref().is_some_and(|it| it.spreads_slowly);
    let usual_wait: SignedDuration = match solver.as_ref().and_then(|it| it.publisher.as_ref()) {
        _ if is_slow && !checks_itself => MINUTE,
        Some(publisher) => publisher.lag(),
        None => SignedDuration::ZERO,
    };
    let has_account_key: bool = fields
        .get("accountKeyFile")
        .or(fields.get("accountKeySecret"))
        .is_some();
    let (ca, roots) = (
        fields.get("ca").and_then(Input::roots),
        fields.get("roots").and_then(Input::roots),
    );
    let settings = Settings {
        roots,
        email: fields.get("email").and_then(|it| it.with(parse_email)),
        binding: fields.get("eab").and_then(binding),
        account_key: has_account_key
            .then(|| Input::credential(&fields, "accountKey"))
            .flatten(),
        profile: text("profile"),
        preferred_chain: text("preferredChain"),
        checks_itself,
        check_timeout: duration("checkTimeout").unwrap_or(if is_slow {
            MINUTE * 3
        } else {
            SECOND * 5
        }),
        wait: duration("wait").unwrap_or(usual_wait),
        resolver: Resolver(
            fields
                .get("resolver")
                .and_then(|it| it.with(parse_resolver)),
        ),
        is_on_authority: setting.is_on_authority(),
        staging: fields
            .get("staging")
            .and_then(|it| it.with(parse_directory)),
        digest: Fingerprint::of(setting.to_json(&[]).to_string().as_bytes()),
        server: Server {
            directory: directory?,
            ca,
        },
        solver: solver?,
    };
    has_agreed?;
    Some(Arc::new(settings))
}

fn agreement(fields: &Fields<'_>) -> Option<()> {
    let given: Setting<'_> = fields.require("agreeToTerms", "true")?;
    if given.boolean()? {
        return Some(());
    }
    given.refuse(
        "a CA gives an account only to those who agree to its terms of service",
        "read them, and then give --agree-to-terms, or `agreeToTerms: true`",
    )
}

fn binding(setting: Setting<'_>) -> Option<Binding> {
    let fields: Fields<'_> = setting.declared(BINDING);
    let key_id: Option<&str> = fields
        .require("keyId", "the CA's id")
        .and_then(Setting::text);
    Some(Binding {
        key: Input::credential(&fields, "key")?,
        key_id: key_id?.trim().into(),
    })
}

fn parse_directory(text: &str) -> Result<Uri, Problem> {
    let url: &str = match text.trim() {
        "letsencrypt" => LETS_ENCRYPT,
        "letsencrypt-staging" => LETS_ENCRYPT_STAGING,
        url => url,
    };
    let has_no_login = |url: &Uri| url.authority().is_some_and(|it| !it.as_str().contains('@'));
    parse_url(url).ok().filter(has_no_login).ok_or_else(|| {
        Problem::new(
            "it is not the URL of an ACME directory",
            "write letsencrypt, letsencrypt-staging, or https://HOST/PATH",
        )
    })
}

fn parse_email(text: &str) -> Result<String, Problem> {
    match text.parse() {
        Ok(Name::Email(address)) => Ok(address),
        _ => Err(Problem::new(
            format!("{} is not an e-mail address", quote(text)),
            "write mailbox@domain",
        )),
    }
}

/// An order is kept for a day.
fn parse_pause(text: &str) -> Result<SignedDuration, Problem> {
    let pause: SignedDuration = certwheel_core::time::parse_duration(text)?;
    if pause > MINUTE * 360 {
        return Err(Problem::new(
            "it is longer than the limit of 6h",
            "shorten it",
        ));
    }
    Ok(pause)
}

fn parse_resolver(text: &str) -> Result<std::net::SocketAddr, Problem> {
    let text: &str = text.trim();
    let alone = text
        .parse()
        .map(|address| std::net::SocketAddr::new(address, dns::PORT));
    alone.or_else(|_| text.parse()).map_err(|_| {
        Problem::new(
            format!("{} is not an address", quote(text)),
            "write IP, or IP:PORT",
        )
    })
}
