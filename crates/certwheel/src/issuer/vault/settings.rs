//! The keys of source `vault`, for a config and for an Authority.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::SourceId;
use certwheel_core::pki::Fingerprint;
use certwheel_core::text::quote;
use hyper::Uri;

use super::Vault;
use super::client::Server;
use super::login::{AccountToken, CONTROLLER_ACCOUNT, Login, OWN_ACCOUNT};
use crate::engine::Source;
use crate::issuer::staged::{BRIDGE, SETTLE};
use crate::net::http::{authority, parse_url};
use crate::settings::{
    Environment, Fields, Input, Key, Kind, Needs, Schema, Setting, Shape, SourceSettings,
};

pub const KIND: Kind<dyn SourceSettings> = Kind::new("vault", read).with_schema(Schema {
    about: "The PKI engine of a Vault.",
    keys: KEYS,
});
pub const URL: Key = Key::required(
    "url",
    Shape::Url,
    "Its address, such as https://vault.vault.svc:8200.",
);
pub const CA: Key = Key::optional(
    "ca",
    Shape::Roots,
    "The roots for that address, in PEM. The default is the system's.",
);
pub const NAMESPACE: Key = Key::optional(
    "namespace",
    Shape::Text,
    "The Vault namespace, if it has them.",
);
pub const LOGIN: Key = Key::required("login", Shape::OneOf(LOGINS), "How the controller logs in.");
const KEYS: &[Key] = &[
    URL,
    CA,
    NAMESPACE,
    Key::optional(
        "mount",
        Shape::Text,
        "Where the engine is mounted. The default is pki.",
    ),
    Key::required("role", Shape::Text, "The role that signs."),
    Key::optional(
        "roots",
        Shape::Roots,
        "The roots of its certificates, in PEM, where the mount does not hold them.",
    ),
    LOGIN,
    SETTLE,
    BRIDGE,
];
const LOGINS: &[Key] = &[
    Key::optional(
        "token",
        Shape::Credential,
        "A Secret in the controller's namespace with a token.",
    ),
    Key::optional("appRole", Shape::Map(APP_ROLE), "With an AppRole."),
    Key::optional(
        "kubernetes",
        Shape::Map(KUBERNETES),
        "With a service account's token.",
    ),
];
const APP_ROLE: &[Key] = &[
    Key::required("roleId", Shape::Text, "The role's id."),
    Key::required(
        "secretId",
        Shape::Credential,
        "A Secret in the controller's namespace with a secret id.",
    ),
    Key::optional(
        "mount",
        Shape::Text,
        "Where the method is mounted. The default is approle.",
    ),
];
const KUBERNETES: &[Key] = &[
    Key::required("role", Shape::Text, "The role to log in as."),
    Key::optional(
        "token",
        Shape::Credential,
        "A Secret in the controller's namespace with the token. The default is the controller's own, for the audience vault.",
    ),
    Key::optional(
        "mount",
        Shape::Text,
        "Where the method is mounted. The default is kubernetes.",
    ),
];

pub struct Settings {
    pub server: Server,
    pub login: Login,
    pub mount: String,
    pub role: String,
    pub roots: Option<Input>,
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        KIND.name
    }

    fn needs(&self) -> Needs {
        needs(&self.server, &self.login).and(self.roots.iter().map(Input::needs).sum())
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source::issuer(Vault::new(self)))
    }

    fn ca(&self) -> Option<SourceId> {
        let mut parts: Vec<Fingerprint> = vec![self.server.id_of(&self.mount)];
        if let Some(Input::File(roots)) = &self.roots {
            parts.push(Fingerprint::of(roots.as_os_str().as_encoded_bytes()));
        }
        Some(SourceId::Given(Fingerprint::of_parts(parts)))
    }

    fn may_reuse_key(&self) -> bool {
        true
    }
}

fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    let fields: Fields<'_> = setting.declared(KEYS);
    let access: Option<(Server, Login)> = access(&fields);
    let mount: Option<String> = mount(&fields, "pki");
    let role: Option<String> = fields
        .require("role", "web")
        .and_then(|it| it.with(parse_role));
    let roots: Option<Input> = fields.get("roots").and_then(Input::roots);
    let (server, login) = access?;
    Some(Arc::new(Settings {
        server,
        login,
        mount: mount?,
        role: role?,
        roots,
    }))
}

