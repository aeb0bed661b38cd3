//! Source `secret`: a Secret that someone else renews. It is never written.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use crate::cluster::secret::Secret;
use crate::cluster::{self, Cluster, Object};
use crate::engine::{Source, Supplier, Supply};
use crate::settings::common::{named, touch_pods};
use crate::settings::{
    Environment, Fields, Kind, Needs, Role, Setting, SourceSettings, Supplied, pair_in_secret,
};

pub const KIND: Kind<dyn SourceSettings> = Kind::new("secret", read);

pub struct Settings {
    pub secret: Object,
    pub touch_pods: bool,
}

fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    let fields: Fields<'_> = setting.source_fields(&["namespace", "name", "touchPods"]);
    Some(Arc::new(Settings {
        touch_pods: touch_pods(&fields),
        secret: named(&fields, &cluster::Kind::SECRET)?,
    }))
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        KIND.name
    }

    fn needs(&self) -> Needs {
        Needs::rights(self.secret.rights(&["get", "watch"]))
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source::supplier(InSecret {
            cluster: environment.cluster.clone(),
            secret: self.secret.clone(),
        }))
    }

    fn role(&self) -> Role {
        Role::IsFollowed
    }

    fn supplied(&self) -> Option<Supplied> {
        Some(Supplied::Secret {
            secret: self.secret.clone(),
            touch_pods: self.touch_pods,
        })
    }
}

struct InSecret {
    cluster: Arc<Cluster>,
    secret: Object,
}

#[async_trait]
impl Supplier for InSecret {
    async fn read(&self, _: &Record, now: Timestamp) -> Result<Supply, Problem> {
        let content: Option<Secret> = self.cluster.read(&self.secret).await?;
        pair_in_secret(&self.secret, content.as_ref(), now).map(Supply::Followed)
    }
}
