//! A sidecar's calls to the controller, which signs for the pod and hears how it fares.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::facts::{Offer, Running, Turn};
use certwheel_core::order;
use certwheel_core::pki::{Csr, Fingerprint, pem};
use certwheel_core::record::Record;
use certwheel_core::schedule::backoff;
use certwheel_core::time::{SECOND, Timestamp};
use certwheel_core::{Problem, ProblemKind};
use futures_util::future::BoxFuture;
use hyper::{Method, Uri};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use crate::engine::{Coordinator, Issuer, Order, Processes, Reply, Wake};
use crate::enroll::protocol::{Answer, Grant, LONGEST_WAIT, Offered, Question, REPORT, SIGN, WAIT};
use crate::net;
use crate::net::http::Client;
use crate::os::files::{read, read_pem, read_word};
use crate::state::encode_record;

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_GRANT: usize = 4096;

/// A rotation changes the record several times in a row.
const REPORT_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    /// Of its Service. It is tried first, since a pod may have no cluster DNS.
    pub ip: Option<String>,
}

pub struct Link {
    /// The pod may have replicas, so it reloads only when the controller says so.
    pub takes_turns: bool,
    address: Address,
    /// Holds the token and the controller's roots, which are read for each call.
    folder: PathBuf,
    /// Held through each call but a wait, so that no report or answer overtakes another.
    known: Mutex<Known>,
    record: watch::Sender<Option<Record>>,
}

#[derive(Default)]
struct Known {
    answer: Option<Answer>,
    reported: Option<Record>,
}

impl Link {
    pub fn new(address: Address, folder: &Path) -> Self {
        Self {
            takes_turns: false,
            address,
            folder: folder.into(),
            known: Mutex::default(),
            record: watch::Sender::new(None),
        }
    }

    /// After a failure nothing is known, so that the next pass sees the failure too.
    async fn report(&self, known: &mut Known) -> Result<Offer, Problem> {
        let record = self.record.borrow().clone();
        let news = record
            .as_ref()
            .map(encode_record)
            .transpose()?
            .and_then(|bytes| String::from_utf8(bytes).ok());
        known.answer = None;
        let answer = self
            .call(
                REPORT,
                &Question {
                    record: news,
                    ..Question::default()
                },
                TIMEOUT,
            )
            .await?;
        known.reported = record;
        Ok(offer(known.answer.insert(answer)))
    }

    async fn ask_to_sign(&self, csr: &Csr) -> Result<Answer, Problem> {
        let mut known = self.known.lock().await;
        let answer = self
            .call(
                SIGN,
                &Question {
                    request: Some(csr.to_pem()),
                    waits: true,
                    ..Question::default()
                },
                TIMEOUT,
            )
            .await?;
        Ok(known.answer.insert(answer).clone())
    }

    /// Returns after a change of the offer or of the record, or the longest wait.
    async fn follow(&self, wake: &Wake) -> Result<(), Problem> {
        let mut records = self.record.subscribe();
        let mut known = self.known.lock().await;
        let digest = |known: &Known| known.answer.as_ref().map(|answer| answer.digest);
        let before: Option<Fingerprint> = digest(&known);
        if before.is_none() || known.reported != *records.borrow_and_update() {
            self.report(&mut known).await?;
        }
        let question = Question {
            known: digest(&known),
            ..Question::default()
        };
        drop(known);
        if question.known != before {
            wake();
        }
        tokio::select! {
            answer = self.call(WAIT, &question, LONGEST_WAIT + TIMEOUT) => {
                if Some(answer?.digest) != question.known {
                    self.known.lock().await.answer = None;
                }
            }
            _ = records.changed() => {}
        }
        Ok(())
    }

