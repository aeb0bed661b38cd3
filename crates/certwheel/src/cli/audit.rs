//! `certwheel audit`.

use std::cell::RefCell;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use certwheel_core::text::printable;
use certwheel_core::time::relative;

use super::Outcome;
use super::output::{Tone, paint, plain_row, say, say_json, say_problem, say_table};
use crate::audit::host::{self, Host};
use crate::audit::{self, Finding, Reach, Report, Severity, page};
use crate::cluster::{Access, Cluster};
use crate::failure::Failure;
use crate::os::files::problem;

/// The rest is in the JSON and on the page.
const MAX_EXPLAINED: usize = 20;

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.help("Only this namespace, and the caBundles that call into it [default: all]")))]
pub struct Args {
    /// Audit this machine's listeners and files, and no cluster
    #[arg(long, conflicts_with_all = ["reach", "kubeconfig", "context", "namespace"])]
    host: bool,
    /// With --host, the files and folders to search [default: /etc and /usr/local/etc]
    #[arg(requires = "host", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// How to get to the pods
    #[arg(long, value_enum, default_value_t = Reach::Auto, value_name = "WAY")]
    reach: Reach,
    #[command(flatten)]
    access: Access,
}

pub async fn run(args: Args) -> Outcome {
    let namespace: Option<String> = args.access.namespace.clone();
    let cluster = Cluster::new(args.access);
    let is_terminal: bool = std::io::stderr().is_terminal();
    let phase: RefCell<String> = RefCell::new(String::new());
    let progress = |what: &str, count: usize| {
        let is_new = *phase.borrow() != what;
        if is_terminal && (is_new || count.is_multiple_of(50) || count < 50) {
            write!(std::io::stderr(), "\r\x1b[Kchecking {what}: {count}").ok();
        } else if is_new {
            writeln!(std::io::stderr(), "checking {what}").ok();
        }
        what.clone_into(&mut phase.borrow_mut());
    };
    let outcome = if args.host {
        host::run(args.paths, &progress).await
    } else {
        audit::run(&cluster, namespace, args.reach, &progress).await
    };
    if is_terminal {
        write!(std::io::stderr(), "\r\x1b[K").ok();
    }
    let report = outcome.map_err(Failure::usage)?;
    if args.json {
        say_json(&report);
    } else {
        show(&report);
    }
    if let Some(path) = &args.html {
        std::fs::write(path, page::render(&report))
            .map_err(|error| Failure::usage(problem("write", path, &error)))?;
    }
    Ok(u8::from(!report.ok))
}

fn show(report: &Report) {
    let tone = |finding: &Finding| {
        if finding.severity == Severity::Failing {
            Tone::Bad
        } else {
            Tone::Caution
        }
    };
    let row = |(finding, number): (&Finding, usize)| {
        let ends = finding
            .not_after
            .map_or("-".into(), |end| relative(end, report.at));
        vec![
            (Tone::Plain, number.to_string()),
            (tone(finding), finding.fault.title().into()),
            (Tone::Plain, finding.object.clone()),
            (Tone::Plain, ends),
        ]
    };
    if !report.ok {
        say_table(
            &["#", "FAULT", "WHERE", "ENDS"],
            &report.findings.iter().zip(1..).map(row).collect::<Vec<_>>(),
        );
    }
    for (finding, number) in report.findings.iter().zip(1..).take(MAX_EXPLAINED) {
        say(format!(
            "\n{} {}\n  fix: {}",
            paint(tone(finding), &format!("{number}. {}:", finding.object)),
            finding.cause,
            printable(&finding.fix)
        ));
        if let Some(cure) = &finding.cure {
            say("  with certwheel:");
            for line in cure.lines() {
                say(format!("    {}", paint(Tone::Faint, line)));
            }
        }
    }
    if report.findings.len() > MAX_EXPLAINED {
        say("\n--json and --html explain the others too.");
    }
    if !report.ok {
        say("");
    }
    if let Some(host) = &report.host {
        show_host(host);
    }
    for problem in report.unseen.iter().take(MAX_EXPLAINED) {
        say_problem(Tone::Caution, "not seen", problem);
    }
    if let Some(more) = report
        .unseen
        .len()
        .checked_sub(MAX_EXPLAINED)
        .filter(|more| *more > 0)
    {
        say(format!("{more} more were not seen."));
    }
    let next = report
        .expiries
        .iter()
        .find(|expiry| expiry.not_after > report.at);
    if let Some(next) = next {
        say(format!(
            "The next end is that of {}, {}.",
            next.object,
            relative(next.not_after, report.at)
        ));
    }
    say(format!(
        "{} {}",
        report.extent(),
        paint(
            if report.ok { Tone::Good } else { Tone::Bad },
            &format!("Result: {}.", report.verdict())
        )
    ));
}

fn show_host(host: &Host) {
    let rows: Vec<Vec<(Tone, String)>> = host
        .listeners
        .iter()
        .map(|it| plain_row(it.cells()))
        .collect();
    if rows.is_empty() {
        say("No listener here showed a certificate.");
    } else {
        say_table(
            &["LISTENER", "PROCESS", "SERVES", "FILE", "RENEWED BY"],
            &rows,
        );
    }
    if !host.unrenewed.is_empty() {
        say("\nNothing is known to renew:");
    }
    for path in host.unrenewed.iter().take(MAX_EXPLAINED) {
        say(format!("  {path}"));
    }
    if host.unrenewed.len() > MAX_EXPLAINED {
        say(format!(
            "  and {} more",
            host.unrenewed.len() - MAX_EXPLAINED
        ));
    }
    if let Some(config) = &host.config {
        say("\nA starting config, for `certwheel run --config`:\n");
        for line in config.lines() {
            say(format!("    {}", paint(Tone::Faint, line)));
        }
    }
    say("");
}
