//! Source `vault`: the PKI engine of a Vault, over its HTTP API.

mod client;
mod login;
mod roots;
mod settings;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, Fingerprint, Name, pem};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};
use hyper::StatusCode;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::client::{Failure, Server};
use self::login::{Login, Tokens};
use self::roots::MountRoots;
pub use self::settings::KIND;
use self::settings::Settings;
use crate::engine::{Issuer, Order, Reply};
use crate::lock::lock;
use crate::settings::Input;

const TOKEN_CHECK_LASTS: Duration = Duration::from_secs(50);

struct Vault {
    settings: Arc<Settings>,
    session: Arc<Session>,
}

/// What all certificates share that log in to one server in one way. It outlives a new config.
struct Session {
    server: Server,
    login: Login,
    tokens: Mutex<Tokens>,
    /// Which revision of a given token was last found to work, and when.
    token_check: Mutex<Option<(Option<Fingerprint>, Instant)>>,
    /// By their mount.
    roots: Mutex<BTreeMap<String, MountRoots>>,
}

/// Vault wraps what it answers in this.
#[derive(Deserialize)]
struct Data<T> {
    data: T,
}

#[derive(Deserialize)]
struct Signed {
    certificate: String,
    issuing_ca: String,
    ca_chain: Option<Vec<String>>,
}

#[async_trait]
impl Issuer for Vault {
    async fn describe(&self, _: &Record, now: Timestamp) -> Result<Offer, Problem> {
        let Settings {
            server,
            login,
            mount,
            role,
            ..
        } = &*self.settings;
        let roots: Vec<Cert> = self.roots(now).await?;
        // Whoever has the lock is using the token or renewing it.
        if let Ok(mut tokens) = self.session.tokens.try_lock() {
            tokens.keep_alive(server, login).await;
        }
        self.check_given_token().await?;
        let namespace: &str = server.namespace.as_deref().unwrap_or_default();

        Ok(Offer::Issuer(Issuing {
            id: Fingerprint::of_parts([&server.base(), namespace, mount, role]),
            roots,
            pin: None,
            credentials: self.credentials().await,
        }))
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let signed: Signed = match self.sign(&request_body(order)).await {
            Ok(signed) => signed,
            Err(Failure::Other(problem)) => return Err(problem),
            Err(Failure::Refused(status, said)) => return self.explain(status, &said),
        };
        let mut texts: Vec<String> = vec![signed.certificate, signed.issuing_ca];
        texts.extend(signed.ca_chain.unwrap_or_default());
        let mut chain: Vec<Cert> =
            pem::certificates(texts.join("\n").as_bytes()).map_err(|it| it.at("Vault's answer"))?;
        let mut roots: Vec<Cert> = self.roots(order.now).await?;
        if self.settings.roots.is_none()
            && chain
                .iter()
                .any(|it| it.is_self_signed() && !roots.contains(it))
        {
            // It has begun to sign under a root that is newer than the list.
            self.session.roots.lock().await.remove(&self.settings.mount);
            roots = self.roots(order.now).await?;
        }
        chain.retain(|cert| !cert.is_self_signed());
        Ok(Reply::Issued(Answer { chain, roots }))
    }
}

impl Vault {
    fn new(settings: Arc<Settings>) -> Self {
        Self {
            session: Session::shared(&settings.server, &settings.login),
            settings,
        }
    }

    async fn roots(&self, now: Timestamp) -> Result<Vec<Cert>, Problem> {
        let Settings {
            server,
            mount,
            roots,
            ..
        } = &*self.settings;
        if let Some(given) = roots {
            return given_roots(given).await;
        }
        let mut known = self.session.roots.lock().await;
        known
            .entry(mount.clone())
            .or_default()
            .get(server, mount, now)
            .await
    }

    async fn sign(&self, body: &Value) -> Result<Signed, Failure> {
        let Settings {
            server,
            login,
            mount,
            role,
            ..
        } = &*self.settings;
        let path: String = format!("{mount}/sign/{role}");
        let mut said = String::new();
        // A token from a login may have been revoked, and then a new login helps.
        let tries: usize = match login {
            Login::Token(_) => 1,
            Login::AppRole { .. } | Login::Kubernetes { .. } => 2,
        };
        for _ in 0..tries {
            let token: String = self.session.tokens.lock().await.get(server, login).await?;
            match server
                .call::<Data<Signed>>(&path, Some(&token), Some(body))
                .await
            {
                Err(Failure::Refused(StatusCode::FORBIDDEN, text))
                    if self.is_invalid(&token).await =>
                {
                    said = text
                }
                outcome => return outcome.map(|signed| signed.data),
            }
            self.session.tokens.lock().await.forget(&token);
        }
        let problem: Problem = server.problem(
            &format!("does not take the token: it has expired or was revoked, or has no right at all{said}"),
            "give a new one, with the `default` policy and the right to sign",
        );
        Err(problem.of_kind(ProblemKind::Unauthenticated).into())
    }

