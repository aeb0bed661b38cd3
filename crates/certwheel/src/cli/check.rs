//! `certwheel check`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::pki::{Csr, PrivateKey, Request};
use certwheel_core::record::{Pending, Record};
use certwheel_core::text::printable;
use certwheel_core::time::{Timestamp, TimestampExt};
use tracing::level_filters::LevelFilter;

use super::Outcome;
use super::output::{Tone, say, say_problem};
use super::scope::PlaceFlags;
use crate::config::{Config, Demand, Surroundings};
use crate::engine::{self, Issuer, Order, System, issue, out_of_turn};
use crate::failure::Failure;
use crate::model::Description;
use crate::os::files::shown;
use crate::os::own_signals::Signals;
use crate::report::log;
use crate::settings::Rehearsal;

#[derive(clap::Args)]
pub struct Args {
    /// The config
    file: PathBuf,
    /// Also order each ACME certificate from its CA's staging directory, and store nothing
    #[arg(long)]
    online: bool,
    #[command(flatten)]
    place: PlaceFlags,
}

enum Ending {
    Issued,
    Interrupted,
}

pub async fn run(args: &Args) -> Outcome {
    let config = Config::load(
        &args.file,
        Surroundings::of(&args.place.builder()),
        Demand::CertificatesOrHub,
    )?;
    if let Some(source) = config.source.as_ref().filter(|_| !args.online) {
        let (file, source): (String, &str) = (shown(&args.file), source.name());
        say(format!("{file} is valid: a hub with source {source}"));
        return Ok(0);
    }
    let count = config.certificates.len();
    say(format!(
        "{} is valid: {count} certificate{}",
        shown(&args.file),
        if count == 1 { "" } else { "s" }
    ));
    if args.online {
        return rehearse_all(&config).await;
    }
    Ok(0)
}

async fn rehearse_all(config: &Config) -> Outcome {
    let mut all: Vec<(&Description, Rehearsal)> = Vec::new();
    for description in &config.certificates {
        all.extend(description.source.rehearsal().map(|it| (description, it)));
    }
    if all.is_empty() {
        return Err(Failure::usage(Problem::new(
            "--online has nothing to try, since no certificate has the source `acme`",
            "leave it out",
        )));
    }
    log::install(log::Format::Text, LevelFilter::WARN);
    let mut signals: Signals = Signals::catch(false)?;
    let mut code: u8 = 0;
    for (description, issuer) in all {
        let name: String = printable(&description.name);
        match rehearse(issuer, description, &mut signals).await {
            Ok(Ending::Issued) => say(format!(
                "{name}: the staging CA issued it, and nothing was stored"
            )),
            Ok(Ending::Interrupted) => return Ok(1),
            Err(problem) => {
                say_problem(Tone::Bad, &name, &problem);
                code = 1;
            }
        }
    }
    Ok(code)
}

/// Its challenges are removed however it ends.
async fn rehearse(
    issuer: Rehearsal,
    description: &Description,
    signals: &mut Signals,
) -> Result<Ending, Problem> {
    let issuer: Arc<dyn Issuer> = issuer?;
    let request: Option<&Request> = description.request.as_ref();
    let request: &Request = request.ok_or_else(|| Problem::internal("it asks for nothing"))?;
    let csr: Csr = Csr::new(request, &PrivateKey::generate(request.key_type)?)?;
    let ticket: String = issuer.ticket(&csr, request);
    let order = Order::new(&ticket, &csr, request, Timestamp::now());
    let outcome: Result<Ending, Problem> = until_answered(&*issuer, order, signals).await;
    issuer.cancel(&ticket).await;
    outcome
}

/// A signal counts only between two steps, so that none is left half done.
async fn until_answered(
    issuer: &dyn Issuer,
    mut order: Order<'_>,
    signals: &mut Signals,
) -> Result<Ending, Problem> {
    let offer: Offer = issuer.describe(&Record::default(), order.now).await?;
    let pending = Pending {
        ticket: order.ticket.into(),
        since: order.now,
        until: order.now.plus(issuer.patience()),
        awaiting: None,
    };
    loop {
        let (state, retry_after) = match issue(issuer, &offer, order, None, &System).await? {
            engine::Outcome::Issued(_) => return Ok(Ending::Issued),
            engine::Outcome::Pending { state, retry_after } => (state, retry_after),
            engine::Outcome::Refused(problem) | engine::Outcome::Failed(problem) => {
                return Err(problem);
            }
            engine::Outcome::OutOfTurn | engine::Outcome::Conflict => return Err(out_of_turn()),
        };
        order.is_pending = true;
        let now: Timestamp = Timestamp::now();
        let next_look: Timestamp = pending.next_look(&state, retry_after, now)?;
        let pause: Duration = next_look.duration_since(now).unsigned_abs();
        if tokio::time::timeout(pause, signals.stop()).await.is_ok() {
            return Ok(Ending::Interrupted);
        }
    }
}
