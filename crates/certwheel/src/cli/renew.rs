//! `certwheel renew`, and the flags of `certwheel forget`.

use certwheel_core::Problem;
use certwheel_core::health::{Condition, health};
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::Record;
use certwheel_core::text::{printable, quote};
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt, human, parse_duration};

use super::Outcome;
use super::output::{say, tell};
use super::patience::{LOOK_EVERY, through_outages};
use super::scope::{Found, ScopeFlags};
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// Its name, as `status` shows it [default: all]
    certificate: Option<String>,
    /// Also revoke the present certificate at its ACME CA, once the new one is seen served
    #[arg(long)]
    revoke: bool,
    /// Stay until the new certificate is stored, reloaded and, with `verify`, seen served
    #[arg(long)]
    wait: bool,
    /// How long --wait stays
    #[arg(long, requires = "wait", default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: SignedDuration,
    #[command(flatten)]
    scope: ScopeFlags,
}

/// A renewal that has been asked for, with the record as it was at that moment.
pub struct Asked(pub Found);

pub async fn run(args: Args) -> Outcome {
    let found: Vec<Found> = args
        .scope
        .open()?
        .select(args.certificate.as_deref())
        .await?;
    let asked: Vec<Asked> = match args.revoke {
        true => vec![ask_to_revoke(found).await?],
        false => ask(found).await?,
    };
    let deadline = Timestamp::now().plus(args.timeout);
    for one in &asked {
        let name = printable(one.0.name());
        if !args.wait {
            let when: &str = one.0.note_on_delay();
            let what: &str = if args.revoke {
                "renewal and revocation"
            } else {
                "renewal"
            };
            say(format!("{name}: {what} requested{when}"));
            continue;
        }
        let mut told: Option<Problem> = None;
        let record = loop {
            let record = through_outages(deadline, async || one.0.reread().await).await?;
            if let Some(fault) = record.faults.first()
                && told.as_ref() != Some(&fault.problem)
            {
                tell(&format!("still waiting: {name}: {}", fault.problem.cause));
                told = Some(fault.problem.clone());
            }
            let unrevoked: Option<Problem> = one.unrevoked(&record).filter(|_| args.revoke);
            match one.hindrance(&record)?.or(unrevoked) {
                None => break record,
                Some(problem) if Timestamp::now() > deadline => {
                    let goal: &str = if args.revoke {
                        "renewed and revoked"
                    } else {
                        "renewed"
                    };
                    return Err(problem
                        .at(format!("not {goal} within {}", human(args.timeout)))
                        .into());
                }
                Some(_) => tokio::time::sleep(LOOK_EVERY).await,
            }
        };
        if let Some((stored, proof)) = record.stored.as_ref().zip(record.proof()) {
            say(format!(
                "{name}: renewed; {} is valid until {} ({})",
                stored.leaf.short(),
                stored.not_after,
                proof.name()
            ));
        }
        // All that is left by now is that nothing runs which could serve it.
        for finding in health(&record, Timestamp::now()).findings {
            tell(&format!("{name}: not seen served: {}", finding.problem));
        }
        if let Some(old) = one.0.record.stored.as_ref().filter(|_| args.revoke) {
            say(format!("{name}: {} is revoked", old.leaf.short()));
        }
    }
    Ok(0)
}

/// A revocation cannot be undone, so it is never for several at once.
async fn ask_to_revoke(records: Vec<Found>) -> Result<Asked, Failure> {
    let Ok([found]) = <[Found; 1]>::try_from(records) else {
        return Err(Failure::usage(Problem::new(
            "--revoke is for one certificate",
            "give its name, as `status` shows it, or its id from `status --json`",
        )));
    };
    let checked: Result<(), Problem> = found.record.check_revocable();
    checked.map_err(|problem| problem.at(printable(found.name())))?;
    let record: Record = found.state_store.request_renewal(&found.id, true).await?;
    Ok(Asked(Found { record, ..found }))
}

/// Passes over supplied pairs, unless one is withheld or there is nothing else.
pub async fn ask(records: Vec<Found>) -> Result<Vec<Asked>, Problem> {
    let (renewable, others): (Vec<Found>, Vec<Found>) = records
        .into_iter()
        .partition(|found| found.record.about.renewable || found.record.withheld.is_some());
    if let (true, Some(other)) = (renewable.is_empty(), others.first()) {
        let supplied = || {
            Problem::new(
                format!(
                    "{} is a supplied pair, which certwheel cannot renew",
                    quote(other.name())
                ),
                "renew it at its source",
            )
        };
        if other.record.about.is_device() {
            let cause: String = format!("{} has its key to itself", other.name());
            return Err(Problem::new(cause, "run `certwheel sign` with its request"));
        }
        return Err(if other.record.about.source.is_empty() {
            other.not_running()
        } else {
            supplied()
        });
    }
    let mut asked: Vec<Asked> = Vec::new();
    for found in renewable {
        let record = found.state_store.request_renewal(&found.id, false).await?;
        asked.push(Asked(Found { record, ..found }));
    }
    Ok(asked)
}

impl Asked {
    pub fn is_stored(&self, record: &Record) -> bool {
        record.renewals_done >= self.0.record.renewals_asked
    }

    /// Unless the leaf that was stored at the request is revoked.
    fn unrevoked(&self, record: &Record) -> Option<Problem> {
        let old: Fingerprint = self.0.record.stored.as_ref()?.leaf;
        (record.revocations.last_done != Some(old)).then(|| {
            Problem::new(
                format!("{} is not revoked yet", old.short()),
                format!("read the log of {}", record.about.owner_title()),
            )
        })
    }

    /// What the renewal still waits for. It is an error if waiting cannot help.
    pub fn hindrance(&self, record: &Record) -> Result<Option<Problem>, Problem> {
        let health = health(record, Timestamp::now());
        if self.is_stored(record) && matches!(health.condition, Condition::Ok | Condition::Waiting)
        {
            let same = || {
                Problem::new(
                    "the source gave the same certificate again",
                    "it may renew only near the end",
                )
                .at(printable(self.0.name()))
            };
            return if record.stored_leaf() == self.0.record.stored_leaf() {
                Err(same())
            } else {
                Ok(None)
            };
        } else if self.0.is_kept() == Some(false) {
            return Err(self.0.not_running());
        }
        let under_way = || {
            Problem::new(
                "the renewal is still under way",
                format!("read the log of {}", record.about.owner_title()),
            )
        };
        Ok(Some(
            health
                .findings
                .into_iter()
                .next()
                .map_or_else(under_way, |finding| finding.problem)
                .at(printable(self.0.name())),
        ))
    }
}
