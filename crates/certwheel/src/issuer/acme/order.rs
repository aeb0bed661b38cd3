//! One order, from placing it to its chain. Each call takes it as far as it can without waiting.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, Fingerprint, Name, Pair};
use certwheel_core::text::{printable, quote};
use certwheel_core::time::{DAY, SignedDuration, Timestamp, TimestampExt};
use serde_json::{Value, json};

use super::account::{AccountState, Placed};
use super::client::Login;
use super::objects::{self, Directory, Identifier, Status};
use super::progress::{Progress, Stage};
use super::server::{Failure, Response};
use super::{Acme, chain, jose, renewal_info};
use crate::engine::{Order, Reply};

/// Let's Encrypt gives five leaves a week for the same names, so two are left for an operator.
const MAX_UNASKED: usize = 3;

/// An order while one call works on it.
pub struct Work<'a> {
    pub acme: &'a Acme,
    pub login: Login<'a>,
    pub order: Order<'a>,
    pub progress: &'a mut Progress,
    wanted: &'a str,
}

/// The order as the CA has it, and how long that wants to be left alone.
type Found = (objects::Order, Option<SignedDuration>);

impl Acme {
    pub(super) async fn work_on(
        &self,
        order: Order<'_>,
        progress: &mut Progress,
    ) -> Result<Reply, Failure> {
        let wanted: String = self.settings.digest_of(order.request);
        let journal = &self.account.journal;
        if progress.turn.is_none() {
            match self
                .account
                .turns
                .take(order, &wanted, self.is_placed(order))
            {
                Ok(turn) => progress.turn = Some(turn),
                Err(awaited) => return Ok(Reply::pending(awaited.into())),
            }
            journal.read().await.map_err(Failure::outage)?;
        }
        let url: Option<String> = journal.known().order(order.ticket).map(|it| it.url.clone());
        self.obey_pauses(Some(&wanted))?;
        if url.is_none() {
            self.check_ration(order).map_err(Failure::Early)?;
            progress.stage = Stage::Unpublished;
            progress
                .listen(&self.settings.solver, order)
                .await
                .map_err(Failure::Early)?;
        }
        let mut work = Work {
            acme: self,
            login: self.log_in(Some(&wanted)).await?,
            order,
            progress,
            wanted: &wanted,
        };
        let found: Found = match url {
            Some(_) if matches!(work.progress.stage, Stage::Preparing(_)) => {
                return work.trigger_when_ready().await;
            }
            Some(url) => work.found(work.login.fetch(&url).await?)?,
            None => match work.take_over().await? {
                Some(found) => found,
                None => work.place().await?,
            },
        };
        work.advance(found).await
    }

    pub(super) fn is_placed(&self, order: Order<'_>) -> bool {
        self.account.journal.known().order(order.ticket).is_some()
    }

    /// The order that it gives up stays for the next try, unless it has had its leaf.
    pub(super) async fn release(&self, ticket: &str) -> Result<(), Problem> {
        let own: String = ticket.into();
        let release = move |content: &mut AccountState| {
            content.orders.retain(|it| !(it.has(&own) && it.is_granted));
            for order in content.orders.iter_mut().filter(|it| it.has(&own)) {
                order.ticket = None;
            }
        };
        self.account.journal.update(release).await.map(drop)
    }

    /// Each certificate has its own, for each set of names.
    fn ration_of(&self, order: Order<'_>) -> String {
        Fingerprint::of_parts([order.certificate, &self.settings.digest_of(order.request)]).short()
    }

