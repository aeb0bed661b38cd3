//! The command line. Exit codes: 0 good, 1 a certificate or rotation is not good, 2 usage or config.

mod absence;
mod audit;
mod ca;
mod check;
mod consul;
mod controller;
mod drill;
mod fleet;
mod forget;
mod help;
mod import;
mod init;
mod inspect;
mod manifests;
mod notify;
mod output;
mod patience;
mod renew;
mod rollback;
mod run;
mod scope;
mod status;
mod stores;

use std::io::Write;
use std::path::PathBuf;

use certwheel_core::Problem;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::config;
use crate::daemon::sidecar;
use crate::failure::Failure;

/// Rotates TLS certificates and their CA, reloads the application, and proves that the new one is served.
#[derive(Parser)]
#[command(name = "certwheel", version)]
struct Cli {
    #[command(subcommand)]
    command: AnyCommand,
}

#[derive(Subcommand)]
enum AnyCommand {
    #[command(flatten)]
    Public(Box<Command>),
    /// Only admission writes this command line.
    #[command(subcommand, hide = true)]
    Sidecar(sidecar::Command),
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented config for a server
    Init(init::Args),
    /// Keep certificates fresh
    Run(Box<run::Args>),
    /// Report every fault of a config, with its line and fix
    Check(check::Args),
    /// Print what takes cert-manager's or certbot's certificates over
    Import(Box<import::Args>),
    /// Show each certificate, and exit 0 only if all is well
    Status(status::Args),
    /// Ask for new certificates now
    Renew(renew::Args),
    /// Go back to the last certificate that worked
    Rollback(rollback::Args),
    /// Try the notifiers of a config
    Notify(notify::Args),
    /// Show or rotate a CA, or recover the built-in one
    #[command(subcommand)]
    Ca(ca::Command),
    /// Be the hub of a fleet: one CA, and one set of gates, for many hosts
    Serve(fleet::serve::Args),
    /// On the hub: print a join string for a host
    Invite(fleet::invite::Args),
    /// Join a hub, which becomes the source of this machine's certificates
    Join(fleet::join::Args),
    /// Sign the request of a device that cannot run certwheel
    Sign(fleet::sign::Args),
    /// Explain a PEM file, a Secret, or what an address serves
    Inspect(inspect::Args),
    /// Rotate now under constant handshakes, and report any that fail
    Drill(drill::Args),
    /// Find the coming certificate outage in any cluster, or on this host. It only reads
    Audit(audit::Args),
    /// Drop the record of a certificate that nothing keeps any more, or shut a host out
    Forget(forget::Args),
    /// Print a Deployment that runs a config, with the least RBAC for it
    Manifests(manifests::Args),
    /// Keep the cluster's RotatingCertificates and Authorities; the chart runs this
    Controller(Box<controller::Args>),
    /// Stand in for Consul's tool of this name, with its flags and config
    #[command(name = consul::COMMAND, disable_help_flag = true)]
    WebhookCertManager {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<String>,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of a config, for editors
    Schema,
    /// Write a man page for each command
    Man {
        /// Where to write them
        folder: PathBuf,
    },
}

/// The exit code.
type Outcome = Result<u8, Failure>;

pub fn main() -> u8 {
    let command: AnyCommand = match parse() {
        Ok(cli) => cli.command,
        // A monitor would take clap's exit code for CRITICAL.
        Err(error) if error.use_stderr() && std::env::args_os().any(|word| word == "--nagios") => {
            error.print().ok();
            return status::nagios::show_unknown("its command line is wrong");
        }
        Err(error) => error.exit(),
    };
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Problem::internal(error).into())
        .and_then(|runtime| {
            let outcome = runtime.block_on(dispatch(command));
            // A thread that is stuck on a dead mount must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|Failure { code, faults }| {
        write!(std::io::stderr(), "{faults}").ok();
        code
    })
}

fn parse() -> Result<Cli, clap::Error> {
    let mut definition: clap::Command = help::by_job(help::with_examples(Cli::command()));
    let matches: clap::ArgMatches = definition.try_get_matches_from_mut(std::env::args_os())?;
    Cli::from_arg_matches(&matches).map_err(|error| error.format(&mut definition))
}

async fn dispatch(command: AnyCommand) -> Outcome {
    let command = match command {
        AnyCommand::Public(command) => *command,
        AnyCommand::Sidecar(command) => return sidecar::run(command).await,
    };
    match command {
        Command::Init(args) => init::run(&args),
        Command::Run(args) => run::run(*args).await,
        Command::Check(args) => check::run(&args).await,
        Command::Import(args) => import::run(*args).await,
        Command::Status(args) => status::run(args).await,
        Command::Renew(args) => renew::run(args).await,
        Command::Rollback(args) => rollback::run(args).await,
        Command::Notify(args) => notify::run(args).await,
        Command::Ca(command) => ca::run(command).await,
        Command::Serve(args) => fleet::serve::run(args).await,
        Command::Invite(args) => fleet::invite::run(args).await,
        Command::Join(args) => fleet::join::run(args).await,
        Command::Sign(args) => fleet::sign::run(args).await,
        Command::Inspect(args) => inspect::run(args).await,
        Command::Drill(args) => drill::run(args).await,
        Command::Audit(args) => audit::run(args).await,
        Command::Forget(args) => forget::run(args).await,
        Command::Manifests(args) => manifests::run(&args),
        Command::Controller(args) => controller::run(*args).await,
        // As they were typed: clap drops a leading `--`, which means something to Go.
        Command::WebhookCertManager { .. } => {
            consul::run(&std::env::args().skip(2).collect::<Vec<String>>()).await
        }
        Command::Completions { shell } => {
            let mut script: Vec<u8> = Vec::new();
            let mut public = Command::augment_subcommands(clap::Command::new("certwheel"));
            clap_complete::generate(shell, &mut public, "certwheel", &mut script);
            output::say(String::from_utf8_lossy(&script).trim_end());
            Ok(0)
        }
        Command::Schema => {
            output::say(config::json_schema()?);
            Ok(0)
        }
        Command::Man { folder } => {
            help::write_man_pages(help::with_examples(Cli::command()), &folder)?;
            Ok(0)
        }
    }
}
