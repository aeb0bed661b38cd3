//! Answering a host: who it is, whether it may call again, and what it is told.

use std::time::{Duration, Instant};

use certwheel_core::facts::Offer;
use certwheel_core::fleet::{Entry, Host, HubState, Title, parse_host_name};
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::Record;
use certwheel_core::text::quote;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use certwheel_core::{Problem, ProblemKind};
use hyper::StatusCode;
use serde_json::json;
use tracing::warn;

use super::{Hub, Peer, warn_if_restored};
use crate::enroll::budget::{Budget, Rate};
use crate::enroll::http::{Refusal, forbidden, malformed, too_many, unavailable};
use crate::enroll::protocol::{Answer, Caller, Directions, Question};
use crate::lock::lock;
use crate::state::attendance::Contact;
use crate::state::decode_record;

/// For each certificate, on each replica. A stage of a rotation takes about five.
const CALLS: Rate = Rate {
    burst: 100,
    then_one_every: Duration::from_millis(100),
};
const SIGNATURES: Rate = Rate {
    burst: 60,
    then_one_every: Duration::from_secs(1),
};
/// Longer than a host pauses after a failure.
pub(super) const BETWEEN_CALLS: SignedDuration = SignedDuration::from_secs(30);

/// A call from a host whose key is the one that joined.
pub(super) struct Call {
    pub peer: Peer,
    pub caller: Caller,
    pub title: Title,
    pub authority: String,
    /// The hub's, as the call began.
    pub serial: u64,
    is_once: bool,
    started_at: Option<Timestamp>,
}

impl Call {
    pub fn consumer_id(&self) -> String {
        self.title.consumer_id(&self.caller.certificate)
    }

    /// It may have been forgotten since the call began.
    pub fn own<'a>(&self, found: &'a mut Option<Host>) -> Result<&'a mut Host, Problem> {
        let is_own = |host: &&mut Host| host.key == Some(self.peer.key);
        let host: Option<&mut Host> = found.as_mut().filter(is_own);
        host.ok_or_else(|| stranger(&self.title.name))
    }
}

impl Hub {
    /// Stores the record, and then reads the CA.
    pub async fn report(&self, peer: Peer, question: Question) -> Result<Answer, Refusal> {
        let (call, host) = self.identify(peer, &question, false).await?;
        let record: Option<Record> = match &question.record {
            Some(text) => Some(read_report(text)?),
            None => None,
        };
        let host: Host = self.hear(&call, host, record).await?;
        let issuer = self.authorities.issuer(&call.authority);
        let nobody = Record::default();
        let offer = issuer
            .map_err(unavailable)?
            .confirm(&nobody, self.platform.now())
            .await;
        self.answer(&call, &host, offer.map_err(of_source)?)
    }

    /// The host that a call says it is from, if it has that host's key.
    pub(super) async fn host_of(
        &self,
        peer: Peer,
        question: &Question,
    ) -> Result<(Caller, Host), Refusal> {
        let caller: Caller = question.caller.clone().ok_or_else(|| malformed("host"))?;
        let name: String = parse_host_name(&caller.host).map_err(|_| malformed("host"))?;
        let title: Title = Title::host(&name);
        let found: Option<Host> = self.state_store.host(&title).await.map_err(unavailable)?;
        match found.filter(|host| host.key == Some(peer.key)) {
            Some(host) => Ok((caller, host)),
            None => Err(refusal(stranger(&name))),
        }
    }

    /// The caller's, as it is stored now.
    pub(super) async fn present_host(&self, call: &Call) -> Result<Host, Refusal> {
        let reading = self.state_store.host(&call.title);
        let mut found: Option<Host> = reading.await.map_err(unavailable)?;
        call.own(&mut found).map(std::mem::take).map_err(refusal)
    }

    pub(super) async fn identify(
        &self,
        peer: Peer,
        question: &Question,
        is_signature: bool,
    ) -> Result<(Call, Host), Refusal> {
        let (caller, host) = self.host_of(peer, question).await?;
        let title: Title = host.title();
        // The ids that the hub does not know share one budget, so that new ones gain nothing.
        let is_known: bool = host.certificates.contains_key(&caller.certificate);
        let id: String = title.consumer_id(if is_known { &caller.certificate } else { "" });
        self.charge(id, is_signature)?;
        let state: HubState = self.check_serial(&title, question.serial).await?;
        let call = Call {
            peer,
            caller,
            title,
            authority: host.authority.clone(),
            serial: state.serial,
            is_once: question.is_once,
            started_at: state.started_at,
        };
        Ok((call, host))
    }

    /// Writes only what is news. Returns the host as it is stored.
    pub(super) async fn hear(
        &self,
        call: &Call,
        host: Host,
        record: Option<Record>,
    ) -> Result<Host, Refusal> {
        let now: Timestamp = self.platform.now();
        let was_cloned: bool = host.cloned_until(now).is_some();
        let note = |found: &mut Option<Host>| {
            let host: &mut Host = call.own(found)?;
            self.note_call(call, host, record.clone(), now)?;
            Ok(host.clone())
        };
        let mut heard: Host = note(&mut Some(host.clone())).map_err(refusal)?;
        if heard != host {
            let writing = self.state_store.update_host(&call.title, note);
            heard = writing.await.map_err(refusal)?;
            self.note_change(call.title.clone());
        }
        if heard.certificates.contains_key(&call.caller.certificate) {
            self.expect(call.consumer_id(), now, now.plus(BETWEEN_CALLS));
        }
        if let Some(Problem { cause, fix, .. }) = heard.clone_warning(now).filter(|_| !was_cloned) {
            warn!(event = "cloned", fix, "{cause}");
        }
        Ok(heard)
    }

