//! Plugging kinds into the engine's stages, as a description says. A new kind is wired in here.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::Policy;
use certwheel_core::pki::Fingerprint;
use certwheel_core::spec::{About, Place, Repeat, RootsProof, Spec};
use certwheel_core::time::{MINUTE, SECOND};

use crate::cluster::kubeconfig::Location;
use crate::cluster::{Cluster, Object};
use crate::config::{
    Config, Description, Home, ReloadKind, SourceKind, StoreKind, Surroundings, TrustKind,
    VerifyKind,
};
use crate::engine::{Certificate, Hook, Processes, Reload, Source, Store, Trust, Verify};
use crate::issuer;
use crate::os::command::Context;
use crate::os::files::{resolve, shown};
use crate::os::hooks::Moment;
use crate::os::signal::Signal;
use crate::os::users::Owner;
use crate::reload::child::{Application, OnceStarted, ReloadChild};
use crate::state::{InSecret, StateStore};
use crate::store::files::Folder;
use crate::supplier::{self, Staging};
use crate::verify::Probe;
use crate::verify::failure::Wording;
use crate::{reload, store, trust, verify};

/// The owner of every record in a Secret. A config's path would differ between its replicas.
const IN_CLUSTER: &str = "cluster";

/// What the certificates of one process share.
pub struct CertificateBuilder {
    /// An error only for a config that needs it.
    pub state: Result<PathBuf, Problem>,
    pub cluster: Arc<Cluster>,
    pub application: Option<Arc<Application>>,
    /// What the application is sent in place of a restart.
    pub application_signal: Option<Signal>,
    pub state_stores: Vec<(Home, Arc<StateStore>)>,
}

/// A certificate is known by where it is stored, so it keeps its record when it is renamed.
pub fn record_id(config: &Config, description: &Description) -> String {
    // Machines that share a CA's Secret may well use the same paths.
    let is_shared = description.home() != Home::StateFolder;
    let machine: Vec<u8> = if is_shared {
        rustix::system::uname().nodename().to_bytes().into()
    } else {
        Vec::new()
    };
    let (label, digest) = match (description.store.first(), &description.source) {
        (Some(StoreKind::Files(folder)), _) => {
            let path = resolve(&folder.path);
            (
                path.file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into(),
                Fingerprint::of(&[&machine, path.as_os_str().as_encoded_bytes()].concat()),
            )
        }
        (Some(StoreKind::Secret(secret)), _) => (
            secret.object.name.clone(),
            Fingerprint::of(secret.object.to_string().as_bytes()),
        ),
        (Some(StoreKind::Kubeconfig(credential)), _) => {
            let place = if let Location::File(path) = &credential.location {
                shown(&resolve(path))
            } else {
                credential.location.to_string()
            };
            (
                "kubeconfig".into(),
                Fingerprint::of_parts([place, credential.context.clone().unwrap_or_default()]),
            )
        }
        (None, SourceKind::Secret { secret, .. }) if is_shared => (
            secret.name.clone(),
            Fingerprint::of_parts([&secret.to_string(), &description.name]),
        ),
        (None, _) => (
            description.name.clone(),
            Fingerprint::of_parts([&config.owner, &description.name]),
        ),
    };
    let label: String = label
        .chars()
        .take(40)
        .map(|c| {
            if c.is_ascii_alphanumeric() || c == '.' {
                c
            } else {
                '-'
            }
        })
        .collect();
    format!("{label}-{}", digest.short())
}

pub fn context(config: &Config, description: &Description) -> Arc<Context> {
    Arc::new(Context {
        name: description.name.clone(),
        folder: config.folder.clone(),
        paths: description.paths(),
    })
}

/// Removes the pairs that commands left for a certificate that is gone.
pub fn remove_staging(state: &Path, id: &str) {
    for owner in ["exec", "hook"] {
        std::fs::remove_dir_all(state.join(format!("{owner}.{id}"))).ok();
    }
}

impl CertificateBuilder {
    pub fn new(state: Result<PathBuf, Problem>, cluster: Arc<Cluster>) -> Self {
        Self {
            state,
            cluster,
            application: None,
            application_signal: None,
            state_stores: Vec::new(),
        }
    }

