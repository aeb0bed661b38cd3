//! When the command of `run -- COMMAND` starts, and how it ended.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use certwheel_core::Problem;
use tracing::{info, warn};

use crate::failure::Failure;
use crate::os::command::{Context, ending};
use crate::reload::child::Application;
use crate::report::registry::StatusRegistry;
use crate::report::summary::Summary;

pub struct Launch {
    /// What it is told: the paths of the first certificate.
    pub context: Arc<Context>,
    /// The ids of the certificates that it uses.
    pub uses: BTreeSet<Arc<str>>,
}

impl Launch {
    pub fn start_if_ready(
        &self,
        application: &Application,
        registry: &StatusRegistry,
    ) -> Result<(), Failure> {
        // It may read any other too, so only one that fails is not waited for.
        let counts = |id: &str, summary: &Summary| {
            self.uses.contains(id) || summary.failing_stages().is_empty()
        };
        if application.has_started() || registry.find_unready(counts).is_some() {
            return Ok(());
        }
        let started = application.start(self.context.clone());
        started.map_err(cannot_start)
    }
}

fn cannot_start(problem: Problem) -> Failure {
    Failure::with_code(127, problem)
}

/// Waits for its end, logs it, and gives the exit code as a shell would.
pub async fn conclude(application: &Application) -> Result<u8, Failure> {
    let status: ExitStatus = application.ended().await.map_err(cannot_start)?;
    let text: String = format!(
        "`{}` {}, so certwheel ends too",
        application.name(),
        ending(status)
    );
    if status.success() {
        info!(event = "command-ended", "{text}");
    } else {
        warn!(event = "command-ended", "{text}");
    }
    let code: Option<i32> = status
        .code()
        .or_else(|| status.signal().map(|signal| 128 + signal));
    Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(1))
}
