//! Documents in a Secret of which a copy is kept. Writes go past the copy, and drop it.

use std::sync::Arc;

use certwheel_core::Problem;

use crate::cluster::secret::Metadata;
use crate::cluster::{Cached, Cluster};
use crate::state::{InSecret, Revision, StateBackend};

pub struct CachedSecret {
    pub cached: Arc<Cached>,
    pub direct: InSecret,
}

impl CachedSecret {
    pub fn new(cluster: &Arc<Cluster>, cached: Arc<Cached>) -> Self {
        let direct = InSecret::new(cluster.clone(), cached.object.clone(), Metadata::default());
        Self { cached, direct }
    }

    pub async fn read(&self, name: &str, may_be_cached: bool) -> Result<Option<Vec<u8>>, Problem> {
        let content = if may_be_cached {
            self.cached.get().await?
        } else {
            self.cached.afresh().await?
        };
        Ok(content.and_then(|content| content.value(name).map(Vec::from)))
    }

    pub async fn swap(
        &self,
        name: &str,
        expected: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        let swapped: Result<bool, Problem> = self.direct.swap(name, expected, bytes).await;
        self.cached.invalidate();
        swapped
    }

    pub async fn refresh(&self) -> Result<(), Problem> {
        self.cached.afresh().await.map(drop)
    }
}
