//! Requests to the CA: its directory, its nonces, its pauses, and logging in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::pki::{KeyType, PrivateKey};
use certwheel_core::time::{Timestamp, TimestampExt};
use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::Acme;
use super::account::{AccountState, Pause, Registration};
use super::jose::{self, AccountKey};
use super::objects::{Directory, ProblemDocument};
use super::server::{Failure, LONGEST_PAUSE, Response};
use super::settings::Binding;

const DIRECTORY_LASTS: Duration = Duration::from_secs(3_600);
/// So that those who waited for a failed request do not each repeat it.
const FAILURE_LASTS: Duration = Duration::from_secs(1);
const MAX_NONCE_TRIES: usize = 30;

/// What signs requests, for the length of one call of the issuer.
pub struct Login<'a> {
    pub acme: &'a Acme,
    pub key: AccountKey,
    /// The account's URL. `None` only while it registers.
    url: Option<String>,
    /// What a rate limit that it meets applies to. `None` is the whole account.
    wanted: Option<&'a str>,
}

impl Acme {
    pub(super) async fn directory(&self) -> Result<Arc<Directory>, Failure> {
        let mut known = self.account.directory.lock().await;
        if let Some((at, outcome)) = &*known {
            let lasts: Duration = if outcome.is_ok() {
                DIRECTORY_LASTS
            } else {
                FAILURE_LASTS
            };
            if at.elapsed() < lasts {
                return outcome.clone();
            }
        }
        let server = &self.settings.server;
        let response: Result<Response, Failure> = self.get(&server.directory.to_string()).await;
        let outcome: Result<Arc<Directory>, Failure> =
            response.and_then(|it| server.read(&it)).map(Arc::new);
        *known = Some((Instant::now(), outcome.clone()));
        outcome
    }

    pub(super) async fn get(&self, url: &str) -> Result<Response, Failure> {
        let response: Response = self.send(Method::GET, url, String::new(), None).await?;
        self.judge(response, None).await
    }

    /// It makes the account if there is none.
    pub(super) async fn log_in<'a>(
        &'a self,
        wanted: Option<&'a str>,
    ) -> Result<Login<'a>, Failure> {
        let _turn = self.account.registering.lock().await;
        let mut login = Login {
            acme: self,
            key: self.account_key().await.map_err(Failure::outage)?,
            url: None,
            wanted: None,
        };
        let content: Arc<AccountState> = self.account.journal.known();
        let known: Option<&Registration> = content.registration.as_ref();
        login.url = Some(
            match known.filter(|it| it.thumbprint == login.key.thumbprint()) {
                Some(registration) => registration.url.clone(),
                None => login.register().await?,
            },
        );
        login.wanted = wanted;
        Ok(login)
    }

    async fn account_key(&self) -> Result<AccountKey, Problem> {
        if let Some(given) = &self.settings.account_key {
            return AccountKey::parse(&given.word().await?)
                .map_err(|it| it.at("the account's key"));
        }
        if let Some(key) = &self.account.journal.known().key {
            return AccountKey::new(key.clone());
        }
        let new: PrivateKey = PrivateKey::generate(KeyType::EcdsaP256)?;
        let keep = move |content: &mut AccountState| {
            content.key.get_or_insert_with(|| new.clone());
        };
        let saved: Option<PrivateKey> = self.account.journal.update(keep).await?.key.clone();
        AccountKey::new(saved.ok_or_else(|| Problem::internal("the account's key is gone"))?)
    }

    /// Fails while the CA has asked to be left alone.
    pub(super) fn obey_pauses(&self, wanted: Option<&str>) -> Result<(), Failure> {
        let now: Timestamp = Timestamp::now();
        // One that ends later dates from before the clock was set back.
        let stands =
            |pause: &&Pause| now < pause.until && pause.until < now.plus(LONGEST_PAUSE * 2);
        let applies = |pause: &&Pause| pause.wanted.is_none() || pause.wanted.as_deref() == wanted;
        let content: Arc<AccountState> = self.account.journal.known();
        let pauses = content.pauses.iter().filter(stands).filter(applies);
        match pauses.max_by_key(|pause| pause.until) {
            Some(pause) => Err(Failure::Outage(
                pause.problem.clone(),
                Some(pause.until.duration_since(now)),
            )),
            None => Ok(()),
        }
    }

    async fn send(
        &self,
        method: Method,
        url: &str,
        body: String,
        wanted: Option<&str>,
    ) -> Result<Response, Failure> {
        let _turn = self.account.requests.acquire().await;
        self.obey_pauses(wanted)?;
        self.settings.server.send(method, url, body).await
    }

    async fn judge(&self, response: Response, wanted: Option<&str>) -> Result<Response, Failure> {
        let status: StatusCode = response.status;
        if status.is_success() {
            return Ok(response);
        }
        let server = &self.settings.server;
        let document: ProblemDocument = response.problem_document();
        let is_limit: bool =
            status == StatusCode::TOO_MANY_REQUESTS || document.kind() == "rateLimited";
        let is_overload: bool = status == StatusCode::SERVICE_UNAVAILABLE;
        let said: String = format!("answered {status}{}", document.words());
        let Some(pause) = response
            .retry_after()
            .filter(|_| is_limit || status.is_server_error())
        else {
            return Err(
                if status.is_server_error() && document.kind() != "serverInternal" {
                    Failure::outage(server.problem(&said, "wait until it is back"))
                } else {
                    Failure::Refused(status, Box::new(document))
                },
            );
        };
        let until: Timestamp = Timestamp::now().plus(pause);
        let fix: String = format!(
            "wait: it asks to be left alone until {}, and `certwheel renew` does not shorten that",
            until.whole()
        );
        let noted = Pause {
            wanted: wanted.filter(|_| !is_overload).map(str::to_owned),
            until,
            problem: server.problem(&said, &fix),
        };
        let problem: Problem = noted.problem.clone();
        let note = move |content: &mut AccountState| content.pauses.push(noted.clone());
        self.account.update(note).await?;
        Err(Failure::Outage(problem, Some(pause)))
    }

    async fn nonce(&self) -> Result<String, Failure> {
        if let Some(nonce) = self.account.take_nonce() {
            return Ok(nonce);
        }
        let url: &str = &self.directory().await?.new_nonce;
        let response: Response = self.send(Method::HEAD, url, String::new(), None).await?;
        let response: Response = self.judge(response, None).await?;
        let nonce: Option<&str> = response.header("replay-nonce");
        nonce
            .map(str::to_owned)
            .ok_or_else(|| self.settings.server.foreign())
    }
}

