//! What signs for the hub: the `source` of its config, with the stages that an Authority's has.

use std::sync::{Arc, Mutex};

use certwheel_core::Problem;
use certwheel_core::authority::Policy;
use certwheel_core::fleet::HubState;
use certwheel_core::pki::{Fingerprint, Request, fingerprints};
use tokio::sync::Notify;

use crate::config::Config;
use crate::engine::{Issuer, Source, Staged};
use crate::enroll::hub::Authorities;
use crate::lock::lock;
use crate::model::CertificateBuilder;
use crate::os::command::Context;
use crate::settings::{Environment, ForAuthority, Mode, SourceSettings};
use crate::state::{HUB_OWNER, StateStore};

pub struct HubSource {
    present: Mutex<(Arc<dyn SourceSettings>, Arc<Staged>)>,
    /// Its CA may have something to do.
    pub has_changed: Notify,
}

impl HubSource {
    pub fn new(config: &Config, staged: Arc<Staged>) -> Self {
        Self {
            present: Mutex::new((config.source_of_hub(), staged)),
            has_changed: Notify::new(),
        }
    }

    pub fn staged(&self) -> Arc<Staged> {
        lock(&self.present).1.clone()
    }

    pub fn replace(&self, config: &Config, staged: Arc<Staged>) {
        *lock(&self.present) = (config.source_of_hub(), staged);
        self.has_changed.notify_one();
    }
}

impl Authorities for HubSource {
    fn issuer(&self, _: &str) -> Result<Arc<dyn Issuer>, Problem> {
        Ok(self.staged())
    }

    fn check(&self, _: &str, request: &Request) -> Result<(), Problem> {
        lock(&self.present).0.check_names(&request.names)
    }
}

pub async fn build(
    config: &Config,
    builder: &CertificateBuilder,
    state_store: &Arc<StateStore>,
) -> Result<Arc<Staged>, Problem> {
    let settings: Arc<dyn SourceSettings> = config.source_of_hub();
    if settings.built_in().is_none() {
        refuse_own_certificates(state_store).await?;
    }
    if !settings.needs().rights.is_empty() {
        builder.cluster.connect().await?;
    }
    let authority = Arc::new(ForAuthority {
        own_secrets: None,
        known_roots: known_roots(config, state_store).await?,
        policy: settings.policy(),
        is_unchecked: false,
    });
    let source: Source = settings.build(Environment {
        id: HUB_OWNER,
        mode: Mode::Config,
        cluster: &builder.cluster,
        commands: &Context::without_paths(HUB_OWNER, &config.origin.folder),
        state_store,
        state_folder: &builder.state,
        request: None,
        authority: Some(&authority),
    })?;
    let no_stages = || Problem::internal("its source has no stages");
    source.staged.ok_or_else(no_stages)
}

/// Notes what the commands need to know of it.
pub fn describe(hub: &mut HubState, config: &Config, staged: &Staged) {
    hub.policy = Policy {
        lifetime: Some(staged.policy.lifetime()),
        settle: Some(staged.policy.settle()),
        has_signer: staged.policy.has_signer,
    };
    hub.has_other_source = !staged.source_id().is_built_in();
    hub.config = Some(config.origin.version);
}

/// A new config may pin another root, for which the earlier ones must not stand in.
async fn known_roots(
    config: &Config,
    state_store: &StateStore,
) -> Result<Vec<Fingerprint>, Problem> {
    if state_store.hub_state().await?.config != Some(config.origin.version) {
        return Ok(Vec::new());
    }
    let found = state_store.authority().await.ok().flatten();
    Ok(found.map_or_else(Vec::new, |(ca, _)| fingerprints(&ca.trusted())))
}

/// Their `run` would turn the CA back into the built-in one.
async fn refuse_own_certificates(state_store: &StateStore) -> Result<(), Problem> {
    if let Some(name) = state_store.own_under_built_in().await? {
        return Err(Problem::new(
            format!(
                "{name} in {} is under the built-in CA, which a hub with another source replaces",
                state_store.name()
            ),
            "have this machine join the hub with another --state, move that certificate there, and forget it here",
        ));
    }
    Ok(())
}
