//! The one place that waits for child processes. As PID 1 it also reaps orphans, and a second
//! waiter would have its exit statuses taken from it.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, MutexGuard};

use rustix::process::{Pid, WaitOptions, getpid, wait, waitpid};
use tokio::signal::unix::{SignalKind, signal};

use crate::lock::lock;

/// Our children, each with its status once it has ended.
static CHILDREN: Mutex<BTreeMap<i32, Option<ExitStatus>>> = Mutex::new(BTreeMap::new());

pub struct Child(Pid);

pub fn spawn(command: &mut Command) -> io::Result<Child> {
    let mut children = children();
    let pid = Pid::from_child(&command.spawn()?);
    children.insert(pid.as_raw_pid(), None);
    Ok(Child(pid))
}

impl Child {
    /// `None` once it has ended, since its id may then be given to another process.
    pub fn pid(&self) -> Option<Pid> {
        self.status().is_none().then_some(self.0)
    }

    pub async fn wait(&self) -> io::Result<ExitStatus> {
        let mut changes = signal(SignalKind::child())?;
        loop {
            if let Some(status) = self.status() {
                return Ok(status);
            }
            changes.recv().await;
        }
    }

    fn status(&self) -> Option<ExitStatus> {
        reap();
        children().get(&self.0.as_raw_pid()).copied().flatten()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        children().remove(&self.0.as_raw_pid());
    }
}

/// Runs for ever.
pub async fn reap_orphans() {
    let Ok(mut changes) = signal(SignalKind::child()) else {
        return;
    };
    while changes.recv().await.is_some() {
        reap();
    }
}

fn reap() {
    let mut children = children();
    for (pid, status) in children.iter_mut().filter(|(_, status)| status.is_none()) {
        *status = waitpid(Pid::from_raw(*pid), WaitOptions::NOHANG)
            .ok()
            .flatten()
            .map(|(_, status)| ExitStatus::from_raw(status.as_raw()));
    }
    while let Some(Ok(Some((pid, status)))) = getpid().is_init().then(|| wait(WaitOptions::NOHANG))
    {
        children
            .entry(pid.as_raw_pid())
            .and_modify(|known| *known = Some(ExitStatus::from_raw(status.as_raw())));
    }
}

fn children() -> MutexGuard<'static, BTreeMap<i32, Option<ExitStatus>>> {
    lock(&CHILDREN)
}