    pub fn surroundings(&self) -> Surroundings<'_> {
        Surroundings {
            cluster: &self.cluster,
            state: self.state.as_deref().ok(),
        }
    }

    pub fn state_store(&mut self, home: Home) -> Result<Arc<StateStore>, Problem> {
        let place = |home: &Home| {
            if let Home::Secret(home) = home {
                Some(home.0.clone())
            } else {
                None
            }
        };
        if let Some((_, state_store)) = self
            .state_stores
            .iter()
            .find(|(known, _)| place(known) == place(&home))
        {
            return Ok(state_store.clone());
        }
        let state_store = Arc::new(match home.clone() {
            Home::StateFolder => StateStore::in_folder(&self.state.clone()?),
            Home::Secret(home) => StateStore::new(
                &home.0.to_string(),
                Box::new(InSecret::new(self.cluster.clone(), home.0, home.1)),
            ),
        });
        self.state_stores.push((home, state_store.clone()));
        Ok(state_store)
    }

    pub fn certificate(
        &mut self,
        config: &Config,
        description: &Description,
    ) -> Result<Certificate, Problem> {
        let (id, context, state_store) = (
            record_id(config, description),
            context(config, description),
            self.state_store(description.home())?,
        );
        let (reloads, repeats) = self.reloads(&id, description, &context).into_iter().unzip();
        let hook = |hooks: &_| {
            Box::new(supplier::hooks::Before {
                hooks: Clone::clone(hooks),
                context: context.clone(),
            }) as Box<dyn Hook>
        };
        Ok(Certificate {
            spec: spec(config, description, repeats),
            source: self.source(&id, description, &context, &state_store)?,
            hook: description.hooks.as_ref().map(hook),
            trust: description
                .trust
                .iter()
                .map(|kind| self.trust(kind))
                .collect(),
            stores: description
                .store
                .iter()
                .map(|kind| self.store(kind))
                .collect(),
            reloads,
            escalations: description
                .escalate
                .iter()
                .map(|kind| self.reload(&id, kind, &context).0)
                .collect(),
            verify: description
                .verify
                .iter()
                .map(|kind| self.verify(kind, description, &context))
                .collect(),
            processes: self.processes(description),
            state_store,
            id,
        })
    }

    fn source(
        &self,
        id: &str,
        description: &Description,
        context: &Arc<Context>,
        state_store: &Arc<StateStore>,
    ) -> Result<Box<dyn Source>, Problem> {
        let staging = |owner: &str| {
            self.state
                .clone()
                .map(|state| Staging(state.join(format!("{owner}.{id}"))))
        };
        let source: Box<dyn Source> = match description.source.clone() {
            SourceKind::BuiltIn { bridge, .. } => Box::new(issuer::built_in::BuiltIn {
                state_store: state_store.clone(),
                bridge,
            }),
            SourceKind::OwnCa(paths) => Box::new(issuer::own_ca::OwnCa {
                place: shown(&paths.cert),
                supplier: Box::new(supplier::files::Files(paths)),
            }),
            SourceKind::Controller(link) => Box::new(link),
            SourceKind::Etcd(settings) => Box::new(Arc::new(supplier::etcd::Etcd::new(settings))),
            SourceKind::Csr(settings) => Box::new(issuer::csr::SigningRequest::new(
                settings,
                self.cluster.clone(),
            )),
            SourceKind::CertManager(settings) => Box::new(issuer::cert_manager::CertManager(
                settings,
                self.cluster.clone(),
            )),
            SourceKind::StepCa(settings) => {
                Box::new(issuer::step_ca::StepCa::new(settings, Vec::new()))
            }
            SourceKind::Files(paths) => Box::new(supplier::files::Files(paths)),
            SourceKind::Secret { secret, .. } => Box::new(supplier::secret::Supplier {
                cluster: self.cluster.clone(),
                secret,
            }),
            SourceKind::Exec(program, timeout) => Box::new(supplier::exec::Exec {
                program,
                timeout,
                context: context.clone(),
                staging: staging("exec")?,
            }),
        };
        Ok(match description.hooks.clone() {
            Some(hooks) => Box::new(supplier::hooks::Instead {
                hooks,
                context: context.clone(),
                staging: staging("hook")?,
                source,
            }),
            None => source,
        })
    }

    fn verify(
        &self,
        kind: &VerifyKind,
        description: &Description,
        context: &Arc<Context>,
    ) -> Box<dyn Verify> {
        match kind.clone() {
            VerifyKind::Exec(program, timeout) => Box::new(verify::exec::Exec {
                scratch: match (&description.source, &self.state) {
                    // A sidecar's file system may be read-only but for its state.
                    (SourceKind::Controller(_), Ok(state)) => state.clone(),
                    _ => std::env::temp_dir(),
                },
                program,
                timeout,
                context: context.clone(),
            }),
            VerifyKind::Handshake(target) => {
                let mut probe = Probe::new(target, self.cluster.clone());
                if let SourceKind::Controller(link) = &description.source {
                    probe.wording = Wording::Annotations;
                    probe.own_address = link.pod_address;
                }
                Box::new(probe)
            }
        }
    }

    fn processes(&self, description: &Description) -> Vec<Box<dyn Processes>> {
        let mut all: Vec<Box<dyn Processes>> = Vec::new();
        if let Some(application) = &self.application {
            all.push(Box::new(application.clone()));
        }
        for kind in description.reload.iter().chain(&description.escalate) {
            if let ReloadKind::Signal(signaller) = kind {
                all.push(Box::new(signaller.clone()));
            }
        }
        // Asking the controller is worth it only where a restart is awaited.
        if let SourceKind::Controller(link) = &description.source
            && all.is_empty()
            && description.min_roots_proof == RootsProof::Restarted
        {
            all.push(Box::new(link.clone()));
        }
        for secret in description.awaited_secrets() {
            all.push(Box::new(reload::mounters::Mounters {
                cluster: self.cluster.clone(),
                secret: secret.clone(),
            }));
        }
        all
    }

    fn trust(&self, kind: &TrustKind) -> Box<dyn Trust> {
        let cluster = self.cluster.clone();
        match kind.clone() {
            TrustKind::File(path) => Box::new(trust::file::TrustFile(path)),
            TrustKind::CaBundle {
                object,
                is_optional,
            } => Box::new(trust::ca_bundle::CaBundle {
                cluster,
                object,
                is_optional,
                opt_in: None,
            }),
            TrustKind::ConfigMap { object, key, .. } => Box::new(trust::config_map::ConfigMap {
                cluster,
                object,
                key,
            }),
        }
    }

    fn store(&self, kind: &StoreKind) -> Box<dyn Store> {
        match kind.clone() {
            StoreKind::Files(folder) => Box::new(store::files::InFolder(
                self.for_its_user(folder),
                self.cluster.clone(),
            )),
            StoreKind::Kubeconfig(credential) => Box::new(store::kubeconfig::InKubeconfig(
                credential,
                self.cluster.clone(),
            )),
            StoreKind::Secret(secret) => {
                Box::new(store::secret::InSecret(secret, self.cluster.clone()))
            }
        }
    }

    /// One `sudo certwheel run` must not take the key from the user whose state and folder these are.
    fn for_its_user(&self, folder: Arc<Folder>) -> Arc<Folder> {
        let owner_of = |path: &Path| {
            path.metadata().ok().map(|found| Owner {
                user: Some(found.uid()),
                group: Some(found.gid()),
            })
        };
        let is_meant = |owner: &Owner| {
            folder.owner == Owner::default()
                && owner.user != Some(0)
                && owner_of(&folder.path).is_some_and(|its| its.user == owner.user)
        };
        match self
            .state
            .as_deref()
            .ok()
            .filter(|_| rustix::process::geteuid().is_root())
            .and_then(owner_of)
            .filter(is_meant)
        {
            Some(owner) => Arc::new(Folder {
                owner,
                ..Folder::clone(&folder)
            }),
            None => folder,
        }
    }

    /// In order: pods are touched or a bootstrap is cleaned up, the user's reloads run, then the application's, then the hook.
    fn reloads(
        &self,
        id: &str,
        description: &Description,
        context: &Arc<Context>,
    ) -> Vec<(Box<dyn Reload>, Repeat)> {
        let touch = |mounted: &Object| {
            Box::new(reload::touch::Touch {
                cluster: self.cluster.clone(),
                mounted: mounted.clone(),
            }) as Box<dyn Reload>
        };
        let mut reloads: Vec<(Box<dyn Reload>, Repeat)> = description
            .mounted()
            .into_iter()
            .map(|mounted| (touch(mounted), Repeat::WhileStale))
            .collect();
        if let Some(credential) = description
            .credential()
            .filter(|credential| credential.bootstrap.is_some())
        {
            reloads.push((
                Box::new(reload::bootstrap::CleanUp(
                    credential.clone(),
                    self.cluster.clone(),
                )),
                Repeat::Never,
            ));
        }
        let starts_later = matches!(description.source, SourceKind::Controller(_));
        reloads.extend(
            description
                .reload
                .iter()
                .map(|kind| self.reload(id, kind, context))
                .map(|(reload, repeat)| {
                    (
                        if starts_later {
                            Box::new(reload::NotAtFirst(reload))
                        } else {
                            reload
                        },
                        repeat,
                    )
                }),
        );
        let reloads_itself = !description.reload.is_empty()
            || description
                .hooks
                .as_ref()
                .is_some_and(|hooks| hooks.has(Moment::After, false));
        if let Some(application) = self
            .application
            .clone()
            .filter(|_| self.application_signal.is_some() || !reloads_itself)
        {
            let repeat = if self.application_signal.is_some() {
                Repeat::WhileStale
            } else {
                Repeat::Never
            };
            reloads.push((
                Box::new(ReloadChild {
                    application,
                    signal: self.application_signal,
                }),
                repeat,
            ));
        }
        if let Some(hooks) = description.hooks.clone() {
            reloads.push((
                Box::new(reload::exec::After {
                    hooks,
                    context: context.clone(),
                }),
                Repeat::Never,
            ));
        }
        reloads
    }

    fn reload(
        &self,
        id: &str,
        kind: &ReloadKind,
        context: &Arc<Context>,
    ) -> (Box<dyn Reload>, Repeat) {
        let repeat = if matches!(kind, ReloadKind::Signal(_)) {
            Repeat::WhileStale
        } else {
            Repeat::Never
        };
        let reload: Box<dyn Reload> = match kind.clone() {
            ReloadKind::Signal(signaller) => Box::new(signaller),
            ReloadKind::Exec(program, timeout) => Box::new(reload::exec::Exec {
                program,
                timeout,
                context: context.clone(),
            }),
            ReloadKind::Http(http) => Box::new(http),
            ReloadKind::Evict(evict) => Box::new(evict),
            ReloadKind::Restart(workload, interval) => Box::new(reload::restart::Restart {
                cluster: self.cluster.clone(),
                workload,
                interval,
                id: id.into(),
            }),
        };
        match self.application.clone() {
            Some(application) => (
                Box::new(OnceStarted {
                    application,
                    reload,
                }),
                repeat,
            ),
            None => (reload, repeat),
        }
    }
}

