//! The log: one line for each thing that happened, for people or as JSON.

use std::collections::BTreeMap;
use std::fmt;

use certwheel_core::pki::CertSet;
use certwheel_core::reason::Reason;
use certwheel_core::record::{Fault, Part, Stored};
use certwheel_core::spec::About;
use certwheel_core::text::printable;
use certwheel_core::time::{Timestamp, TimestampExt, relative};
use tracing::field::{Field, Visit, display};
use tracing::level_filters::LevelFilter;
use tracing::{Subscriber, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::engine::{Certificate, Event};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    /// JSON with the keys that Consul's tools use.
    #[value(skip)]
    Consul,
}

/// Only certwheel's own lines pass: a dependency's may quote a Secret.
pub fn install(format: Format, level: LevelFilter) {
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .event_format(format);
    tracing_subscriber::registry()
        .with(layer)
        .with(Targets::new().with_target("certwheel", level))
        .try_init()
        .ok();
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Format
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &tracing::Event<'_>,
    ) -> fmt::Result {
        let mut fields = Fields::default();
        let now = format!("{:.3}", Timestamp::now());
        let level = event.metadata().level();
        event.record(&mut fields);
        let Fields(mut fields) = fields;
        let message = fields.remove("message").unwrap_or_default();
        fields.extend(match self {
            Self::Json => [
                ("timestamp", now),
                ("level", level.to_string()),
                ("message", message),
            ],
            Self::Consul => [
                ("@timestamp", now),
                ("@level", level.as_str().to_lowercase()),
                ("@message", message),
            ],
            Self::Text => {
                let name = fields
                    .get("name")
                    .map(|name| format!("{name}: "))
                    .unwrap_or_default();
                let fix = fields
                    .get("fix")
                    .map(|fix| format!(". Fix: {fix}"))
                    .unwrap_or_default();
                return writeln!(
                    writer,
                    "{now} {level:<5} {}",
                    printable(&(name + &message + &fix))
                );
            }
        });
        writeln!(writer, "{}", serde_json::json!(fields))
    }
}

#[derive(Default)]
struct Fields(BTreeMap<&'static str, String>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.insert(field.name(), format!("{value:?}"));
    }
}

pub fn event(certificate: &Certificate, event: &Event<'_>) {
    let about: &About = &certificate.spec.about;
    let now: Timestamp = Timestamp::now();
    let name = display(&about.name);
    match event {
        Event::AuthorityCreated => {
            info!(name, event = "ca-created", ca = %certificate.state_store.name(), "made a new CA in {}", certificate.state_store.name())
        }
        Event::TrustChanged {
            target,
            added,
            dropped,
        } => {
            info!(
                name,
                event = "trusted",
                "trust target {}: {added} root(s) added, {dropped} dropped",
                target + 1
            )
        }
        Event::Stored { store, set, reason } => log_stored(about, *store, set, reason),
        Event::Rotated { stored, is_first } => log_rotated(about, stored, *is_first, now),
        Event::Reloaded { part, reason } => log_reloaded(about, *part, reason),
        Event::Waiting { cause } => info!(
            name,
            event = "waiting",
            "waiting for the application to start: {cause}"
        ),
        Event::Verified { leaf } => {
            info!(name, event = "verified", fingerprint = %leaf, "verified: {} is served", leaf.short())
        }
        Event::Revoked { leaf } => {
            info!(name, event = "revoked", fingerprint = %leaf, "revoked {}", leaf.short())
        }
        Event::Warned(problem) | Event::FoundInStore(problem) => {
            warn!(name, event = "warning", fix = %problem.fix, "{}", problem.cause)
        }
        Event::Failed(fault, _) => log_failed(about, fault, now),
        Event::Recovered(part) => {
            info!(
                name,
                event = "recovered",
                stage = part.stage(),
                "{} no longer fails",
                part.stage()
            )
        }
    }
}

fn log_stored(about: &About, store: usize, set: &CertSet, reason: &Reason) {
    let name = display(&about.name);
    let leaf = set.pair.leaf().fingerprint();
    let place: String = about
        .stores
        .get(store)
        .map(ToString::to_string)
        .unwrap_or_default();
    info!(name, event = "stored", reason = reason.code(), fingerprint = %leaf, "stored {} in {place} ({reason})", leaf.short());
}

fn log_rotated(about: &About, stored: &Stored, is_first: bool, now: Timestamp) {
    let name = display(&about.name);
    let renewal = stored
        .renew_at
        .map(|due| format!(", and will be renewed {}", relative(due, now)))
        .unwrap_or_default();
    let fingerprint = display(stored.leaf);
    let text: String = format!(
        "{} is valid until {}{renewal}",
        stored.leaf.short(),
        stored.not_after.whole()
    );
    if is_first {
        info!(name, event = "issued", fingerprint, "{text}");
    } else {
        info!(name, event = "rotated", fingerprint, "{text}");
    }
}

fn log_reloaded(about: &About, part: Part, reason: &Reason) {
    let name = display(&about.name);
    if let Part::Escalate(index) = part {
        warn!(
            name,
            event = "escalated",
            reason = reason.code(),
            "ran escalation {} ({reason})",
            index + 1
        );
    } else {
        info!(
            name,
            event = "reloaded",
            reason = reason.code(),
            "reloaded the application ({reason})"
        );
    }
}

fn log_failed(about: &About, fault: &Fault, now: Timestamp) {
    let name = display(&about.name);
    let stage = fault.part.stage();
    let retry = fault
        .retry_at
        .filter(|at| *at > now)
        .map(|at| format!(" (next try {})", relative(at, now)))
        .unwrap_or_default();
    warn!(name, event = "failed", stage, fix = %fault.problem.fix, "{stage} failed{retry}: {}", fault.problem.cause);
}
