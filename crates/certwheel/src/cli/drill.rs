//! `certwheel drill`: a real rotation, watched by a client that checks every handshake.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Fingerprint, validate};
use certwheel_core::record::Record;
use certwheel_core::spec::Endpoint;
use certwheel_core::text::{printable, quote};
use certwheel_core::time::{SignedDuration, Timestamp, human, parse_duration};
use futures_util::future::join_all;
use serde::Serialize;

use super::output::{Tone, paint, say, say_json, say_problem};
use super::scope::{LOOK_EVERY, Scope, ScopeFlags, not_running};
use super::{Failure, Outcome, ca, renew};
use crate::engine::Push;
use crate::os::net;
use crate::verify::address::chains;

/// Between two handshakes with one target, so that a drill is no load test.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Args {
    /// Its name, as `status` shows it [default: all that have `verify`]
    certificate: Option<String>,
    #[command(flatten)]
    scope: ScopeFlags,
    /// Rotate the CA, and with it every certificate under it
    #[arg(long)]
    ca: bool,
    /// Give up after this long
    #[arg(long, default_value = "30m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: SignedDuration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    ok: bool,
    handshakes: u64,
    failures: u64,
    /// How often each thing went wrong.
    causes: BTreeMap<String, u64>,
    /// From the request until the last target showed the certificate that it ended with.
    seconds_until_served: Option<f64>,
    timeline: Vec<Moment>,
    /// Why the rotation did not finish.
    fault: Option<Problem>,
}

#[derive(Serialize)]
struct Moment {
    seconds: f64,
    event: String,
}

struct Drill<'a> {
    scope: &'a Scope,
    is_live: bool,
    began: Instant,
    report: RefCell<Report>,
    /// The leaf that each target showed last.
    served: RefCell<BTreeMap<String, Fingerprint>>,
    system_roots: std::cell::LazyCell<Vec<Cert>>,
}

pub async fn run(args: Args) -> Outcome {
    let scope = args.scope.open()?;
    let mut records = scope.select(args.certificate.as_deref()).await?;
    records.retain(|(_, record)| !record.about.verify.is_empty() && (!args.ca || record.authority.is_some()));
    if records.is_empty() {
        let which = args
            .certificate
            .as_deref()
            .map_or("no certificate here has".into(), |name| format!("{} does not have", quote(name)));
        let needs = if args.ca { "both a `verify` target and the built-in CA" } else { "a `verify` target" };
        return Err(Failure::usage(Problem::new(
            format!("{which} {needs}"),
            "add `verify` (or --verify), so that there is something to watch",
        )));
    } else if let Some((_, idle)) = records.iter().find(|(_, record)| !scope.is_kept(record)) {
        return Err(not_running(idle).into());
    }
    let system_roots = std::cell::LazyCell::new(net::system_roots as fn() -> Vec<Cert>);
    let drill = Drill {
        scope: &scope,
        is_live: !args.json,
        began: Instant::now(),
        report: RefCell::default(),
        served: RefCell::default(),
        system_roots,
    };
    let targets: Vec<(&Record, &Endpoint)> =
        records.iter().flat_map(|(_, record)| record.about.verify.iter().map(move |target| (record, target))).collect();
    let round = || join_all(targets.iter().map(|(record, target)| drill.handshake(record, target)));
    round().await;
    if let Some(cause) = drill.report.borrow().causes.keys().next() {
        return Err(Problem::new(
            format!("a handshake fails before any rotation: {cause}"),
            "mend that first; `certwheel status` may say how",
        )
        .into());
    }
    let rotation = tokio::time::timeout(args.timeout.unsigned_abs(), drill.rotate(&records, args.ca));
    let outcome = tokio::select! {
        outcome = rotation => outcome,
        _ = join_all(targets.iter().map(|(record, target)| drill.keep_shaking(record, target))) => Ok(Ok(())),
    };
    round().await;
    let mut report = drill.report.take();
    let timed_out = || {
        Problem::new(
            format!("the rotation did not finish within {}", human(args.timeout)),
            "`certwheel status` shows what it waits for",
        )
    };
    report.fault = outcome.map_or_else(|_| Some(timed_out()), Result::err);
    report.ok = report.fault.is_none() && report.failures == 0;
    if args.json {
        say_json(&report);
    } else {
        report.show();
    }
    Ok(u8::from(!report.ok))
}

