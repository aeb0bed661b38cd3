//! A certificate as the user described it, checked but not yet built.

use std::path::PathBuf;
use std::sync::Arc;

use certwheel_core::pki::Request;
use certwheel_core::schedule::Renewal;
use certwheel_core::spec::{DEFAULT_VERIFY_TIMEOUT, Place, Proof, RootsProof};
use certwheel_core::time::SignedDuration;

use crate::cluster::{Kind, Object, secret};
use crate::os::command::Paths;
use crate::os::hooks::{Hooks, Moment};
use crate::report::events::Events;
use crate::report::notify::Notifier;
use crate::settings::common::Command;
use crate::settings::{
    Home, Mode, Needs, Output, ReloadSettings, SourceSettings, StoreSettings, Supplied,
    TrustSettings, VerifySettings,
};
use crate::state::lease;

pub struct Description {
    pub name: String,
    pub mode: Mode,
    /// `None` where the source decides what the leaf says.
    pub request: Option<Request>,
    pub renewal: Renewal,
    pub source: Arc<dyn SourceSettings>,
    pub settle: Option<SignedDuration>,
    pub trust: Vec<Arc<dyn TrustSettings>>,
    pub store: Vec<Arc<dyn StoreSettings>>,
    pub preflight: Vec<Command>,
    pub reload: Vec<Arc<dyn ReloadSettings>>,
    pub escalate: Vec<Arc<dyn ReloadSettings>>,
    pub verify: Vec<Arc<dyn VerifySettings>>,
    /// Its `verify` is whatever was found to use its Secret.
    pub discovers: bool,
    pub is_trust_only: bool,
    pub hooks: Option<Hooks>,
    pub events: Option<Arc<Events>>,
    pub notify: Vec<Arc<Notifier>>,
    pub warn_before: Option<SignedDuration>,
    /// The namespace of the controller, for what that keeps or signs for a sidecar.
    pub controller: Option<String>,
    pub verify_timeout: SignedDuration,
    pub min_proof: Proof,
    pub min_roots_proof: RootsProof,
    /// A renewal keeps the stored key.
    pub reuses_key: bool,
    /// The group of hosts whose escalations take turns.
    pub turns: Option<String>,
    /// `None` lets it follow from the kinds.
    pub home: Option<Home>,
}

impl Description {
    /// With the defaults, and no stage but its source.
    pub fn new(name: &str, source: Arc<dyn SourceSettings>) -> Self {
        Self {
            name: name.into(),
            mode: Mode::Config,
            request: None,
            renewal: Renewal::default(),
            source,
            settle: None,
            trust: Vec::new(),
            store: Vec::new(),
            preflight: Vec::new(),
            reload: Vec::new(),
            escalate: Vec::new(),
            verify: Vec::new(),
            discovers: false,
            is_trust_only: false,
            hooks: None,
            events: None,
            notify: Vec::new(),
            warn_before: None,
            controller: None,
            verify_timeout: DEFAULT_VERIFY_TIMEOUT,
            min_proof: Proof::default(),
            min_roots_proof: RootsProof::default(),
            reuses_key: false,
            turns: None,
            home: None,
        }
    }

    /// Of its kinds, and of what the builder adds to them.
    pub fn needs(&self) -> Needs {
        let mut needs: Needs = self.needs_of_kinds();
        if let Home::Secret(home) = self.home() {
            let (secret, metadata) = *home;
            needs.rights.extend(metadata.rights(&secret));
            needs.rights.extend(lease::rights(&secret));
        }
        for mounted in &needs.mounted {
            needs
                .rights
                .extend(mounted.all(&Kind::POD).rights(&["list", "patch"]));
        }
        for secret in self.awaited_secrets() {
            needs
                .rights
                .extend(secret.all(&Kind::POD).rights(&["list"]));
        }
        if let Some(events) = &self.events {
            needs.rights.extend(events.rights());
        }
        needs
    }

    pub fn needs_of_trust(&self) -> Needs {
        self.trust.iter().map(|kind| kind.needs()).sum()
    }

    pub fn needs_of_stores(&self) -> Needs {
        self.store.iter().map(|kind| kind.needs()).sum()
    }

