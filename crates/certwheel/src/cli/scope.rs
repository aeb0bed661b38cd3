//! Which certificates a command is about: all in a state folder, or those that a config names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::authority::Consumer;
use certwheel_core::pki::{Cert, pem};
use certwheel_core::record::Record;
use certwheel_core::spec::{About, Place};
use certwheel_core::text::quote;

use super::Failure;
use crate::config::Config;
use crate::daemon::assemble::record_id;
use crate::os::files::{read_pem, resolve};
use crate::state::{Folder, Ledger, keeper};

/// How often a command that waits looks again.
pub const LOOK_EVERY: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
pub struct StateFlag {
    /// The folder of the CA and the records [default: $STATE_DIRECTORY, else ~/.local/state/certwheel]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ScopeFlags {
    #[command(flatten)]
    state: StateFlag,
    /// Only the certificates of this config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub struct Scope {
    pub state: PathBuf,
    pub ledger: Ledger,
    /// The names of the config's certificates, by the id of their record.
    described: Option<BTreeMap<String, String>>,
}

impl StateFlag {
    pub fn path(&self) -> Result<PathBuf, Failure> {
        self.state.clone().map_or_else(Folder::default_path, Ok).map(|path| resolve(&path)).map_err(Failure::usage)
    }
}

impl ScopeFlags {
    pub fn open(&self) -> Result<Scope, Failure> {
        let state = self.state.path()?;
        let config = self.config.as_ref().map(|path| Config::load(path, Some(&state))).transpose()?;
        let described = config
            .map(|config| config.certificates.iter().map(|one| (record_id(&config, one), one.name.clone())).collect());
        Ok(Scope { ledger: Ledger::in_folder(&state), state, described })
    }
}

impl Scope {
    /// By name. One that the config names but no run has seen has an empty record.
    pub async fn certificates(&self) -> Result<Vec<Consumer>, Problem> {
        let mut found = self.ledger.consumers().await?;
        found.retain(|consumer| !consumer.record.as_ref().is_ok_and(|record| record.retired));
        if let Some(described) = &self.described {
            let mut unseen = described.clone();
            found.retain(|consumer| unseen.remove(&consumer.id).is_some());
            found.extend(unseen.into_iter().map(|(id, name)| Consumer {
                id,
                record: Ok(Record { about: About { name, ..About::default() }, ..Record::default() }),
            }));
        }
        found.sort_by(|a, b| name_of(a).cmp(name_of(b)));
        if found.is_empty() {
            return Err(Problem::new(
                format!("there are no certificates in {}", self.ledger.name()),
                "give the --state that `certwheel run` uses, as the same user",
            ));
        }
        Ok(found)
    }

    /// The records that `wanted` names, by name or by id, or else all.
    pub async fn select(&self, wanted: Option<&str>) -> Result<Vec<(String, Record)>, Failure> {
        let all = self.certificates().await?;
        let names: Vec<String> = all.iter().take(10).map(|consumer| quote(name_of(consumer))).collect();
        let chosen = all
            .into_iter()
            .filter(|consumer| wanted.is_none_or(|wanted| name_of(consumer) == wanted || consumer.id == wanted));
        match chosen.map(|consumer| Ok((consumer.id, consumer.record?))).collect::<Result<Vec<_>, Problem>>()? {
            none if none.is_empty() => {
                let cause = format!("there is no certificate {}", quote(wanted.unwrap_or_default()));
                Err(Failure::usage(Problem::new(cause, format!("choose from {}", names.join(", ")))))
            }
            chosen => Ok(chosen),
        }
    }

    pub fn is_kept(&self, record: &Record) -> bool {
        keeper::is_alive(&self.state, &record.about.keeper)
    }

    /// The certificates in a store's chain file.
    pub async fn chain_at(&self, place: &Place) -> Result<Vec<Cert>, Problem> {
        match place {
            Place::Files { dir, cert, .. } => read_pem(&Path::new(dir).join(cert), pem::certificates),
            Place::Supplied { cert, .. } => read_pem(Path::new(cert), pem::certificates),
        }
    }

    /// The roots that a store gives its clients. `None` where it has none, as under a public CA.
    pub async fn roots_at(&self, place: &Place) -> Option<Vec<Cert>> {
        match place {
            Place::Files { dir, ca, .. } => read_pem(&Path::new(dir).join(ca), pem::certificates).ok(),
            Place::Supplied { ca, .. } => read_pem(Path::new(ca.as_ref()?), pem::certificates).ok(),
        }
    }
}

pub fn name_of(consumer: &Consumer) -> &str {
    consumer.record.as_ref().map_or(&consumer.id, |record| &record.about.name)
}

pub fn not_running(record: &Record) -> Problem {
    Problem::new(
        format!("no `certwheel run` is running for {}", quote(&record.about.name)),
        "start it, or run it with --once",
    )
}