    fn check_ration(&self, order: Order<'_>) -> Result<(), Problem> {
        let ration: String = self.ration_of(order);
        let content: Arc<AccountState> = self.account.journal.known();
        let recent = content.unasked.iter().filter(|(of, _)| *of == ration);
        let ends: Vec<Timestamp> = recent.map(|(_, until)| *until).collect();
        match ends.iter().min() {
            Some(until) if order.is_unasked && ends.len() >= MAX_UNASKED => Err(Problem::new(
                format!(
                    "it has had {MAX_UNASKED} leaves in quick succession, so to spare the CA's limits none is ordered before {}",
                    until.whole()
                ),
                "find what removes or replaces its stored pair. `certwheel renew` orders one all the same",
            )),
            _ => Ok(()),
        }
    }
}

impl Work<'_> {
    /// The order of an earlier try, if the CA still has it open.
    async fn take_over(&self) -> Result<Option<Found>, Failure> {
        let journal = &self.acme.account.journal;
        let (wanted, ticket): (String, String) = (self.wanted.into(), self.order.ticket.into());
        let is_free = move |it: &Placed| it.wanted == wanted && it.ticket.is_none();
        if !journal.known().orders.iter().any(&is_free) {
            return Ok(None);
        }
        let claim = move |content: &mut AccountState| {
            if let Some(free) = content.orders.iter_mut().find(|it| is_free(it)) {
                free.ticket = Some(ticket.clone());
                free.until = Timestamp::now().plus(DAY);
            }
        };
        let content: Arc<AccountState> = journal.update(claim).await.map_err(Failure::outage)?;
        let Some(placed) = content.order(self.order.ticket) else {
            return Ok(None);
        };
        let found: Found = match self.login.fetch(&placed.url).await {
            Ok(response) => self.found(response)?,
            Err(Failure::Refused(..)) => return self.forget_order().await.map(|()| None),
            Err(failure) => return Err(failure),
        };
        if matches!(found.0.status, Status::Pending | Status::Ready) {
            return Ok(Some(found));
        }
        self.forget_order().await.map(|()| None)
    }

    async fn place(&self) -> Result<Found, Failure> {
        let directory: Arc<Directory> = self.acme.directory().await?;
        let plain: Value = self.payload(&directory)?;
        let replaced: Option<&Cert> = self.order.replaces.map(Pair::leaf);
        let replaces: Option<String> = replaced
            .filter(|_| directory.renewal_info.is_some())
            .and_then(renewal_info::id_of);
        let mut payload: Value = plain.clone();
        if let Some(id) = replaces {
            payload["replaces"] = id.into();
        }
        let response: Response = match self.login.post(&directory.new_order, &payload).await {
            // CAs refuse it with many kinds of error: replaced already, another account's, unknown.
            Err(Failure::Refused(_, document))
                if payload != plain && document.kind() != "rateLimited" =>
            {
                self.login.post(&directory.new_order, &plain).await?
            }
            outcome => outcome?,
        };
        let url: Option<&str> = response.header("location");
        let placed = Placed {
            wanted: self.wanted.into(),
            ticket: Some(self.order.ticket.into()),
            url: url
                .ok_or_else(|| self.acme.settings.server.foreign())?
                .into(),
            is_granted: false,
            until: Timestamp::now().plus(DAY),
        };
        let note = move |content: &mut AccountState| {
            content.orders.retain(|it| it.ticket != placed.ticket);
            content.orders.push(placed.clone());
        };
        self.acme.account.update(note).await?;
        self.found(response)
    }

    fn payload(&self, directory: &Directory) -> Result<Value, Failure> {
        let identifier = |name: &Name| Identifier {
            kind: if matches!(name, Name::Ip(_)) {
                "ip"
            } else {
                "dns"
            }
            .into(),
            value: name.to_string(),
        };
        let identifiers: Vec<Identifier> =
            self.order.request.names.iter().map(identifier).collect();
        let mut payload: Value = json!({"identifiers": identifiers});
        let Some(profile) = &self.acme.settings.profile else {
            return Ok(payload);
        };
        if !directory.meta.profiles.contains_key(profile) {
            let offered: Vec<String> = directory
                .meta
                .profiles
                .keys()
                .take(10)
                .map(|it| printable(it))
                .collect();
            let fix: String = match offered.is_empty() {
                true => "leave `profile` out".into(),
                false => format!("use one of: {}", offered.join(", ")),
            };
            let cause: String = format!("has no profile {}", quote(profile));
            return Err(Failure::Counted(
                self.acme.settings.server.problem(&cause, &fix),
            ));
        }
        payload["profile"] = profile.as_str().into();
        Ok(payload)
    }

    fn found(&self, response: Response) -> Result<Found, Failure> {
        let object: objects::Order = self.acme.settings.server.read(&response)?;
        Ok((object, response.retry_after()))
    }

    async fn advance(&mut self, (mut object, mut retry_after): Found) -> Result<Reply, Failure> {
        if object.status == Status::Pending {
            return self.validate(&object, retry_after).await;
        }
        self.progress.end_validation();
        if self.acme.settings.solver.publisher.is_some() {
            let withdrawing = self.acme.published.withdraw(self.order.ticket);
            withdrawing.await.map_err(Failure::outage)?;
        }
        // The engine saves the key once an order is pending. No leaf is issued for an unsaved one.
        if object.status == Status::Ready && self.order.is_pending {
            let payload: Value = json!({"csr": jose::encode(self.order.csr.der())});
            (object, retry_after) = match self.login.post(&object.finalize, &payload).await {
                Err(Failure::Refused(_, document)) if document.kind() == "orderNotReady" => {
                    return Ok(Reply::pending("the CA to sign".into()));
                }
                outcome => self.found(outcome?)?,
            };
        }
        match (object.status, &object.certificate) {
            (Status::Valid, Some(url)) => self.take_leaf(url).await,
            (Status::Invalid, _) => Err(self.why_invalid(&object).await),
            _ => Ok(Reply::Pending {
                state: "the CA to sign".into(),
                retry_after,
            }),
        }
    }

    async fn take_leaf(&self, url: &str) -> Result<Reply, Failure> {
        let settings = &self.acme.settings;
        let chain: Vec<Cert> = chain::download(&self.login, url).await?;
        let leaf: &Cert = &chain[0];
        if leaf.public_key_der() != self.order.csr.public_key_der() {
            let cause: &str =
                "gave the same order to another certificate with these names, which was first";
            return Err(Failure::Early(
                settings.server.problem(cause, "wait for the next try"),
            ));
        }
        self.note_granted(leaf).await?;
        let roots: Vec<Cert> = settings.roots().await.map_err(Failure::outage)?;
        if roots.is_empty() {
            chain::check_no_worse(&chain, self.order.replaces).map_err(Failure::Counted)?;
        }
        Ok(Reply::Issued(Answer { chain, roots }))
    }

    async fn note_granted(&self, leaf: &Cert) -> Result<(), Failure> {
        let ticket: String = self.order.ticket.into();
        let ration: Option<String> = self
            .order
            .is_unasked
            .then(|| self.acme.ration_of(self.order));
        let now: Timestamp = Timestamp::now();
        // Short enough for the earliest `renewAt` to stay within the ration.
        let counts: SignedDuration = (leaf.not_after().duration_since(now) / 4).min(DAY * 7);
        let end: Timestamp = leaf.not_after();
        let note = move |content: &mut AccountState| {
            let is_new = |it: &&mut Placed| it.has(&ticket) && !it.is_granted;
            if let Some(placed) = content.orders.iter_mut().find(is_new) {
                placed.is_granted = true;
                placed.until = end;
                content
                    .unasked
                    .extend(ration.clone().map(|it| (it, now.plus(counts))));
            }
        };
        self.acme.account.update(note).await
    }

    /// So that the next try does not take it over.
    pub async fn forget_order(&self) -> Result<(), Failure> {
        let ticket: String = self.order.ticket.into();
        self.acme
            .account
            .update(move |content| content.orders.retain(|it| !it.has(&ticket)))
            .await
    }
}
