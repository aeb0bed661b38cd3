//! Building a `Certificate` from a description: its kinds, and what certwheel adds to them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::spec::{About, Reload, ReloadId, RootsProof, Spec};
use certwheel_core::time::SECOND;

use super::reloads::{Child, Reloads};
use super::{Description, Origin};
use crate::cluster::{Cluster, Object};
use crate::engine::{Certificate, Hook, Preflight, Processes, Source};
use crate::os::command::Context;
use crate::os::hooks::Moment;
use crate::reload::mounters::Mounters;
use crate::reload::preflight::Checks;
use crate::settings::{Environment, Home, Mode, Needs, Role};
use crate::state::{InSecret, StateStore};
use crate::supplier::Staging;
use crate::supplier::hooks::{Before, Instead};

/// The owner of every record in a Secret. A config's path would differ between its replicas.
const IN_CLUSTER: &str = "cluster";

/// Which record is a certificate's.
pub struct Identity {
    pub id: Arc<str>,
    pub owner: String,
    pub state_store: Arc<StateStore>,
    /// Of the object that describes it.
    pub generation: Option<u64>,
}

/// It holds what the certificates of one process share.
#[derive(Clone)]
pub struct CertificateBuilder {
    /// An error only for a description that needs it.
    pub state: Result<PathBuf, Problem>,
    pub cluster: Arc<Cluster>,
    /// For reloads and `verify`, whose requests must not hold up those of renewals.
    pub cluster_for_applications: Arc<Cluster>,
    /// By their Secret. The state folder has none.
    pub state_stores: BTreeMap<Option<Object>, Arc<StateStore>>,
}

impl CertificateBuilder {
    pub fn new(state: Result<PathBuf, Problem>, cluster: Arc<Cluster>) -> Self {
        Self {
            state,
            cluster_for_applications: cluster.clone(),
            cluster,
            state_stores: BTreeMap::new(),
        }
    }

    pub fn without_state_folder(cluster: Arc<Cluster>) -> Self {
        Self::new(
            Err(Problem::internal("this mode has no state folder")),
            cluster,
        )
    }

    pub fn state_store(&mut self, home: Home) -> Result<Arc<StateStore>, Problem> {
        let place: Option<Object> = home.secret().cloned();
        if let Some(known) = self.state_stores.get(&place) {
            return Ok(known.clone());
        }
        let state_store: Arc<StateStore> = Arc::new(match home {
            Home::StateFolder => StateStore::in_folder(&self.state.clone()?),
            Home::Secret(home) => {
                let (secret, metadata) = *home;
                let name: String = secret.to_string();
                let backend = InSecret::new(self.cluster.clone(), secret, metadata);
                StateStore::new(&name, Box::new(backend))
            }
        });
        self.state_stores.insert(place, state_store.clone());
        Ok(state_store)
    }

    /// For a certificate of a config.
    pub fn identity(
        &mut self,
        origin: &Origin,
        description: &Description,
    ) -> Result<Identity, Problem> {
        let home: Home = description.home();
        let owner: &str = match home {
            Home::StateFolder => &origin.owner,
            Home::Secret(_) => IN_CLUSTER,
        };
        Ok(Identity {
            id: origin.record_id(description).into(),
            owner: owner.into(),
            state_store: self.state_store(home)?,
            generation: None,
        })
    }

