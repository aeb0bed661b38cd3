//! The source of a sidecar or a host: it has its requests signed, reports, and hears of changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::facts::{Facts, Offer, Running, Turn};
use certwheel_core::fleet::Wish;
use certwheel_core::order;
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::Record;
use certwheel_core::schedule::backoff;
use certwheel_core::time::{SECOND, Timestamp};
use certwheel_core::{Problem, ProblemKind};
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;
use tracing::warn;

use super::protocol::{
    Answer, Directions, LONGEST_WAIT, LONGEST_WAIT_OF_HOST, Question, REPORT, SIGN, WAIT,
};
use crate::engine::{Coordinator, Issuer, Order, Processes, Reply, Wake};
use crate::state::encode_record;

pub const TIMEOUT: Duration = Duration::from_secs(20);

/// A rotation changes the record several times in a row.
const REPORT_AFTER: Duration = Duration::from_millis(250);

/// How calls get to the controller or the hub, and say who they are from.
#[async_trait]
pub trait Line: Send + Sync {
    async fn call(
        &self,
        route: &str,
        question: Question,
        limit: Duration,
    ) -> Result<Answer, Problem>;

    /// Where a turn comes by another way than an answer.
    fn turn(&self) -> Turn {
        Turn::Free
    }

    fn is_to_hub(&self) -> bool {
        false
    }
}

pub struct Link {
    line: Box<dyn Line>,
    /// Held through each call but a wait, so that no report or answer overtakes another.
    known: Mutex<Known>,
    record: watch::Sender<Option<Record>>,
    is_once: AtomicBool,
}

#[derive(Default)]
struct Known {
    answer: Option<Answer>,
    reported: Option<Record>,
    warning: Option<Problem>,
    /// The count of renewals, the turn and the check that the last wake was for.
    announced: Option<(u64, Option<Timestamp>, Option<Fingerprint>)>,
}

impl Link {
    pub fn new(line: impl Line + 'static) -> Self {
        Self {
            line: Box::new(line),
            known: Mutex::default(),
            record: watch::Sender::new(None),
            is_once: AtomicBool::new(false),
        }
    }

    /// Reports the last record now, and hears what is offered.
    pub async fn report_now(&self) -> Result<Offer, Problem> {
        self.report(&mut *self.known.lock().await).await
    }

    /// After a failure nothing is known, so that the next pass sees the failure too.
    async fn report(&self, known: &mut Known) -> Result<Offer, Problem> {
        let record: Option<Record> = self.record.borrow().clone();
        let news: Option<Vec<u8>> = record.as_ref().map(encode_record).transpose()?;
        let question = Question {
            record: news.and_then(|bytes| String::from_utf8(bytes).ok()),
            ..Question::default()
        };
        known.answer = None;
        let answer: Answer = self.call(REPORT, question, TIMEOUT).await?;
        known.reported = record;
        let warning: Option<Problem> = answer.directions.as_ref().and_then(|it| it.warning.clone());
        if let Some(Problem { cause, fix, .. }) =
            warning.as_ref().filter(|_| warning != known.warning)
        {
            warn!(event = "warning", fix, "{cause}");
        }
        known.warning = warning;
        Ok(known.answer.insert(answer).offer())
    }

    async fn ask_to_sign(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let mut known = self.known.lock().await;
        let question = Question {
            request: Some(order.csr.to_pem()),
            waits: true,
            wish: self.line.is_to_hub().then(|| Wish::of(order.request)),
            is_pending: order.is_pending,
            ..Question::default()
        };
        let answer: Answer = self.call(SIGN, question, TIMEOUT).await?;
        let Answer {
            chain,
            roots,
            pending,
            ..
        } = known.answer.insert(answer).clone();
        Ok(match pending {
            Some(state) => Reply::pending(state),
            None => Reply::Issued(order::Answer { chain, roots }),
        })
    }

