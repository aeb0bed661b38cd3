//! What /proc says about a process.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use certwheel_core::time::Timestamp;
use rustix::process::Pid;
use rustix::time::{ClockId, clock_gettime};

use super::signal::Signal;

/// The kernel cuts a process's name to this many bytes.
const NAME_LENGTH: usize = 15;

#[derive(Clone)]
pub struct Process {
    pub pid: Pid,
    pub age: Duration,
    /// When it had that age.
    pub seen_at: Timestamp,
    /// Since the machine started. It tells a later process with the same id from this one.
    started: Duration,
    parent: i32,
    name: Vec<u8>,
}

impl Process {
    /// `None` if it is gone, or only waits to be reaped.
    pub fn with_id(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
        // The name is in brackets, and may itself hold any byte.
        let open: usize = stat.iter().position(|byte| *byte == b'(')?;
        let close: usize = stat.iter().rposition(|byte| *byte == b')')?;
        let fields: Vec<&str> = std::str::from_utf8(&stat[close + 1..])
            .ok()?
            .split_whitespace()
            .collect();
        let ticks: f64 = fields.get(19)?.parse().ok()?;
        let started =
            Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64);
        let seen_at: Timestamp = Timestamp::now();
        let uptime: Duration = clock_gettime(ClockId::Boottime).try_into().ok()?;
        let process = Self {
            pid,
            age: uptime.saturating_sub(started),
            seen_at,
            started,
            parent: fields[1].parse().ok()?,
            name: stat.get(open + 1..close)?.to_vec(),
        };
        (!matches!(fields[0], "Z" | "X")).then_some(process)
    }

    pub fn is_alive(&self) -> bool {
        Self::with_id(self.pid).is_some_and(|present| present.started == self.started)
    }

    /// The processes of this name, without their workers.
    pub fn leaders_named(name: &str) -> Vec<Self> {
        let mut found: Vec<Self> = Self::all()
            .filter(|process| process.is_named(name))
            .collect();
        let pids: Vec<i32> = found
            .iter()
            .map(|process| process.pid.as_raw_pid())
            .collect();
        found.retain(|process| !pids.contains(&process.parent));
        found
    }

    /// Its children, their children, and so on.
    pub fn descendants(ancestor: Pid) -> Vec<Self> {
        let mut others: Vec<Self> = Self::all().collect();
        let mut family: Vec<Self> = Vec::new();
        let mut parents: Vec<Pid> = vec![ancestor];
        while let Some(parent) = parents.pop() {
            for child in others.extract_if(.., |it| it.parent == parent.as_raw_pid()) {
                parents.push(child.pid);
                family.push(child);
            }
        }
        family
    }

    /// But this one.
    pub fn all() -> impl Iterator<Item = Self> {
        let entries = super::files::names_in(Path::new("/proc")).unwrap_or_default();
        entries
            .into_iter()
            .filter_map(|entry| Pid::from_raw(entry.parse().ok()?))
            .filter(|pid| *pid != rustix::process::getpid())
            .filter_map(Self::with_id)
    }

    /// Whether it has a handler for `signal`, or waits for it with the signal blocked.
    pub fn handles(&self, signal: Signal) -> bool {
        let status = String::from_utf8_lossy(&self.read("status")).into_owned();
        let masks = status.lines().filter_map(|line| {
            line.strip_prefix("SigCgt:")
                .or_else(|| line.strip_prefix("SigBlk:"))
        });
        masks
            .filter_map(|mask| u64::from_str_radix(mask.trim(), 16).ok())
            .any(|mask| mask >> (signal.number() - 1) & 1 == 1)
    }

    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.name).into_owned()
    }

    /// Its master, if it is a worker, and else itself.
    pub fn leader(&self) -> Self {
        let parent: Option<Self> = Pid::from_raw(self.parent).and_then(Self::with_id);
        match parent.filter(|parent| parent.name == self.name) {
            Some(parent) => parent.leader(),
            None => self.clone(),
        }
    }

    pub fn has_namesake_child(&self) -> bool {
        Self::descendants(self.pid)
            .iter()
            .any(|child| child.name == self.name)
    }

    pub fn command_words(&self) -> Vec<String> {
        let line: String = String::from_utf8_lossy(&self.read("cmdline")).into_owned();
        line.split_terminator('\0').map(String::from).collect()
    }

    /// `None` if it has another root folder, as in a container, or is another user's.
    pub fn working_folder(&self) -> Option<PathBuf> {
        let id = |folder: &Path| folder.metadata().ok().map(|it| (it.dev(), it.ino()));
        if id(&self.path("root"))? != id(Path::new("/"))? {
            return None;
        }
        fs::read_link(self.path("cwd")).ok()
    }

    /// The inodes of its sockets. There are none for another user's process.
    pub fn sockets(&self) -> Vec<u64> {
        let inode = |entry: fs::DirEntry| {
            let target: PathBuf = fs::read_link(entry.path()).ok()?;
            target
                .to_str()?
                .strip_prefix("socket:[")?
                .strip_suffix(']')?
                .parse()
                .ok()
        };
        let entries = fs::read_dir(self.path("fd")).into_iter().flatten();
        entries.flatten().filter_map(inode).collect()
    }

    /// The system service of systemd's that it belongs to.
    pub fn service(&self) -> Option<String> {
        let groups: String = String::from_utf8_lossy(&self.read("cgroup")).into_owned();
        let line: &str = groups
            .lines()
            .find(|line| line.contains(":/system.slice/"))?;
        line.split('/')
            .find(|part| part.ends_with(".service"))
            .map(Into::into)
    }

    fn is_named(&self, name: &str) -> bool {
        let name: &[u8] = name.as_bytes();
        let command_line: Vec<u8> = self.read("cmdline");
        let program: Option<&[u8]> = command_line.split(|byte| *byte == 0).next();
        let mut words = command_line.split(|byte| b"\0 ".contains(byte));
        let is_path_of =
            |word: &[u8]| word == name || word.rsplit(|byte| *byte == b'/').next() == Some(name);
        let is_cut = name.len() > NAME_LENGTH && self.name == name[..NAME_LENGTH];
        // A script's whole name follows its interpreter's, and nginx's stands in its title.
        self.name == name || program.is_some_and(is_path_of) || (is_cut && words.any(is_path_of))
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap_or_default()
    }

    fn path(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.pid.as_raw_nonzero()).into()
    }
}
