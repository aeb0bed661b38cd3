//! A certificate as the user described it, checked but not yet connected to anything.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::authority::Policy;
use certwheel_core::pki::Request;
use certwheel_core::schedule::Renewal;
use certwheel_core::spec::{Proof, Target};
use certwheel_core::time::SignedDuration;

use crate::cluster::secret::Metadata;
use crate::cluster::{Kind, Object, Right};
use crate::daemon::events::Events;
use crate::os::command::{Paths, Program};
use crate::os::hooks::Hooks;
use crate::reload::http::Http;
use crate::reload::signal::Signaller;
use crate::source::controller::Link;
use crate::store::files::Folder;
use crate::store::secret::Secret;
use crate::store::{Contents, Password};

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
    pub verify: Vec<Target>,
    pub hooks: Option<Hooks>,
    pub events: Option<Arc<Events>>,
    pub verify_timeout: SignedDuration,
    pub min_proof: Proof,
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
    CaBundle { object: Object, is_optional: bool },
    ConfigMap { object: Object, key: String, touch_pods: bool },
}

#[derive(Clone, Debug)]
pub enum StoreKind {
    Files(Arc<Folder>),
    Secret(Arc<Secret>),
}

#[derive(Clone, Debug)]
pub enum ReloadKind {
    Signal(Signaller),
    Exec(Program, Duration),
    Http(Http),
    Restart(Object, SignedDuration),
}

impl Description {
    pub fn folders(&self) -> impl Iterator<Item = &Folder> {
        self.store.iter().filter_map(|kind| if let StoreKind::Files(folder) = kind { Some(&**folder) } else { None })
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.store.iter().filter_map(|kind| if let StoreKind::Secret(secret) = kind { Some(&**secret) } else { None })
    }

    pub fn trust_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.trust.iter().filter_map(|kind| if let TrustKind::File(path) = kind { Some(path) } else { None })
    }

    pub fn password_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.passwords().filter_map(|password| if let Password::File(path) = password { Some(path) } else { None })
    }

    /// The files that the source reads.
    pub fn inputs(&self) -> Vec<&PathBuf> {
        match &self.source {
            SourceKind::OwnCa(paths) | SourceKind::Files(paths) => {
                [&paths.cert, &paths.key].into_iter().chain(&paths.ca).collect()
            }
            SourceKind::BuiltIn { .. }
            | SourceKind::Secret { .. }
            | SourceKind::Exec(..)
            | SourceKind::Controller(_) => Vec::new(),
        }
    }

    /// Where the application finds the certificate.
    pub fn paths(&self) -> Option<Paths> {
        match (self.folders().next(), &self.source) {
            (Some(folder), _) => Some(folder.paths()),
            (None, SourceKind::Files(paths)) => Some(paths.clone()),
            (None, _) => None,
        }
    }

    /// A supplied Secret's record lives beside it, unless this machine's files are involved.
    pub fn home(&self) -> Home {
        match &self.source {
            SourceKind::BuiltIn { home, .. } => home.clone(),
            SourceKind::Secret { secret, .. } if !self.uses_this_machine() => {
                let beside = self.secrets().next().map_or(secret, |store| &store.object);
                Home::in_secret(Object { name: format!("{}-certwheel", beside.name), ..beside.clone() })
            }
            _ => Home::StateFolder,
        }
    }

    pub fn needs_state_folder(&self) -> bool {
        self.home() == Home::StateFolder || self.hooks.is_some()
    }

    /// Whether it reads or writes files, runs commands or sends signals.
    pub fn uses_this_machine(&self) -> bool {
        let is_local = |kind: &ReloadKind| matches!(kind, ReloadKind::Signal(_) | ReloadKind::Exec(..));
        let has_files = self.folders().next().is_some()
            || self.trust_files().chain(self.password_files()).chain(self.inputs()).next().is_some();
        has_files
            || self.hooks.is_some()
            || matches!(self.source, SourceKind::Exec(..))
            || self.reload.iter().chain(&self.escalate).any(is_local)
    }

    /// The Secrets and ConfigMaps whose pods are touched after a change.
    pub fn mounted(&self) -> Vec<&Object> {
        let source = match &self.source {
            SourceKind::Secret { secret, touch_pods: true } if self.store.is_empty() => Some(secret),
            _ => None,
        };
        let bundles = self.trust.iter().filter_map(|kind| {
            if let TrustKind::ConfigMap { object, touch_pods: true, .. } = kind { Some(object) } else { None }
        });
        bundles
            .chain(source)
            .chain(self.secrets().filter(|secret| secret.touch_pods).map(|secret| &secret.object))
            .collect()
    }

    /// All that it may do in a cluster. The objects with `watch` are watched.
    pub fn rights(&self) -> Vec<Right> {
        const READ: &[&str] = &["get", "watch"];
        let mut rights: Vec<Vec<Right>> = Vec::new();
        if let Home::Secret(home) = self.home() {
            rights.push(home.1.rights(&home.0));
        }
        if let SourceKind::Secret { secret, .. } = &self.source {
            rights.push(secret.rights(READ));
        }
        rights.extend(self.trust.iter().map(|kind| match kind {
            TrustKind::File(_) => Vec::new(),
            TrustKind::CaBundle { object, .. } => object.rights(&["get", "watch", "patch"]),
            TrustKind::ConfigMap { object, .. } => object.rights(&["get", "watch", "create", "update"]),
        }));
        rights.extend(self.secrets().map(|secret| secret.metadata.rights(&secret.object)));
        rights.extend(self.passwords().filter_map(|password| {
            if let Password::Secret(secret, _) = password { Some(secret.rights(READ)) } else { None }
        }));
        rights.extend(self.mounted().into_iter().map(|object| object.all(&Kind::POD).rights(&["list", "patch"])));
        rights.extend(self.reload.iter().chain(&self.escalate).filter_map(|kind| {
            if let ReloadKind::Restart(workload, _) = kind { Some(workload.rights(&["get", "patch"])) } else { None }
        }));
        for service in self.verify.iter().filter_map(|target| {
            if let Target::Service(service) = target { Some(crate::verify::service::object(service)) } else { None }
        }) {
            rights.extend([service.rights(&["get"]), service.all(&Kind::POD).rights(&["list"])]);
        }
        rights.extend(self.events.iter().map(|events| events.rights()));
        rights.concat()
    }

    fn passwords(&self) -> impl Iterator<Item = &Password> {
        let contents =
            self.folders().map(|folder| &folder.contents).chain(self.secrets().map(|secret| &secret.contents));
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
            Self::Controller(_) => "sidecar",
        }
    }

    /// Whether certwheel makes the key and says what the leaf holds.
    pub fn signs(&self) -> bool {
        matches!(self, Self::BuiltIn { .. } | Self::OwnCa(_))
    }

    /// Whether someone else renews it.
    pub fn is_supplied(&self) -> bool {
        matches!(self, Self::Files(_) | Self::Secret { .. })
    }
}

impl Home {
    pub fn in_secret(secret: Object) -> Self {
        Self::Secret(Box::new((secret, Metadata::default())))
    }
}
