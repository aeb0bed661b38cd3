//! Writing for people: tables, and colour on a terminal only.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use certwheel_core::Problem;
use certwheel_core::text::printable;
use certwheel_core::time::{Timestamp, TimestampExt, relative};
use unicode_width::UnicodeWidthStr;

use crate::config::Faults;

const BAR_WIDTH: usize = 10;

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Good,
    Caution,
    Bad,
    Strong,
    Faint,
}

/// A closed pipe, as under `| head`, is no error.
pub fn say(line: impl Display) {
    writeln!(std::io::stdout(), "{line}").ok();
}

/// To standard error, and disarmed.
pub fn tell(line: &str) {
    writeln!(std::io::stderr(), "{}", printable(line)).ok();
}

/// For a command that goes on after a fault. Returns its exit code.
pub fn tell_faults(problems: Vec<Problem>) -> u8 {
    let code: u8 = u8::from(!problems.is_empty());
    write!(std::io::stderr(), "{}", Faults(problems)).ok();
    code
}

pub fn say_json(value: &impl serde::Serialize) {
    say(serde_json::to_string_pretty(value).unwrap_or_default());
}

/// Also disarms the text, which may come from a certificate or a command's output.
pub fn paint(tone: Tone, text: &str) -> String {
    let has_colour = || {
        let variable = |name: &str| std::env::var_os(name).unwrap_or_default();
        std::io::stdout().is_terminal()
            && variable("NO_COLOR").is_empty()
            && variable("TERM") != "dumb"
    };
    let code = match tone {
        Tone::Plain => None,
        Tone::Good => Some(32),
        Tone::Caution => Some(33),
        Tone::Bad => Some(31),
        Tone::Strong => Some(1),
        Tone::Faint => Some(2),
    };
    code.filter(|_| has_colour()).map_or_else(
        || printable(text),
        |code| format!("\x1b[{code}m{}\x1b[0m", printable(text)),
    )
}

pub fn say_table(header: &[&str], rows: &[Vec<(Tone, String)>]) {
    let header: Vec<(Tone, String)> = header
        .iter()
        .map(|title| (Tone::Strong, (*title).into()))
        .collect();
    let lines = || std::iter::once(&header).chain(rows);
    let width = |text: &str| printable(text).width();
    let widths: Vec<usize> = (0..header.len())
        .map(|column| {
            lines()
                .map(|line| width(&line[column].1))
                .max()
                .unwrap_or(0)
        })
        .collect();
    for line in lines() {
        let cells = line
            .iter()
            .zip(&widths)
            .map(|((tone, text), full)| paint(*tone, text) + &" ".repeat(full - width(text) + 2));
        say(cells.collect::<String>().trim_end());
    }
}

pub fn plain_row(cells: impl IntoIterator<Item = String>) -> Vec<(Tone, String)> {
    cells.into_iter().map(|text| (Tone::Plain, text)).collect()
}

pub fn say_problem(tone: Tone, title: &str, problem: &Problem) {
    say(format!(
        "{} {}\n  fix: {}",
        paint(tone, &format!("{title}:")),
        printable(&problem.cause),
        printable(&problem.fix)
    ));
}

/// Any life that is left shows as at least one block.
pub fn bar(share: f64) -> String {
    let full = (share.clamp(0.0, 1.0) * BAR_WIDTH as f64).ceil() as usize;
    "█".repeat(full) + &"░".repeat(BAR_WIDTH - full)
}

pub fn moment(time: Timestamp, now: Timestamp) -> String {
    format!("{} ({})", time.whole(), relative(time, now))
}
