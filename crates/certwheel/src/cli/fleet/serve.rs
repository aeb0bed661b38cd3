//! `certwheel serve`.

use std::path::PathBuf;

use certwheel_core::fleet::parse_address;
use tracing::level_filters::LevelFilter;

use crate::cli::Outcome;
use crate::cli::scope::PlaceFlags;
use crate::hub::{self, Options};
use crate::os::own_signals::Signals;
use crate::report::log;

#[derive(clap::Args)]
pub struct Args {
    /// Where hosts are served
    #[arg(long, default_value = ":7443", value_name = "ADDR")]
    listen: String,
    /// Where hosts reach it, for join strings [default: the address of --listen, or of the default route]
    #[arg(long, value_parser = parse_address, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// A file with `version: 1`, and `source` or `notify`. It is read again on SIGHUP
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// How to write the log
    #[arg(long, value_enum, default_value_t, value_name = "FORMAT")]
    log_format: log::Format,
    #[command(flatten)]
    place: PlaceFlags,
}

pub async fn run(args: Args) -> Outcome {
    let signals: Signals = Signals::catch(false)?;
    log::install(args.log_format, LevelFilter::INFO);
    let options = Options {
        listen: args.listen,
        advertise: args.advertise,
        config_file: args.config,
        metrics: args.metrics,
    };
    hub::run(args.place.builder(), options, signals).await
}
