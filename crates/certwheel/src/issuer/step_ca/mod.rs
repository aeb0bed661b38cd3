//! Source `stepCa`: Smallstep's CA, over its HTTP API.

mod answers;
mod settings;
mod token;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, Fingerprint, Pair, Request, pem};
use certwheel_core::record::Record;
use certwheel_core::redact::first_words;
use certwheel_core::text::quote;
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};
use hyper::{Method, StatusCode, Uri};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::answers::{Failure, JwkProvisioner, Provisioners, Root, Roots, Signed};
pub use self::settings::KIND;
use self::settings::{Login, Settings};
use self::token::ProvisionerKey;
use crate::engine::{Issuer, Order, Reply};
use crate::net;
use crate::net::http::escape;
use crate::net::http::{Client, authority};

const TIMEOUT: Duration = Duration::from_secs(15);
/// How long the roots are taken for current.
const ROOTS_LAST: Duration = Duration::from_secs(20);
const MAX_PAGES: usize = 50;

struct StepCa {
    settings: Arc<Settings>,
    /// The roots that were last learnt through this pin, where no record has them.
    vouched: Vec<Fingerprint>,
    roots: Mutex<Option<(Instant, Vec<Cert>)>>,
    /// With a digest of what it was opened from, since that takes a while.
    key: Mutex<Option<(Fingerprint, Arc<ProvisionerKey>)>>,
}

impl StepCa {
    fn new(settings: Arc<Settings>, vouched: Vec<Fingerprint>) -> Self {
        Self {
            settings,
            vouched,
            roots: Mutex::new(None),
            key: Mutex::new(None),
        }
    }

    /// The pinned root vouches for the CA's list of roots, and so do those that were on that list last.
    async fn roots(&self, last: &[Fingerprint]) -> Result<Vec<Cert>, Problem> {
        let mut known = self.roots.lock().await;
        let mut trusted: Vec<Cert> = match known.clone() {
            Some((lasts_until, roots)) if Instant::now() < lasts_until => return Ok(roots),
            Some((_, roots)) => roots,
            None => Vec::new(),
        };
        if trusted.is_empty() {
            let pinned = self.root(&self.settings.fingerprint).await;
            for other in last
                .iter()
                .filter(|other| **other != self.settings.fingerprint)
            {
                trusted.extend(self.root(other).await);
            }
            match pinned {
                Ok(root) => trusted.push(root),
                Err(problem) if trusted.is_empty() => return Err(problem),
                Err(_) => {}
            }
        }
        let answer: Roots = self
            .call(
                &Client {
                    roots: &trusted,
                    ..Client::default()
                },
                "/roots",
                None,
            )
            .await?;
        let roots: Vec<Cert> = certificates(&answer.crts)?;
        *known = Some((Instant::now() + ROOTS_LAST, roots.clone()));
        Ok(roots)
    }

    async fn root(&self, fingerprint: &Fingerprint) -> Result<Cert, Problem> {
        let answer: Root = self
            .call(
                &Client {
                    is_unverified: true,
                    ..Client::default()
                },
                &format!("/root/{fingerprint}"),
                None,
            )
            .await?;
        let other = || {
            Problem::new(
                "step-ca sent another root than the pinned one",
                "check the `url` and the `fingerprint`",
            )
        };
        certificates(&[answer.ca])?
            .into_iter()
            .find(|root| root.fingerprint() == *fingerprint)
            .ok_or_else(other)
    }

    async fn token(&self, client: &Client<'_>, request: &Request) -> Result<String, Problem> {
        let (name, password): (&str, String) = match &self.settings.login {
            Login::Token(token) => return token.word().await,
            Login::Provisioner(name, password) => (name, password.word().await?),
        };
        let provisioner = self.provisioner(client, name).await?;
        let sealed: String = provisioner.encrypted_key;
        let digest: Fingerprint = Fingerprint::of_parts([&sealed, &password]);
        let mut opened = self.key.lock().await;
        let key = match opened.clone().filter(|(known, _)| *known == digest) {
            Some((_, key)) => key,
            None => {
                let key =
                    tokio::task::spawn_blocking(move || ProvisionerKey::open(&sealed, &password))
                        .await
                        .map_err(Problem::internal)?;
                let at_provisioner =
                    |problem: Problem| problem.at(format!("provisioner {}", quote(name)));
                let key: Arc<ProvisionerKey> = Arc::new(key.map_err(at_provisioner)?);
                *opened = Some((digest, key.clone()));
                key
            }
        };
        key.token(
            name,
            &provisioner.key.kid,
            &self.address("/1.0/sign"),
            request,
        )
    }

