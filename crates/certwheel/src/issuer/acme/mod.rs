//! Source `acme`: a CA that speaks RFC 8555, such as Let's Encrypt.

mod account;
mod chain;
mod check;
mod client;
mod dns;
mod jose;
mod journal;
mod objects;
mod order;
mod renewal_info;
mod server;
mod settings;
mod solver;
mod validation;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::pki::Cert;
use certwheel_core::record::{Record, Suggestion};
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp};
use serde_json::{Value, json};
use tracing::warn;

use self::account::Account;
#[cfg(test)]
pub use self::journal::Content;
pub use self::journal::answer_in;
use self::server::Failure;
pub use self::settings::KIND;
use self::settings::Settings;
pub use self::solver::serve_http;
use self::validation::Progress;
use crate::engine::{Issuer, Order, Reply};
use crate::lock::lock;

/// An Authority is asked by each of its certificates, and every two seconds while it fails.
const REFUSAL_LASTS: Duration = Duration::from_secs(30);
/// RFC 5280, 5.3.1.
const SUPERSEDED: u8 = 4;

struct Acme {
    settings: Arc<Settings>,
    account: Arc<Account>,
    /// By the ticket of each open order.
    progress: Mutex<BTreeMap<String, Progress>>,
    /// Why an Authority has no account, and since when.
    refusal: Mutex<Option<(Instant, Problem)>>,
}

#[async_trait]
impl Issuer for Acme {
    /// It does not call the CA, whose being away is no fault while nothing is due.
    async fn describe(&self, _: &Record, _: Timestamp) -> Result<Offer, Problem> {
        self.account.sweep().await?;
        if self.settings.is_on_authority {
            self.have_account().await?;
        }
        Ok(Offer::Issuer(Issuing {
            credentials: Some(self.settings.revision().await),
            is_acme: true,
            ..Issuing::new(self.settings.id(), self.settings.roots().await?)
        }))
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let mut progress = Progress::default();
        let outcome: Result<Reply, Failure> = self.begin(order, &mut progress).await;
        // With the CA validating one of its names, the challenges must stay through an outage.
        if !progress.is_preparing()
            && let Err(failure) = outcome
        {
            return Ok(Reply::Refused(self.settings.server.explain(failure)));
        }
        Ok(self.conclude(order.ticket, progress, outcome))
    }

    async fn collect(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let mut progress: Progress = lock(&self.progress)
            .remove(order.ticket)
            .unwrap_or_default();
        let outcome: Result<Reply, Failure> = match progress.rest.take() {
            Some((until, state)) if Instant::now() < until => Ok(Reply::Pending {
                state,
                retry_after: (until - Instant::now()).try_into().ok(),
            }),
            _ => self.go_on(order, &mut progress).await,
        };
        Ok(self.conclude(order.ticket, progress, outcome))
    }

    async fn cancel(&self, ticket: &str) {
        lock(&self.progress).remove(ticket);
        if let Err(Problem { cause, fix, .. }) = self.release(ticket).await {
            warn!(
                event = "warning",
                fix, "an order's challenges may be left for now: {cause}"
            );
        }
    }

    async fn suggest_renewal(&self, leaf: &Cert) -> Result<Suggestion, Problem> {
        let outcome: Result<Suggestion, Failure> = self.renewal_info(leaf).await;
        outcome.map_err(|failure| self.settings.server.explain(failure))
    }

    async fn revoke(&self, leaf: &Cert) -> Result<(), Problem> {
        let server = &self.settings.server;
        let by_hand: &str = "revoke it with the client that ordered it, or at its CA; this fault ends when it expires";
        match self.ask_to_revoke(leaf).await {
            Err(Failure::Refused(_, document)) if document.kind() == "alreadyRevoked" => Ok(()),
            Err(refusal @ Failure::Refused(..)) => Err(server.explain(refusal).with_fix(by_hand)),
            outcome => outcome.map_err(|failure| server.explain(failure)),
        }
    }

    fn patience(&self) -> SignedDuration {
        self.settings.patience()
    }

    /// Only a private CA is given trial orders, and such a one has `roots`.
    fn takes_any_order(&self) -> bool {
        self.settings.roots.is_some()
    }
}

impl Acme {
    fn new(settings: Arc<Settings>, account: Arc<Account>) -> Self {
        if let Some(publisher) = &settings.solver.publisher {
            account.know_publisher(publisher);
        }
        Self {
            settings,
            account,
            progress: Mutex::default(),
            refusal: Mutex::default(),
        }
    }

    /// Keeps the progress of an order that goes on.
    fn conclude(
        &self,
        ticket: &str,
        mut progress: Progress,
        outcome: Result<Reply, Failure>,
    ) -> Reply {
        let server = &self.settings.server;
        let mut outage = |problem: Problem, asked: Option<SignedDuration>| {
            let lasted: Duration = progress.outage.get_or_insert_with(Instant::now).elapsed();
            let usual: SignedDuration = (lasted / 2).try_into().unwrap_or(MINUTE);
            Reply::Pending {
                state: format!("a failure to pass ({})", problem.cause),
                retry_after: asked.or(Some(usual.clamp(SECOND, MINUTE))),
            }
        };
        let reply: Reply = match outcome {
            Ok(reply) => reply,
            Err(Failure::Outage(problem, asked)) => outage(problem, asked),
            Err(error @ Failure::Refused(status, _)) if status.is_server_error() => {
                outage(server.explain(error), None)
            }
            Err(failure) => Reply::Refused(server.explain(failure)),
        };
        if let Reply::Pending { state, retry_after } = &reply {
            // The engine also comes by when something else wakes the certificate.
            progress.rest =
                retry_after.map(|it| (Instant::now() + it.unsigned_abs(), state.clone()));
            lock(&self.progress).insert(ticket.into(), progress);
        }
        reply
    }

    /// So that an Authority is Ready only once its CA has taken its account.
    async fn have_account(&self) -> Result<(), Problem> {
        if self.account.journal.known().registration.is_some() {
            return Ok(());
        }
        if let Some((at, problem)) = &*lock(&self.refusal)
            && at.elapsed() < REFUSAL_LASTS
        {
            return Err(problem.clone());
        }
        self.account.journal.read().await?;
        let Err(failure) = self.log_in(None).await else {
            return Ok(());
        };
        let problem: Problem = self.settings.server.explain(failure);
        *lock(&self.refusal) = Some((Instant::now(), problem.clone()));
        Err(problem)
    }

    async fn ask_to_revoke(&self, leaf: &Cert) -> Result<(), Failure> {
        self.account.journal.read().await.map_err(Failure::outage)?;
        let Some(url) = self.directory().await?.revoke_cert.clone() else {
            let fix: &str = "revoke it in the CA's own way; this fault ends when it expires";
            return Err(Failure::Counted(
                self.settings.server.problem("takes no revocations", fix),
            ));
        };
        let payload: Value = json!({"certificate": jose::encode(leaf.der()), "reason": SUPERSEDED});
        // A limit on revocations must not pause any order.
        let login = self.log_in(Some("revocations")).await?;
        login.post(&url, &payload).await.map(drop)
    }
}
