//! Source `etcd`: a pair that someone else keeps there.

mod client;
mod settings;
mod v2;
mod v3;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use certwheel_core::Problem;

use certwheel_core::pki::{CertSet, Fingerprint, pem};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;
use futures_util::future::{BoxFuture, select_all};

use tokio::time::{sleep, timeout};

use self::client::Client;
pub use self::settings::KIND;
use self::settings::Settings;
use crate::engine::{Supplier, Supply, Wake};
use crate::lock::lock;

/// A watch can go silent, so none is trusted for longer. Then the keys are read again.
const LONGEST_WATCH: Duration = Duration::from_secs(10);
/// How long a writer gets to finish a pair that it writes key by key.
const HALF_WRITTEN: Duration = Duration::from_secs(3);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The keys' values at one instant, and the store's index or revision then.
struct Snapshot {
    values: Vec<Option<Vec<u8>>>,
    index: u64,
}

struct Etcd {
    client: Client,
    /// The last good set, and since when the keys have held none.
    last_good: Mutex<Option<(CertSet, Option<Instant>)>>,
}

impl Etcd {
    fn new(settings: Settings) -> Self {
        Self {
            client: Client::new(settings),
            last_good: Mutex::new(None),
        }
    }

    async fn snapshot(&self) -> Result<Snapshot, Problem> {
        if self.client.settings.is_v2 {
            v2::read(&self.client).await
        } else {
            v3::read(&self.client).await
        }
    }

    fn check(
        &self,
        Snapshot { values, .. }: &Snapshot,
        now: Timestamp,
    ) -> Result<CertSet, Problem> {
        let place = |index: usize| {
            format!(
                "etcd key {}",
                certwheel_core::text::printable(&self.client.settings.keys[index])
            )
        };
        let missing = || {
            Problem::new(
                "it does not exist",
                "write it, or check its path and `api`: v2 and v3 are separate stores",
            )
        };
        let value = |index: usize| values[index].as_deref().ok_or_else(missing);
        let certificates = |index: usize| {
            value(index)
                .and_then(pem::certificates)
                .map_err(|problem| problem.at(place(index)))
        };
        let chain = certificates(0)?;
        let key = value(1)
            .and_then(pem::private_key)
            .map_err(|problem| problem.at(place(1)))?;
        let bundle = (values.len() > 2).then(|| certificates(2)).transpose()?;
        crate::settings::pair::assemble(key, &chain, bundle, now)
            .map_err(|problem| problem.at(place(0)))
    }

    /// Only the fact that something happened is used, so a watch that is out of step does no harm.
    async fn follow(&self, wake: Wake) {
        let client: &Client = &self.client;
        let mut seen = None;
        loop {
            let snapshot = self.snapshot().await.ok();
            let digest = snapshot.as_ref().map(|found| {
                Fingerprint::of_parts(
                    found
                        .values
                        .iter()
                        .map(|value| value.as_deref().unwrap_or_default()),
                )
            });
            let has_changed = seen.replace(digest) != Some(digest);
            let is_half_written = lock(&self.last_good)
                .as_ref()
                .is_some_and(|(_, since)| since.is_some());
            if has_changed || is_half_written {
                wake();
            }
            let Some(Snapshot { index, .. }) = snapshot else {
                sleep(AFTER_FAILURE).await;
                continue;
            };
            let change = |key| {
                Box::pin(async move {
                    if client.settings.is_v2 {
                        v2::wait(client, key, index).await
                    } else {
                        v3::wait(client, key, index).await
                    }
                })
            };
            let limit = if has_changed || is_half_written {
                HALF_WRITTEN
            } else {
                LONGEST_WATCH
            };
            if let Ok((false, ..)) = timeout(
                limit,
                select_all(client.settings.keys.iter().map(String::as_str).map(change)),
            )
            .await
            {
                sleep(AFTER_FAILURE).await;
            }
        }
    }
}

#[async_trait]
impl Supplier for Etcd {
    async fn read(&self, _: &Record, now: Timestamp) -> Result<Supply, Problem> {
        let checked = self.check(&self.snapshot().await?, now);
        let mut last_good = lock(&self.last_good);
        let (set, bad_since) = match (checked, last_good.take()) {
            (Ok(set), _) => (set, None),
            (Err(_), Some((set, since)))
                if since.is_none_or(|since| since.elapsed() < HALF_WRITTEN)
                    && set.window().contains(now) =>
            {
                (set, since.or_else(|| Some(Instant::now())))
            }
            (Err(problem), _) => return Err(problem),
        };
        *last_good = Some((set.clone(), bad_since));
        Ok(Supply::Followed(set))
    }

    fn watch(self: Arc<Self>, wake: Wake) -> Option<BoxFuture<'static, ()>> {
        Some(Box::pin(async move { self.follow(wake).await }))
    }
}
