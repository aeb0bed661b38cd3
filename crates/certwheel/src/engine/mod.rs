//! The engine that every mode runs: one deadline queue feeding a bounded number of passes.
//!
//! A mode supplies [`Certificate`]s, wakes them through a [`Handle`] and hears back through a
//! [`Report`]. Time comes from a [`Host`] and no task is spawned, so a test can step it by hand.

mod application;
mod authority;
mod errand;
mod kinds;
mod order;
mod pass;
mod queue;
mod report;
mod system;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{CaVersion, Stage};
use certwheel_core::step::LONGEST_STAY;
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};

pub use self::authority::{CaProgress, Push, advance, survey};
pub use self::errand::{Again, Errands};
pub use self::kinds::{
    Certificate, Change, Expected, Hook, Host, Occasion, Order, Outside, Processes, Reload, Reply,
    Source, Store, Trust, Verify, Wake, plain_ticket,
};
pub use self::pass::{Passed, ReconcileState, run as pass};
use self::queue::Queue;
pub use self::queue::Urgency;
pub use self::report::{Event, Report, differences};
pub use self::system::System;
use crate::state::StateStore;

/// A pass gives its slot up after [`SLOT_TIME`], so stuck certificates delay no others.
const SLOTS: usize = 8;
const SLOT_TIME: SignedDuration = SignedDuration::from_millis(500);
const MAX_PASSES: usize = 256;
/// Sleep does not count a suspension, so the wall clock is read at least this often.
const LONGEST_SLEEP: SignedDuration = SignedDuration::from_secs(10);
/// The least time between a pass and one that a watch asks for.
const SPACING: SignedDuration = SignedDuration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// By the id of its record.
    Certificate(Arc<str>),
    /// By the name of its state store.
    Authority(Arc<str>),
    /// The ConfigMap of roots with this id.
    Bundle(Arc<str>),
    /// The CertificateSigningRequest of this name.
    Request(Arc<str>),
    /// The injected pods in the namespace of this name.
    Turns(Arc<str>),
}

enum Message {
    Wake(Key, Urgency),
    Keep(Vec<Certificate>, oneshot::Sender<()>),
    Stop,
}

#[derive(Clone)]
pub struct Handle(mpsc::UnboundedSender<Message>);

/// An engine that has ended needs no telling, so a failed send is no error.
impl Handle {
    pub fn wake(&self, key: Key) {
        self.wake_as(key, Urgency::FIRST);
    }

    pub fn wake_as(&self, key: Key, urgency: Urgency) {
        self.0.send(Message::Wake(key, urgency)).ok();
    }

    /// Replaces the set of certificates. The answer comes once no pass of a dropped one is left.
    pub fn keep(&self, certificates: Vec<Certificate>) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.0.send(Message::Keep(certificates, sender)).ok();
        receiver
    }

    /// Lets the passes under way finish, and starts no more.
    pub fn stop(&self) {
        self.0.send(Message::Stop).ok();
    }
}

pub struct Inbox(mpsc::UnboundedReceiver<Message>);

pub fn channel() -> (Handle, Inbox) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Handle(sender), Inbox(receiver))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Stopped,
    /// No rotation is under way that could go on soon.
    AtRest,
}

enum Job {
    Certificate(Arc<Certificate>, ReconcileState),
    Authority(Arc<StateStore>, Option<CaVersion>),
    Errand(Arc<dyn Errands>, ReconcileState),
}

struct Row {
    job: Job,
    /// The earliest time for a pass that a watch asks for.
    not_before: Timestamp,
    /// Something changed since its last pass began.
    is_woken: bool,
    is_busy: bool,
    urgency: Urgency,
}

impl Row {
    fn new(job: Job, now: Timestamp, urgency: Urgency) -> Self {
        Self {
            job,
            not_before: now,
            is_woken: true,
            is_busy: false,
            urgency,
        }
    }
}

enum Outcome {
    Certificate(Passed),
    Authority(Result<Option<CaProgress>, Problem>),
    Errand(Option<Again>),
}

pub struct Engine {
    host: Arc<dyn Host>,
    report: Arc<dyn Report>,
    /// Takes the keys that are no certificate of the engine's own.
    errands: Option<Arc<dyn Errands>>,
    slots: usize,
    slot_time: SignedDuration,
    rows: BTreeMap<Key, Row>,
    queue: Queue<Key>,
    /// When each pass under way began.
    running: BTreeMap<Key, Timestamp>,
    passes: FuturesUnordered<BoxFuture<'static, (Key, Outcome)>>,
    is_stopping: bool,
}

