//! One call to Vault's HTTP API.

use std::sync::Arc;
use std::time::Duration;

use certwheel_core::pki::{Cert, Fingerprint};
use certwheel_core::redact::first_words;
use certwheel_core::{Problem, ProblemKind};
use hyper::body::Bytes;
use hyper::header::LOCATION;
use hyper::http::response::Parts;
use hyper::{Method, StatusCode, Uri};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::net;
use crate::net::http::{Client, authority};
use crate::settings::Input;

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, PartialEq)]
pub struct Server {
    pub url: Uri,
    /// `None` stands for the system's roots.
    pub ca: Option<Input>,
    pub namespace: Option<String>,
}

/// Why a call failed.
pub enum Failure {
    /// Vault answered 400, 403 or 404. The text is its own, to be shown after a cause.
    Refused(StatusCode, String),
    Other(Problem),
}

#[derive(Deserialize)]
struct Errors {
    errors: Vec<String>,
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
    }
}

impl Server {
    /// `path` starts after `/v1/`. With a body it is a POST.
    pub async fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        token: Option<&str>,
        body: Option<&Value>,
    ) -> Result<T, Failure> {
        let method: Method = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        self.request(&method, path, token, body).await
    }

    pub async fn request<T: DeserializeOwned>(
        &self,
        method: &Method,
        path: &str,
        token: Option<&str>,
        body: Option<&Value>,
    ) -> Result<T, Failure> {
        let (mut head, mut answer) = self.send(method, &self.address(path)?, token, body).await?;
        if let Some(active) = self.redirection(&head) {
            (head, answer) = self.send(method, &active, token, body).await?;
        }
        if head.status == StatusCode::NO_CONTENT {
            answer = "null".into();
        }
        if head.status.is_success() {
            // serde's own message is dropped, because it may quote a token.
            let foreign = |_| self.problem("sent an answer that is not Vault's", "check the `url`");
            return Ok(serde_json::from_slice(&answer).map_err(foreign)?);
        }
        let Ok(Errors { errors }) = serde_json::from_slice(&answer) else {
            let cause: String = format!("answered {}{}", head.status, first_words(&answer));
            return Err(self
                .problem(&cause, "check the `url`, and whether it needs https")
                .into());
        };
        let said: String = first_words(errors.join(", ").as_bytes());
        let cause: String = format!("answered {}{said}", head.status);
        Err(match head.status {
            StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                Failure::Refused(head.status, said)
            }
            StatusCode::SERVICE_UNAVAILABLE => {
                let problem: Problem =
                    self.problem(&cause, "unseal it, or wait until it has a leader");
                problem.of_kind(ProblemKind::Unavailable).into()
            }
            StatusCode::TOO_MANY_REQUESTS => self.problem(&cause, "raise its rate limit").into(),
            _ => self.problem(&cause, "read its log").into(),
        })
    }

    /// `cause` follows Vault's name.
    pub fn problem(&self, cause: &str, fix: &str) -> Problem {
        Problem::new(format!("Vault at {} {cause}", authority(&self.url)), fix)
    }

    /// Tells one engine from all others.
    pub fn id_of(&self, mount: &str) -> Fingerprint {
        let namespace: &str = self.namespace.as_deref().unwrap_or_default();
        Fingerprint::of_parts([&self.base(), namespace, mount])
    }

    /// Without a login that the URL may hold.
    pub fn base(&self) -> String {
        let scheme: &str = self.url.scheme_str().unwrap_or_default();
        let prefix: &str = self.url.path().trim_end_matches('/');
        format!(
            "{scheme}://{}{}",
            authority(&self.url),
            prefix.trim_end_matches("/v1")
        )
    }

    fn address(&self, path: &str) -> Result<Uri, Problem> {
        format!("{}/v1/{path}", self.base())
            .parse()
            .map_err(Problem::internal)
    }

    /// A standby that does not forward names the active node. A token never leaves TLS for it.
    fn redirection(&self, head: &Parts) -> Option<Uri> {
        if head.status != StatusCode::TEMPORARY_REDIRECT {
            return None;
        }
        let active: Uri = head.headers.get(LOCATION)?.to_str().ok()?.parse().ok()?;
        (active.scheme() == self.url.scheme()).then_some(active)
    }

    async fn send(
        &self,
        method: &Method,
        url: &Uri,
        token: Option<&str>,
        body: Option<&Value>,
    ) -> Result<(Parts, Bytes), Problem> {
        let roots: Arc<[Cert]> = Input::roots_or_system(self.ca.as_ref()).await?;
        let mut headers: Vec<(&str, &str)> = Vec::new();
        if let Some(token) = token {
            headers.push(("x-vault-token", token));
        }
        if let Some(namespace) = &self.namespace {
            headers.push(("x-vault-namespace", namespace));
        }
        let body: String = body.map(Value::to_string).unwrap_or_default();
        let client = Client {
            roots: &roots,
            headers: &headers,
            ..Client::default()
        };
        client
            .fetch(method, url, body, TIMEOUT)
            .await
            .map_err(|error| {
                let cause: String = format!("cannot be reached: {}", net::describe(&error));
                let fix: &str =
                    "check that it runs, its `url`, and that `ca` has the roots of its certificate";
                self.problem(&cause, fix).of_kind(ProblemKind::Unavailable)
            })
    }
}
