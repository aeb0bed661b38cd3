//! `certwheel controller`.

use std::sync::Arc;

use tracing::level_filters::LevelFilter;

use super::Outcome;
use crate::cluster::{Access, Cluster};
use crate::controller::{self, Options};
use crate::os::own_signals::Signals;
use crate::report::log;

#[derive(clap::Args)]
pub struct Args {
    /// How to write the log
    #[arg(long, value_enum, default_value_t, value_name = "FORMAT")]
    log_format: log::Format,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    access: Access,
}

pub async fn run(args: Args) -> Outcome {
    let signals = Signals::catch(false)?;
    log::install(args.log_format, LevelFilter::INFO);
    controller::run(Arc::new(Cluster::new(args.access)), args.options, signals).await
}