    /// No login replaces a given token, so its end is told at once, and not when a renewal is due.
    async fn check_given_token(&self) -> Result<(), Problem> {
        let login: &Login = &self.settings.login;
        if !matches!(login, Login::Token(_)) {
            return Ok(());
        }
        let mut last = self.session.token_check.lock().await;
        let revision: Option<Fingerprint> = self.credentials().await;
        if last.is_some_and(|(checked, at)| checked == revision && at.elapsed() < TOKEN_CHECK_LASTS)
        {
            return Ok(());
        }
        let token: String = login.read_secret().await?;
        // It may only lack the right to look itself up. Vault refuses this empty request either way.
        if self.is_invalid(&token).await
            && let Err(Failure::Other(problem)) = self.sign(&json!({})).await
        {
            return Err(problem);
        }
        *last = Some((revision, Instant::now()));
        Ok(())
    }

    async fn credentials(&self) -> Option<Fingerprint> {
        self.settings.login.secret()?.revision().await
    }

    /// Vault answers 403 both for a token that is gone and for one that lacks the right.
    async fn is_invalid(&self, token: &str) -> bool {
        let looking =
            self.settings
                .server
                .call::<IgnoredAny>("auth/token/lookup-self", Some(token), None);
        matches!(
            looking.await,
            Err(Failure::Refused(StatusCode::FORBIDDEN, _))
        )
    }

    /// Only the role's refusal is about this request. The others pass when Vault is set up right.
    fn explain(&self, status: StatusCode, said: &str) -> Result<Reply, Problem> {
        let Settings {
            server,
            mount,
            role,
            ..
        } = &*self.settings;
        if status == StatusCode::BAD_REQUEST {
            return Ok(Reply::Refused(server.problem(&format!("refuses the request under the role {role}{said}"), "ask for names, a key type and a lifetime that the role and its CA allow, or change the role; the common name is the first name of up to 64 bytes")));
        }
        let problem: Problem = server.problem(
            &format!("does not let this login sign with the role {role} ({status}){said}"),
            &format!("check `mount` and `role`, and grant `update` on {mount}/sign/{role}"),
        );
        Err(problem.of_kind(ProblemKind::Forbidden))
    }
}

impl Session {
    fn shared(server: &Server, login: &Login) -> Arc<Self> {
        static ALL: std::sync::Mutex<Vec<Weak<Session>>> = std::sync::Mutex::new(Vec::new());
        let mut all = lock(&ALL);
        all.retain(|session| session.strong_count() > 0);
        let mut living = all.iter().filter_map(Weak::upgrade);
        if let Some(session) = living.find(|it| it.server == *server && it.login == *login) {
            return session;
        }
        let session = Arc::new(Self {
            server: server.clone(),
            login: login.clone(),
            tokens: Mutex::default(),
            token_check: Mutex::default(),
            roots: Mutex::default(),
        });
        all.push(Arc::downgrade(&session));
        session
    }
}

async fn given_roots(given: &Input) -> Result<Vec<Cert>, Problem> {
    let roots: Vec<Cert> = given.certificates().await?;
    if roots.iter().any(Cert::is_self_signed) {
        return Ok(roots);
    }
    Err(Problem::new(
        "`roots` holds only intermediates, and most clients need a root",
        "give the self-signed certificate at the top of the chain",
    ))
}

/// The names are also sent beside the request, for a role that ignores those in it.
fn request_body(order: Order<'_>) -> Value {
    let request = order.request;
    let mut hosts: Vec<String> = Vec::new();
    let mut addresses: Vec<String> = Vec::new();
    let mut uris: Vec<String> = Vec::new();
    for name in &request.names {
        match name {
            Name::Dns(_) | Name::Email(_) => hosts.push(name.to_string()),
            Name::Ip(_) => addresses.push(name.to_string()),
            Name::Uri(_) => uris.push(name.to_string()),
        }
    }
    json!({
        "csr": order.csr.to_pem(),
        "common_name": request.subject.common_name().unwrap_or_default(),
        "exclude_cn_from_sans": true,
        "alt_names": hosts.join(","),
        "ip_sans": addresses,
        "uri_sans": uris,
        "ttl": format!("{}s", request.lifetime.as_secs()),
    })
}
