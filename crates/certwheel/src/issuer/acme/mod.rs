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
mod progress;
mod published;
mod renewal_info;
mod server;
mod settings;
mod solver;
mod turns;
mod validation;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::pki::Cert;
use certwheel_core::record::{Record, Suggestion};
use certwheel_core::time::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tracing::warn;

use self::account::Account;
use self::progress::Progress;
use self::published::Published;
pub use self::published::answer_in;
use self::server::Failure;
use self::settings::Settings;
pub use self::settings::{KIND, LETS_ENCRYPT};
pub use self::solver::serve_http;
#[cfg(test)]
pub use self::{account::AccountState, published::Entries};
use crate::engine::{Issuer, Order, Reply};
use crate::lock::lock;
use crate::state::StateStore;

/// An Authority is asked by each of its certificates, and every two seconds while it fails.
const REFUSAL_LASTS: Duration = Duration::from_secs(30);
/// RFC 5280, 5.3.1.
const SUPERSEDED: u8 = 4;

struct Acme {
    settings: Arc<Settings>,
    account: Arc<Account>,
    published: Arc<Published>,
    /// By the ticket of each open order.
    progress: Mutex<BTreeMap<String, Progress>>,
    /// Why it has no account, and since when.
    refusal: Mutex<Option<(Instant, Problem)>>,
}

#[async_trait]
impl Issuer for Acme {
    /// It does not call the CA, whose being away is no fault while nothing is due.
    async fn describe(&self, _: &Record, _: Timestamp) -> Result<Offer, Problem> {
        self.account.journal.refresh().await?;
        self.published.sweep().await?;
        if self.settings.is_on_authority || self.settings.roots.is_some() {
            self.have_account().await?;
        }
        Ok(Offer::Issuer(Issuing {
            credentials: Some(self.settings.revision().await),
            is_acme: true,
            ..Issuing::new(self.settings.id(), self.settings.roots().await?)
        }))
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        self.collect(order).await
    }

    async fn collect(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let server = &self.settings.server;
        let mut progress: Progress = lock(&self.progress)
            .remove(order.ticket)
            .unwrap_or_default();
        let reply: Reply = match progress.resting() {
            Some(reply) => reply,
            None => match self.work_on(order, &mut progress).await {
                Err(failure) if !self.is_placed(order) => Reply::Refused(server.explain(failure)),
                outcome => progress.conclude(server, outcome),
            },
        };
        if matches!(reply, Reply::Pending { .. }) {
            lock(&self.progress).insert(order.ticket.into(), progress);
        }
        Ok(reply)
    }

    async fn cancel(&self, ticket: &str) {
        lock(&self.progress).remove(ticket);
        let released: Result<(), Problem> = self.release(ticket).await;
        warn_of_challenges(self.published.withdraw(ticket).await.and(released));
    }

    async fn close(&self) {
        warn_of_challenges(self.published.withdraw_all().await);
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

    /// A trial leaf would count against the CA's limits.
    fn takes_any_order(&self) -> bool {
        false
    }
}

impl Acme {
    /// With no `state_store` it stores nothing.
    fn new(settings: Arc<Settings>, state_store: Option<&Arc<StateStore>>) -> Self {
        let published: Arc<Published> = Published::shared(state_store);
        if let Some(publisher) = &settings.solver.publisher {
            published.know(publisher);
        }
        Self {
            account: Account::shared(state_store, &settings.account_id()),
            settings,
            published,
            progress: Mutex::default(),
            refusal: Mutex::default(),
        }
    }

    /// So that an Authority is Ready, and a change of source begins, only once the CA has answered.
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

fn warn_of_challenges(outcome: Result<(), Problem>) {
    if let Err(Problem { cause, fix, .. }) = outcome {
        warn!(
            event = "warning",
            fix, "an order's challenges may be left for now: {cause}"
        );
    }
}
