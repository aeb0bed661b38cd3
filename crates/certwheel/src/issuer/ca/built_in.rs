//! certwheel's own CA, kept in a state store.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Policy, SourceId, SourceRef};

use crate::engine::{Source, Staged};
use crate::issuer::staged::staged;
use crate::settings::{Environment, Home, Needs, SignerSettings, SourceSettings};

pub struct Settings {
    pub policy: Policy,
    pub bridge: bool,
    pub home: Home,
    pub signer: Option<(SourceRef, Arc<dyn SignerSettings>)>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            bridge: true,
            home: Home::StateFolder,
            signer: None,
        }
    }
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        super::KIND.name
    }

    fn needs(&self) -> Needs {
        self.signer.iter().map(|(_, signer)| signer.needs()).sum()
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem> {
        let mut staged: Staged = staged(environment, self.policy, self.bridge);
        let signer = self.signer.clone();
        staged.keys.signer = signer.map(|(reference, it)| Arc::new((reference, it.build())));
        Ok(Source::staged(staged))
    }

    fn ca(&self) -> Option<SourceId> {
        Some(SourceId::BuiltIn)
    }

    fn policy(&self) -> Policy {
        self.policy
    }

    fn built_in(&self) -> Option<Home> {
        Some(self.home.clone())
    }

    fn may_reuse_key(&self) -> bool {
        true
    }
}
