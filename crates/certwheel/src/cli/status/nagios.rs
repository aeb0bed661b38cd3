//! `status --nagios`: one line with performance data, further lines of detail, and the exit code.

use certwheel_core::health::Condition;
use certwheel_core::text::printable;
use certwheel_core::time::Timestamp;

use super::Status;
use crate::cli::output::say;

/// Monitors cut a plugin's output at a few KiB.
const MAX_DETAILS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Ok,
    Warning,
    Critical,
    Unknown,
}

impl Level {
    /// Of a certificate that is not well.
    pub fn of(state: Condition) -> Self {
        match state {
            Condition::Ok | Condition::Waiting | Condition::Rotating | Condition::Expiring => {
                Self::Warning
            }
            Condition::Stale
            | Condition::Failing
            | Condition::Overdue
            | Condition::Expired
            | Condition::Missing
            | Condition::Unattended => Self::Critical,
        }
    }

    fn say(self, summary: &str, data: &str) -> u8 {
        let (word, code): (&str, u8) = match self {
            Self::Ok => ("OK", 0),
            Self::Warning => ("WARNING", 1),
            Self::Critical => ("CRITICAL", 2),
            Self::Unknown => ("UNKNOWN", 3),
        };
        say(format!("CERTWHEEL {word} - {}{data}", plain(summary)));
        code
    }
}

pub(super) fn show(status: &Status, now: Timestamp) -> u8 {
    let complaints: Vec<(Level, String)> = status.complaints();
    let count: usize = status.certificates.len();
    let unwell: usize = status.certificates.iter().filter(|it| !it.ok).count();
    let mut data: String = format!(" | certificates={count};;;0 unwell={unwell};;;0");
    if let Some(end) = status
        .certificates
        .iter()
        .filter_map(|it| it.not_after)
        .min()
    {
        data += &format!(" first_expiry={}s", end.duration_since(now).as_secs());
    }
    let Some(((level, worst), others)) = complaints.split_first() else {
        let mut summary: String = format!("{count} certificate(s), all well");
        let mut warned = status.certificates.iter();
        if let Some((name, warning)) = warned.find_map(|it| Some((&it.name, it.warnings.first()?)))
        {
            summary += &format!("; but for {name}, {}", warning.cause);
        }
        return Level::Ok.say(&summary, &data);
    };
    let code: u8 = match others.len() {
        0 => level.say(worst, &data),
        more => level.say(&format!("{worst} (and {more} more)"), &data),
    };
    for (_, line) in others.iter().take(MAX_DETAILS) {
        say(plain(line));
    }
    code
}

pub fn show_unknown(cause: &str) -> u8 {
    Level::Unknown.say(cause, "")
}

/// A bar would begin the performance data.
fn plain(text: &str) -> String {
    printable(text).replace('|', "/")
}
