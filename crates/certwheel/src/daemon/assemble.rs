//! Plugging kinds into the engine's stages, as a description says. A new kind is wired in here.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use certwheel_core::authority::Policy;
use certwheel_core::pki::Fingerprint;
use certwheel_core::spec::{About, Place, Repeat, Spec};
use certwheel_core::time::{MINUTE, SECOND};

use crate::config::{Config, Description, ReloadKind, SourceKind, StoreKind, TrustKind};
use crate::engine::{Certificate, Hook, Reload, Source, Store, Trust, Verify};
use crate::os::command::Context;
use crate::os::files::resolve;
use crate::os::hooks::Moment;
use crate::os::signal::Signal;
use crate::reload::child::{Application, OnceStarted, ReloadChild};
use crate::source::{self, Staging};
use crate::state::Ledger;
use crate::{reload, trust};

/// What the certificates of one process share.
pub struct Workshop {
    pub state: PathBuf,
    pub ledger: Arc<Ledger>,
    pub application: Option<Arc<Application>>,
    /// What the application is sent in place of a restart.
    pub application_signal: Option<Signal>,
}

/// A certificate is known by where it is stored, so it keeps its record when it is renamed.
pub fn record_id(config: &Config, description: &Description) -> String {
    let folder = description.folders().next().map(|folder| resolve(&folder.path));
    let (label, digest) = match &folder {
        Some(folder) => (
            folder.file_name().unwrap_or_default().to_string_lossy(),
            Fingerprint::of(folder.as_os_str().as_encoded_bytes()),
        ),
        None => (description.name.as_str().into(), Fingerprint::of_parts([&config.keeper, &description.name])),
    };
    let label: String =
        label.chars().take(40).map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' }).collect();
    format!("{label}-{}", digest.short())
}

pub fn context(config: &Config, description: &Description) -> Arc<Context> {
    Arc::new(Context { name: description.name.clone(), folder: config.folder.clone(), paths: description.paths() })
}

impl Workshop {
    pub fn certificate(&self, config: &Config, description: &Description) -> Certificate {
        let (id, context) = (record_id(config, description), context(config, description));
        let (reloads, repeats) = self.reloads(description, &context).into_iter().unzip();
        let hook = |hooks: &_| {
            Box::new(source::hooks::Before { hooks: Clone::clone(hooks), context: context.clone() }) as Box<dyn Hook>
        };
        Certificate {
            spec: spec(config, description, repeats),
            ledger: self.ledger.clone(),
            source: self.source(&id, description, &context),
            hook: description.hooks.as_ref().map(hook),
            trust: description.trust.iter().map(trust_target).collect(),
            stores: description.store.iter().map(store).collect(),
            reloads,
            escalations: description.escalate.iter().map(|kind| self.reload(kind, &context).0).collect(),
            verify: description.verify.iter().map(|endpoint| Box::new(endpoint.clone()) as Box<dyn Verify>).collect(),
            id,
        }
    }

    fn source(&self, id: &str, description: &Description, context: &Arc<Context>) -> Box<dyn Source> {
        let staging = |owner: &str| Staging(self.state.join(format!("{owner}.{id}")));
        let source: Box<dyn Source> = match description.source.clone() {
            SourceKind::BuiltIn { bridge, .. } => {
                Box::new(source::built_in::BuiltIn { ledger: self.ledger.clone(), bridge })
            }
            SourceKind::OwnCa(paths) => Box::new(source::own_ca::OwnCa(paths)),
            SourceKind::Files(paths) => Box::new(source::files::Files(paths)),
            SourceKind::Exec(program, timeout) => {
                Box::new(source::exec::Exec { program, timeout, context: context.clone(), staging: staging("exec") })
            }
        };
        match description.hooks.clone() {
            Some(hooks) => {
                Box::new(source::hooks::Instead { hooks, context: context.clone(), staging: staging("hook"), source })
            }
            None => source,
        }
    }

    fn reloads(&self, description: &Description, context: &Arc<Context>) -> Vec<(Box<dyn Reload>, Repeat)> {
        let mut reloads: Vec<(Box<dyn Reload>, Repeat)> =
            description.reload.iter().map(|kind| self.reload(kind, context)).collect();
        let reloads_itself =
            !reloads.is_empty() || description.hooks.as_ref().is_some_and(|hooks| hooks.has(Moment::After, false));
        if let Some(application) =
            self.application.clone().filter(|_| self.application_signal.is_some() || !reloads_itself)
        {
            let repeat = if self.application_signal.is_some() { Repeat::WhileStale } else { Repeat::Never };
            reloads.push((Box::new(ReloadChild { application, signal: self.application_signal }), repeat));
        }
        if let Some(hooks) = description.hooks.clone() {
            reloads.push((Box::new(reload::exec::After { hooks, context: context.clone() }), Repeat::Never));
        }
        reloads
    }

    fn reload(&self, kind: &ReloadKind, context: &Arc<Context>) -> (Box<dyn Reload>, Repeat) {
        let (reload, repeat): (Box<dyn Reload>, Repeat) = match kind.clone() {
            ReloadKind::Signal(signaller) => (Box::new(signaller), Repeat::WhileStale),
            ReloadKind::Exec(program, timeout) => {
                (Box::new(reload::exec::Exec { program, timeout, context: context.clone() }), Repeat::Never)
            }
            ReloadKind::Http(http) => (Box::new(http), Repeat::Never),
        };
        match self.application.clone() {
            Some(application) => (Box::new(OnceStarted { application, reload }), repeat),
            None => (reload, repeat),
        }
    }
}

/// Removes the pairs that commands left for a certificate that is gone.
pub fn remove_staging(state: &Path, id: &str) {
    for owner in ["exec", "hook"] {
        std::fs::remove_dir_all(state.join(format!("{owner}.{id}"))).ok();
    }
}

fn trust_target(kind: &TrustKind) -> Box<dyn Trust> {
    match kind.clone() {
        TrustKind::File(path) => Box::new(trust::file::TrustFile(path)),
    }
}

fn store(kind: &StoreKind) -> Box<dyn Store> {
    match kind.clone() {
        StoreKind::Files(folder) => Box::new(folder),
    }
}

fn spec(config: &Config, description: &Description, reloads: Vec<Repeat>) -> Spec {
    let is_supplied = matches!(description.source, SourceKind::Files(_));
    let about = About {
        name: description.name.clone(),
        keeper: config.keeper.clone(),
        source: description.source.name().into(),
        renewable: !is_supplied || description.hooks.as_ref().is_some_and(|hooks| hooks.has(Moment::Instead, false)),
        stores: places(description),
        verify: description.verify.clone(),
        min_proof: description.min_proof,
        ca: if let SourceKind::BuiltIn { policy, .. } = description.source { policy } else { Policy::default() },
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
        poll: if is_supplied { SECOND * 10 } else { MINUTE },
    }
}

fn places(description: &Description) -> Vec<Place> {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let place = |kind: &StoreKind| match kind {
        StoreKind::Files(folder) => Place::Files {
            dir: text(&resolve(&folder.path)),
            cert: folder.contents.names.cert.to_string(),
            ca: folder.contents.names.ca.to_string(),
        },
    };
    match &description.source {
        SourceKind::Files(paths) if description.store.is_empty() => {
            vec![Place::Supplied { cert: text(&paths.cert), ca: paths.ca.as_deref().map(text) }]
        }
        _ => description.store.iter().map(place).collect(),
    }
}
