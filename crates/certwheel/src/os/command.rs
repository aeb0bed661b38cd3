//! Running a user's command to its end, within a time limit.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::reason::Reason;
use certwheel_core::redact::last_words;
use certwheel_core::text::printable;
use certwheel_core::{Problem, ProblemKind};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::children::{self, Child};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const KEPT_OUTPUT: usize = 8192;

#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    Shell(String),
    /// The program and its arguments, with no shell.
    Direct(Vec<String>),
}

impl Program {
    pub fn command(&self) -> Command {
        let words: Vec<&str> = match self {
            Self::Shell(line) => vec!["/bin/sh", "-c", line],
            Self::Direct(words) => words.iter().map(String::as_str).collect(),
        };
        let mut command = Command::new(words.first().unwrap_or(&""));
        command.args(words.iter().skip(1));
        command
    }

    /// The same for the same command.
    pub fn identity(&self) -> String {
        match self {
            Self::Shell(line) => format!("shell {line}"),
            Self::Direct(words) => format!("direct {}", words.join("\0")),
        }
    }

    /// The program alone, for messages: arguments and variables may hold a token.
    pub fn name(&self) -> String {
        let name = match self {
            Self::Shell(line) => line
                .split_whitespace()
                .next()
                .filter(|word| !word.contains('=')),
            Self::Direct(words) => match words.split_first() {
                Some((first, rest)) if first == "env" => {
                    let program: Option<&String> = rest.iter().find(|word| !word.contains('='));
                    Some(
                        program
                            .filter(|it| !it.starts_with('-'))
                            .unwrap_or(first)
                            .as_str(),
                    )
                }
                _ => words.first().map(String::as_str),
            },
        };
        printable(name.unwrap_or("sh"))
    }
}

/// What every command for one certificate is told, and where it runs.
#[derive(Debug)]
pub struct Context {
    pub name: String,
    pub folder: Arc<Path>,
    pub paths: Option<Paths>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Paths {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub ca: Option<PathBuf>,
    /// For whichever of them is encrypted.
    pub password: Option<PathBuf>,
}

impl Context {
    /// For a CA, which has no files to tell its commands of.
    pub fn without_paths(name: &str, folder: &Path) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            folder: folder.into(),
            paths: None,
        })
    }

    pub fn command(&self, program: &Program, reason: &Reason) -> Command {
        let mut command = program.command();
        command
            .current_dir(&self.folder)
            .env("CERTWHEEL_NAME", &self.name)
            .env("CERTWHEEL_REASON", reason.code());
        if let Some(paths) = &self.paths {
            paths.export(&mut command);
        }
        command
    }
}

impl Paths {
    pub fn all(&self) -> Vec<PathBuf> {
        let mut all: Vec<PathBuf> = self.without_password();
        all.extend(self.password.clone());
        all
    }

    pub fn without_password(&self) -> Vec<PathBuf> {
        [&self.cert, &self.key]
            .into_iter()
            .chain(&self.ca)
            .cloned()
            .collect()
    }

    pub fn export(&self, command: &mut Command) {
        command
            .env("CERTWHEEL_CERT", &self.cert)
            .env("CERTWHEEL_KEY", &self.key)
            .env("CERTWHEEL_CA", self.ca.as_deref().unwrap_or(Path::new("")));
    }
}

/// Ends a command with everything that it started, if it is dropped while it runs.
struct Group(Child);

