//! How a kubeconfig's user logs in. No type here has a `Debug`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use certwheel_core::pki::{Cert, Pair, PrivateKey, pem};
use certwheel_core::text::quote;
use certwheel_core::time::{MINUTE, Timestamp, TimestampExt};
use certwheel_core::{Problem, ProblemKind};
use hyper::header::HeaderValue;
use kube::config::{AuthInfo, AuthProviderConfig};
use serde_json::Value;
use tokio::sync::Mutex;

use super::client::unusable;
use super::plugin::Plugin;
use crate::os::files::{self, problem, read_apart, read_word};

/// What a request is sent with.
#[derive(Default)]
pub(super) struct Grant {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Pair>,
    pub ends: Option<Timestamp>,
}

pub(super) struct Login {
    identity: Option<Pair>,
    source: Source,
}

enum Source {
    Fixed(Arc<Grant>),
    /// With what was last read.
    TokenFile(PathBuf, Mutex<Arc<Grant>>),
    /// With the end of its first token. A watch that outlasts that gets the next.
    Plugin(Arc<Plugin>, Option<Timestamp>),
    /// A connection keeps its certificate, so the client lasts only as long as this one.
    CertificateOfPlugin(Arc<Plugin>, Arc<Grant>),
}

impl Login {
    /// Leaves in `user` only what kube does well: impersonation, a password, and the provider `gcp`.
    pub async fn take_from(user: &mut AuthInfo) -> Result<Self, Problem> {
        let fields: Value = serde_json::to_value(&*user).map_err(Problem::internal)?;
        let identity: Option<Pair> = identity_in(&fields)?;
        let has_password: bool = user.username.is_some() && user.password.is_some();
        let provider = user.auth_provider.take_if(|it| it.name != "gcp");
        let is_left_to_kube: bool = has_password || user.auth_provider.is_some();
        let (token, token_file, exec) = (
            fields["token"].as_str(),
            user.token_file.take(),
            user.exec.take(),
        );
        user.token = None;
        (user.client_certificate, user.client_certificate_data) = (None, None);
        (user.client_key, user.client_key_data) = (None, None);
        let source: Source = if let Some(provider) = provider {
            Source::Fixed(Arc::new(of_provider(&provider)?))
        } else if is_left_to_kube {
            Source::Fixed(Arc::default())
        } else if let Some(token) = token {
            Source::Fixed(Arc::new(Grant::bearer("token", token)?))
        } else if let Some(path) = token_file {
            let first: Arc<Grant> = read_token(Path::new(&path)).await?;
            Source::TokenFile(path.into(), Mutex::new(first))
        } else if let Some(exec) = exec {
            let plugin: Arc<Plugin> = Plugin::shared(exec);
            match plugin.grant().await? {
                grant if grant.identity.is_some() => Source::CertificateOfPlugin(plugin, grant),
                grant => Source::Plugin(plugin, grant.ends),
            }
        } else {
            Source::Fixed(Arc::default())
        };
        Ok(Self { identity, source })
    }

    pub fn identity(&self) -> Option<&Pair> {
        match &self.source {
            Source::CertificateOfPlugin(_, grant) => grant.identity.as_ref(),
            Source::Fixed(_) | Source::TokenFile(..) | Source::Plugin(..) => self.identity.as_ref(),
        }
    }

    /// When to log in anew, which may take longer than a request has.
    pub fn ends(&self) -> Option<Timestamp> {
        match &self.source {
            Source::Fixed(grant) | Source::CertificateOfPlugin(_, grant) => grant.ends,
            Source::Plugin(_, end) => *end,
            Source::TokenFile(..) => None,
        }
    }

    pub async fn grant(&self) -> Result<Arc<Grant>, Problem> {
        match &self.source {
            Source::Fixed(grant) | Source::CertificateOfPlugin(_, grant) => Ok(grant.clone()),
            Source::Plugin(plugin, _) => plugin.grant().await,
            Source::TokenFile(path, last) => {
                let mut last = last.lock().await;
                // A file that is being replaced is no reason to fail a request.
                if last.has_ended()
                    && let Ok(next) = read_token(path).await
                {
                    *last = next;
                }
                Ok(last.clone())
            }
        }
    }

