//! The private folder in which a command leaves a pair. Only a checked pair is offered from it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::pki::CertSet;
use certwheel_core::reason::Reason;
use certwheel_core::time::Timestamp;

use crate::os::command::{self, Context, Paths, Program};
use crate::os::files::{blocking, create_folder, problem};
use crate::settings::Environment;

/// Holds `good`, the last pair that passed, and `work` while a command runs.
pub struct Staging(PathBuf);

impl Staging {
    /// `user` is `exec` or `hook`.
    pub fn of(user: &str, environment: Environment<'_>) -> Result<Self, Problem> {
        let state: PathBuf = environment.state_folder.clone()?;
        Ok(Self(state.join(format!("{user}.{}", environment.id))))
    }

    /// Removes the pairs that commands left for a certificate that is gone.
    pub fn remove_all(state: &Path, id: &str) {
        for user in ["exec", "hook"] {
            fs::remove_dir_all(state.join(format!("{user}.{id}"))).ok();
        }
    }

    pub async fn good(&self, now: Timestamp) -> Option<CertSet> {
        let good = self.0.join("good");
        blocking(&self.0, move || read(&good, now)).await.ok()
    }

    pub async fn fill(
        &self,
        program: &Program,
        name: &str,
        timeout: Duration,
        context: &Context,
        reason: &Reason,
    ) -> Result<(), Problem> {
        let home = self.0.clone();
        let (work, _lock) = blocking(&self.0, move || prepare(&home)).await?;
        let mut command = context.command(program, reason);
        for (variable, path) in context.paths.iter().flat_map(|paths| {
            [
                ("CERTWHEEL_OLD_CERT", &paths.cert),
                ("CERTWHEEL_OLD_KEY", &paths.key),
            ]
        }) {
            command.env(variable, path);
        }
        paths_in(&work).export(&mut command);
        let ran = command::run(command, name, timeout).await;
        let good: PathBuf = self.0.join("good");
        let name: String = name.to_owned();
        let keep = move || {
            let left = |Problem { cause, fix, .. }: Problem| {
                Problem::new(
                    format!("`{name}` left no good pair: {cause}"),
                    format!("have it write $CERTWHEEL_CERT and $CERTWHEEL_KEY: {fix}"),
                )
            };
            let checked = ran.and_then(|()| read(&work, Timestamp::now()).map_err(left));
            let kept = checked.and_then(|_| {
                fs::remove_dir_all(&good).ok();
                fs::rename(&work, &good).map_err(|error| problem("write", &good, &error))
            });
            fs::remove_dir_all(&work).ok();
            kept
        };
        blocking(&self.0, keep).await
    }

    pub async fn clear(&self) -> Result<(), Problem> {
        let home = self.0.clone();
        blocking(&self.0, move || {
            fs::remove_dir_all(&home).map_err(|error| problem("remove", &home, &error))
        })
        .await
    }
}

/// An empty work folder, and the lock that keeps a second process out of it.
fn prepare(home: &Path) -> Result<(PathBuf, fs::File), Problem> {
    let work = home.join("work");
    let prepare = || {
        create_folder(home, 0o700)?;
        let lock = fs::File::open(home)?;
        crate::os::files::lock(&lock)?;
        fs::remove_dir_all(&work).ok();
        create_folder(&work, 0o700).map(|()| lock)
    };
    prepare()
        .map_err(|error| problem("create", &work, &error))
        .map(|lock| (work, lock))
}

fn paths_in(folder: &Path) -> Paths {
    Paths {
        cert: folder.join("tls.crt"),
        key: folder.join("tls.key"),
        ca: Some(folder.join("ca.crt")),
        password: None,
    }
}

fn read(folder: &Path, now: Timestamp) -> Result<CertSet, Problem> {
    let mut paths = paths_in(folder);
    paths.ca.take_if(|ca| !ca.exists());
    crate::settings::pair::read(&paths, now)
}