impl Engine {
    pub fn new(
        host: Arc<dyn Host>,
        report: Arc<dyn Report>,
        certificates: Vec<Certificate>,
    ) -> Self {
        let mut engine = Self {
            host,
            report,
            errands: None,
            slots: SLOTS,
            slot_time: SLOT_TIME,
            rows: BTreeMap::new(),
            queue: Queue::new(),
            running: BTreeMap::new(),
            passes: FuturesUnordered::new(),
            is_stopping: false,
        };
        engine.keep(certificates);
        engine
    }

    /// Errands mostly wait for one server. So more run at once, and its being slow starts no further ones.
    pub fn with_errands(self, errands: Arc<dyn Errands>) -> Self {
        Self {
            errands: Some(errands),
            slots: SLOTS * 3,
            slot_time: SLOT_TIME * 4,
            ..self
        }
    }

    pub async fn run(mut self, mut inbox: Inbox, until: Until) {
        // A run that ends at rest has no watches, whose bursts the spacing gathers.
        let spacing = if until == Until::AtRest {
            SignedDuration::ZERO
        } else {
            SPACING
        };
        let mut last_look = self.host.now();
        let mut answers: Vec<oneshot::Sender<()>> = Vec::new();
        loop {
            if !answers.is_empty() && self.running.keys().all(|key| self.rows.contains_key(key)) {
                answers
                    .drain(..)
                    .for_each(|answer| answer.send(()).unwrap_or(()));
            }
            let now = self.host.now();
            if now < last_look.plus(-SECOND) {
                self.wake_all_after_clock_step(now);
            }
            last_look = now;
            let next_look = self.start_due_passes(now);
            let is_at_rest = || {
                until == Until::AtRest
                    && self.rows.values().all(|row| !row.is_woken && !row.is_busy)
            };
            if self.running.is_empty() && (self.is_stopping || is_at_rest()) {
                return;
            }
            let host = self.host.clone();
            tokio::select! {
                biased;
                Some((key, outcome)) = self.passes.next() => self.finish(key, outcome, spacing),
                Some(message) = inbox.0.recv() => match message {
                    Message::Wake(key, urgency) => self.wake_as(&key, urgency),
                    Message::Keep(certificates, answer) => {
                        self.keep(certificates);
                        answers.push(answer);
                    }
                    Message::Stop => self.is_stopping = true,
                },
                () = host.sleep(next_look.duration_since(now).min(LONGEST_SLEEP)) => {}
            }
        }
    }

    fn keep(&mut self, certificates: Vec<Certificate>) {
        let now = self.host.now();
        let row = |job: Job| Row::new(job, now, Urgency::FIRST);
        let mut before = std::mem::take(&mut self.rows);
        self.queue = Queue::new();
        for certificate in certificates {
            let state_store = certificate.state_store.clone();
            self.rows
                .entry(Key::Authority(state_store.name().clone()))
                .or_insert_with(|| row(Job::Authority(state_store, None)));

            let memory = match before.remove(&certificate.key()).map(|row| row.job) {
                Some(Job::Certificate(_, memory)) => memory.only_its_order(now),
                _ => ReconcileState::new(now),
            };
            self.rows.insert(
                certificate.key(),
                row(Job::Certificate(Arc::new(certificate), memory)),
            );
        }
        for key in self
            .rows
            .keys()
            .filter(|key| !self.running.contains_key(key))
        {
            self.queue.schedule(key.clone(), now);
        }
    }

    fn wake_as(&mut self, key: &Key, urgency: Urgency) {
        let now = self.host.now();
        match (self.rows.get_mut(key), &self.errands) {
            (Some(row), _) => {
                row.urgency = if row.is_woken {
                    row.urgency.min(urgency)
                } else {
                    urgency
                }
            }
            (None, Some(errands)) => {
                self.rows.insert(
                    key.clone(),
                    Row::new(
                        Job::Errand(errands.clone(), ReconcileState::new(now)),
                        now,
                        urgency,
                    ),
                );
            }
            (None, None) => {}
        }
        self.wake(key);
    }

    fn wake(&mut self, key: &Key) {
        let Some(row) = self.rows.get_mut(key) else {
            return;
        };
        row.is_woken = true;
        if !self.running.contains_key(key) {
            self.queue
                .schedule(key.clone(), row.not_before.max(self.host.now()));
        }
    }

    fn wake_all_after_clock_step(&mut self, now: Timestamp) {
        self.rows.values_mut().for_each(|row| row.not_before = now);
        self.running.values_mut().for_each(|began| *began = now);
        self.rows
            .keys()
            .cloned()
            .collect::<Vec<Key>>()
            .iter()
            .for_each(|key| self.wake(key));
    }

