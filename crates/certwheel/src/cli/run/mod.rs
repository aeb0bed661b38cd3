//! `certwheel run`.

pub mod acme;
mod owner;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;

use tracing::level_filters::LevelFilter;

use super::Outcome;
use super::scope::PlaceFlags;
use crate::config::{Config, Demand, Faults, Surroundings};
use crate::daemon::{self, Options};
use crate::failure::Failure;
use crate::model::{CertificateBuilder, Child};
use crate::os::command::Program;
use crate::os::own_signals::Signals;
use crate::reload::child::Application;
use crate::report::log;
use crate::settings::node::Node;

#[derive(clap::Args)]
pub struct Args {
    /// Take the certificates from this file, and read it again on SIGHUP
    #[arg(long, value_name = "FILE", conflicts_with_all = ["names", "out", "lifetime", "key_type", "owner", "mode", "target", "preflight", "exec", "hooks", "verify", "min_proof", "directory"])]
    config: Option<PathBuf>,

    /// Do what is due and exit, with 0 only if all is well
    #[arg(long, conflicts_with_all = ["command", "metrics"])]
    once: bool,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// How to write the log
    #[arg(long, value_enum, default_value_t, value_name = "FORMAT")]
    log_format: log::Format,
    #[command(flatten)]
    place: PlaceFlags,
    #[command(flatten)]
    certificate: CertificateFlags,
    /// An application to start once the files exist. At a rotation it gets --signal, or else a restart
    #[arg(last = true, value_name = "COMMAND", help_heading = "Arguments")]
    command: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "One certificate, in place of --config")]
struct CertificateFlags {
    /// DNS names, IP addresses, URIs or e-mail addresses
    #[arg(
        value_name = "NAME",
        required_unless_present = "config",
        help_heading = "Arguments"
    )]
    names: Vec<String>,
    /// The folder for tls.crt, tls.key and, without --acme, ca.crt [default: tls]
    #[arg(long, value_name = "DIR")]
    out: Option<String>,
    /// How long each certificate lasts, without --acme [default: 24h]
    #[arg(long, value_name = "DURATION")]
    lifetime: Option<String>,
    /// ecdsa-p256 (the default), ecdsa-p384, ed25519, rsa-2048, rsa-3072 or rsa-4096
    #[arg(long, value_name = "TYPE")]
    key_type: Option<String>,
    /// Who owns the files
    #[arg(long, value_name = "USER[:GROUP]")]
    owner: Option<String>,
    /// The mode of the key [default: 0600]
    #[arg(long, value_name = "MODE")]
    mode: Option<String>,
    /// The signal that reloads the application, by name or number [default: HUP]
    #[arg(long)]
    signal: Option<String>,
    /// Signal the process of this name
    #[arg(long, value_name = "NAME", group = "target")]
    process: Option<String>,
    /// Signal the process that this file names
    #[arg(long, value_name = "FILE", group = "target")]
    pid_file: Option<String>,
    /// Signal this process
    #[arg(long, group = "target")]
    pid: Option<String>,
    /// A shell command that must pass before any reload, such as "nginx -t"; may be repeated
    #[arg(long, value_name = "CMD")]
    preflight: Vec<String>,
    /// Run this shell command after each change; may be repeated
    #[arg(long, value_name = "CMD")]
    exec: Vec<String>,
    /// A folder of scripts to run before, after or in place of an issuance
    #[arg(long, value_name = "DIR")]
    hooks: Option<String>,
    /// Check by handshake that the certificate is served here; may be repeated
    #[arg(long, value_name = "HOST:PORT")]
    verify: Vec<String>,
    /// What lets a CA rotation drop the old root before its leaf expires: verified (the default), acknowledged or assumed
    #[arg(long, value_name = "PROOF")]
    min_proof: Option<String>,
    #[command(flatten)]
    acme: acme::Flags,
}