    async fn call(
        &self,
        route: &str,
        question: &Question,
        limit: Duration,
    ) -> Result<Answer, Problem> {
        let roots = read_pem(&self.folder.join("ca.crt"), pem::certificates)?;
        let login: String = format!("Bearer {}", read_word(&self.folder.join("token"))?);
        let url: String = format!("https://{}{route}", self.address.host);
        let url: Uri = url.parse().map_err(Problem::internal)?;
        let body: String = serde_json::to_string(question).map_err(Problem::internal)?;
        let send = async |address: Option<&str>| {
            let client = Client {
                roots: &roots,
                address,
                headers: &[("authorization", &login)],
                ..Client::default()
            };
            client
                .fetch(&Method::POST, &url, body.clone(), limit)
                .await
                .map(|(head, body)| (head.status, body))
        };
        // The Service may have been made anew, with another address.
        let outcome = match send(self.address.ip.as_deref()).await {
            Err(error) if self.address.ip.is_some() => send(None).await.map_err(|_| error),
            outcome => outcome,
        };
        let unreachable = |cause: String| {
            let fix = "check that it is running, and that no NetworkPolicy keeps this pod from it";
            Problem::new(
                format!(
                    "the controller at {} cannot be reached: {cause}",
                    self.address.host
                ),
                fix,
            )
            .of_kind(ProblemKind::Unavailable)
        };
        match outcome.map_err(|error| unreachable(net::describe(&error)))? {
            (status, body) if status.is_success() => {
                serde_json::from_slice(&body).map_err(Problem::internal)
            }
            (status, body) => {
                Err(serde_json::from_slice(&body)
                    .unwrap_or_else(|_| unreachable(status.to_string())))
            }
        }
    }
}

fn offer(answer: &Answer) -> Offer {
    match answer.offer.clone() {
        Offered::Signer(signing) => Offer::Signer(signing),
        Offered::Issuer(issuing) => Offer::Issuer(issuing),
    }
}

#[async_trait]
impl Issuer for Link {
    async fn describe(&self, _: &Record, _: Timestamp) -> Result<Offer, Problem> {
        let mut known = self.known.lock().await;
        match &known.answer {
            Some(answer) => Ok(offer(answer)),
            None => self.report(&mut known).await,
        }
    }

    /// The controller puts the record on the pod before it reads the CA, so a gate sees its holds.
    async fn confirm(&self, record: &Record, _: Timestamp) -> Result<Offer, Problem> {
        self.passed(record);
        self.report(&mut *self.known.lock().await).await
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let Answer { chain, roots, .. } = self.ask_to_sign(order.csr).await?;
        Ok(Reply::Issued(order::Answer { chain, roots }))
    }

    fn watch(self: Arc<Self>, wake: Wake) -> Option<BoxFuture<'static, ()>> {
        let link = self.clone();
        let seed: String = Timestamp::now().to_string();
        Some(Box::pin(async move {
            let mut failures: u32 = 0;
            // The first pass makes the first call.
            link.record
                .subscribe()
                .wait_for(Option::is_some)
                .await
                .map(drop)
                .ok();
            loop {
                sleep(REPORT_AFTER).await;
                failures = if link.follow(&wake).await.is_ok() {
                    0
                } else {
                    failures.saturating_add(1)
                };
                if failures > 0 {
                    sleep(
                        backoff(failures, &seed, None, Timestamp::now())
                            .min(SECOND * 15)
                            .unsigned_abs(),
                    )
                    .await;
                }
            }
        }))
    }
}

#[async_trait]
impl Processes for Arc<Link> {
    /// It carries no record, and leaves what is known of the offer alone.
    async fn running(&self) -> Result<Running, Problem> {
        let answer: Answer = self.call(REPORT, &Question::default(), TIMEOUT).await?;
        Ok(answer.started.map_or(Running::Unseen, Running::Since))
    }
}

#[async_trait]
impl Coordinator for Link {
    fn passed(&self, record: &Record) {
        self.record
            .send_if_modified(|last| last.replace(record.clone()).as_ref() != Some(record));
    }

    async fn turn(&self) -> Turn {
        if !self.takes_turns {
            return Turn::Free;
        }
        let bytes: Vec<u8> = read(&self.folder.join("turn"), MAX_GRANT).unwrap_or_default();
        let grant: Option<Grant> = serde_json::from_slice(&bytes).ok();
        Turn::Granted(grant.map(|grant| grant.asked))
    }
}
