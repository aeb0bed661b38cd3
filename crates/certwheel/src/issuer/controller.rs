//! A sidecar's source: the controller.

use std::sync::Arc;

use certwheel_core::Problem;

use crate::engine::{Processes, Source};
use crate::enroll::link::Link;
use crate::settings::{Environment, Needs, SourceSettings};

pub struct Settings(pub Arc<Link>);

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        "sidecar"
    }

    fn needs(&self) -> Needs {
        Needs::server("the controller")
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source {
            issuer: Some(self.0.clone()),
            coordinator: Some(self.0.clone()),
            ..Source::default()
        })
    }

    fn processes(&self) -> Option<Box<dyn Processes>> {
        Some(Box::new(self.0.clone()))
    }
}
