//! Giving a source its stages.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Policy, SourceId, SourceRef};
use certwheel_core::pki::{Name, Request};
use certwheel_core::time::{SECOND, SignedDuration};

use super::catalog::{Kinds, Stored};
use crate::cluster::Cluster;
use crate::engine::{Given, Issuer, Serves, Source, Staged, System};
use crate::settings::{Environment, Key, Kind, Needs, Rehearsal, Setting, Shape, SourceSettings};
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
    Some(Arc::new(Settings {
        inner,
        source: reference(id, setting),
        settle: keys.settle().unwrap_or(SECOND * 2),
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

    fn may_reuse_key(&self) -> bool {
        self.inner.may_reuse_key()
    }

    fn check_names(&self, names: &[Name]) -> Result<(), Problem> {
        self.inner.check_names(names)
    }

    fn rehearsal(&self) -> Option<Rehearsal> {
        self.inner.rehearsal()
    }
}
