//! Source `vault`: the PKI engine of a Vault, over its HTTP API.

mod client;
mod login;
mod roots;
mod session;
mod settings;
pub mod transit;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, Fingerprint, Name, pem};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};
use hyper::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use self::client::Failure;
use self::login::Login;
use self::session::Session;
pub use self::settings::KIND;
use self::settings::Settings;
use crate::engine::{Issuer, Order, Reply};

const TOKEN_CHECK_LASTS: Duration = Duration::from_secs(50);
/// The least time between two lists of the roots while many leaves are issued.
const LISTS_APART: Duration = Duration::from_millis(250);

struct Vault {
    settings: Arc<Settings>,
    session: Arc<Session>,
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
            mount,
            role,
            ..
        } = &*self.settings;
        let roots: Vec<Cert> = self.roots(now).await?;
        self.session.keep_alive().await;
        self.check_given_token().await?;
        let namespace: &str = server.namespace.as_deref().unwrap_or_default();
        let id = Fingerprint::of_parts([&server.base(), namespace, mount, role]);
        let signer: Option<Fingerprint> = self
            .session
            .roots
            .lock()
            .await
            .get(mount)
            .and_then(|it| it.default);
        Ok(Offer::Issuer(Issuing {
            credentials: self.credentials().await,
            signer,
            ..Issuing::new(id, roots)
        }))
    }

    async fn forget_roots(&self) {
        self.forget_roots_older_than(Duration::ZERO).await;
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
        // So `certwheel renew` also brings news of the roots.
        self.forget_roots_older_than(LISTS_APART).await;
        let mut roots: Vec<Cert> = self.roots(order.now).await?;
        if self.settings.roots.is_none()
            && chain
                .iter()
                .any(|it| it.is_self_signed() && !roots.contains(it))
        {
            // It has begun to sign under a root that is newer than the list.
            self.forget_roots().await;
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
            return given.root_certificates().await;
        }
        let mut known = self.session.roots.lock().await;
        known
            .entry(mount.clone())
            .or_default()
            .get(server, mount, now)
            .await
    }

    async fn forget_roots_older_than(&self, age: Duration) {
        if let Some(known) = self
            .session
            .roots
            .lock()
            .await
            .get_mut(&self.settings.mount)
        {
            known.forget(age);
        }
    }

    async fn sign(&self, body: &Value) -> Result<Signed, Failure> {
        let Settings { mount, role, .. } = &*self.settings;
        let path: String = format!("{mount}/sign/{role}");
        let signed: Data<Signed> = self.session.call(Method::POST, &path, Some(body)).await?;
        Ok(signed.data)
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
        if self.session.is_invalid(&token).await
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