    fn note_call(
        &self,
        call: &Call,
        host: &mut Host,
        record: Option<Record>,
        now: Timestamp,
    ) -> Result<(), Problem> {
        let id: &str = &call.caller.certificate;
        host.hear(call.caller.machine, now);
        let before: Option<Entry> = host.certificates.get(id).cloned();
        let is_report: bool = record.is_some();
        if let Some(record) = record {
            host.note_report(id, record, now)?;
            host.entry(id)?.is_once = call.is_once;
        }
        let Some(entry) = host.certificates.get_mut(id) else {
            return Ok(());
        };
        // After a start of the hub, only a report shows which leaves the host has.
        let is_first: bool = entry.heard_at < call.started_at;
        let is_old = |every: SignedDuration| entry.heard_at.is_none_or(|at| now >= at.plus(every));
        let is_due: bool = self.sign_of_life.is_some_and(is_old);
        if before.as_ref() != Some(entry) || (is_first && is_report) || is_due {
            entry.heard_at = Some(now).max(call.started_at);
            host.address = Some(call.peer.address);
        }
        Ok(())
    }

    /// Notes that a certificate was heard, and by when it should be again.
    pub(super) fn expect(&self, id: String, at: Timestamp, due: Timestamp) {
        lock(&self.attendance)
            .contacts
            .insert(id, Contact { at, due });
    }

    pub(super) fn answer(&self, call: &Call, host: &Host, offer: Offer) -> Result<Answer, Refusal> {
        let mut answer: Answer = Answer::of(offer).map_err(unavailable)?;
        let (directions, digest) = self.directions(call, host);
        answer.digest = Fingerprint::of_parts([answer.digest, digest]);
        answer.directions = Some(directions);
        Ok(answer)
    }

    /// With a digest that differs whenever the host should call.
    pub(super) fn directions(&self, call: &Call, host: &Host) -> (Directions, Fingerprint) {
        let now: Timestamp = self.platform.now();
        let entry: Option<&Entry> = host.certificates.get(&call.caller.certificate);
        let directions = Directions {
            renewals: entry.map_or(0, |entry| entry.renewals),
            turn: entry.and_then(|entry| entry.turn),
            check: entry.and_then(|entry| entry.check),
            serial: call.serial,
            warning: host.clone_warning(now),
        };
        let news = json!([
            directions.renewals,
            directions.turn,
            directions.check,
            directions.warning.is_some(),
            host.is_challenged(&call.caller.machine, now),
            // The hub's own may have gone back in time.
            entry.map(|entry| entry.last_signed),
        ]);
        (directions, Fingerprint::of(news.to_string().as_bytes()))
    }

    /// A host that has heard of more than the hub remembers shows that the hub was restored.
    async fn check_serial(&self, title: &Title, heard: Option<u64>) -> Result<HubState, Refusal> {
        let now: Timestamp = self.platform.now();
        let has_missed = |state: &HubState| heard.is_some_and(|it| state.has_missed(it, now));
        let check = async {
            let state: HubState = self.state_store.hub_state().await?;
            if !has_missed(&state) {
                return Ok(state);
            }
            self.state_store.refresh().await?;
            let note = |state: &mut HubState| {
                if has_missed(state) {
                    state.note_restored(now);
                }
            };
            let state: HubState = self.state_store.update_hub_state(note).await?;
            if state.restored_at == Some(now) {
                warn!(
                    event = "restored",
                    "{title} has seen a later state of this hub"
                );
                warn_if_restored(&state);
            }
            Ok(state)
        };
        check.await.map_err(unavailable)
    }

    fn charge(&self, id: String, is_signature: bool) -> Result<(), Refusal> {
        let now: Instant = self.platform.instant();
        let mut budgets = lock(&self.budgets);
        let [calls, signatures]: &mut [Budget; 2] = budgets.entry(id).or_default();
        if !calls.spend(CALLS, now) || (is_signature && !signatures.spend(SIGNATURES, now)) {
            return Err(too_many("this host calls too often"));
        }
        Ok(())
    }
}

fn read_report(text: &str) -> Result<Record, Refusal> {
    decode_record(text.as_bytes(), "").map_err(|_| {
        let problem = Problem::new("the hub cannot read the report", "upgrade the hub first");
        (StatusCode::BAD_REQUEST, problem)
    })
}

/// The same for a host that has never been, so that nobody learns which there are.
fn stranger(name: &str) -> Problem {
    let problem = Problem::new(
        format!(
            "the hub does not know this key as host {}: it was forgotten or replaced, or the hub was restored from a backup",
            quote(name)
        ),
        "invite it again, and run `certwheel join`",
    );
    problem.of_kind(ProblemKind::Unauthenticated)
}

pub(super) fn refusal(problem: Problem) -> Refusal {
    match problem.kind {
        ProblemKind::Unauthenticated => (StatusCode::UNAUTHORIZED, problem),
        ProblemKind::Forbidden => forbidden(problem),
        _ => unavailable(problem),
    }
}

pub(super) fn of_source(problem: Problem) -> Refusal {
    unavailable(problem.at("the hub's source"))
}