    /// Returns when another pass could next start.
    fn start_due_passes(&mut self, now: Timestamp) -> Timestamp {
        while !self.is_stopping && self.running.len() < MAX_PASSES {
            let slots_end = || {
                self.running
                    .values()
                    .map(|began| began.plus(self.slot_time))
                    .filter(|end| *end > now)
            };
            if slots_end().count() >= self.slots {
                return slots_end().min().unwrap_or(now);
            }
            let urgency = |key: &Key| self.rows.get(key).map_or(Urgency::FIRST, |row| row.urgency);
            let Some(key) = self.queue.pop_due(now, urgency) else {
                return self.queue.first().unwrap_or(Timestamp::MAX);
            };
            self.start(key, now);
        }
        Timestamp::MAX
    }

    fn start(&mut self, key: Key, now: Timestamp) {
        let Some(row) = self.rows.get_mut(&key) else {
            return;
        };
        row.is_woken = false;
        self.running.insert(key.clone(), now);
        let (host, report) = (self.host.clone(), self.report.clone());
        self.passes.push(match &row.job {
            Job::Certificate(certificate, memory) => {
                let (certificate, memory) = (certificate.clone(), memory.clone());
                Box::pin(async move {
                    (
                        key,
                        Outcome::Certificate(
                            pass::run(&certificate, &*host, &*report, memory).await,
                        ),
                    )
                })
            }
            Job::Authority(state_store, _) => {
                let state_store = state_store.clone();
                Box::pin(async move {
                    (
                        key,
                        Outcome::Authority(advance(&state_store, &*host, Push::None).await),
                    )
                })
            }
            Job::Errand(errands, memory) => {
                let (errands, memory) = (errands.clone(), memory.clone());
                Box::pin(async move {
                    let again = errands.run(&key, memory).await;
                    (key, Outcome::Errand(again))
                })
            }
        });
    }

    fn finish(&mut self, key: Key, outcome: Outcome, spacing: SignedDuration) {
        let now = self.host.now();
        let took = self
            .running
            .remove(&key)
            .map_or(SignedDuration::ZERO, |began| now.duration_since(began));
        let Some(row) = self.rows.get_mut(&key) else {
            return;
        };
        let mut to_wake: Vec<Key> = if row.is_woken {
            vec![key.clone()]
        } else {
            Vec::new()
        };
        let mut moved: Option<Arc<StateStore>> = None;
        // These read every record or pod, so each gets at most a fifth of the time.
        row.not_before = now.plus(if matches!(key, Key::Authority(_) | Key::Turns(_)) {
            (took * 4).clamp(spacing, MINUTE)
        } else {
            spacing
        });
        let until = match (&mut row.job, outcome) {
            (Job::Certificate(certificate, memory), Outcome::Certificate(passed)) => {
                to_wake.extend(
                    passed
                        .saved
                        .then(|| Key::Authority(certificate.state_store.name().clone())),
                );
                *memory = passed.memory.restarted_as(memory);
                row.is_busy = passed.wait.busy || passed.wait.until <= now;
                passed.wait.until
            }
            (Job::Authority(state_store, seen), Outcome::Authority(outcome)) => {
                outcome
                    .as_ref()
                    .map(Option::as_ref)
                    .transpose()
                    .into_iter()
                    .for_each(|progress| self.report.authority(state_store, progress));
                let (has_failed, progress) = (outcome.is_err(), outcome.ok().flatten());
                let ca_version = progress
                    .as_ref()
                    .map(|progress| progress.authority.ca_version());
                moved = (*seen != ca_version).then(|| state_store.clone());
                *seen = ca_version;
                let rotating = progress
                    .as_ref()
                    .filter(|progress| progress.authority.stage != Stage::Steady);
                row.is_busy = rotating.is_some_and(|progress| {
                    progress.blockers.is_empty() && progress.until <= now.plus(LONGEST_STAY)
                });
                let poll = now.plus(if rotating.is_some() || has_failed {
                    SECOND * 5
                } else {
                    MINUTE
                });
                progress.map_or(poll, |progress| progress.until.min(poll))
            }
            (Job::Errand(_, memory), Outcome::Errand(Some(again))) => {
                *memory = again.memory;
                row.urgency = if row.is_woken {
                    row.urgency
                } else {
                    again.urgency
                };
                again.at.max(row.not_before)
            }
            (Job::Errand(..), _) if !row.is_woken => return drop(self.rows.remove(&key)),
            _ => now,
        };
        self.queue.schedule(key, until);
        if let Some(state_store) = moved {
            let consumes = |row: &Row| matches!(&row.job, Job::Certificate(certificate, _) if certificate.state_store.name() == state_store.name());
            to_wake.extend(
                self.rows
                    .iter()
                    .filter(|(_, row)| consumes(row))
                    .map(|(key, _)| key.clone()),
            );
        }
        to_wake.iter().for_each(|key| self.wake(key));
    }
}