impl Drill<'_> {
    async fn rotate(&self, records: &[(String, Record)], whole_ca: bool) -> Result<(), Problem> {
        let watch = async {
            let mut seen: Vec<Record> = records.iter().map(|(_, record)| record.clone()).collect();
            loop {
                for ((id, _), before) in records.iter().zip(&mut seen) {
                    let (record, _) = self.scope.ledger.record(id).await?;
                    self.note_changes(before, &record);
                    *before = record;
                }
                tokio::time::sleep(PAUSE).await;
            }
        };
        tokio::select! {
            biased;
            failed = watch => failed,
            done = async { if whole_ca { self.rotate_ca().await } else { self.renew(records).await } } => done,
        }
    }

    async fn renew(&self, records: &[(String, Record)]) -> Result<(), Problem> {
        let asked = renew::ask(self.scope, records.to_vec()).await?;
        self.note("asked for a renewal".into());
        for one in &asked {
            while let Err(problem) = one.progress(self.scope).await? {
                let (record, _) = self.scope.ledger.record(&one.id).await?;
                if record.fault(certwheel_core::record::Part::Verify).is_some()
                    && record.renewals_done >= one.record.renewals_asked
                    && !is_escalating(&record)
                {
                    return Err(problem);
                }
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
        tokio::time::sleep(LOOK_EVERY).await;
        Ok(())
    }

    async fn rotate_ca(&self) -> Result<(), Problem> {
        let ledger = &self.scope.ledger;
        let mut authority = ca::push(ledger, Push::Begin).await?.authority;
        let (last_generation, old_root) =
            (ca::end_of_rotation(&authority), authority.current.certificate.fingerprint());
        let mut noted: Option<u64> = None;
        loop {
            if noted.replace(authority.generation) != Some(authority.generation) {
                self.note(format!("the CA is {}", authority.stage.name()));
            }
            // Dropping the old root is one more reload, so it is part of the drill.
            let is_through = |record: &Record| {
                let has_dropped = record.stored.as_ref().is_some_and(|stored| !stored.bundle.contains(&old_root))
                    && record.reloads_done();
                has_dropped || !self.scope.is_kept(record) || record.authority.is_none()
            };
            if authority.generation >= last_generation
                && self.scope.certificates().await?.iter().flat_map(|one| &one.record).all(is_through)
            {
                tokio::time::sleep(LOOK_EVERY * 10).await;
                return Ok(());
            }
            tokio::time::sleep(LOOK_EVERY).await;
            authority = ca::push(ledger, Push::None).await?.authority;
        }
    }

    fn note_changes(&self, before: &Record, after: &Record) {
        crate::engine::differences(before, after, |event| {
            use crate::engine::Event;
            let text = match event {
                Event::Rotated { stored, .. } => format!("stored {}", stored.leaf.short()),
                Event::Verified { leaf } => format!("verified {}", leaf.short()),
                Event::Failed(fault) => format!("{} failed: {}", fault.part.stage(), fault.problem.cause),
                _ => return,
            };
            self.note(format!("{}: {text}", after.about.name));
        });
        let last_reload = |record: &Record| record.delivery.as_ref().and_then(|delivery| delivery.last_reload);
        if last_reload(before) != last_reload(after) {
            self.note(format!("{}: reloaded", after.about.name));
        }
    }

    async fn keep_shaking(&self, record: &Record, endpoint: &Endpoint) {
        loop {
            self.handshake(record, endpoint).await;
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// As a client that reads the stored roots just before it connects.
    async fn handshake(&self, record: &Record, endpoint: &Endpoint) {
        let roots = match record.about.stores.first() {
            Some(place) => self.scope.roots_at(place).await,
            None => None,
        };
        let names = record.stored.as_ref().map_or(&[][..], |stored| &stored.names);
        for (target, chain) in chains(endpoint, names, None, 1).await {
            let verdict = chain.map_err(|error| net::describe(&error)).and_then(|chain| {
                let leaf = chain[0].fingerprint();
                let earlier = self.served.borrow_mut().insert(format!("{} {target}", record.about.name), leaf);
                if earlier.is_some_and(|earlier| earlier != leaf) {
                    self.note(format!("{target} serves {}", leaf.short()));
                    self.report.borrow_mut().seconds_until_served = Some(self.seconds());
                }
                let roots = roots.as_deref().unwrap_or_else(|| &self.system_roots);
                validate(&chain, roots, Timestamp::now())
                    .map_err(|rejection| format!("its certificate was refused: {rejection}"))
            });
            let mut report = self.report.borrow_mut();
            report.handshakes += 1;
            if let Err(cause) = verdict {
                report.failures += 1;
                *report.causes.entry(format!("{target}: {cause}")).or_default() += 1;
            }
        }
    }

    fn note(&self, event: String) {
        let seconds = self.seconds();
        if self.is_live {
            say(format!("{seconds:>8.3}s  {}", printable(&event)));
        }
        self.report.borrow_mut().timeline.push(Moment { seconds, event });
    }

    fn seconds(&self) -> f64 {
        self.began.elapsed().as_millis() as f64 / 1000.0
    }
}

/// An escalation gets a minute to show before the drill gives up on a stale server.
fn is_escalating(record: &Record) -> bool {
    let since = record.fault(certwheel_core::record::Part::Verify).map(|fault| fault.since);
    let has_escalated = record.delivery.as_ref().is_some_and(|delivery| !delivery.escalations.is_empty());
    since.is_some_and(|since| Timestamp::now().duration_since(since).as_secs() < if has_escalated { 60 } else { 1 })
}

impl Report {
    fn show(&self) {
        say("");
        say(paint(
            if self.failures == 0 { Tone::Good } else { Tone::Bad },
            &format!("{} handshakes, {} failed", self.handshakes, self.failures),
        ));
        self.causes.iter().for_each(|(cause, count)| say(format!("  {count} x {}", printable(cause))));
        match self.seconds_until_served {
            Some(seconds) => say(format!("the new certificate was served after {seconds:.3}s")),
            None => say(paint(Tone::Bad, "no new certificate was served")),
        }
        self.fault.iter().for_each(|fault| say_problem(Tone::Bad, "unfinished", fault));
    }
}
