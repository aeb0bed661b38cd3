//! `certwheel notify --test`.

use std::path::PathBuf;
use std::sync::Arc;

use certwheel_core::Problem;
use futures_util::future::join_all;

use super::Outcome;
use super::output::{say, tell_faults};
use super::scope::PlaceFlags;
use crate::config::{Config, Demand, Surroundings};
use crate::failure::Failure;
use crate::os::files::shown;
use crate::os::this_machine;
use crate::report::notify::{Message, Notifier};

#[derive(clap::Args)]
pub struct Args {
    /// Send one message to each notifier, and exit 0 only if all took it
    #[arg(long, required = true)]
    test: bool,
    /// The config of `run`, or the controller's --notify-config
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    place: PlaceFlags,
}

pub async fn run(args: Args) -> Outcome {
    let config = Config::load(
        &args.config,
        Surroundings::of(&args.place.builder()),
        Demand::Nothing,
    )?;
    let mut notifiers: Vec<&Arc<Notifier>> = config.notifiers().collect();
    notifiers.sort_by_cached_key(|notifier| notifier.identity());
    notifiers.dedup_by_key(|notifier| notifier.identity());
    if notifiers.is_empty() {
        return Err(Failure::usage(Problem::new(
            format!("{} has no `notify`", shown(&args.config)),
            "add one, as in `notify: [{http: {urlFile: webhook-url}}]`",
        )));
    }
    let message: Message = Message::test(&this_machine());
    let outcomes = join_all(notifiers.iter().map(|it| it.send(&message))).await;
    let mut problems: Vec<Problem> = Vec::new();
    for (notifier, outcome) in notifiers.iter().zip(outcomes) {
        match outcome {
            Ok(()) => say(format!("told {}", notifier.title())),
            Err(problem) => problems.push(problem),
        }
    }
    Ok(tell_faults(problems))
}