fn spec(config: &Config, description: &Description, reloads: Vec<Repeat>) -> Spec {
    let about = About {
        name: description.name.clone(),
        owner: if description.home() == Home::StateFolder {
            config.owner.clone()
        } else {
            IN_CLUSTER.into()
        },
        source: description.source.name().into(),
        renewable: !description.source.is_supplied()
            || description
                .hooks
                .as_ref()
                .is_some_and(|hooks| hooks.has(Moment::Instead, false)),
        stores: places(description),
        verify: description.verify.iter().map(VerifyKind::target).collect(),
        min_proof: description.min_proof,
        min_roots_proof: description.min_roots_proof,
        escalates: !description.escalate.is_empty(),
        ca: if let SourceKind::BuiltIn { policy, .. } = description.source {
            policy
        } else {
            Policy::default()
        },
        generation: None,
    };
    Spec {
        about,
        request: description.request.clone(),
        renewal: description.renewal,
        settle: description.settle.unwrap_or(SECOND * 2),
        has_hooks: description.hooks.is_some(),
        reloads,
        escalations: description.escalate.len(),
        verify_timeout: description.verify_timeout,
        poll: if matches!(description.source, SourceKind::Files(_)) {
            SECOND * 10
        } else {
            MINUTE
        },
    }
}

