//! Source `hub`: the hub that the state folder has joined.

use std::path::Path;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::fleet;
use certwheel_core::record::Record;

use crate::engine::{Coordinator, Source};
use crate::enroll::link::Link;
use crate::enroll::to_hub::ToHub;
use crate::settings::{Environment, Home, Kind, Needs, Setting, SourceSettings};
use crate::state::read_membership;

pub const KIND: Kind<dyn SourceSettings> = Kind::new(fleet::SOURCE, read);

pub struct Settings;

fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    setting.source_fields(&[]);
    Some(Arc::new(Settings))
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        KIND.name
    }

    fn needs(&self) -> Needs {
        Needs::server("the hub")
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem> {
        let state: &Path = environment.state_folder.as_ref().map_err(Clone::clone)?;
        read_membership(state)?;
        let link: Arc<Link> = Arc::new(Link::new(ToHub::new(state, environment.id)));
        Ok(Source {
            issuer: Some(link.clone()),
            coordinator: Some(link),
            ..Source::default()
        })
    }

    fn home(&self) -> Option<Home> {
        Some(Home::StateFolder)
    }

    fn may_reuse_key(&self) -> bool {
        true
    }
}

/// Tells the hub that nothing keeps this certificate any more, or else it would wait for it.
pub async fn retire(state: &Path, id: &str, mut record: Record) -> Result<(), Problem> {
    if !record.about.is_of_hub() || record.retired {
        return Ok(());
    }
    record.retired = true;
    let link = Link::new(ToHub::new(state, id));
    link.passed(&record);
    link.finish().await.map_err(|problem| {
        let name: &str = &record.about.name;
        problem
            .at(format!("the hub still counts on {name}"))
            .with_fix(format!("run `certwheel forget HOST/{name}` there"))
    })
}