    /// Returns after a change of the offer or of the record, or the longest wait.
    async fn follow(&self, wake: &Wake) -> Result<(), Problem> {
        let is_host: bool = self.line.is_to_hub();
        let mut records = self.record.subscribe();
        let mut known = self.known.lock().await;
        let digest = |known: &Known| known.answer.as_ref().map(|answer| answer.digest);
        let before: Option<Fingerprint> = digest(&known);
        if before.is_none() || known.reported != *records.borrow_and_update() {
            let outcome: Result<Offer, Problem> = self.report(&mut known).await;
            // A host says so at once. A pod's outage shows at the controller's end.
            if outcome.is_err() && is_host {
                wake();
            }
            outcome?;
        }
        let known_digest: Option<Fingerprint> = digest(&known);
        // These may have come with the answer to a pass's own call, after it had looked at them.
        let directions = known.answer.as_ref().and_then(|it| it.directions.as_ref());
        let wanted = directions.map(|it| (it.renewals, it.turn, it.check));
        let is_news: bool = std::mem::replace(&mut known.announced, wanted) != wanted;
        drop(known);
        // The pass is about to change the record, which would end a wait and its connection.
        if known_digest != before || is_news {
            wake();
            return Ok(());
        }
        let question = Question {
            known: known_digest,
            ..Question::default()
        };
        let longest: Duration = match is_host {
            true => LONGEST_WAIT_OF_HOST,
            false => LONGEST_WAIT,
        };
        let outcome: Result<Answer, Problem> = tokio::select! {
            outcome = self.call(WAIT, question, longest + TIMEOUT) => outcome,
            _ = records.changed() => return Ok(()),
        };
        let is_outdated: bool = match &outcome {
            Ok(answer) => Some(answer.digest) != known_digest,
            Err(_) => is_host,
        };
        if is_outdated {
            self.known.lock().await.answer = None;
        }
        outcome.map(drop)
    }

    async fn call(
        &self,
        route: &str,
        mut question: Question,
        limit: Duration,
    ) -> Result<Answer, Problem> {
        question.is_once = self.is_once.load(Ordering::Relaxed);
        self.line.call(route, question, limit).await
    }

    async fn directions(&self) -> Option<Directions> {
        if !self.line.is_to_hub() {
            return None;
        }
        self.known.lock().await.answer.as_ref()?.directions.clone()
    }
}

#[async_trait]
impl Issuer for Link {
    async fn describe(&self, _: &Record, _: Timestamp) -> Result<Offer, Problem> {
        let mut known = self.known.lock().await;
        match &known.answer {
            Some(answer) => Ok(answer.offer()),
            None => self.report(&mut known).await,
        }
    }

    /// The server stores the record before it reads the CA, so a gate sees its holds.
    async fn confirm(&self, record: &Record, _: Timestamp) -> Result<Offer, Problem> {
        self.passed(record);
        self.report_now().await
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        self.ask_to_sign(order).await
    }

    async fn collect(&self, order: Order<'_>) -> Result<Reply, Problem> {
        match self.ask_to_sign(order).await {
            Err(problem) if problem.kind != ProblemKind::Unavailable => Ok(Reply::Refused(problem)),
            outcome => outcome,
        }
    }

    fn watch(self: Arc<Self>, wake: Wake) -> Option<BoxFuture<'static, ()>> {
        let seed: String = Timestamp::now().to_string();
        Some(Box::pin(async move {
            let mut failures: u32 = 0;
            // The first pass makes the first call.
            self.record
                .subscribe()
                .wait_for(Option::is_some)
                .await
                .map(drop)
                .ok();
            loop {
                sleep(REPORT_AFTER).await;
                failures = match self.follow(&wake).await {
                    Ok(()) => 0,
                    Err(_) => failures.saturating_add(1),
                };
                if failures > 0 {
                    let pause = backoff(failures, &seed, None, Timestamp::now());
                    sleep(pause.min(SECOND * 15).unsigned_abs()).await;
                }
            }
        }))
    }
}

#[async_trait]
impl Processes for Arc<Link> {
    /// It carries no record, and leaves what is known of the offer alone.
    async fn running(&self) -> Result<Running, Problem> {
        let answer: Answer = self.call(REPORT, Question::default(), TIMEOUT).await?;
        Ok(answer.started.map_or(Running::Unseen, Running::Since))
    }
}

#[async_trait]
impl Coordinator for Link {
    fn passed(&self, record: &Record) {
        self.record
            .send_if_modified(|last| last.replace(record.clone()).as_ref() != Some(record));
    }

    async fn add_directions(&self, facts: &mut Facts) {
        let directions: Option<Directions> = self.directions().await;
        facts.turn = match directions.as_ref().and_then(|it| it.turn) {
            Some(asked) => Turn::Granted(Some(asked)),
            None => self.line.turn(),
        };
        facts.hub_renewals = directions.as_ref().map(|it| it.renewals);
        facts.hub_check = directions.and_then(|it| it.check);
        let offer: Option<Offer> = self.known.lock().await.answer.as_ref().map(Answer::offer);
        let staging = offer.as_ref().and_then(Offer::staging);
        facts.is_in_emergency = staging.is_some_and(|it| it.is_emergency);
    }

    fn run_once(&self) -> bool {
        let is_host: bool = self.line.is_to_hub();
        self.is_once.store(is_host, Ordering::Relaxed);
        is_host
    }

    async fn finish(&self) -> Result<(), Problem> {
        let mut known = self.known.lock().await;
        if !self.line.is_to_hub() || known.reported == *self.record.borrow() {
            return Ok(());
        }
        self.report(&mut known).await.map(drop)
    }
}
