//! `certwheel check`.

use std::path::PathBuf;

use super::Outcome;
use super::output::say;
use super::scope::PlaceFlags;
use crate::config::{Config, Surroundings};
use crate::os::files::shown;

#[derive(clap::Args)]
pub struct Args {
    /// The config
    file: PathBuf,
    #[command(flatten)]
    place: PlaceFlags,
}

pub fn run(args: &Args) -> Outcome {
    let config = Config::load(&args.file, Surroundings::of(&args.place.builder()))?;
    let count = config.certificates.len();
    say(format!(
        "{} is valid: {count} certificate{}",
        shown(&args.file),
        if count == 1 { "" } else { "s" }
    ));
    Ok(0)
}
