//! Source `files`: a pair that someone else renews.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::record::Record;
use certwheel_core::time::{SECOND, SignedDuration, Timestamp};

use crate::engine::{Source, Supplier, Supply};
use crate::os::command::Paths;
use crate::settings::common::{PATH_KEYS, paths};
use crate::settings::{Environment, Kind, Needs, Role, Setting, SourceSettings, Supplied, pair};

pub const KIND: Kind<dyn SourceSettings> = Kind::new("files", read);

struct Files(Paths);

fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    let paths: Paths = paths(&setting.source_fields(&PATH_KEYS))?;
    Some(Arc::new(Files(paths)))
}

impl SourceSettings for Files {
    fn name(&self) -> &'static str {
        KIND.name
    }

    fn needs(&self) -> Needs {
        Needs::reading(self.0.all())
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source {
            supplier: Some(self),
            ..Source::default()
        })
    }

    fn role(&self) -> Role {
        Role::IsFollowed
    }

    fn supplied(&self) -> Option<Supplied> {
        Some(Supplied::Files(self.0.clone()))
    }

    fn poll(&self) -> SignedDuration {
        SECOND * 10
    }
}

#[async_trait]
impl Supplier for Files {
    async fn read(&self, _: &Record, now: Timestamp) -> Result<Supply, Problem> {
        pair::load(&self.0, now).await.map(Supply::Followed)
    }
}
