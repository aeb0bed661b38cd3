//! A certificate's reloads: the user's own, and those that certwheel adds to them.

use std::sync::Arc;

use certwheel_core::spec::{self, ReloadId, Repeat};

use super::Description;
use crate::cluster::Object;
use crate::engine::Reload;
use crate::os::signal::Signal;
use crate::reload::child::{Application, OnceStarted, ReloadChild};
use crate::reload::preflight::{BetweenTrials, Server};
use crate::reload::shared::{Purpose, Runner, Shared};
use crate::reload::touch::Touch;
use crate::reload::{NotAtFirst, bootstrap, hook};
use crate::settings::{Environment, Mode, ReloadSettings, Sharing};

/// The application of `run -- COMMAND`.
#[derive(Clone)]
pub struct Child {
    pub application: Arc<Application>,
    /// What it is sent in place of a restart.
    pub signal: Option<Signal>,
}

pub(super) struct Reloads<'a> {
    pub description: &'a Description,
    pub environment: Environment<'a>,
    /// Only where it uses this certificate.
    pub child: Option<&'a Child>,
}

type Entry = (Box<dyn Reload>, spec::Reload);

impl Reloads<'_> {
    /// In order: pods are touched or a bootstrap is cleaned up, the user's reloads run, then the
    /// application's, then the hook.
    pub fn all(&self, mounted: Vec<Object>) -> Vec<Entry> {
        let (description, environment) = (self.description, self.environment);
        let mut all: Vec<Entry> = Vec::new();
        for mounted in mounted {
            let identity: String = format!("touch {mounted}");
            let touch = Touch {
                cluster: environment.cluster.clone(),
                mounted,
                is_optional: description.mode == Mode::Config,
            };
            all.push(entry(Box::new(touch), &identity, Repeat::WhileStale));
        }
        if let Some(credential) = description.source.credential()
            && credential.bootstrap.is_some()
        {
            let clean_up = bootstrap::CleanUp(credential.clone(), environment.cluster.clone());
            all.push(entry(Box::new(clean_up), "bootstrap", Repeat::Never));
        }
        for settings in &description.reload {
            let mut reload: Box<dyn Reload> = self.build(settings, Purpose::Reload);
            if let Mode::Pod(_) = description.mode {
                reload = Box::new(NotAtFirst(reload));
            }
            all.push(entry(reload, &settings.identity(), settings.repeat()));
        }
        all.extend(self.of_child());
        if let Some(hooks) = description.hooks.clone() {
            let after = hook::After {
                hooks,
                context: environment.commands.clone(),
            };
            let after: Box<dyn Reload> = self.between_trials(Box::new(after));
            all.push(entry(after, "hook", Repeat::Never));
        }
        all
    }

    pub fn escalations(&self) -> Vec<Box<dyn Reload>> {
        let all = self.description.escalate.iter();
        all.map(|it| self.build(it, Purpose::Escalation)).collect()
    }

    /// It is restarted, unless something else reloads it.
    fn of_child(&self) -> Option<Entry> {
        let Child {
            application,
            signal,
        } = self.child?.clone();
        let repeat: Repeat = match signal {
            Some(_) => Repeat::WhileStale,
            None if self.description.reloads_itself() => return None,
            None => Repeat::Never,
        };
        let reload = Box::new(ReloadChild {
            application,
            signal,
        });
        Some(entry(self.between_trials(reload), "command", repeat))
    }

    fn build(&self, settings: &Arc<dyn ReloadSettings>, purpose: Purpose) -> Box<dyn Reload> {
        let mut reload = self.between_trials(settings.clone().build(self.environment));
        let runner: Option<Arc<Runner>> = match settings.sharing() {
            Sharing::Never => None,
            Sharing::Always => Some(Runner::of(settings.identity(), None)),
            Sharing::Command(program) => {
                let folder = self.environment.commands.folder.clone();
                Some(Runner::of(settings.identity(), Some((program, folder))))
            }
        };
        if let Some(runner) = runner {
            reload = Box::new(Shared {
                runner,
                purpose,
                reload,
            });
        }
        match self.child {
            Some(child) => Box::new(OnceStarted {
                application: child.application.clone(),
                reload,
            }),
            None => reload,
        }
    }

    fn between_trials(&self, reload: Box<dyn Reload>) -> Box<dyn Reload> {
        match Server::of(&self.description.preflight) {
            Some(server) => Box::new(BetweenTrials(server, reload)),
            None => reload,
        }
    }
}

fn entry(reload: Box<dyn Reload>, identity: &str, repeat: Repeat) -> Entry {
    let id = ReloadId::of(identity);
    (reload, spec::Reload { id, repeat })
}