    pub async fn note_refusal(&self, grant: &Arc<Grant>) {
        if let Source::Plugin(plugin, _) | Source::CertificateOfPlugin(plugin, _) = &self.source {
            plugin.forget(grant).await;
        }
    }
}

impl Grant {
    /// `field` is where the token came from.
    pub fn bearer(field: &str, token: &str) -> Result<Self, Problem> {
        let header = HeaderValue::try_from(format!("Bearer {}", token.trim()));
        let mut header: HeaderValue =
            header.map_err(|_| unusable(field, "it is not one line of ASCII"))?;
        header.set_sensitive(true);
        Ok(Self {
            authorization: Some(header),
            ..Self::default()
        })
    }

    pub fn has_ended(&self) -> bool {
        self.ends.is_some_and(|end| end <= Timestamp::now())
    }
}

/// The kubelet renews a pod's token, so it is read again after a minute.
async fn read_token(path: &Path) -> Result<Arc<Grant>, Problem> {
    let token = read_apart(path, read_word).await;
    let token: String = token.map_err(|problem| in_field("tokenFile", problem))?;
    Ok(Arc::new(Grant {
        ends: Some(Timestamp::now().plus(MINUTE)),
        ..Grant::bearer("tokenFile", &token)?
    }))
}

/// A refresh may spend the refresh token, and only kubectl writes the next one back.
fn of_provider(provider: &AuthProviderConfig) -> Result<Grant, Problem> {
    let refuse = |cause: &str, fix: &str| {
        let cause: String = format!(
            "the kubeconfig's `auth-provider` {} {cause}",
            quote(&provider.name)
        );
        Problem::new(cause, fix).of_kind(ProblemKind::Unauthenticated)
    };
    if provider.name != "oidc" {
        return Err(refuse(
            "is not supported",
            "use its `exec` plugin, as kubectl now does",
        ));
    }
    let token: &str = provider.config.get("id-token").map_or("", String::as_str);
    let grant = Grant {
        ends: end_of(token),
        ..Grant::bearer("id-token", token)?
    };
    if token.is_empty() || grant.has_ended() {
        return Err(refuse(
            "has no id-token that is still valid, and certwheel does not refresh one",
            "run any kubectl command, which does, or log in by an `exec` plugin such as kubelogin",
        ));
    }
    Ok(grant)
}

fn end_of(jwt: &str) -> Option<Timestamp> {
    let claims: Vec<u8> = URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    Timestamp::from_second(claims["exp"].as_i64()?).ok()
}

/// The client certificate of a kubeconfig's user, if it has one.
pub(super) fn identity_in(user: &Value) -> Result<Option<Pair>, Problem> {
    if user["client-certificate"].is_null() && user["client-certificate-data"].is_null() {
        return Ok(None);
    }
    let key: PrivateKey = read_field(user, "client-key", pem::private_key)?;
    let chain: Vec<Cert> = read_field(user, "client-certificate", pem::certificates)?;
    let pair = Pair::assemble(key, &chain).map_err(unusable_login)?;
    Ok(Some(pair))
}

/// From `FIELD-data`, or else from the file that `FIELD` names.
fn read_field<T>(
    user: &Value,
    field: &str,
    parse: fn(&[u8]) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let bytes: Vec<u8> = match (user[format!("{field}-data")].as_str(), user[field].as_str()) {
        (Some(data), _) => {
            let digits: String = data.split_whitespace().collect();
            let decoded = STANDARD.decode(digits);
            decoded.map_err(|_| unusable(&format!("{field}-data"), "it is not base64"))?
        }
        (None, Some(path)) => files::read(path.as_ref(), pem::MAX_BYTES)
            .map_err(|error| in_field(field, problem("read", path.as_ref(), &error)))?,
        (None, None) => Vec::new(),
    };
    parse(&bytes).map_err(|problem| {
        in_field(field, problem)
            .with_fix("give it in PEM and with no password, as kubectl needs it")
    })
}

fn in_field(field: &str, problem: Problem) -> Problem {
    problem.at(field).of_kind(ProblemKind::Unauthenticated)
}

/// A kind that says more is kept.
pub(super) fn unusable_login(problem: Problem) -> Problem {
    match problem.kind {
        ProblemKind::Other => problem.of_kind(ProblemKind::Unauthenticated),
        _ => problem,
    }
}
