//! The one scheduler. It knows keys, times and owners, and calls a [`Reconciler`].

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};

use super::key::{Key, Urgency};
use super::platform::Clock;
use super::queue::Queue;
use super::slots::{Limits, Pace, Slot, Slots};

/// Sleep does not count a suspension, so the wall clock is read at least this often.
const LONGEST_SLEEP: SignedDuration = SignedDuration::from_secs(10);
/// The least time between a key's turn and one that a watch asks for.
const SPACING: SignedDuration = SignedDuration::from_millis(20);

#[async_trait]
pub trait Reconciler: Send + Sync {
    /// Brings what `key` names to its desired state. No key has two calls at once.
    /// Returns when to run again, or `None` to wait until it is woken.
    async fn reconcile(&self, key: &Key, slot: &Slot) -> Option<Requeue>;
}

pub struct Requeue {
    pub at: Timestamp,
    pub urgency: Urgency,
    /// A rotation is under way, so a one-shot run should stay for it.
    pub is_busy: bool,
}

impl Requeue {
    pub fn at(at: Timestamp, urgency: Urgency) -> Self {
        Self {
            at,
            urgency,
            is_busy: false,
        }
    }
}

enum Message {
    Wake(Key, Urgency),
    Settle(Vec<Key>, oneshot::Sender<()>),
    Stop,
}

#[derive(Clone)]
pub struct Handle(mpsc::UnboundedSender<Message>);

/// A scheduler that has ended needs no telling, so a failed send is no error.
impl Handle {
    pub fn wake(&self, key: Key) {
        self.wake_as(key, Urgency::CHANGED);
    }

    pub fn wake_as(&self, key: Key, urgency: Urgency) {
        self.0.send(Message::Wake(key, urgency)).ok();
    }

    /// The answer comes once none of `keys` is being reconciled.
    pub fn settle(&self, keys: Vec<Key>) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.0.send(Message::Settle(keys, sender)).ok();
        receiver
    }

    /// Lets what is under way finish, and starts no more.
    pub fn stop(&self) {
        self.0.send(Message::Stop).ok();
    }
}

pub struct Inbox(mpsc::UnboundedReceiver<Message>);

#[cfg(test)]
impl Inbox {
    pub fn next_wake(&mut self) -> Option<(Key, Urgency)> {
        match self.0.try_recv().ok()? {
            Message::Wake(key, urgency) => Some((key, urgency)),
            Message::Settle(..) | Message::Stop => None,
        }
    }
}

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

struct Row {
    /// The earliest time for a turn that a watch asks for.
    not_before: Timestamp,
    urgency: Urgency,
    /// How urgent the changes are that have come since its last turn began.
    woken: Option<Urgency>,
    is_busy: bool,
    pace: Pace,
}

struct Finished {
    key: Key,
    requeue: Option<Requeue>,
    slot: Slot,
}

pub struct Scheduler {
    clock: Arc<dyn Clock>,
    reconciler: Arc<dyn Reconciler>,
    slots: Arc<Slots>,
    rows: BTreeMap<Key, Row>,
    queue: Queue,
    /// When each turn under way began.
    running: BTreeMap<Key, Timestamp>,
    turns: FuturesUnordered<BoxFuture<'static, Finished>>,
    settling: Vec<(Vec<Key>, oneshot::Sender<()>)>,
    spacing: SignedDuration,
    is_stopping: bool,
}

impl Scheduler {
    pub fn new(clock: Arc<dyn Clock>, reconciler: Arc<dyn Reconciler>, limits: Limits) -> Self {
        Self {
            slots: Slots::new(limits, clock.clone()),
            clock,
            reconciler,
            rows: BTreeMap::new(),
            queue: Queue::default(),
            running: BTreeMap::new(),
            turns: FuturesUnordered::new(),
            settling: Vec::new(),
            spacing: SPACING,
            is_stopping: false,
        }
    }

    pub async fn run(mut self, mut inbox: Inbox, until: Until) {
        if until == Until::AtRest {
            // Such a run has no watches, whose bursts the spacing gathers.
            self.spacing = SignedDuration::ZERO;
        }
        let clock: Arc<dyn Clock> = self.clock.clone();
        let slots: Arc<Slots> = self.slots.clone();
        let mut last_look: Timestamp = clock.now();
        loop {
            while let Ok(message) = inbox.0.try_recv() {
                self.receive(message);
            }
            self.answer_settled();
            let now: Timestamp = clock.now();
            if now < last_look.plus(-SECOND) {
                self.wake_all_after_clock_step(now);
            }
            last_look = now;
            let next_look: Timestamp = self.start_due(now);
            if self.has_ended(until) {
                return;
            }
            tokio::select! {
                biased;
                Some(finished) = self.turns.next() => self.finish(finished),
                Some(message) = inbox.0.recv() => self.receive(message),
                () = slots.changed.notified() => {}
                () = clock.sleep(next_look.duration_since(now).min(LONGEST_SLEEP)) => {}
            }
        }
    }