/// From the keys `url`, `ca`, `namespace` and `login`.
pub fn access(fields: &Fields<'_>) -> Option<(Server, Login)> {
    let url = fields.require("url", "https://vault.example.test:8200");
    let url: Option<Uri> = url.and_then(|url| url.with(parse_address));
    let ca: Option<Input> = fields.get("ca").and_then(Input::roots);
    let namespace: Option<String> = fields.get("namespace").and_then(|it| it.with(parse_path));
    let login: Login = login(fields.require("login", "{tokenFile: token}")?)?;
    let server = Server {
        url: url?,
        ca,
        namespace,
    };
    Some((server, login))
}

pub fn needs(server: &Server, login: &Login) -> Needs {
    let inputs = server.ca.iter().chain(login.secret());
    Needs::server(authority(&server.url)).and(inputs.map(Input::needs).sum())
}

fn login(setting: Setting<'_>) -> Option<Login> {
    let fields: Fields<'_> = setting.declared(LOGINS);
    match (
        has_token(&fields),
        fields.get("appRole"),
        fields.get("kubernetes"),
    ) {
        (false, None, None) => {
            let key: &str = if setting.is_on_authority() {
                "tokenSecret"
            } else {
                "tokenFile"
            };
            fields
                .require(key, "...` (or `appRole`, or `kubernetes")
                .and(None)
        }
        (true, None, None) => Input::credential(&fields, "token").map(Login::Token),
        (false, Some(method), None) => app_role(&method.declared(APP_ROLE)),
        (false, None, Some(method)) => kubernetes(&method.declared(KUBERNETES)),
        _ => setting.refuse("it names several ways to log in", "keep one of them"),
    }
}

fn app_role(fields: &Fields<'_>) -> Option<Login> {
    let mount: Option<String> = mount(fields, "approle");
    let role_id: Option<&str> = fields
        .require("roleId", "the role's id")
        .and_then(Setting::text);
    let secret_id: Input = Input::credential(fields, "secretId")?;
    Some(Login::AppRole {
        mount: mount?,
        role_id: role_id?.trim().into(),
        secret_id,
    })
}

fn kubernetes(fields: &Fields<'_>) -> Option<Login> {
    let mount: Option<String> = mount(fields, "kubernetes");
    let role: Option<&str> = fields.require("role", "certwheel").and_then(Setting::text);
    let token: AccountToken = if has_token(fields) {
        AccountToken::Given(Input::credential(fields, "token")?)
    } else if fields.whole.is_on_authority() {
        AccountToken::Mounted(CONTROLLER_ACCOUNT)
    } else {
        AccountToken::Mounted(OWN_ACCOUNT)
    };
    Some(Login::Kubernetes {
        mount: mount?,
        role: role?.trim().into(),
        token,
    })
}

fn has_token(fields: &Fields<'_>) -> bool {
    fields.get("tokenFile").is_some() || fields.get("tokenSecret").is_some()
}

pub fn mount(fields: &Fields<'_>, default: &str) -> Option<String> {
    match fields.get("mount") {
        Some(mount) => mount.with(parse_path),
        None => Some(default.into()),
    }
}

fn parse_address(text: &str) -> Result<Uri, Problem> {
    parse_url(text).map_err(|problem| problem.with_fix("write https://HOST:PORT"))
}

fn parse_role(text: &str) -> Result<String, Problem> {
    let role: String = parse_path(text)?;
    if role.contains('/') {
        return Err(Problem::new(
            format!("{} is a path, and a role has no slash", quote(text)),
            "give the role's name alone, and the engine's path as `mount`",
        ));
    }
    Ok(role)
}

/// It becomes part of a URL or a header, and must not be able to name another path.
fn parse_path(text: &str) -> Result<String, Problem> {
    let path: &str = text.trim().trim_matches('/');
    let is_plain = |part: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
        !matches!(part, "" | "." | "..") && part.chars().all(is_allowed)
    };
    if path.len() <= 253 && path.split('/').all(is_plain) {
        return Ok(path.into());
    }
    Err(Problem::new(
        format!("{} is not a name in Vault", quote(text)),
        "use letters, digits, hyphens, underscores and dots, with slashes between the parts",
    ))
}
