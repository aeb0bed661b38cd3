//! Sending a signal at a moment when the process can take it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use certwheel_core::facts::Reloaded;
use certwheel_core::time::{MINUTE, SignedDuration, Timestamp, TimestampExt};
use certwheel_core::{Problem, ProblemKind};
use rustix::process::Pid;

use crate::engine::Change;
use crate::lock::lock;
use crate::os::processes::Process;
use crate::os::signal::Signal;

/// HAProxy loses a signal that comes within 100 ms of another.
const SPACING: SignedDuration = SignedDuration::from_millis(200);
/// A signal during start-up kills nginx and HAProxy.
pub(super) const START_UP: Duration = Duration::from_secs(1);
/// How long a process that has no handler for the signal is given to install one.
const SLOW_START_UP: Duration = Duration::from_secs(10);

/// When each process was last signalled. Many certificates may share one server.
static LAST_SENT: Mutex<BTreeMap<(i32, Signal), Timestamp>> = Mutex::new(BTreeMap::new());

pub(super) async fn send(
    signal: Signal,
    process: &Process,
    change: Change<'_>,
) -> Result<Reloaded, Problem> {
    let now: Timestamp = Timestamp::now();
    let pid: Pid = process.pid;
    if process.age < START_UP {
        return Ok(Reloaded::Later(
            now.plus((START_UP - process.age).try_into().unwrap_or_default()),
        ));
    } else if process.age < SLOW_START_UP
        && !process.handles(signal)
        && ![Signal::TERM, Signal::INT, Signal::KILL].contains(&signal)
    {
        return Ok(Reloaded::Later(now.plus(SPACING)));
    }
    let last_sent = || lock(&LAST_SENT);
    let key = (pid.as_raw_pid(), signal);
    last_sent().retain(|_, sent| *sent <= now && now < sent.plus(MINUTE));
    match last_sent().get(&key).copied() {
        Some(sent) if sent > change.delivery.since => return Ok(Reloaded::Done),
        Some(sent) if now < sent.plus(SPACING) => return Ok(Reloaded::Later(sent.plus(SPACING))),
        _ => {}
    }
    let Err(error) = signal.send(pid).await else {
        last_sent().insert(key, now);
        return Ok(Reloaded::Done);
    };
    match Process::with_id(pid) {
        None => Ok(Reloaded::Absent(absent(format!("process {pid} has ended")))),
        Some(_) => Err(Problem::new(
            format!("cannot send {signal} to process {pid}: {error}"),
            "run certwheel as that process's user, or as root",
        )
        .of_kind(ProblemKind::MayNotSignal)),
    }
}

pub(super) fn absent(cause: String) -> Problem {
    Problem::new(
        cause,
        "start the application, or correct the reload's target",
    )
    .of_kind(ProblemKind::NoProcess)
}