    fn has_ended(&self, until: Until) -> bool {
        let is_at_rest = |row: &Row| row.woken.is_none() && !row.is_busy;
        if !self.running.is_empty() {
            return false;
        }
        self.is_stopping || (until == Until::AtRest && self.rows.values().all(is_at_rest))
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Wake(key, urgency) => self.wake(key, urgency),
            Message::Settle(keys, answer) => self.settling.push((keys, answer)),
            Message::Stop => self.is_stopping = true,
        }
    }

    fn answer_settled(&mut self) {
        for (keys, _) in &mut self.settling {
            keys.retain(|key| self.running.contains_key(key));
        }
        for (_, answer) in self.settling.extract_if(.., |(keys, _)| keys.is_empty()) {
            answer.send(()).ok();
        }
    }

    fn wake(&mut self, key: Key, urgency: Urgency) {
        let now: Timestamp = self.clock.now();
        let row: &mut Row = self.rows.entry(key.clone()).or_insert(Row {
            not_before: now,
            urgency,
            woken: None,
            is_busy: false,
            pace: Pace::Unknown,
        });
        let woken: Urgency = row.woken.map_or(urgency, |before| before.merge(urgency));
        row.woken = Some(woken);
        if !self.running.contains_key(&key) {
            self.queue
                .schedule(key, row.not_before.max(now), row.urgency.merge(woken));
        }
    }

    fn wake_all_after_clock_step(&mut self, now: Timestamp) {
        for row in self.rows.values_mut() {
            row.not_before = now;
        }
        for began in self.running.values_mut() {
            *began = now;
        }
        let keys: Vec<Key> = self.rows.keys().cloned().collect();
        for key in keys {
            self.wake(key, Urgency::ROUTINE);
        }
    }

    /// Returns when another turn could next start.
    fn start_due(&mut self, now: Timestamp) -> Timestamp {
        while !self.is_stopping {
            let free_at: Timestamp = self.slots.next_free(self.running.len(), now);
            if free_at > now {
                return free_at;
            }
            match self.queue.pop_due(now) {
                Some(key) => self.start(key, now),
                None => return self.queue.next_timer(),
            }
        }
        Timestamp::MAX
    }

    fn start(&mut self, key: Key, now: Timestamp) {
        let Some(row) = self.rows.get_mut(&key) else {
            return;
        };
        let urgency: Urgency = row.urgency.merge(row.woken.take().unwrap_or(row.urgency));
        self.running.insert(key.clone(), now);
        let slot: Slot = self
            .slots
            .take(&key, row.pace, urgency.renews_at <= now, now);
        let reconciler: Arc<dyn Reconciler> = self.reconciler.clone();
        self.turns.push(Box::pin(async move {
            let requeue: Option<Requeue> = reconciler.reconcile(&key, &slot).await;
            Finished { key, requeue, slot }
        }));
    }

    fn finish(&mut self, finished: Finished) {
        let requeue: Option<&Requeue> = finished.requeue.as_ref();
        let expires: Timestamp = requeue.map_or(Timestamp::MAX, |it| it.urgency.expires);
        let unparked: Vec<Key> = self.slots.release(&finished.slot, expires);
        self.requeue(finished);
        for key in unparked {
            self.wake(key, Urgency::ROUTINE);
        }
    }

    fn requeue(&mut self, Finished { key, requeue, slot }: Finished) {
        let now: Timestamp = self.clock.now();
        let began: Timestamp = self.running.remove(&key).unwrap_or(now);
        let Some(row) = self.rows.get_mut(&key) else {
            return;
        };
        row.pace = slot.pace();
        row.not_before = now.plus(self.spacing);
        let mut earliest: Timestamp = now;
        let took: SignedDuration = now.duration_since(began);
        if let Some(rest) = key.rest_after(took) {
            earliest = now.plus(rest.clamp(self.spacing, MINUTE));
            row.not_before = earliest;
        }
        match (requeue, row.woken) {
            (Some(requeue), _) => {
                row.urgency = requeue.urgency;
                row.is_busy = requeue.is_busy;
                self.queue
                    .schedule(key.clone(), requeue.at.max(earliest), row.urgency);
            }
            (None, Some(_)) => row.is_busy = false,
            (None, None) => {
                self.rows.remove(&key);
                return;
            }
        }
        if let Some(urgency) = row.woken {
            self.wake(key, urgency);
        }
    }
}
