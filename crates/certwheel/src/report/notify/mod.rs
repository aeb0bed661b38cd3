//! `notify`: telling a person, by a command or by HTTP. The core's `notify` decides what and when.
//!
//! Each notifier has a task of its own that only reads the registry, so none can hold up a pass.

mod concerns;
mod message;
mod notifier;

use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::notify::{Ledger, News, Pace};
use certwheel_core::schedule::backoff;
use certwheel_core::time::{MINUTE, SECOND, Timestamp, TimestampExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{info, warn};

pub use self::concerns::Subjects;
pub use self::message::Message;
pub use self::notifier::{KINDS, Notifier};
use super::registry::StatusRegistry;
use crate::state::StateStore;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The state may be what is wrong, and that must be told too.
const FOR_STATE: Duration = Duration::from_secs(5);

/// A notifier, and what it is told of.
pub struct Subscription {
    pub notifier: Arc<Notifier>,
    pub subjects: Subjects,
    /// Who the messages are from.
    pub sender: String,
    pub state_store: Arc<StateStore>,
    /// Names its ledger there.
    pub id: String,
}

/// Each task ends with its sender.
#[derive(Default)]
pub struct Notifications {
    tasks: JoinSet<()>,
    subscriptions: Vec<watch::Sender<Arc<Subscription>>>,
}

impl Notifications {
    /// A notifier that stays goes on with what it knows.
    pub fn replace(&mut self, registry: &Arc<StatusRegistry>, subscriptions: Vec<Subscription>) {
        let mut before = std::mem::take(&mut self.subscriptions);
        while self.tasks.try_join_next().is_some() {}
        for subscription in subscriptions.into_iter().map(Arc::new) {
            let known = before
                .iter()
                .position(|it| it.borrow().id == subscription.id);
            if let Some(index) = known {
                let sender = before.swap_remove(index);
                sender.send_replace(subscription);
                self.subscriptions.push(sender);
                continue;
            }
            let (sender, receiver) = watch::channel(subscription);
            self.subscriptions.push(sender);
            self.tasks.spawn(attend(registry.clone(), receiver));
        }
    }
}

/// For a `--once` that has done its work: one attempt, of which the next run makes the retry.
pub async fn tell_once(registry: &Arc<StatusRegistry>, subscription: &Subscription) {
    let mut teller: Teller = Teller::new(registry.clone(), subscription).await;
    teller.look(subscription, Pace::LastChance).await;
}

async fn attend(registry: Arc<StatusRegistry>, subscription: watch::Receiver<Arc<Subscription>>) {
    let first: Arc<Subscription> = subscription.borrow().clone();
    let mut teller: Teller = Teller::new(registry, &first).await;
    drop(first);
    while subscription.has_changed().is_ok() {
        let present: Arc<Subscription> = subscription.borrow().clone();
        teller.look(&present, Pace::Patient).await;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

struct Teller {
    id: String,
    registry: Arc<StatusRegistry>,
    ledger: Ledger,
    saved: Ledger,
    started: Timestamp,
    failures: u32,
    retry_at: Timestamp,
    save_at: Timestamp,
}

impl Teller {
    async fn new(registry: Arc<StatusRegistry>, subscription: &Subscription) -> Self {
        let reading = subscription.state_store.ledger(&subscription.id);
        let ledger: Ledger = match tokio::time::timeout(FOR_STATE, reading).await {
            Ok(Ok(ledger)) => ledger,
            Ok(Err(_)) | Err(_) => Ledger::default(),
        };
        Self {
            id: subscription.id.clone(),
            registry,
            saved: ledger.clone(),
            ledger,
            started: Timestamp::now(),
            failures: 0,
            retry_at: Timestamp::MIN,
            save_at: Timestamp::MIN,
        }
    }

    async fn look(&mut self, subscription: &Subscription, pace: Pace) {
        let now: Timestamp = Timestamp::now();
        {
            let entries = self.registry.entries();
            let present = concerns::all(&entries, &subscription.subjects, now);
            let age = now.duration_since(self.started);
            let is_unknown = |id: &str| concerns::is_unknown(&entries, id, age);
            self.ledger.update(present, is_unknown, pace, now);
        }
        if is_due(self.retry_at, now)
            && let Some(news) = self.ledger.news(pace, now)
        {
            self.send(subscription, &news).await;
        }
        let to_store: Ledger = self.ledger.to_store(pace);
        if is_due(self.save_at, now) && to_store.differs_from(&self.saved) {
            let saving = subscription
                .state_store
                .save_ledger(&subscription.id, &to_store);
            match tokio::time::timeout(FOR_STATE, saving).await {
                Ok(Ok(())) => self.saved = to_store,
                // It costs a repeated message after a restart, and the records have the same fault.
                Ok(Err(_)) | Err(_) => self.save_at = now.plus(SECOND * 10),
            }
        }
    }

    async fn send(&mut self, subscription: &Subscription, news: &News) {
        let title: String = subscription.notifier.title();
        let message: Message = {
            let entries = self.registry.entries();
            Message::of(news, &subscription.sender, |id| {
                concerns::is_kept(&entries, id)
            })
        };
        let outcome: Result<(), Problem> = subscription.notifier.send(&message).await;
        let now: Timestamp = Timestamp::now();
        match outcome {
            Ok(()) => {
                info!(event = "notified", "told {title}: {}", message.headline());
                self.ledger.told(news, now);
                self.failures = 0;
                self.registry.entries().failing_notifiers.remove(&self.id);
            }
            Err(problem) => {
                let Problem { cause, fix, .. } = problem.at("a notification was not sent");
                warn!(event = "notify-failed", fix, "{cause}");
                let failing = Problem::new(cause, fix);
                self.registry
                    .entries()
                    .failing_notifiers
                    .insert(self.id.clone(), failing);
                self.failures = self.failures.saturating_add(1);
                self.retry_at = now.plus(backoff(self.failures, &subscription.id, None, now));
            }
        }
    }
}

impl Drop for Teller {
    fn drop(&mut self) {
        self.registry.entries().failing_notifiers.remove(&self.id);
    }
}

/// No pause is over a minute, so a later time means that the clock was set back.
fn is_due(at: Timestamp, now: Timestamp) -> bool {
    at <= now || at > now.plus(MINUTE * 2)
}