impl Group {
    fn kill(&self) {
        if let Some(leader) = self.0.pid() {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

pub async fn run(command: Command, name: &str, timeout: Duration) -> Result<(), Problem> {
    run_redirected(command, Stdio::null(), None, name, timeout).await
}

pub async fn run_with_input(
    command: Command,
    input: &[u8],
    name: &str,
    timeout: Duration,
) -> Result<(), Problem> {
    let input: File = in_memory(input).map_err(|error| cannot_run(name, &error))?;
    run_redirected(command, input.into(), None, name, timeout).await
}

/// Gives what it wrote to its standard output, up to a limit. Only its standard error is ever quoted.
pub async fn output(
    command: Command,
    input: &[u8],
    name: &str,
    timeout: Duration,
) -> Result<Vec<u8>, Problem> {
    let cannot_run = |error: io::Error| cannot_run(name, &error);
    let input: File = in_memory(input).map_err(cannot_run)?;
    let mut file: File = in_memory(&[]).map_err(cannot_run)?;
    let stdout: Stdio = file.try_clone().map_err(cannot_run)?.into();
    run_redirected(command, input.into(), Some(stdout), name, timeout).await?;
    let mut output: Vec<u8> = Vec::new();
    file.rewind().map_err(cannot_run)?;
    file.take(KEPT_OUTPUT as u64)
        .read_to_end(&mut output)
        .map_err(cannot_run)?;
    Ok(output)
}

/// A pipe would block if the command did not read it, and the disk may be what is full.
pub fn in_memory(content: &[u8]) -> io::Result<File> {
    let file: File = memfd_create("certwheel", MemfdFlags::CLOEXEC)?.into();
    file.write_all_at(content, 0)?;
    Ok(file)
}

async fn run_redirected(
    mut command: Command,
    input: Stdio,
    stdout: Option<Stdio>,
    name: &str,
    timeout: Duration,
) -> Result<(), Problem> {
    let cannot_run = |error: io::Error| cannot_run(name, &error);
    let (reader, writer) = io::pipe().map_err(cannot_run)?;
    let stdout: Stdio = match stdout {
        Some(stdout) => stdout,
        None => writer.try_clone().map_err(cannot_run)?.into(),
    };
    command
        .stdin(input)
        .stdout(stdout)
        .stderr(writer)
        .process_group(0);
    let group = Group(children::spawn(&mut command).map_err(cannot_run)?);
    drop(command);
    let mut pipe = Receiver::from_owned_fd(reader.into()).map_err(cannot_run)?;
    let mut output: Vec<u8> = Vec::new();
    let ended = tokio::time::timeout(timeout, async {
        tokio::select! {
            status = group.0.wait() => status,
            () = collect(&mut pipe, &mut output) => group.0.wait().await,
        }
    });
    let Ok(status) = ended.await else {
        group.kill();
        tokio::time::timeout(Duration::from_secs(1), group.0.wait())
            .await
            .ok();
        let limit = certwheel_core::time::human(timeout.try_into().unwrap_or_default());
        return Err(Problem::new(
            format!("`{name}` did not end within {limit}{}", last_words(&output)),
            "make it end sooner; a command, unlike a hook, can also be given a longer `timeout`",
        )
        .of_kind(ProblemKind::CommandTimedOut));
    };
    // A server that the command started may keep the pipe, and must not die writing to it.
    if tokio::time::timeout(Duration::from_millis(20), collect(&mut pipe, &mut output))
        .await
        .is_err()
    {
        drain(pipe).map_err(cannot_run)?;
    }
    match status.map_err(cannot_run)? {
        status if status.success() => Ok(()),
        status => Err(Problem::new(
            format!("`{name}` {}{}", ending(status), last_words(&output)),
            "run it by hand as the same user, and mend it",
        )),
    }
}

/// Hands the pipe to a `cat`, which outlives certwheel and ends with the pipe's last writer.
fn drain(pipe: Receiver) -> io::Result<()> {
    let pipe: OwnedFd = pipe.into_blocking_fd()?;
    let mut cat = Command::new("cat");
    cat.stdin(pipe.try_clone()?)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .current_dir("/")
        .process_group(0);
    if let Ok(child) = children::spawn(&mut cat) {
        tokio::spawn(async move { child.wait().await });
    } else {
        // An image may have no `cat`. There the server ends with certwheel in any case.
        let mut pipe = Receiver::from_owned_fd(pipe)?;
        tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
    }
    Ok(())
}

pub fn cannot_run(name: &str, error: &io::Error) -> Problem {
    let (cause, fix) = match error.kind() {
        io::ErrorKind::NotFound => (
            "it, or its interpreter, was not found".into(),
            "check its path and its first line",
        ),
        io::ErrorKind::PermissionDenied => ("permission denied".into(), "make it executable"),
        _ => (
            error.to_string(),
            "check that it is a program for this machine",
        ),
    };
    Problem::new(format!("cannot run `{name}`: {cause}"), fix)
}

pub fn ending(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with status {code}"),
        None => format!(
            "was ended by signal {}",
            status.signal().unwrap_or_default()
        ),
    }
}

async fn collect(pipe: &mut Receiver, output: &mut Vec<u8>) {
    let mut chunk: Vec<u8> = vec![0; 4096];
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        output.extend(&chunk[..length]);
        output.drain(..output.len().saturating_sub(KEPT_OUTPUT));
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_command_is_named_without_its_arguments() {
        assert_eq!(
            Program::Shell("curl -H 'Bearer s3cret' x".into()).name(),
            "curl"
        );
        assert_eq!(Program::Shell("TOKEN=s3cret reload".into()).name(), "sh");
        for (line, name) in [
            ("env A=s3cret hook s3cret", "hook"),
            ("env -Ss3cret", "env"),
        ] {
            let words = line.split(' ').map(String::from).collect();
            assert_eq!(Program::Direct(words).name(), name);
        }
    }
}
