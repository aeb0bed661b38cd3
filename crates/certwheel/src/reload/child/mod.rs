//! The reloads of the application of `run -- COMMAND`.

mod application;

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;

pub use self::application::Application;
use super::signalling;
use crate::engine::{Change, Reload};
use crate::os::processes::Process;
use crate::os::signal::Signal;

/// Until the application starts there is nothing to do: it will read the files as they are then.
pub struct ReloadChild {
    pub application: Arc<Application>,
    /// `None` restarts it.
    pub signal: Option<Signal>,
}

#[async_trait]
impl Reload for ReloadChild {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        let Some(process) = self
            .application
            .child()
            .and_then(|child| child.pid())
            .and_then(Process::with_id)
        else {
            return Ok(Reloaded::Skipped);
        };
        match self.signal {
            Some(signal) => {
                self.application.note_descendants(process.pid);
                signalling::send(signal, &process, change).await
            }
            None => self.application.restart(change.delivery.since).await,
        }
    }
}

/// Holds another reload back until the application has started. `nginx -s reload` would only fail.
pub struct OnceStarted {
    pub application: Arc<Application>,
    pub reload: Box<dyn Reload>,
}

#[async_trait]
impl Reload for OnceStarted {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        if self.application.has_started() {
            self.reload.reload(change).await
        } else {
            Ok(Reloaded::Skipped)
        }
    }
}