    async fn provisioner(
        &self,
        client: &Client<'_>,
        name: &str,
    ) -> Result<JwkProvisioner, Problem> {
        let mut cursor = String::new();
        for _ in 0..MAX_PAGES {
            let page: Provisioners = self
                .call(
                    client,
                    &format!("/provisioners?limit=100&cursor={}", escape(&cursor)),
                    None,
                )
                .await?;
            if let Some(found) = page.find(name) {
                return Ok(found);
            }
            cursor = page.next_cursor.unwrap_or_default();
            if cursor.is_empty() {
                break;
            }
        }
        Err(Problem::new(
            format!(
                "step-ca has no JWK provisioner {} with an encrypted key",
                quote(name)
            ),
            "choose one from `step ca provisioner list`",
        ))
    }

    /// An answer of another shape counts as an empty one, of which the caller says what it lacks.
    async fn call<T: DeserializeOwned + Default>(
        &self,
        client: &Client<'_>,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, Problem> {
        let url: Uri = self.address(path).parse().map_err(Problem::internal)?;
        let server: &str = authority(&self.settings.url);
        let (method, body) = body.map_or((Method::GET, String::new()), |body| {
            (Method::POST, body.to_string())
        });
        let unreachable = |error| {
            Problem::new(
                format!(
                    "step-ca at {server} cannot be reached: {}",
                    net::describe(&error)
                ),
                "check that it runs, and its `url`",
            )
            .of_kind(ProblemKind::Unavailable)
        };
        let (head, body) = client
            .fetch(&method, &url, body, TIMEOUT)
            .await
            .map_err(unreachable)?;
        if head.status.is_success() {
            return Ok(serde_json::from_slice(&body).unwrap_or_default());
        }
        let failure: Failure = serde_json::from_slice(&body).unwrap_or_default();
        let fix = match head.status {
            StatusCode::UNAUTHORIZED => {
                "read its log; a one-time token works once, and `url` must use one of its dnsNames"
            }
            StatusCode::FORBIDDEN => "ask for names and a `lifetime` that its provisioner allows",
            StatusCode::NOT_FOUND => "check the `url` and the `fingerprint`",
            _ => "read its log",
        };
        Err(Problem::new(
            format!(
                "step-ca at {server} answered {}{}",
                head.status,
                first_words(failure.message.as_bytes())
            ),
            fix,
        ))
    }

    fn address(&self, path: &str) -> String {
        format!("https://{}{path}", authority(&self.settings.url))
    }

    async fn rekey(&self, roots: &[Cert], pair: &Pair, csr: &str) -> Result<Signed, Problem> {
        self.call(
            &Client {
                roots,
                identity: Some(pair),
                ..Client::default()
            },
            "/rekey",
            Some(json!({"csr": csr})),
        )
        .await
    }
}

#[async_trait]
impl Issuer for StepCa {
    async fn describe(&self, record: &Record, _: Timestamp) -> Result<Offer, Problem> {
        let pin = Some(self.settings.fingerprint);
        let roots = self
            .roots(
                record
                    .issued
                    .as_ref()
                    .filter(|issued| issued.pin == pin)
                    .map_or(&self.vouched, |issued| &issued.roots),
            )
            .await?;
        Ok(Offer::Issuer(Issuing {
            pin,
            credentials: self.settings.login.secret().revision().await,
            ..Issuing::new(Fingerprint::of(self.address("").as_bytes()), roots)
        }))
    }

    async fn forget_roots(&self) {
        if let Some((lasts_until, _)) = &mut *self.roots.lock().await {
            *lasts_until = Instant::now();
        }
    }

    fn takes_any_order(&self) -> bool {
        !matches!(self.settings.login, Login::Token(_))
    }

    async fn submit(
        &self,
        Order {
            csr,
            request,
            renews,
            ..
        }: Order<'_>,
    ) -> Result<Reply, Problem> {
        let roots: Vec<Cert> = self.roots(&self.vouched).await?;
        let csr: String = csr.to_pem();
        let sign = async {
            let client = Client {
                roots: &roots,
                ..Client::default()
            };
            let body = json!({"csr": csr, "ott": self.token(&client, request).await?, "notAfter": format!("{}s", request.lifetime.as_secs())});
            self.call(&client, "/sign", Some(body)).await
        };
        let answer: Signed = match renews.filter(|_| matches!(self.settings.login, Login::Token(_)))
        {
            None => sign.await?,
            // A certificate that no longer vouches may have been given a fresh token.
            Some(pair) => match self.rekey(&roots, pair, &csr).await {
                Ok(answer) => answer,
                Err(problem) => sign.await.map_err(|_| problem)?,
            },
        };
        let chain = certificates(&answer.certificates())?;
        Ok(Reply::Issued(Answer {
            chain,
            roots: roots.clone(),
        }))
    }
}

fn certificates(texts: &[String]) -> Result<Vec<Cert>, Problem> {
    pem::certificates(texts.join("\n").as_bytes()).map_err(|problem| problem.at("step-ca's answer"))
}
