//! Each pod of an ingress controller, asked for one host name.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::facts::Observation;
use certwheel_core::spec::{Service, Target};

use super::Probe;
use crate::engine::{Expected, Verify};
use crate::settings::{Environment, Needs, VerifySettings};

/// The administrator has named this Service, so its pods may be on the host's network.
pub struct Settings(pub Service);

impl VerifySettings for Settings {
    fn needs(&self) -> Needs {
        self.target().needs()
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Verify> {
        Box::new(ByName {
            host: self.0.hello.server_name.clone(),
            probe: Probe {
                spares_host_network: false,
                ..Probe::of(self.target(), environment)
            },
        })
    }

    fn target(&self) -> Target {
        Target::Service(self.0.clone())
    }
}

struct ByName {
    host: Option<String>,
    probe: Probe,
}

#[async_trait]
impl Verify for ByName {
    async fn look(&self, expected: Expected<'_>) -> Vec<Observation> {
        let mut observations: Vec<Observation> = self.probe.look(expected).await;
        if let Some(host) = &self.host {
            for observation in &mut observations {
                observation.target = format!("{} (for {host})", observation.target);
            }
        }
        observations
    }
}
