//! Proving control of an order's names: publish, check, tell the CA, and explain its verdict.

use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::pki::Name;
use certwheel_core::text::{printable, quote};
use certwheel_core::time::{MINUTE, SignedDuration};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::StatusCode;
use serde_json::json;

use super::check::check;
use super::objects::{self, Authorization, Offered, ProblemDocument, Status};
use super::order::Work;
use super::progress::{Preparing, Stage};
use super::server::{Failure, Response};
use super::solver::{Challenge, Method, Solver};
use crate::engine::Reply;

const AT_ONCE: usize = 8;
const LONGEST_VALIDATION: Duration = Duration::from_secs(600);

impl Work<'_> {
    /// For an order that is pending at the CA.
    pub async fn validate(
        &mut self,
        object: &objects::Order,
        retry_after: Option<SignedDuration>,
    ) -> Result<Reply, Failure> {
        match self.progress.stage {
            Stage::Validating(since) if since.elapsed() < LONGEST_VALIDATION => {
                return Ok(self.awaiting_validation(retry_after));
            }
            Stage::Validating(_) => return Err(self.why_invalid(object).await),
            Stage::Unpublished | Stage::Preparing(_) => {}
        }
        let mut all: Vec<Challenge> = Vec::new();
        let mut unstarted: Vec<(String, Challenge)> = Vec::new();
        for authorization in self.authorizations(object).await? {
            match authorization.status {
                Status::Valid => continue,
                Status::Invalid => return Err(self.why_invalid(object).await),
                Status::Pending | Status::Ready | Status::Processing => {}
            }
            let (offered, challenge) = self.choose(&authorization).await?;
            all.push(challenge.clone());
            if offered.status != Some(Status::Processing) {
                unstarted.push((offered.url.clone(), challenge));
            }
        }
        self.publish(&all).await.map_err(Failure::Early)?;
        self.progress.stage = Stage::Preparing(Preparing {
            challenges: unstarted,
            checked: 0,
            since: Instant::now(),
            ready_since: None,
        });
        self.trigger_when_ready().await
    }

    async fn authorizations(&self, object: &objects::Order) -> Result<Vec<Authorization>, Failure> {
        let urls = object
            .authorizations
            .iter()
            .take(self.order.request.names.len());
        let fetches: Vec<_> = urls.map(|url| self.login.fetch(url)).collect();
        let responses: Vec<Response> = stream::iter(fetches)
            .buffered(AT_ONCE)
            .try_collect()
            .await?;
        let server = &self.acme.settings.server;
        responses.iter().map(|it| server.read(it)).collect()
    }

    async fn choose<'a>(
        &self,
        authorization: &'a Authorization,
    ) -> Result<(&'a Offered, Challenge), Failure> {
        let settings = &self.acme.settings;
        let method: Method = settings.solver.method;
        let name: &str = &authorization.identifier.value;
        let refuse =
            |cause: String, fix: &str| Failure::Counted(settings.server.problem(&cause, fix));
        // What the CA sends ends up in paths, commands and DNS.
        let is_ordered = |own: &Name| own.to_string().trim_start_matches("*.") == name;
        if !self.order.request.names.iter().any(is_ordered) {
            let cause: String = format!("asks for proof of {}, which was not ordered", quote(name));
            return Err(refuse(cause, "report that to the CA"));
        }
        let mut offers = authorization.challenges.iter();
        let Some(offered) = offers.find(|it| it.kind == method.name()) else {
            let cause: String = format!("does not offer {} for {name}", method.name());
            return Err(refuse(cause, "use another `solver`"));
        };
        let token: &str = &offered.token;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=200).contains(&token.len()) || !token.bytes().all(is_plain) {
            return Err(refuse(
                "sent a token that is not base64url".into(),
                "report that to the CA",
            ));
        }
        let record: Option<String> = match method {
            Method::Dns => Some(
                settings
                    .resolver
                    .challenge_record(name)
                    .await
                    .map_err(Failure::Early)?,
            ),
            Method::Http | Method::TlsAlpn => None,
        };
        let challenge = Challenge {
            name: name.into(),
            token: token.into(),
            key_authorization: format!("{token}.{}", self.login.key.thumbprint()),
            record,
        };
        Ok((offered, challenge))
    }

    async fn publish(&mut self, challenges: &[Challenge]) -> Result<(), Problem> {
        let settings = &self.acme.settings;
        self.progress.listen(&settings.solver, self.order).await?;
        if let Some(listening) = &mut self.progress.listening {
            listening.answer(challenges)?;
        }
        let Some(publisher) = &settings.solver.publisher else {
            return Ok(());
        };
        let lasting: SignedDuration = settings.patience() + MINUTE * 60;
        let published = &self.acme.published;
        published
            .add(&**publisher, self.order.ticket, challenges, lasting)
            .await
    }

    /// A failed validation counts against the CA's limits, so certwheel looks first.
    pub async fn trigger_when_ready(&mut self) -> Result<Reply, Failure> {
        let settings = &self.acme.settings;
        let Stage::Preparing(preparing) = &mut self.progress.stage else {
            return Ok(self.awaiting_validation(None));
        };
        while let Some((_, challenge)) = preparing.challenges.get(preparing.checked) {
            if settings.checks_itself
                && let Err(cause) = check(settings, challenge).await
            {
                if preparing.since.elapsed() < settings.check_timeout.unsigned_abs() {
                    return Ok(Reply::pending(format!("its own check to pass: {cause}")));
                }
                return Err(Failure::Early(failed_check(&settings.solver, &cause)));
            }
            preparing.checked += 1;
        }
        let ready_since: Instant = *preparing.ready_since.get_or_insert_with(Instant::now);
        if ready_since.elapsed() < settings.wait.unsigned_abs() {
            return Ok(Reply::pending("its challenges to spread".into()));
        }
        let mut retry_after: Option<SignedDuration> = None;
        while let Some((url, challenge)) = preparing.challenges.last() {
            let response: Response = match self.login.post(url, &json!({})).await {
                // It was started before a restart, or by another order. The order tells how it went.
                Err(Failure::Refused(status, document)) if is_started(status, &document) => {
                    preparing.challenges.pop();
                    continue;
                }
                outcome => outcome?,
            };
            let started: Offered = settings.server.read(&response)?;
            // step-ca validates at once, and leaves one that failed pending.
            if let Some(error) = started
                .error
                .filter(|_| started.status != Some(Status::Processing))
            {
                let failure: Failure = failed_validation(self.acme, &challenge.name, &error);
                return Err(self.forget_order().await.err().unwrap_or(failure));
            }
            retry_after = retry_after.max(response.retry_after());
            preparing.challenges.pop();
        }
        self.progress.stage = Stage::Validating(Instant::now());
        Ok(self.awaiting_validation(retry_after))
    }

    fn awaiting_validation(&self, retry_after: Option<SignedDuration>) -> Reply {
        Reply::Pending {
            state: format!(
                "the CA to validate its {}",
                self.acme.settings.solver.method.name()
            ),
            retry_after,
        }
    }

    /// The cause is in a challenge's error, where there is one.
    pub async fn why_invalid(&self, object: &objects::Order) -> Failure {
        let authorizations: Vec<Authorization> = match self.authorizations(object).await {
            Err(outage @ Failure::Outage(..)) => return outage,
            outcome => outcome.unwrap_or_default(),
        };
        if let Err(failure) = self.forget_order().await {
            return failure;
        }
        for authorization in authorizations
            .iter()
            .filter(|it| it.status != Status::Valid)
        {
            let mut errors = authorization
                .challenges
                .iter()
                .filter_map(|it| Some(it.error.as_ref()?.without_token(&it.token)));
            if let Some(error) = errors.next() {
                return failed_validation(self.acme, &authorization.identifier.value, &error);
            }
        }
        let error: ProblemDocument = object
            .error
            .clone()
            .unwrap_or_else(|| ProblemDocument::saying("it gives no reason"));
        let cause: String = format!("did not validate the order{}", error.words());
        Failure::Counted(
            self.acme
                .settings
                .server
                .problem(&cause, "read its reason, and run `certwheel renew`"),
        )
    }
}

