//! One object that very many passes read. Those who need it afresh at one time share a request.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use serde::de::DeserializeOwned;

use super::secret::Secret;
use super::{Cluster, Object};
use crate::lock::lock;

/// Backs the watch up.
const LONGEST_AGE: Duration = Duration::from_secs(300);

type Content<T> = Result<Option<Arc<T>>, Problem>;

pub struct Cached<T = Secret> {
    pub object: Object,
    cluster: Arc<Cluster>,
    /// Orders events: a read serves every ticket that was drawn before it began.
    tickets: AtomicU64,
    changed_at: AtomicU64,
    turn: tokio::sync::Mutex<()>,
    last: Mutex<Option<(u64, Instant, Content<T>)>>,
}

impl<T: DeserializeOwned> Cached<T> {
    pub fn new(cluster: Arc<Cluster>, object: Object) -> Self {
        Self {
            object,
            cluster,
            tickets: 0.into(),
            changed_at: 0.into(),
            turn: ().into(),
            last: None.into(),
        }
    }

    pub fn invalidate(&self) {
        self.changed_at.store(self.draw(), SeqCst);
    }

    pub async fn get(&self) -> Content<T> {
        match self.serving(self.changed_at.load(SeqCst)) {
            Some(Ok(content)) => Ok(content),
            _ => self.afresh().await,
        }
    }

    /// From a request that begins after this call.
    pub async fn afresh(&self) -> Content<T> {
        let ticket = self.draw();
        let _turn = self.turn.lock().await;
        if let Some(content) = self.serving(ticket) {
            return content;
        }
        let began = self.tickets.load(SeqCst);
        let content = self
            .cluster
            .read(&self.object)
            .await
            .map(|found| found.map(Arc::new));
        *lock(&self.last) = Some((began, Instant::now(), content.clone()));
        content
    }

    fn serving(&self, ticket: u64) -> Option<Content<T>> {
        let last = lock(&self.last);
        let (began, read_at, content) = last.as_ref()?;
        (*began >= ticket && read_at.elapsed() < LONGEST_AGE).then(|| content.clone())
    }

    fn draw(&self) -> u64 {
        self.tickets.fetch_add(1, SeqCst) + 1
    }
}

/// It holds keys.
impl<T> std::fmt::Debug for Cached<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.object)
    }
}
