//! Durations as users write and read them, and time arithmetic that cannot overflow.

pub use jiff::{SignedDuration, Timestamp};

use crate::Problem;

pub const SECOND: SignedDuration = SignedDuration::from_secs(1);
pub const MINUTE: SignedDuration = SignedDuration::from_mins(1);
pub const DAY: SignedDuration = SignedDuration::from_hours(24);
pub const YEAR: SignedDuration = SignedDuration::from_hours(24 * 365);
const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 365 * 100);

pub trait TimestampExt {
    /// Saturates, because certificates may end in the year 9999.
    #[must_use]
    fn plus(self, duration: SignedDuration) -> Self;
    /// Drops the fraction of a second, as a certificate does.
    #[must_use]
    fn whole(self) -> Self;
}

impl TimestampExt for Timestamp {
    fn plus(self, duration: SignedDuration) -> Self {
        let limit = if duration.is_negative() {
            Self::MIN
        } else {
            Self::MAX
        };
        self.checked_add(duration).unwrap_or(limit)
    }

    fn whole(self) -> Self {
        Self::from_second(self.as_second()).unwrap_or(self)
    }
}

/// Reads `90s`, `1h30m`, `1.5d` and the like. A day is 24 hours and a year is 365 days.
pub fn parse_duration(text: &str) -> Result<SignedDuration, Problem> {
    let refuse = |cause: &str| {
        Problem::new(
            format!("{} {cause}", crate::text::quote(text)),
            "write a number and a unit (ms, s, m, h, d, w, y), such as 24h or 1h30m",
        )
    };
    let mut rest = text.trim();
    if rest == "0" {
        return Ok(SignedDuration::ZERO);
    }
    let mut millis: f64 = 0.0;
    loop {
        let (number, tail) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, tail) = split_while(tail.trim_start(), |c| c.is_ascii_alphabetic());
        let number: f64 = number.parse().map_err(|_| refuse("is not a duration"))?;
        let seconds: f64 = match unit {
            "ms" => 0.001,
            "s" | "sec" | "second" | "seconds" => 1.0,
            "m" | "min" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3_600.0,
            "d" | "day" | "days" => 86_400.0,
            "w" | "week" | "weeks" => 604_800.0,
            "y" | "year" | "years" => 31_536_000.0,
            "" => return Err(refuse("has no unit")),
            _ => return Err(refuse("has an unknown unit")),
        };
        millis += number * seconds * 1000.0;
        rest = tail.trim_start();
        if rest.is_empty() {
            break;
        }
    }
    if millis > LONGEST.as_millis_f64() {
        return Err(Problem::new(
            format!("{} is too long", crate::text::quote(text)),
            "use at most 100y",
        ));
    }
    Ok(SignedDuration::from_millis(millis.round() as i64))
}

pub fn parse_at_least(text: &str, least: SignedDuration) -> Result<SignedDuration, Problem> {
    match parse_duration(text)? {
        short if short < least => Err(Problem::new(
            format!("{} is too short", human(short)),
            format!("use at least {}", human(least)),
        )),
        duration => Ok(duration),
    }
}

fn split_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()))
}

/// The two largest units of a duration, without its sign: `3d4h`, `12m`, `250ms`.
pub fn human(duration: SignedDuration) -> String {
    const UNITS: [(u64, &str); 5] = [
        (31_536_000, "y"),
        (86_400, "d"),
        (3_600, "h"),
        (60, "m"),
        (1, "s"),
    ];
    let duration = duration.unsigned_abs();
    let seconds = duration.as_secs();
    let Some(first) = UNITS.iter().position(|(size, _)| seconds >= *size) else {
        return format!("{}ms", duration.as_millis());
    };
    let (size, unit) = UNITS[first];
    match UNITS
        .get(first + 1)
        .map(|(next, name)| (seconds % size / next, name))
    {
        Some((rest, name)) if rest > 0 => format!("{}{unit}{rest}{name}", seconds / size),
        _ => format!("{}{unit}", seconds / size),
    }
}

/// `in 3h` or `5m ago`.
pub fn relative(moment: Timestamp, now: Timestamp) -> String {
    let distance = human(moment.duration_since(now));
    if moment > now {
        format!("in {distance}")
    } else {
        format!("{distance} ago")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_durations_as_people_and_go_write_them() {
        for (text, seconds) in [
            ("5s", 5),
            ("1h30m", 5400),
            ("2160h0m0s", 7_776_000),
            ("1.5d", 129_600),
            (" 90 days ", 7_776_000),
            ("0", 0),
        ] {
            assert_eq!(parse_duration(text).unwrap().as_secs(), seconds, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_duration() {
        for text in [
            "", "24", "h", "-1h", "1x", "1M", "1..2h", "101y", "1e999s", "1h-", "١h",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn shows_two_units() {
        for text in ["250ms", "5s", "1m30s", "23h59m", "1d", "9y364d"] {
            assert_eq!(human(parse_duration(text).unwrap()), text);
        }
    }
}
