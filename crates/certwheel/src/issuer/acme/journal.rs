//! A document in the state that many certificates change at once.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::time::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::lock::lock;
use crate::pool::Pool;
use crate::state::StateStore;

const READ_LASTS: Duration = Duration::from_secs(50);

/// Each is a stored format. Add fields with defaults; anything else needs a new `JOURNAL_VERSION`.
pub trait Content:
    Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// It also bounds each list, since all journals of an Authority must fit in one Secret.
    fn forget_the_past(&mut self, now: Timestamp);
}

type Change<T> = Box<dyn Fn(&mut T) + Send + Sync>;
type Outcome<T> = Result<Arc<T>, Problem>;
type Queued<T> = (Change<T>, oneshot::Sender<Outcome<T>>);
/// Of a state store, and of a journal in it.
type Name = (Option<Arc<str>>, String);

pub struct Journal<T> {
    /// `None` keeps it in memory alone.
    state_store: Option<Arc<StateStore>>,
    id: String,
    known: Mutex<Arc<T>>,
    last_refresh: Mutex<Option<Instant>>,
    queue: Mutex<Vec<Queued<T>>>,
    writing: tokio::sync::Mutex<()>,
}

/// The one owner of each journal in this process, for as long as a certificate uses it.
pub struct Owners<O>(Pool<Name, O>);

impl<O> Owners<O> {
    pub const fn new() -> Self {
        Self(Pool::new())
    }

    pub fn get<T: Content>(
        &self,
        state_store: Option<&Arc<StateStore>>,
        id: &str,
        make: impl FnOnce(Journal<T>) -> O,
    ) -> Arc<O> {
        let name: Name = (state_store.map(|it| it.name().clone()), id.into());
        self.0.get(name, || {
            make(Journal {
                state_store: state_store.cloned(),
                id: id.into(),
                known: Mutex::default(),
                last_refresh: Mutex::default(),
                queue: Mutex::default(),
                writing: tokio::sync::Mutex::default(),
            })
        })
    }
}

impl<T: Content> Journal<T> {
    /// As it was last read or written.
    pub fn known(&self) -> Arc<T> {
        lock(&self.known).clone()
    }

    pub async fn read(&self) -> Outcome<T> {
        self.update(|_| {}).await
    }

    /// Reads it about once a minute, and says whether this call did.
    pub async fn refresh(&self) -> Result<bool, Problem> {
        if lock(&self.last_refresh).is_some_and(|at| at.elapsed() < READ_LASTS) {
            return Ok(false);
        }
        self.read().await?;
        let mut last = lock(&self.last_refresh);
        let is_first: bool = last.is_none_or(|at| at.elapsed() >= READ_LASTS);
        *last = Some(Instant::now());
        Ok(is_first)
    }

    /// Durable once it returns. The changes that arrive during a write share the next one.
    pub async fn update(&self, change: impl Fn(&mut T) + Send + Sync + 'static) -> Outcome<T> {
        let (sender, receiver) = oneshot::channel();
        lock(&self.queue).push((Box::new(change), sender));
        self.write_queue().await;
        receiver.await.map_err(Problem::internal)?
    }

    async fn write_queue(&self) {
        let _turn = self.writing.lock().await;
        let batch: Vec<Queued<T>> = std::mem::take(&mut *lock(&self.queue));
        let (changes, senders): (Vec<Change<T>>, Vec<_>) = batch.into_iter().unzip();
        if changes.is_empty() {
            return;
        }
        let outcome: Outcome<T> = self.write(&changes).await.map(Arc::new);
        if let Ok(content) = &outcome {
            *lock(&self.known) = content.clone();
        }
        for sender in senders {
            sender.send(outcome.clone()).ok();
        }
    }

    async fn write(&self, changes: &[Change<T>]) -> Result<T, Problem> {
        let apply = |content: &mut T| {
            content.forget_the_past(Timestamp::now());
            changes.iter().for_each(|change| change(content));
        };
        let Some(state_store) = &self.state_store else {
            let mut content: T = T::clone(&self.known());
            apply(&mut content);
            return Ok(content);
        };
        state_store.update_journal(&self.id, apply).await
    }
}

/// Drops from the front, where the oldest are.
pub fn keep_last<T>(list: &mut Vec<T>, most: usize) {
    list.drain(..list.len().saturating_sub(most));
}
