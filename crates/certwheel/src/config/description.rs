//! A certificate as the user described it, checked but not yet plugged into the engine.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::authority::Policy;
use certwheel_core::pki::Request;
use certwheel_core::schedule::Renewal;
use certwheel_core::spec::{Proof, RootsProof, Target};
use certwheel_core::time::SignedDuration;

use crate::cluster::kubeconfig::{Credential, Location};
use crate::cluster::secret::Metadata;
use crate::cluster::{Kind, Object, Right};
use crate::enroll::client::Link;
use crate::issuer::{cert_manager, csr, step_ca};
use crate::os::command::{Paths, Program};
use crate::os::hooks::Hooks;
use crate::reload::evict::Evict;
use crate::reload::http::Http;
use crate::reload::signal::Signaller;
use crate::report::events::Events;
use crate::store::files::Folder;
use crate::store::secret::Secret;
use crate::store::{Contents, Password};
use crate::supplier::etcd;
use crate::verify::pods;

#[derive(Clone, Debug)]
pub struct Description {
    pub name: String,
    /// `None` where the source decides what the leaf says.
    pub request: Option<Request>,
    pub renewal: Renewal,
    pub source: SourceKind,
    pub settle: Option<SignedDuration>,
    pub trust: Vec<TrustKind>,
    pub store: Vec<StoreKind>,
    pub reload: Vec<ReloadKind>,
    pub escalate: Vec<ReloadKind>,
    pub verify: Vec<VerifyKind>,
    pub hooks: Option<Hooks>,
    pub events: Option<Arc<Events>>,
    pub verify_timeout: SignedDuration,
    pub min_proof: Proof,
    pub min_roots_proof: RootsProof,
}

#[derive(Clone, Debug)]
pub enum SourceKind {
    BuiltIn {
        policy: Policy,
        bridge: bool,
        home: Home,
    },
    OwnCa(Paths),
    Files(Paths),
    Secret {
        secret: Object,
        touch_pods: bool,
    },
    Exec(Program, Duration),
    Etcd(etcd::Settings),
    Csr(csr::Settings),
    CertManager(cert_manager::Settings),
    StepCa(step_ca::Settings),
    /// For a sidecar.
    Controller(Arc<Link>),
}