pub async fn run(args: Args) -> Outcome {
    let builder = args.place.builder();
    let flags = &args.certificate;
    let has_target = flags.process.is_some() || flags.pid_file.is_some() || flags.pid.is_some();
    let command_signal = flags
        .signal
        .as_ref()
        .filter(|_| !has_target)
        .map(|signal| signal.parse())
        .transpose();
    let command_signal =
        command_signal.map_err(|problem: Problem| Failure::usage(problem.at("--signal")))?;
    if command_signal.is_some() && args.command.is_empty() {
        return Err(Failure::usage(Problem::new(
            "--signal has nothing to go to",
            "add --process, --pid-file or --pid, or a command after --",
        )));
    }
    let signals = Signals::catch(!args.command.is_empty())?;
    let config = match &args.config {
        Some(path) => Config::load(path, Surroundings::of(&builder), Demand::Certificates)?,
        None => flags.config(has_target, &builder)?,
    };
    log::install(args.log_format, LevelFilter::INFO);
    let child: Option<Child> = (!args.command.is_empty()).then(|| Child {
        application: Arc::new(Application::new(Program::Direct(args.command))),
        signal: command_signal,
    });
    let options = Options {
        config_file: args.config,
        once: args.once,
        metrics: args.metrics,
        child,
        shows_life: true,
        grace: Duration::from_secs(2),
    };
    daemon::run(config, builder, options, signals).await
}

impl CertificateFlags {
    /// Flags become the tree that a file would give, so both get the same checks.
    fn config(&self, has_target: bool, builder: &CertificateBuilder) -> Result<Config, Faults> {
        let text = |flag: &'static str, value: &Option<String>| {
            value.as_deref().map(|value| Node::text(flag, value))
        };
        let one =
            |flag: &'static str, key: &str, value: Node| Node::map(flag, [(key, Some(value))]);
        let out = Node::text("--out", self.out.as_deref().unwrap_or("tls"));
        let files = Node::map(
            "--out",
            [
                ("dir", Some(out)),
                ("owner", text("--owner", &self.owner)),
                ("mode", text("--mode", &self.mode)),
            ],
        );
        let signal = [
            ("signal", text("--signal", &self.signal)),
            ("process", text("--process", &self.process)),
            ("pidFile", text("--pid-file", &self.pid_file)),
            ("pid", text("--pid", &self.pid)),
        ];
        let signal = has_target.then(|| one("--signal", "signal", Node::map("--signal", signal)));
        let exec = |flag: &'static str, command: &String| {
            one(
                flag,
                "exec",
                one(flag, "command", Node::text(flag, command)),
            )
        };
        let commands = self.exec.iter().map(|command| exec("--exec", command));
        let checks = self.preflight.iter().map(|it| exec("--preflight", it));
        let addresses = self
            .verify
            .iter()
            .map(|address| one("--verify", "address", Node::text("--verify", address)));
        let settings = [
            (
                "names",
                Some(Node::list(
                    "NAME",
                    self.names.iter().map(|name| Node::text("NAME", name)),
                )),
            ),
            ("source", self.acme.source()),
            ("lifetime", text("--lifetime", &self.lifetime)),
            ("keyType", text("--key-type", &self.key_type)),
            ("store", Some(one("--out", "files", files))),
            (
                "reload",
                Some(Node::list("--exec", signal.into_iter().chain(commands))),
            ),
            ("preflight", Some(Node::list("--preflight", checks))),
            ("verify", Some(Node::list("--verify", addresses))),
            ("hooks", text("--hooks", &self.hooks)),
            ("minProof", text("--min-proof", &self.min_proof)),
        ];
        let name: String = self
            .names
            .first()
            .filter(|name| name.len() <= 253 && name.parse::<certwheel_core::pki::Name>().is_ok())
            .map_or("certificate", |name| name.trim())
            .into();
        let mut config = Config::from_flags(
            one("--out", &name, Node::map("--out", settings)),
            Surroundings::of(builder),
        )?;
        // The same flags are one owner, however many copies run. Other flags for the folder are a rival.
        config.origin.owner = owner::name(self, &name, &config.origin.folder)?;
        Ok(config)
    }
}
