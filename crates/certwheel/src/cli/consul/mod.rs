//! `certwheel webhook-cert-manager`: Consul's flags, config, messages and exit codes, on the engine.

mod entries;
mod flags;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::pki::Fingerprint;
use tracing::level_filters::LevelFilter;

use self::flags::Flags;
use super::Outcome;
use super::output::{say, tell};
use crate::cluster::{Access, Cluster, Kind, Object};
use crate::config::Config;
use crate::daemon::{self, Options};
use crate::model::{CertificateBuilder, Description, Origin};
use crate::os::own_signals::Signals;
use crate::report::log;

pub const COMMAND: &str = "webhook-cert-manager";
/// Consul's tool is gone within a second of a signal.
const GRACE: Duration = Duration::from_millis(300);

pub async fn run(arguments: &[String]) -> Outcome {
    let mut signals = Signals::catch(false)?;
    signals.stop_names = ["interrupt", "terminated"];
    let prepared = match flags::parse(arguments) {
        Ok(None) => {
            say(flags::USAGE);
            return Ok(0);
        }
        Ok(Some(flags)) => tokio::select! {
            biased;
            prepared = prepare(&flags) => prepared,
            () = signals.stop() => return Ok(0),
        },
        Err(message) => Err(message),
    };
    match prepared {
        Ok((config, builder)) => {
            daemon::run(
                config,
                builder,
                Options {
                    config_file: None,
                    once: false,
                    metrics: None,
                    child: None,
                    // Consul's chart grants no Lease.
                    shows_life: false,
                    grace: GRACE,
                },
                signals,
            )
            .await
        }
        Err(message) => {
            tell(&message);
            Ok(1)
        }
    }
}

/// Checks in the original's order, since the first fault is the one that is reported.
async fn prepare(flags: &Flags) -> Result<(Config, CertificateBuilder), String> {
    let kubeconfig = if flags.kubeconfig.is_empty() {
        crate::os::users::home()
            .unwrap_or_default()
            .join(".kube/config")
    } else {
        flags.kubeconfig.clone().into()
    };
    let cluster = Arc::new(Cluster::new(Access {
        kubeconfig: Some(kubeconfig),
        ..Access::default()
    }));
    cluster
        .connect_or_use_own_account()
        .await
        .map_err(|problem| format!("Error retrieving Kubernetes auth: {problem}"))?;

    let is_named = |level: &&str| {
        ["trace", "debug", "info", "warn", "error", "off"]
            .iter()
            .any(|known| known.eq_ignore_ascii_case(level))
    };
    let level: Option<LevelFilter> = Some(flags.log_level.trim())
        .filter(is_named)
        .and_then(|level| level.parse().ok());
    log::install(
        if flags.log_json {
            log::Format::Consul
        } else {
            log::Format::Text
        },
        level.ok_or_else(|| format!("unknown log level: {}", flags.log_level))?,
    );

    let path = &flags.config_file;
    let text = Config::read_text(Path::new(path))
        .map_err(|problem| format!("Error reading config file from {path}: {problem}"))?;
    let entries = entries::parse(&text)
        .map_err(|error| format!("Error unmarshalling config file: {error}"))?;
    let deployment = Object::new(
        &Kind::DEPLOYMENT,
        &flags.deployment_namespace,
        &flags.deployment_name,
    );
    let mut certificates: Vec<Description> = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let refuse = |faults: String| format!("Error parsing config at index {index}: {faults}");
        let description = entry
            .describe(&cluster, &deployment)
            .await
            .map_err(refuse)?;
        if let Some(other) = certificates
            .iter()
            .position(|other| other.home() == description.home())
        {
            return Err(refuse(format!("its Secret is also that of index {other}")));
        }
        certificates.push(description);
    }
    let origin = Origin::of(COMMAND, Fingerprint::of(text.as_bytes()));
    Ok((
        Config {
            source: None,
            origin,
            certificates,
            notify: Vec::new(),
        },
        CertificateBuilder::without_state_folder(cluster),
    ))
}
