//! The log: one line for each thing that happened, for people or as JSON.

use std::fmt;

use certwheel_core::record::Part;
use certwheel_core::text::printable;
use certwheel_core::time::{Timestamp, TimestampExt, relative};
use tracing::field::Field;
use tracing::{Level, Subscriber, info, warn};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::engine::{Certificate, Event};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn install(format: Format, level: Level) {
    let builder =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(level).log_internal_errors(false);
    let _already_set = match format {
        Format::Text => builder.event_format(Readable).try_init(),
        Format::Json => builder
            .json()
            .flatten_event(true)
            .with_target(false)
            .with_current_span(false)
            .with_span_list(false)
            .try_init(),
    };
}

struct Readable;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Readable {
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &tracing::Event<'_>,
    ) -> fmt::Result {
        let (mut name, mut message, mut fix) = (String::new(), String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "name" => name = format!("{value:?}: "),
            "message" => message = format!("{value:?}"),
            "fix" => fix = format!(". Fix: {value:?}"),
            _ => {}
        });
        writeln!(
            writer,
            "{:.3} {:<5} {}",
            Timestamp::now(),
            event.metadata().level(),
            printable(&(name + &message + &fix))
        )
    }
}

pub fn event(certificate: &Certificate, event: &Event<'_>) {
    let (about, now) = (&certificate.spec.about, Timestamp::now());
    let name = tracing::field::display(&about.name);
    match event {
        Event::AuthorityCreated => info!(name, event = "ca-created", "made a new CA in {}", certificate.ledger.name()),
        Event::TrustChanged { target, added, dropped } => {
            info!(name, event = "trusted", "trust target {}: {added} root(s) added, {dropped} dropped", target + 1)
        }
        Event::Stored { store, set, reason } => {
            let (leaf, place) =
                (set.pair.leaf().fingerprint(), about.stores.get(*store).map(ToString::to_string).unwrap_or_default());
            info!(name, event = "stored", reason = reason.code(), %leaf, "stored {} in {place} ({reason})", leaf.short());
        }
        Event::Rotated { stored, .. } => {
            let renewal =
                stored.renew_at.map(|due| format!(", and will be renewed {}", relative(due, now))).unwrap_or_default();
            info!(name, event = "rotated", leaf = %stored.leaf, "{} is valid until {}{renewal}", stored.leaf.short(), stored.not_after.whole());
        }
        Event::Reloaded { part: Part::Escalate(index), reason } => {
            warn!(name, event = "escalated", reason = reason.code(), "ran escalation {} ({reason})", index + 1)
        }
        Event::Reloaded { reason, .. } => {
            info!(name, event = "reloaded", reason = reason.code(), "reloaded the application ({reason})")
        }
        Event::Waiting { cause } => info!(name, event = "waiting", "waiting for the application to start: {cause}"),
        Event::Verified { leaf } => info!(name, event = "verified", %leaf, "verified: {} is served", leaf.short()),
        Event::Warned(problem) => warn!(name, event = "warning", fix = %problem.fix, "{}", problem.cause),
        Event::Failed(fault) => {
            let stage = fault.part.stage();
            let retry = fault
                .retry_at
                .filter(|at| *at > now)
                .map(|at| format!(" (next try {})", relative(at, now)))
                .unwrap_or_default();
            warn!(name, event = "failed", stage, fix = %fault.problem.fix, "{stage} failed{retry}: {}", fault.problem.cause);
        }
        Event::Recovered(part) => {
            info!(name, event = "recovered", stage = part.stage(), "{} no longer fails", part.stage())
        }
    }
}
