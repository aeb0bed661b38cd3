//! `certwheel drill`: a real rotation, watched by a client that checks every handshake.

mod client;
mod report;
mod targets;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::{Part, Record};
use certwheel_core::spec::Target;
use certwheel_core::text::{printable, quote};
use certwheel_core::time::{
    MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt, human, parse_duration,
};
use futures_util::future::join_all;

use self::client::{Call, Client};
use self::report::{Moment, Report};
use self::targets::{clients_for, handshake_targets};
use super::ca::{Ca, Prefer};
use super::output::{say, say_json};
use super::patience::{LOOK_EVERY, through_outages};
use super::scope::{Found, Scope, ScopeFlags};
use super::{Outcome, renew};
use crate::engine::{Event, Push, differences};
use crate::failure::Failure;

/// Between two handshakes with one target, so that a drill is no load test.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Args {
    /// Its name, as `status` shows it [default: all that have `verify`]
    certificate: Option<String>,
    /// Rotate the CA, and with it every certificate under it
    #[arg(long)]
    ca: bool,
    /// Give up after this long
    #[arg(long, default_value = "30m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: SignedDuration,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scope: ScopeFlags,
}

struct Drill<'a> {
    scope: &'a Scope,
    is_live: bool,
    began: Instant,
    deadline: Timestamp,
    report: RefCell<Report>,
    /// The leaf that each target showed last.
    served: RefCell<BTreeMap<String, Fingerprint>>,
    /// Those from before the rotation, once they are known.
    old_leaves: OnceCell<BTreeSet<Fingerprint>>,
    /// The servers that asked for a client certificate in vain.
    unserved: RefCell<BTreeSet<String>>,
}

pub async fn run(args: Args) -> Outcome {
    let scope = args.scope.open()?;
    let mut records = scope.select(args.certificate.as_deref()).await?;
    // A sidecar verifies its own loopback, which means another server here.
    records.retain(|found| !found.record.about.is_sidecar());
    let authority = match args.ca {
        true => Some(scope.choose_ca(None, Prefer::BuiltIn).await?),
        false => None,
    };
    records.retain(|found| {
        handshake_targets(&found.record).next().is_some()
            && authority.as_ref().is_none_or(|ca| ca.signs(&found.record))
    });
    if records.is_empty() {
        return Err(nothing_to_watch(args.certificate.as_deref(), args.ca));
    } else if let Some(idle) = records.iter().find(|found| found.is_kept() == Some(false)) {
        return Err(idle.not_running().into());
    }
    let drill = Drill {
        scope: &scope,
        is_live: !args.json,
        began: Instant::now(),
        deadline: Timestamp::now().plus(args.timeout),
        report: RefCell::default(),
        served: RefCell::default(),
        old_leaves: OnceCell::new(),
        unserved: RefCell::default(),
    };
    let all: Vec<Found> = scope.certificates().await?;
    let clients: Vec<Client<'_>> = clients_for(&scope, &records, &all, drill.deadline).await;
    drill.shake_all(&clients).await;
    if let Some(cause) = drill.report.borrow().causes.keys().next() {
        return Err(Problem::new(
            format!("a handshake fails before any rotation: {cause}"),
            match records
                .iter()
                .any(|found| found.record.about.remote.is_some())
            {
                true => {
                    "see `certwheel status`. If this machine cannot reach that host's server, run the drill there"
                }
                false => "mend that first; `certwheel status` may say how",
            },
        )
        .into());
    }
    let served = || drill.served.borrow().values().copied().collect();
    drill.old_leaves.get_or_init(served);
    let rotation = tokio::time::timeout(
        args.timeout.unsigned_abs(),
        drill.rotate(&records, authority.as_ref()),
    );
    let outcome = tokio::select! {
        outcome = rotation => outcome,
        _ = join_all(clients.iter().map(|client| drill.keep_shaking(client))) => Ok(Ok(())),
    };
    drill.shake_all(&clients).await;
    let mut report = drill.report.take();
    match outcome {
        Ok(Ok(())) if report.seconds_until_served.is_none() => report.faults.push(Problem::new(
            "the rotation ended, and the servers that this drill reached still show their old certificates",
            "run it on the machine that keeps the certificate; from here its `verify` address may mean another server",
        )),
        Ok(Ok(())) => {}
        Ok(Err(problem)) => report.faults.push(problem),
        Err(_) => report.faults.push(timed_out(args.timeout)),
    }
    report.ok = report.faults.is_empty() && report.failures == 0;
    if args.json {
        say_json(&report);
    } else {
        report.show();
    }
    Ok(u8::from(!report.ok))
}