impl Login<'_> {
    /// ACME reads an object by a POST with no payload.
    pub async fn fetch(&self, url: &str) -> Result<Response, Failure> {
        self.request(url, "").await
    }

    pub async fn post(&self, url: &str, payload: &Value) -> Result<Response, Failure> {
        self.request(url, &payload.to_string()).await
    }

    async fn request(&self, url: &str, payload: &str) -> Result<Response, Failure> {
        let acme: &Acme = self.acme;
        for _ in 0..MAX_NONCE_TRIES {
            let nonce: String = acme.nonce().await?;
            let body = self.key.sign(url, &nonce, self.url.as_deref(), payload);
            let body: String = body.map_err(Failure::Counted)?;
            let response: Response = acme.send(Method::POST, url, body, self.wanted).await?;
            if let Some(next) = response.header("replay-nonce") {
                acme.account.keep_nonce(next);
            }
            match acme.judge(response, self.wanted).await {
                Err(Failure::Refused(_, document)) if document.kind() == "badNonce" => {}
                Err(Failure::Refused(_, document))
                    if document.kind() == "accountDoesNotExist" && self.url.is_some() =>
                {
                    return Err(self.forget_registration().await);
                }
                outcome => return outcome,
            }
        }
        let problem: Problem = acme
            .settings
            .server
            .problem("refuses every nonce", "wait until that passes");
        Err(Failure::outage(problem))
    }

    async fn forget_registration(&self) -> Failure {
        let forget = |content: &mut AccountState| content.registration = None;
        if let Err(failure) = self.acme.account.update(forget).await {
            return failure;
        }
        let fix: &str = "wait for the next try, which registers its key again";
        Failure::outage(
            self.acme
                .settings
                .server
                .problem("no longer knows the account", fix),
        )
    }

    async fn register(&self) -> Result<String, Failure> {
        let acme: &Acme = self.acme;
        let server = &acme.settings.server;
        let directory: Arc<Directory> = acme.directory().await?;
        // A given key may have its account from a binding that is spent.
        if acme.settings.account_key.is_some() {
            match self
                .post(&directory.new_account, &json!({"onlyReturnExisting": true}))
                .await
            {
                Err(Failure::Refused(_, document)) if document.kind() == "accountDoesNotExist" => {}
                outcome => return self.note_registration(&outcome?).await,
            }
        }
        let mut payload: Value = json!({"termsOfServiceAgreed": true});
        if let Some(email) = &acme.settings.email {
            payload["contact"] = json!([format!("mailto:{email}")]);
        }
        match &acme.settings.binding {
            Some(binding) => {
                let bound = self.bind(binding, &directory.new_account).await;
                payload["externalAccountBinding"] = bound.map_err(Failure::Early)?;
            }
            None if directory.meta.external_account_required => {
                return Err(Failure::Counted(server.problem(
                    "needs an external account binding",
                    "add `eab`, with the id and the key that the CA gave you",
                )));
            }
            None => {}
        }
        match self.post(&directory.new_account, &payload).await {
            Err(Failure::Refused(_, document)) => Err(self.refused_account(&document)),
            outcome => self.note_registration(&outcome?).await,
        }
    }

    async fn note_registration(&self, response: &Response) -> Result<String, Failure> {
        let acme: &Acme = self.acme;
        let server = &acme.settings.server;
        let registration = Registration {
            thumbprint: self.key.thumbprint(),
            url: response
                .header("location")
                .ok_or_else(|| server.foreign())?
                .into(),
        };
        let url: String = registration.url.clone();
        let note =
            move |content: &mut AccountState| content.registration = Some(registration.clone());
        acme.account.update(note).await?;
        Ok(url)
    }

    fn refused_account(&self, document: &ProblemDocument) -> Failure {
        let fix: &str = match document.kind() {
            "unauthorized" | "malformed" if self.acme.settings.binding.is_some() => {
                "check the id and the key in `eab`; some CAs take each only once"
            }
            _ => document.fix(),
        };
        let cause: String = format!("refuses the account{}", document.words());
        Failure::Counted(self.acme.settings.server.problem(&cause, fix))
    }

    async fn bind(&self, binding: &Binding, url: &str) -> Result<Value, Problem> {
        let secret: Vec<u8> = jose::decode(&binding.key.word().await?).ok_or_else(|| {
            Problem::new(
                "the key of `eab` is not base64url",
                "give the HMAC key alone, as the CA shows it",
            )
        })?;
        Ok(self.key.binding(url, &binding.key_id, &secret))
    }
}