/// Where a certificate's record is kept, and the built-in CA with it.
#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    StateFolder,
    Secret(Box<(Object, Metadata)>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum TrustKind {
    File(PathBuf),
    CaBundle {
        object: Object,
        is_optional: bool,
    },
    ConfigMap {
        object: Object,
        key: String,
        touch_pods: bool,
    },
}

#[derive(Clone, Debug)]
pub enum StoreKind {
    Files(Arc<Folder>),
    Secret(Arc<Secret>),
    Kubeconfig(Arc<Credential>),
}

#[derive(Clone, Debug)]
pub enum ReloadKind {
    Signal(Signaller),
    Exec(Program, Duration),
    Http(Http),
    Restart(Object, SignedDuration),
    /// For a sidecar.
    Evict(Evict),
}

#[derive(Clone, Debug)]
pub enum VerifyKind {
    Handshake(Target),
    Exec(Program, Duration),
}

impl VerifyKind {
    /// As the record has it.
    pub fn target(&self) -> Target {
        match self {
            Self::Handshake(target) => target.clone(),
            Self::Exec(program, _) => Target::Exec(program.name()),
        }
    }
}

impl Description {
    pub fn folders(&self) -> impl Iterator<Item = &Folder> {
        self.store.iter().filter_map(|kind| {
            if let StoreKind::Files(folder) = kind {
                Some(&**folder)
            } else {
                None
            }
        })
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.store.iter().filter_map(|kind| {
            if let StoreKind::Secret(secret) = kind {
                Some(&**secret)
            } else {
                None
            }
        })
    }

    pub fn trust_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.trust.iter().filter_map(|kind| {
            if let TrustKind::File(path) = kind {
                Some(path)
            } else {
                None
            }
        })
    }

    pub fn password_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.passwords().filter_map(|password| {
            if let Password::File(path) = password {
                Some(path)
            } else {
                None
            }
        })
    }

    /// The files that the source reads.
    pub fn inputs(&self) -> Vec<&PathBuf> {
        match &self.source {
            SourceKind::OwnCa(paths) | SourceKind::Files(paths) => [&paths.cert, &paths.key]
                .into_iter()
                .chain(&paths.ca)
                .collect(),
            SourceKind::Etcd(settings) => settings.files().collect(),
            SourceKind::Csr(settings) => {
                let kubeconfigs = self.kubeconfigs().filter_map(|location| {
                    if let Location::File(path) = location {
                        Some(path)
                    } else {
                        None
                    }
                });
                settings.ca.iter().chain(kubeconfigs).collect()
            }
            SourceKind::StepCa(step_ca::Settings {
                login:
                    step_ca::Login::Token(path)
                    | step_ca::Login::Provisioner(_, step_ca::Password::File(path)),
                ..
            }) => vec![path],
            _ => Vec::new(),
        }
    }

    pub fn credential(&self) -> Option<&Arc<Credential>> {
        self.store.iter().find_map(|kind| {
            if let StoreKind::Kubeconfig(credential) = kind {
                Some(credential)
            } else {
                None
            }
        })
    }

    /// The Secret that its first store is, or is in.
    pub fn first_secret(&self) -> Option<&Object> {
        self.store.first()?.secret()
    }

    fn kubeconfigs(&self) -> impl Iterator<Item = &Location> {
        self.credential().into_iter().flat_map(|credential| {
            [&credential.location]
                .into_iter()
                .chain(&credential.fallback)
                .chain(&credential.bootstrap)
        })
    }

    /// Where the application finds the certificate.
    pub fn paths(&self) -> Option<Paths> {
        match (self.folders().next(), &self.source) {
            (Some(folder), _) => Some(folder.paths()),
            (None, SourceKind::Files(paths)) => Some(paths.clone()),
            (None, _) => None,
        }
    }

    /// With no built-in CA to live with, a record lives beside the certificate's Secret.
    pub fn home(&self) -> Home {
        match &self.source {
            SourceKind::BuiltIn { home, .. } => home.clone(),
            SourceKind::Secret { secret, .. } if !self.uses_this_machine() => {
                Home::beside(self.first_secret().unwrap_or(secret))
            }
            SourceKind::Etcd(_)
            | SourceKind::Csr(_)
            | SourceKind::CertManager(_)
            | SourceKind::StepCa(_) => self.first_secret().map_or(Home::StateFolder, Home::beside),
            _ => Home::StateFolder,
        }
    }

    pub fn needs_state_folder(&self) -> bool {
        self.home() == Home::StateFolder || self.hooks.is_some()
    }

    /// Whether it reads or writes files, runs commands or sends signals.
    pub fn uses_this_machine(&self) -> bool {
        let is_local =
            |kind: &ReloadKind| matches!(kind, ReloadKind::Signal(_) | ReloadKind::Exec(..));
        let has_files = self.folders().next().is_some()
            || self
                .trust_files()
                .chain(self.password_files())
                .chain(self.inputs())
                .next()
                .is_some();
        has_files
            || self.hooks.is_some()
            || matches!(self.source, SourceKind::Exec(..))
            || self.reload.iter().chain(&self.escalate).any(is_local)
            || self
                .verify
                .iter()
                .any(|kind| matches!(kind, VerifyKind::Exec(..)))
    }

    /// The Secrets whose pods must be seen to restart. Listing them is worth it only then.
    pub fn awaited_secrets(&self) -> Vec<&Object> {
        if self.min_roots_proof != RootsProof::Restarted {
            return Vec::new();
        }
        match &self.source {
            SourceKind::Secret { secret, .. } if self.store.is_empty() => vec![secret],
            _ => self.secrets().map(|secret| &secret.object).collect(),
        }
    }

    /// The Secrets and ConfigMaps whose pods are touched after a change.
    pub fn mounted(&self) -> Vec<&Object> {
        let source = match &self.source {
            SourceKind::Secret {
                secret,
                touch_pods: true,
            } if self.store.is_empty() => Some(secret),
            _ => None,
        };
        let bundles = self.trust.iter().filter_map(|kind| {
            if let TrustKind::ConfigMap {
                object,
                touch_pods: true,
                ..
            } = kind
            {
                Some(object)
            } else {
                None
            }
        });
        bundles
            .chain(source)
            .chain(
                self.secrets()
                    .filter(|secret| secret.touch_pods)
                    .map(|secret| &secret.object),
            )
            .collect()
    }

    /// All that it may do in a cluster. The objects with `watch` are watched.
    pub fn rights(&self) -> Vec<Right> {
        const READ: &[&str] = &["get", "watch"];
        let list_pods = |beside: &Object| beside.all(&Kind::POD).rights(&["list"]);
        let mut rights: Vec<Vec<Right>> = Vec::new();
        if let Home::Secret(home) = self.home() {
            rights.push(home.1.rights(&home.0));
        }
        rights.push(match &self.source {
            SourceKind::Secret { secret, .. } => secret.rights(READ),
            SourceKind::Csr(settings) => settings.rights(),
            SourceKind::CertManager(settings) => settings.rights(),
            SourceKind::StepCa(step_ca::Settings {
                login: step_ca::Login::Provisioner(_, step_ca::Password::Secret(secret, _)),
                ..
            }) => secret.object.rights(&["get"]),
            _ => Vec::new(),
        });
        rights.extend(self.credential().map(|credential| credential.rights()));
        rights.extend(self.trust.iter().map(|kind| match kind {
            TrustKind::File(_) => Vec::new(),
            TrustKind::CaBundle { object, .. } => object.rights(&["get", "watch", "patch"]),
            TrustKind::ConfigMap { object, .. } => {
                object.rights(&["get", "watch", "create", "update"])
            }
        }));
        rights.extend(
            self.secrets()
                .map(|secret| secret.metadata.rights(&secret.object)),
        );
        rights.extend(self.passwords().filter_map(|password| {
            if let Password::Secret(secret, _) = password {
                Some(secret.rights(READ))
            } else {
                None
            }
        }));
        rights.extend(
            self.mounted()
                .into_iter()
                .map(|object| object.all(&Kind::POD).rights(&["list", "patch"])),
        );
        rights.extend(self.reload.iter().chain(&self.escalate).filter_map(|kind| {
            if let ReloadKind::Restart(workload, _) = kind {
                Some([workload.rights(&["get", "patch"]), list_pods(workload)].concat())
            } else {
                None
            }
        }));
        rights.extend(self.awaited_secrets().into_iter().map(list_pods));
        for kind in &self.verify {
            match kind.target() {
                Target::Service(service) => {
                    let service: Object = pods::service_object(&service);
                    rights.extend([service.rights(&["get"]), list_pods(&service)]);
                }
                Target::Pods(target) => rights.push(list_pods(&pods::secret_object(&target))),
                Target::Address(_) | Target::Exec(_) => {}
            }
        }
        rights.extend(self.events.iter().map(|events| events.rights()));
        rights.concat()
    }

    fn passwords(&self) -> impl Iterator<Item = &Password> {
        let contents = self
            .folders()
            .map(|folder| &folder.contents)
            .chain(self.secrets().map(|secret| &secret.contents));
        contents.filter_map(|contents: &Contents| contents.pkcs12.as_ref())
    }
}