fn nothing_to_watch(certificate: Option<&str>, rotates_ca: bool) -> Failure {
    let which = certificate.map_or("no certificate here has".into(), |name| {
        format!("{} does not have", quote(name))
    });
    let needs = if rotates_ca {
        "both a `verify` target to connect to and the built-in CA"
    } else {
        "a `verify` target to connect to"
    };
    Failure::usage(Problem::new(
        format!("{which} {needs}"),
        "add `verify` (or --verify) with an address or pods, so that there is something to watch",
    ))
}

fn timed_out(timeout: SignedDuration) -> Problem {
    Problem::new(
        format!("the rotation did not finish within {}", human(timeout)),
        "`certwheel status` shows what it waits for",
    )
}

impl Drill<'_> {
    async fn rotate(&self, records: &[Found], authority: Option<&Ca>) -> Result<(), Problem> {
        let watch = async {
            // A fault from before the drill is news too: it may be why nothing happens.
            let mut seen: Vec<Record> = records
                .iter()
                .map(|found| Record {
                    faults: Vec::new(),
                    ..found.record.clone()
                })
                .collect();
            loop {
                for (found, before) in records.iter().zip(&mut seen) {
                    let record =
                        through_outages(self.deadline, async || found.reread().await).await?;
                    self.note_changes(before, &record);
                    *before = record;
                }
                tokio::time::sleep(LOOK_EVERY / 4).await;
            }
        };
        let work = async {
            match authority {
                Some(ca) => self.rotate_ca(ca).await,
                None => self.renew(records).await,
            }
        };
        tokio::select! {
            biased;
            failed = watch => failed,
            done = work => done,
        }
    }

    async fn renew(&self, records: &[Found]) -> Result<(), Problem> {
        let asked = renew::ask(records.to_vec()).await?;
        self.note("asked for a renewal".into());
        for one in &asked {
            loop {
                let record = through_outages(self.deadline, async || one.0.reread().await).await?;
                tokio::time::sleep(LOOK_EVERY).await;
                match one.hindrance(&record)? {
                    Some(problem) if one.is_stored(&record) && is_hopeless(&record) => {
                        return Err(problem);
                    }
                    Some(_) => {}
                    None => break,
                }
            }
        }
        Ok(())
    }

    async fn rotate_ca(&self, ca: &Ca) -> Result<(), Problem> {
        let before = ca.rotatable().await?;
        let mut status = ca.push(Push::Begin).await?;
        let old_root: Option<Fingerprint> = before.roots.first().map(|root| root.fingerprint);
        let mut noted: Option<u64> = None;
        let mut waits: Vec<String> = Vec::new();
        loop {
            if let Some(stage) = status
                .stage
                .filter(|_| noted.replace(status.step) != Some(status.step))
            {
                self.note(format!("the CA is {}", stage.name()));
            }
            // Dropping the old root is one more reload, so it is part of the drill.
            let is_through = |found: &Found| {
                let record = &found.record;
                let has_dropped = record.stored.as_ref().is_some_and(|stored| {
                    old_root.is_none_or(|root| !stored.bundle.contains(&root))
                }) && record.reloads_done();
                has_dropped
                    || record
                        .about
                        .remote
                        .iter()
                        .any(|it| it.title.is_device || it.is_once)
                    || found.is_kept() == Some(false)
                    || !ca.signs(record)
                    || record.stored.is_none()
            };
            let consumers =
                || through_outages(self.deadline, async || self.scope.certificates().await);
            if status.has_finished(&before) && consumers().await?.iter().all(is_through) {
                tokio::time::sleep(LOOK_EVERY * 10).await;
                return Ok(());
            }
            tokio::time::sleep(LOOK_EVERY).await;
            status = through_outages(self.deadline, async || ca.push(Push::None).await).await?;
            // Every consumer blocks a stage for a moment, so only a wait that lasts is news.
            if status
                .since
                .is_some_and(|since| Timestamp::now().duration_since(since) > SECOND * 3)
            {
                let lines: Vec<String> = status.progress().into_iter().skip(1).collect();
                for line in lines.iter().filter(|line| !waits.contains(line)) {
                    self.note(line.clone());
                }
                waits = lines;
            }
        }
    }

    fn note_changes(&self, before: &Record, after: &Record) {
        differences(before, after, |event| {
            let text = match event {
                Event::Rotated { stored, .. } => format!("stored {}", stored.leaf.short()),
                Event::Verified { leaf } => format!("verified {}", leaf.short()),
                Event::Failed(fault, _) => {
                    format!("{} failed: {}", fault.part.stage(), fault.problem.cause)
                }
                _ => return,
            };
            self.note(format!("{}: {text}", after.about.name));
        });
        if before.last_reload() != after.last_reload() {
            self.note(format!("{}: reloaded", after.about.name));
        }
    }

    async fn shake_all(&self, clients: &[Client<'_>]) {
        // Twice, to go with the bridge and without.
        for _ in 0..2 {
            join_all(clients.iter().map(|client| self.handshake(client))).await;
        }
    }

    async fn keep_shaking(&self, client: &Client<'_>) {
        // A round with pods also asks the API server for them.
        let pause: Duration = match client.probe.target {
            Target::Address(_) => PAUSE,
            _ => PAUSE * 10,
        };
        loop {
            self.handshake(client).await;
            tokio::time::sleep(pause).await;
        }
    }

    async fn handshake(&self, client: &Client<'_>) {
        for call in client.round().await {
            self.note_call(&client.record.about.name, &call);
            let mut report = self.report.borrow_mut();
            report.handshakes += 1;
            if let Some(cause) = call.failure {
                report.failures += 1;
                let cause: String = format!("{}: {cause}", call.server);
                *report.causes.entry(cause).or_default() += 1;
            }
        }
    }

    fn note_call(&self, certificate: &str, call: &Call) {
        let server: &str = &call.server;
        if call.lacked_identity && self.unserved.borrow_mut().insert(server.into()) {
            self.note(format!(
                "{server} asks for a client certificate, and none that it trusts can be read here; \
                 only its own certificate is checked"
            ));
        }
        let Some(leaf) = call.leaf else { return };
        let key: String = format!("{certificate} {server}");
        let earlier: Option<Fingerprint> = self.served.borrow_mut().insert(key, leaf);
        let is_change: bool = match earlier {
            Some(earlier) => earlier != leaf,
            // A pod that has replaced another.
            None => self
                .old_leaves
                .get()
                .is_some_and(|old| !old.contains(&leaf)),
        };
        if is_change {
            self.note(format!("{server} serves {}", leaf.short()));
            self.report.borrow_mut().seconds_until_served = Some(self.seconds());
        }
    }

    fn note(&self, event: String) {
        let seconds = self.seconds();
        if self.is_live {
            say(format!("{seconds:>8.3}s  {}", printable(&event)));
        }
        self.report
            .borrow_mut()
            .timeline
            .push(Moment { seconds, event });
    }

    fn seconds(&self) -> f64 {
        self.began.elapsed().as_millis() as f64 / 1000.0
    }
}

/// A server is still stale after its `verifyTimeout`, and an escalation has had two minutes to show.
fn is_hopeless(record: &Record) -> bool {
    let has_escalated = record
        .delivery
        .as_ref()
        .is_some_and(|delivery| !delivery.escalations.is_empty());
    let patience = if has_escalated { MINUTE * 2 } else { SECOND };
    record
        .fault(Part::Verify)
        .is_some_and(|fault| Timestamp::now().duration_since(fault.since) > patience)
}
