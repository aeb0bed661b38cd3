//! The report as one page that loads nothing and runs nothing.

use certwheel_core::schedule::last_tenth;
use certwheel_core::text::printable;
use certwheel_core::time::{Timestamp, relative};

use super::host::{Host, Serving};
use super::{Expiry, Finding, Report, Severity};

const MAX_ROWS: usize = 200;
/// The timeline's marks, in seconds from now. They stand at equal distances, after one for the past.
const MARKS: [(&str, f64); 6] = [
    ("now", 60.0),
    ("a day", 86_400.0),
    ("a week", 604_800.0),
    ("a month", 2_592_000.0),
    ("a year", 31_536_000.0),
    ("10 years", 315_360_000.0),
];
const STEP: f64 = 100.0 / 7.0;

pub fn render(report: &Report) -> String {
    let failing = report
        .findings
        .iter()
        .any(|finding| finding.severity == Severity::Failing);
    let tone = if report.ok {
        "good"
    } else if failing {
        "failing"
    } else {
        "coming"
    };
    let scope: String = match (&report.host, &report.namespace) {
        (Some(_), _) => "This machine".into(),
        (None, Some(name)) => format!("Namespace {}", escape(name)),
        (None, None) => "All namespaces".into(),
    };
    let unseen: String = report
        .unseen
        .iter()
        .map(|problem| {
            format!(
                "<p>{} <span class=faint>({})</span></p>",
                escape(&problem.cause),
                escape(&problem.fix)
            )
        })
        .collect();
    format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>certwheel audit</title><style>{}</style>\n<h1>certwheel audit: <span class={tone}>{}</span></h1>\n\
         <p class=faint>{scope} at {}. {}</p>\n{}{}{}{}</html>\n",
        include_str!("page.css"),
        report.verdict(),
        report.at,
        report.extent(),
        section(
            "Findings, worst first",
            &report.findings.iter().map(card).collect::<String>()
        ),
        section("Time left", &timeline(report)),
        section("Not seen", &unseen),
        report.host.as_ref().map(of_host).unwrap_or_default(),
    )
}

fn of_host(host: &Host) -> String {
    let row = |serving: &Serving| {
        let cells: String = serving
            .cells()
            .iter()
            .map(|cell| format!("<td>{}", escape(cell)))
            .collect();
        format!("<tr>{cells}\n")
    };
    let rows: String = host.listeners.iter().map(row).collect();
    let table: Option<String> = (!rows.is_empty()).then(|| {
        format!(
            "<table><tr><th>Listener<th>Process<th>Serves<th>File<th>Renewed by\n{rows}</table>"
        )
    });
    let unrenewed: String = host
        .unrenewed
        .iter()
        .map(|path| format!("<p>{}</p>", escape(path)))
        .collect();
    let config: Option<String> = host.config.as_deref().map(preformatted);
    [
        section("Listeners", &table.unwrap_or_default()),
        section("Nothing is known to renew", &unrenewed),
        section("A starting config", &config.unwrap_or_default()),
    ]
    .concat()
}

fn preformatted(text: &str) -> String {
    let lines: Vec<String> = text.lines().map(escape).collect();
    format!("<pre>{}</pre>", lines.join("\n"))
}

fn section(title: &str, body: &str) -> String {
    if body.is_empty() {
        String::new()
    } else {
        format!("<h2>{title}</h2>\n{body}\n")
    }
}

fn card(
    Finding {
        fault,
        severity,
        object,
        cause,
        fix,
        cure,
        ..
    }: &Finding,
) -> String {
    let tone = if *severity == Severity::Failing {
        "failing"
    } else {
        "coming"
    };
    let cure = cure.as_ref().map(|cure| {
        format!(
            "<details><summary>With certwheel</summary>{}</details>",
            preformatted(cure)
        )
    });
    let [object, cause, fix] = [object, cause, fix].map(|text| escape(text));
    format!(
        "<article class={tone}><p><b>{}</b>: {object}</p><p>{cause}</p><p class=faint>Fix: {fix}</p>{}</article>\n",
        fault.title(),
        cure.unwrap_or_default()
    )
}

fn timeline(Report { expiries, at, .. }: &Report) -> String {
    if expiries.is_empty() {
        return String::new();
    }
    let marks: String = MARKS
        .iter()
        .zip(1..)
        .map(|((name, _), step)| {
            format!(
                "<span style=left:{:.1}%>{name}</span>",
                STEP * f64::from(step)
            )
        })
        .collect();
    let rows: String = expiries
        .iter()
        .take(MAX_ROWS)
        .map(|expiry| row(expiry, *at))
        .collect();
    let more = expiries
        .len()
        .checked_sub(MAX_ROWS)
        .filter(|more| *more > 0)
        .map(|more| format!("<p class=faint>{more} more end later.</p>"));
    format!(
        "<table><tr><th>Where<th>Subject<th class=when>Ends<th class=scale>{marks}\n{rows}</table>{}",
        more.unwrap_or_default()
    )
}

fn row(
    Expiry {
        object,
        subject,
        not_before,
        not_after,
    }: &Expiry,
    now: Timestamp,
) -> String {
    let left = not_after.duration_since(now).as_secs_f64();
    let (tone, from, width) = match left {
        ..=0.0 => ("failing", STEP / 2.0, STEP / 2.0),
        _ => (
            if now >= last_tenth(*not_before, *not_after) {
                "coming"
            } else {
                "good"
            },
            STEP,
            distance(left),
        ),
    };
    let [object, subject] = [object, subject].map(|text| escape(text));
    let ends: String = relative(*not_after, now);
    let bar: String = format!("<i style=\"left:{from:.1}%;width:{width:.1}%\"></i>");
    format!(
        "<tr class={tone} title=\"{object}: {not_after}\"><td>{object}<td>{subject}<td class=when>{ends}<td class=scale>{bar}\n"
    )
}

/// From the mark `now`. It is logarithmic between two marks.
fn distance(seconds: f64) -> f64 {
    let share = |pair: &[(&str, f64)]| {
        ((seconds / pair[0].1).ln() / (pair[1].1 / pair[0].1).ln()).clamp(0.0, 1.0)
    };
    MARKS.windows(2).map(share).sum::<f64>() * STEP
}

fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
