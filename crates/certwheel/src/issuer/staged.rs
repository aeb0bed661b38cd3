//! Giving a source its stages, and building one again from the settings that a CA has stored.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use certwheel_core::Problem;
use certwheel_core::authority::{Policy, SourceId, SourceRef};
use certwheel_core::pki::{Name, Request};
use certwheel_core::time::{SECOND, SignedDuration};
use serde::{Deserialize, Serialize};

use super::KINDS;
use super::ca::signer;
use crate::cluster::Cluster;
use crate::engine::{
    Catalog, Given, Issuer, KeySigner, Keys, NamedSigner, Serves, Source, Staged, System,
};
use crate::lock::lock;
use crate::os::command::Context;
use crate::settings::node::Node;
use crate::settings::{
    Environment, ForAuthority, Key, Kind, Mode, Needs, OwnSecrets, Reader, Rehearsal, Setting,
    Shape, SourceSettings,
};
use crate::state::StateStore;

/// The keys that every source with stages has.
pub const SETTLE: Key = Key::optional(
    "settle",
    Shape::Text,
    "How long a stage of a rotation waits once nothing blocks it. The default is 2m.",
);
pub const BRIDGE: Key = Key::optional(
    "bridge",
    Shape::Flag,
    "Whether chains carry the new root signed by the old one, where its key is at hand. The default is true.",
);

/// Someone else's CA.
struct Settings {
    inner: Arc<dyn SourceSettings>,
    source: SourceRef,
    settle: SignedDuration,
    wants_bridge: bool,
}

/// This is a stored format: the text of [`SourceRef::settings`].
#[derive(Serialize, Deserialize)]
struct Stored {
    /// Where relative paths start.
    folder: PathBuf,
    /// One kind with its keys, as a config has them.
    kind: serde_json::Value,
}

/// Reads `{kind: settings}`, and gives it stages if it can have them.
pub fn read(
    setting: Setting<'_>,
    kinds: &[&Kind<dyn SourceSettings>],
) -> Option<Arc<dyn SourceSettings>> {
    let inner: Arc<dyn SourceSettings> = setting.read_kind(kinds)?;
    let Some(id @ SourceId::Given(_)) = inner.ca() else {
        return Some(inner);
    };
    let keys: Setting<'_> = setting.sole_entry()?;
    let settle = keys
        .peek("settle")
        .and_then(|it| it.duration(SignedDuration::ZERO));
    Some(Arc::new(Settings {
        inner,
        source: reference(id, setting),
        settle: settle.unwrap_or(SECOND * 2),
        wants_bridge: keys
            .peek("bridge")
            .and_then(Setting::boolean)
            .unwrap_or(true),
    }))
}

pub fn reference(id: SourceId, setting: Setting<'_>) -> SourceRef {
    let stored = Stored {
        folder: setting.folder().to_string_lossy().as_ref().into(),
        kind: setting.to_json(&["settle", "bridge"]),
    };
    SourceRef {
        id,
        settings: serde_json::to_string(&stored).unwrap_or_default().into(),
    }
}

/// With the built-in CA as its source, until the caller says otherwise.
pub fn staged(environment: Environment<'_>, policy: Policy, wants_bridge: bool) -> Staged {
    let mut staged = Staged::new(environment.state_store.clone(), Arc::new(System));
    staged.policy = policy;
    staged.wants_bridge = wants_bridge;
    staged.keys = Kinds::keys(
        environment.cluster,
        environment.state_store,
        environment.authority,
    );
    if let Some(authority) = environment.authority {
        staged.policy = authority.policy;
        staged.serves = Serves::Authority {
            is_unchecked: authority.is_unchecked,
        };
    }
    staged
}

/// For a command that has no config. What signs is built from the settings that the CA has stored.
pub fn for_requests(
    cluster: &Arc<Cluster>,
    state_store: &Arc<StateStore>,
    home: SourceId,
) -> Staged {
    let mut staged = Staged::new(state_store.clone(), Arc::new(System));
    staged.keys = Kinds::keys(cluster, state_store, None);
    staged.serves = Serves::Requests(home);
    staged
}