fn places(description: &Description) -> Vec<Place> {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let in_secret = |secret: &Object, is_supplied: bool| Place::Secret {
        namespace: secret.namespace.clone(),
        name: secret.name.clone(),
        is_supplied,
    };
    let place = |kind: &StoreKind| match kind {
        StoreKind::Files(folder) => Place::Files {
            dir: text(&resolve(&folder.path)),
            cert: folder.contents.names.cert.to_string(),
            ca: folder.contents.names.ca.to_string(),
            key: Some(folder.contents.names.key.to_string()),
        },
        StoreKind::Secret(secret) => in_secret(&secret.object, false),
        StoreKind::Kubeconfig(credential) => {
            let context = credential
                .context
                .as_ref()
                .map(|context| format!(" (context {context})"))
                .unwrap_or_default();
            Place::Kubeconfig(format!("{}{context}", credential.location))
        }
    };
    match &description.source {
        SourceKind::Files(paths) if description.store.is_empty() => {
            vec![Place::Supplied {
                cert: text(&paths.cert),
                ca: paths.ca.as_deref().map(text),
                key: Some(text(&paths.key)),
            }]
        }
        SourceKind::Secret { secret, .. } if description.store.is_empty() => {
            vec![in_secret(secret, true)]
        }
        _ => description.store.iter().map(place).collect(),
    }
}