/// As Let's Encrypt and Pebble say it.
fn is_started(status: StatusCode, document: &ProblemDocument) -> bool {
    status == StatusCode::CONFLICT
        || (status == StatusCode::BAD_REQUEST && document.kind() == "malformed")
}

fn failed_check(solver: &Solver, cause: &str) -> Problem {
    Problem::new(
        format!("its own check of the challenge fails, so the CA was not asked: {cause}"),
        format!(
            "{}. If the CA sees more than this machine does, as with split DNS or NAT, set `selfCheck: false` (--no-self-check)",
            solver.advice
        ),
    )
}

fn failed_validation(acme: &super::Acme, name: &str, error: &ProblemDocument) -> Failure {
    let solver: &Solver = &acme.settings.solver;
    let advice: &str = match (error.kind(), solver.method) {
        ("caa", _) => error.fix(),
        ("dns", Method::Http | Method::TlsAlpn) => "give the name A or AAAA records in public DNS",
        ("connection", Method::Http) => {
            "open port 80 to the internet at each address of the name, IPv6 too"
        }
        ("connection", Method::TlsAlpn) => {
            "open port 443 to the internet at each address of the name, IPv6 too"
        }
        _ => solver.advice,
    };
    let cause: String = format!(
        "could not validate {} by {}{}",
        printable(name),
        solver.method.name(),
        error.words()
    );
    let fix: String = format!("{advice}; then run `certwheel renew`");
    Failure::Counted(acme.settings.server.problem(&cause, &fix))
}