impl SourceKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::BuiltIn { .. } | Self::OwnCa(_) => "ca",
            Self::Files(_) => "files",
            Self::Secret { .. } => "secret",
            Self::Exec(..) => "exec",
            Self::Etcd(_) => "etcd",
            Self::Csr(_) => "csr",
            Self::CertManager(_) => "certManager",
            Self::StepCa(_) => "stepCa",
            Self::Controller(_) => "sidecar",
        }
    }

    /// Whether certwheel makes the key and says what the leaf holds.
    pub fn signs(&self) -> bool {
        !self.is_supplied() && !matches!(self, Self::Exec(..))
    }

    /// Whether someone else renews it.
    pub fn is_supplied(&self) -> bool {
        matches!(self, Self::Files(_) | Self::Secret { .. } | Self::Etcd(_))
    }
}

impl StoreKind {
    pub fn secret(&self) -> Option<&Object> {
        match self {
            Self::Secret(secret) => Some(&secret.object),
            Self::Kubeconfig(credential) => {
                if let Location::Secret(object) = &credential.location {
                    Some(object)
                } else {
                    None
                }
            }
            Self::Files(_) => None,
        }
    }
}

impl Home {
    fn beside(secret: &Object) -> Self {
        Self::in_secret(Object {
            name: format!("{}-certwheel", secret.name),
            ..secret.clone()
        })
    }

    pub fn in_secret(secret: Object) -> Self {
        Self::Secret(Box::new((secret, Metadata::default())))
    }
}
