//! Reload `signal`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::facts::{Reloaded, Running};
use certwheel_core::spec::Repeat;
use certwheel_core::text::{decode, quote};
use certwheel_core::time::{SignedDuration, TimestampExt};
use certwheel_core::{Problem, ProblemKind};
use rustix::process::Pid;

use super::signalling::{START_UP, absent, send};
use crate::engine::{Change, Processes, Reload};
use crate::os::files::{self, blocking, shown};
use crate::os::processes::Process;
use crate::os::signal::Signal;
use crate::settings::{Environment, Fields, Kind, Needs, ReloadSettings, Setting, Sharing};

#[derive(Clone, Debug, PartialEq)]
pub struct Signaller {
    pub signal: Signal,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Process(String),
    PidFile(PathBuf),
    /// A pid file in another container of this pod, which has the same image.
    PidFileInPod(PathBuf),
    Pid(Pid),
}

pub const KIND: Kind<dyn ReloadSettings> = Kind::new("signal", read_settings);

fn read_settings(setting: Setting<'_>) -> Option<Arc<dyn ReloadSettings>> {
    let fields: Fields<'_> = setting.fields(&["signal", "process", "pidFile", "pid"]);
    let signal = fields
        .get("signal")
        .and_then(Setting::parse)
        .unwrap_or(Signal::HUP);
    let target = match ["process", "pidFile", "pid"].map(|key| fields.get(key)) {
        [Some(name), None, None] => Target::Process(
            name.text()
                .filter(|name| !name.trim().is_empty())
                .or_else(|| name.refuse("the name is empty", "give one"))?
                .into(),
        ),
        [None, Some(path), None] => Target::PidFile(path.path()?),
        [None, None, Some(pid)] => Target::Pid(pid.with(parse_pid)?),
        [None, None, None] => {
            return fields
                .require("process", "nginx` (or `pidFile`, or `pid")
                .and(None);
        }
        _ => {
            return fields.whole.refuse(
                "it names several targets",
                "keep one of `process`, `pidFile` and `pid`",
            );
        }
    };
    Some(Arc::new(Signaller { signal, target }))
}

impl ReloadSettings for Signaller {
    fn identity(&self) -> String {
        let target: String = match &self.target {
            Target::Process(name) => format!("process {name}"),
            Target::PidFile(path) | Target::PidFileInPod(path) => {
                format!("file {}", path.display())
            }
            Target::Pid(pid) => format!("pid {pid}"),
        };
        format!("signal {} {target}", self.signal.number())
    }

    fn sharing(&self) -> Sharing {
        Sharing::Always
    }

    fn needs(&self) -> Needs {
        Needs::running_here()
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Box<dyn Reload> {
        Box::new(Self::clone(&self))
    }

    fn repeat(&self) -> Repeat {
        Repeat::WhileStale
    }

    fn processes(&self) -> Option<Box<dyn Processes>> {
        Some(Box::new(self.clone()))
    }
}

#[async_trait]
impl Reload for Signaller {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        match self.look_up().await? {
            Ok(process) => send(self.signal, &process, change).await,
            Err(absence) => Ok(Reloaded::Absent(absence)),
        }
    }
}

#[async_trait]
impl Processes for Signaller {
    async fn running(&self) -> Result<Running, Problem> {
        let Ok(process) = self.look_up().await? else {
            return Ok(Running::Unseen);
        };
        let age: SignedDuration = process.age.try_into().map_err(Problem::internal)?;
        Ok(Running::Since(process.seen_at.plus(-age)))
    }
}

impl Signaller {
    async fn look_up(&self) -> Result<Result<Process, Problem>, Problem> {
        let signaller: Self = self.clone();
        let place: &Path = match &self.target {
            Target::PidFile(path) => path,
            _ => Path::new("/proc"),
        };
        blocking(place, move || signaller.find()).await
    }

    /// The inner error says why there is no such process.
    fn find(&self) -> Result<Result<Process, Problem>, Problem> {
        match &self.target {
            Target::Pid(pid) => Ok(Process::with_id(*pid)
                .ok_or_else(|| absent(format!("process {pid} is not running")))),
            Target::PidFile(path) => self.read_pid_file(path),
            Target::PidFileInPod(path) => {
                // A link such as /var/run would lead back into this container, so it is followed here.
                let within = files::resolve(path);
                let through = |process: &Process| {
                    let root = PathBuf::from(format!("/proc/{}/root", process.pid));
                    self.read_pid_file(&root.join(within.strip_prefix("/").ok()?))
                        .ok()?
                        .ok()
                };
                let found = Process::all()
                    .find(|process| through(process).is_some_and(|named| named.pid == process.pid));
                found.map_or_else(|| self.read_pid_file(path), |process| Ok(Ok(process)))
            }
            Target::Process(name) => match Process::leaders_named(name) {
                several if several.len() > 1 => {
                    let pids: Vec<String> = several
                        .iter()
                        .take(5)
                        .map(|process| process.pid.to_string())
                        .collect();
                    let cause = format!(
                        "several processes are named {} ({})",
                        quote(name),
                        pids.join(", ")
                    );
                    Err(Problem::new(
                        cause,
                        "say which one with a pid file (`pidFile`, --pid-file)",
                    )
                    .of_kind(ProblemKind::SeveralProcesses))
                }
                mut one => Ok(one
                    .pop()
                    .ok_or_else(|| absent(format!("no process is named {}", quote(name))))),
            },
        }
    }

    fn read_pid_file(&self, path: &Path) -> Result<Result<Process, Problem>, Problem> {
        let text: String = decode(&files::read_or_empty(path, 4096)?);
        // PostgreSQL puts more lines after the id.
        certwheel_core::text::refuse_nul(text.lines().next().unwrap_or_default())
            .map_err(|problem| problem.at(shown(path)))?;
        let Some(word) = text.split_whitespace().next() else {
            return Ok(Err(absent(format!(
                "the pid file {} is missing or empty",
                shown(path)
            ))));
        };
        let pid = parse_pid(word).map_err(|_| {
            Problem::new(
                format!("{} holds no process id", shown(path)),
                "give the path of the server's pid file",
            )
        })?;
        let file_age = path
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| time.elapsed().ok())
            .unwrap_or_default();
        // After a reboot the id may belong to a stranger, whom the signal would kill.
        let is_stranger = |process: &Process| {
            pid == rustix::process::getpid()
                || (process.age + START_UP * 2 < file_age && !process.handles(self.signal))
        };
        let process = Process::with_id(pid).filter(|process| !is_stranger(process));
        Ok(process.ok_or_else(|| {
            absent(format!(
                "the process that {} names ({pid}) has ended",
                shown(path)
            ))
        }))
    }
}

/// 0 and negative numbers would signal whole groups of processes.
pub fn parse_pid(text: &str) -> Result<Pid, Problem> {
    let pid = text
        .trim()
        .parse()
        .ok()
        .filter(|pid| *pid > 0)
        .and_then(Pid::from_raw);
    pid.ok_or_else(|| {
        Problem::new(
            format!("{} is not a process id", quote(text)),
            "give a number above 0",
        )
    })
}