    pub(super) fn needs_of_kinds(&self) -> Needs {
        let mut needs: Needs = self.source.needs().and(self.needs_of_trust());
        if let Some(Supplied::Secret {
            secret,
            touch_pods: true,
        }) = self.read_in_place()
        {
            needs.mounted.push(secret);
        }
        needs.runs_here |= self.hooks.is_some() || !self.preflight.is_empty();
        let reloads = self.reload.iter().chain(&self.escalate);
        needs
            .and(self.needs_of_stores())
            .and(reloads.map(|kind| kind.needs()).sum())
            .and(self.verify.iter().map(|kind| kind.needs()).sum())
    }

    /// A record lives with the built-in CA. Else it lives beside the certificate's Secret, if
    /// nothing ties the source to this machine. Released versions look for it there.
    pub fn home(&self) -> Home {
        if let Some(home) = &self.home {
            return home.clone();
        }
        if let Some(home) = self.source.home() {
            return home;
        }
        let beside: Option<Object> = match self.source.supplied() {
            Some(Supplied::Secret { secret, .. }) if !self.needs_of_kinds().uses_this_machine() => {
                self.first_secret().or(Some(secret))
            }
            _ if self.source.needs().server.is_some() => self.first_secret(),
            _ => None,
        };
        beside.as_ref().map_or(Home::StateFolder, Home::beside)
    }

    pub fn needs_state_folder(&self) -> bool {
        self.home() == Home::StateFolder || self.hooks.is_some()
    }

    /// Whether the command of `run -- COMMAND` uses it, where that is told of the certificate `first`.
    pub fn is_used_beside(&self, first: &Self) -> bool {
        let is_shared = |own: &Arc<dyn ReloadSettings>| {
            let mut theirs = first.reload.iter();
            theirs.any(|other| other.identity() == own.identity())
        };
        let is_here = |place: &Place| !matches!(place, Place::Secret { .. });
        let is_unclaimed: bool = !self.reloads_itself() && self.places().iter().any(is_here);
        self.name == first.name || is_unclaimed || self.reload.iter().any(is_shared)
    }

    pub(super) fn reloads_itself(&self) -> bool {
        !self.reload.is_empty() || self.has_hook(Moment::After)
    }

    /// For a renewal.
    pub(super) fn has_hook(&self, moment: Moment) -> bool {
        let hooks: Option<&Hooks> = self.hooks.as_ref();
        hooks.is_some_and(|hooks| hooks.has(moment, false))
    }

    /// Where a command finds the certificate.
    pub(super) fn paths(&self) -> Option<Paths> {
        let stored: Option<Paths> = self.store.iter().find_map(|store| store.paths());
        match self.source.supplied() {
            Some(Supplied::Files(paths)) => stored.or(Some(paths)),
            Some(Supplied::Secret { .. }) | None => stored,
        }
    }

    /// Where the application reads the certificate.
    pub(super) fn places(&self) -> Vec<Place> {
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        match self.read_in_place() {
            Some(Supplied::Files(paths)) => vec![Place::Supplied {
                cert: text(paths.cert),
                ca: paths.ca.map(text),
                key: Some(text(paths.key)),
                password_file: paths.password.map(text),
            }],
            Some(Supplied::Secret { secret, .. }) => vec![Place::Secret {
                namespace: secret.namespace,
                name: secret.name,
                is_supplied: true,
            }],
            None => self.store.iter().map(|store| store.place()).collect(),
        }
    }

    /// The Secrets whose pods must be seen to restart. Listing them is worth it only then.
    pub(super) fn awaited_secrets(&self) -> Vec<Object> {
        if self.min_roots_proof != RootsProof::Restarted {
            return Vec::new();
        }
        let secret = |place: Place| match place {
            Place::Secret {
                namespace, name, ..
            } => Some(secret::object(&namespace, &name)),
            Place::Files { .. } | Place::Supplied { .. } | Place::Kubeconfig(_) => None,
        };
        self.places().into_iter().filter_map(secret).collect()
    }

    /// With no store, the application reads the supplier's own pair.
    fn read_in_place(&self) -> Option<Supplied> {
        self.source.supplied().filter(|_| self.store.is_empty())
    }

    /// The Secret that its first store is, or is in.
    fn first_secret(&self) -> Option<Object> {
        let writes: Vec<Output> = self.store.first()?.needs().writes;
        writes.iter().find_map(Output::object).cloned()
    }
}