    /// `child` is the command of `run -- COMMAND`, if that uses this certificate.
    pub fn build(
        &self,
        origin: &Origin,
        description: &Description,
        identity: Identity,
        child: Option<&Child>,
    ) -> Result<Certificate, Problem> {
        let needs: Needs = description.needs_of_kinds();
        if description.mode == Mode::Tenant && needs.uses_this_machine() {
            return Err(Problem::new(
                "it would use the controller's files or run a command there",
                "use only kinds that work through Kubernetes objects",
            ));
        }
        let commands: Arc<Context> = origin.commands(description);
        let own = Environment {
            id: &identity.id,
            mode: description.mode,
            cluster: &self.cluster,
            commands: &commands,
            state_store: &identity.state_store,
            state_folder: &self.state,
            request: description.request.as_ref(),
            authority: None,
        };
        let for_application = Environment {
            cluster: &self.cluster_for_applications,
            ..own
        };
        let kinds = Reloads {
            description,
            environment: for_application,
            child,
        };
        let (reloads, specs) = kinds.all(needs.mounted).into_iter().unzip();
        let checks: Option<Checks> = Checks::new(&description.preflight, &commands);
        let hook = description.hooks.clone().map(|hooks| -> Box<dyn Hook> {
            Box::new(Before {
                hooks,
                context: commands.clone(),
            })
        });
        let verify = description.verify.iter().cloned();
        Ok(Certificate {
            spec: spec(origin, description, &identity, specs),
            source: source(description, needs.server, own)?,
            hook,
            trust: description
                .trust
                .iter()
                .map(|it| it.clone().build(own))
                .collect(),
            stores: description
                .store
                .iter()
                .map(|it| it.clone().build(own))
                .collect(),
            reloads,
            preflight: checks.map(|it| -> Box<dyn Preflight> { Box::new(it) }),
            escalations: kinds.escalations(),
            verify: verify.map(|it| it.build(for_application)).collect(),
            processes: self.processes(description, child),
            gives_way: false,
            is_one_shot: false,
            reuses_key: description.reuses_key,
            state_store: identity.state_store,
            id: identity.id,
        })
    }

    fn processes(
        &self,
        description: &Description,
        child: Option<&Child>,
    ) -> Vec<Box<dyn Processes>> {
        let mut all: Vec<Box<dyn Processes>> = Vec::new();
        if let Some(child) = child {
            all.push(Box::new(child.application.clone()));
        }
        for settings in description.reload.iter().chain(&description.escalate) {
            all.extend(settings.processes());
        }
        // Asking the controller is worth it only where a restart is awaited.
        if all.is_empty() && description.min_roots_proof == RootsProof::Restarted {
            all.extend(description.source.processes());
        }
        for secret in description.awaited_secrets() {
            all.push(Box::new(Mounters {
                cluster: self.cluster.clone(),
                secret,
            }));
        }
        all
    }
}

fn source(
    description: &Description,
    server: Option<String>,
    environment: Environment<'_>,
) -> Result<Source, Problem> {
    let mut source: Source = description.source.clone().build(environment)?;
    source.server = server.map(Into::into);
    if let Some(hooks) = description.hooks.clone() {
        source.supplier = Some(Arc::new(Instead {
            hooks,
            context: environment.commands.clone(),
            staging: Staging::of("hook", environment)?,
            supplier: source.supplier.take(),
        }));
    }
    Ok(source)
}

fn spec(
    origin: &Origin,
    description: &Description,
    identity: &Identity,
    reloads: Vec<Reload>,
) -> Spec {
    let source = &description.source;
    let about = About {
        name: description.name.clone(),
        owner: identity.owner.clone(),
        source: source.name().into(),
        renewable: source.role() != Role::IsFollowed || description.has_hook(Moment::Instead),
        stores: description.places(),
        verify: description.verify.iter().map(|it| it.target()).collect(),
        discovers: description.discovers,
        is_trust_only: description.is_trust_only,
        min_proof: description.min_proof,
        min_roots_proof: description.min_roots_proof,
        escalates: !description.escalate.is_empty(),
        ca: source.policy(),
        generation: identity.generation,
        controller: description.controller.clone(),
        turns: description.turns.clone(),
        remote: None,
    };
    let escalations = description.escalate.iter();
    Spec {
        about,
        request: description.request.clone(),
        renewal: description.renewal,
        settle: description.settle.unwrap_or(SECOND * 2),
        has_hooks: description.hooks.is_some(),
        reloads,
        escalations: escalations.map(|it| ReloadId::of(&it.identity())).collect(),
        has_preflight: !description.preflight.is_empty(),
        warn_before: description.warn_before,
        verify_timeout: description.verify_timeout,
        poll: source.poll(),
        revision: origin.version,
    }
}