impl SourceSettings for Settings {
    fn name(&self) -> &'static str {
        self.inner.name()
    }

    fn needs(&self) -> Needs {
        self.inner.needs()
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem> {
        let issuer: Arc<dyn Issuer> = self
            .inner
            .clone()
            .build(environment)?
            .require_issuer()?
            .clone();
        let request: Option<Arc<Request>> = environment.request.cloned().map(Arc::new);
        if let Some(request) = &request {
            environment
                .state_store
                .expect_request(self.source.id, request);
        }
        let mut staged: Staged = staged(environment, self.policy(), self.wants_bridge);
        staged.given = Some(Box::new(Given {
            source: self.source.clone(),
            issuer,
            request,
        }));
        Ok(Source::staged(staged))
    }

    fn ca(&self) -> Option<SourceId> {
        Some(self.source.id)
    }

    fn policy(&self) -> Policy {
        Policy {
            settle: Some(self.settle),
            ..Policy::default()
        }
    }

    fn tells_roots(&self) -> bool {
        self.inner.tells_roots()
    }

    fn signs_only_names(&self) -> bool {
        self.inner.signs_only_names()
    }

    fn check_names(&self, names: &[Name]) -> Result<(), Problem> {
        self.inner.check_names(names)
    }

    fn rehearsal(&self) -> Option<Rehearsal> {
        self.inner.rehearsal()
    }
}

struct Kinds {
    cluster: Arc<Cluster>,
    state_store: Arc<StateStore>,
    authority: Option<Arc<ForAuthority>>,
    /// It keeps its login between signatures.
    last_signer: Mutex<Option<Arc<NamedSigner>>>,
}

impl Kinds {
    fn keys(
        cluster: &Arc<Cluster>,
        state_store: &Arc<StateStore>,
        authority: Option<&Arc<ForAuthority>>,
    ) -> Keys {
        let kinds = Self {
            cluster: cluster.clone(),
            state_store: state_store.clone(),
            authority: authority.cloned(),
            last_signer: Mutex::default(),
        };
        Keys {
            signer: None,
            catalog: Some(Arc::new(kinds)),
        }
    }

    fn own_secrets(&self) -> Option<&OwnSecrets> {
        self.authority.as_ref()?.own_secrets.as_deref()
    }

    /// With the folder that its paths start in.
    fn read<S: ?Sized>(
        &self,
        reference: &SourceRef,
        kinds: &[&Kind<S>],
    ) -> Result<(Arc<S>, PathBuf), Problem> {
        let unknown = || {
            Problem::new(
                "its earlier settings are not known",
                "name it in the config again",
            )
        };
        let stored: Stored = serde_json::from_str(&reference.settings).map_err(|_| unknown())?;
        let node = Node::from_json(&stored.kind);
        let reader: Reader<'_> = match self.own_secrets() {
            Some(own_secrets) => Reader::for_authority(&self.cluster, own_secrets),
            None => Reader::new(&stored.folder, &self.cluster),
        };
        let settings: Option<Arc<S>> = reader.root(&node).read_kind(kinds);
        match reader.into_faults().into_iter().next() {
            Some((_, problem)) => Err(problem),
            None => Ok((settings.ok_or_else(unknown)?, stored.folder)),
        }
    }

    /// Whoever can write the state must not come to read this machine's files or run its commands.
    fn check(&self, needs: &Needs) -> Result<(), Problem> {
        let reaches_out: bool =
            self.own_secrets().is_none() && !needs.rights.is_empty() && needs.server.is_some();
        if self.state_store.is_own() || !(needs.uses_this_machine() || reaches_out) {
            return Ok(());
        }
        Err(Problem::new(
            format!(
                "its earlier settings name a file, a command or a credential, and others than this user can write {}",
                self.state_store.name()
            ),
            "name it in the config again until its root is retired",
        ))
    }
}

impl Catalog for Kinds {
    fn issuer(&self, source: &SourceRef) -> Result<Arc<dyn Issuer>, Problem> {
        let (settings, folder) = self.read(source, KINDS)?;
        self.check(&settings.needs())?;
        let name: &str = self.state_store.name();
        let built: Source = settings.build(Environment {
            id: name,
            mode: Mode::Tenant,
            cluster: &self.cluster,
            commands: &Arc::new(Context {
                name: name.into(),
                folder: Path::new(&folder).into(),
                paths: None,
            }),
            state_store: &self.state_store,
            state_folder: &Err(Problem::internal("an earlier source has no state folder")),
            request: None,
            authority: self.authority.as_ref(),
        })?;
        built.require_issuer().cloned()
    }

    fn signer(&self, reference: &SourceRef) -> Result<Arc<dyn KeySigner>, Problem> {
        let mut last = lock(&self.last_signer);
        if let Some((_, signer)) = last.as_deref().filter(|(known, _)| known == reference) {
            return Ok(signer.clone());
        }
        let at = |problem: Problem| problem.at("the signer of the CA's key");
        let (settings, _) = self.read(reference, signer::KINDS).map_err(at)?;
        self.check(&settings.needs()).map_err(at)?;
        let signer: Arc<dyn KeySigner> = settings.build();
        *last = Some(Arc::new((reference.clone(), signer.clone())));
        Ok(signer)
    }
}
