//! When to renew and when to try again. Jitter comes from a digest, never from a random draw,
//! so asking twice gives the same time.

use crate::Problem;
use crate::pki::Fingerprint;
use crate::time::{DAY, MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};

pub const LONGEST_ORDER_PAUSE: SignedDuration = SignedDuration::from_hours(4);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Renewal {
    /// Somewhere between these shares of the life used.
    At { from: f64, to: f64 },
    /// This long before the end.
    Before(SignedDuration),
}

impl Default for Renewal {
    fn default() -> Self {
        Self::At { from: 0.6, to: 0.7 }
    }
}

impl Renewal {
    /// Reads `66%` or `60%-70%`.
    pub fn parse_share(text: &str) -> Result<Self, Problem> {
        let share = |part: &str| {
            part.trim()
                .trim_end_matches('%')
                .trim()
                .parse::<f64>()
                .ok()
                .filter(|percent| (10.0..=95.0).contains(percent))
        };
        let (from, to) = text.split_once(['-', '–']).unwrap_or((text, text));
        match (share(from), share(to)) {
            (Some(from), Some(to)) if from <= to && text.trim_end().ends_with('%') => {
                Ok(Self::At {
                    from: from / 100.0,
                    to: to / 100.0,
                })
            }
            _ => Err(Problem::new(
                format!(
                    "{} is not a share of the lifetime",
                    crate::text::quote(text)
                ),
                "write a value from 10% to 95%, or a range such as 60%-70%",
            )),
        }
    }

    /// Whether this leaves a certificate at least a tenth of `life` before it is renewed.
    pub fn fits(&self, life: SignedDuration) -> bool {
        !matches!(self, Self::Before(margin) if life - *margin < life / 10)
    }

    /// The renewal point of `leaf`. A margin that does not fit gives way to the default.
    pub fn due(&self, leaf: Fingerprint, issued_at: Timestamp, not_after: Timestamp) -> Timestamp {
        let life = not_after
            .duration_since(issued_at)
            .max(SignedDuration::ZERO);
        let used = match if self.fits(life) {
            *self
        } else {
            Self::default()
        } {
            Self::At { from, to } => life.mul_f64(from + (to - from) * leaf.fraction()),
            Self::Before(margin) => life - margin,
        };
        issued_at.plus(used)
    }
}

/// Until when a leaf that no record knows of may be valid. The clock may have been set back since.
pub fn end_of_unknown_leaf(lifetime: SignedDuration, now: Timestamp) -> Timestamp {
    now.plus(lifetime).plus(lifetime.min(MINUTE * 60))
}

/// When the last tenth of a life begins.
pub fn last_tenth(issued_at: Timestamp, not_after: Timestamp) -> Timestamp {
    not_after.plus(-(not_after.duration_since(issued_at) / 10))
}

/// The pause after the `failures`th failure in a row. It doubles from half a second, up to a cap
/// that is five minutes far from the expiry and ten seconds near it.
pub fn backoff(
    failures: u32,
    seed: &str,
    not_after: Option<Timestamp>,
    now: Timestamp,
) -> SignedDuration {
    let cap = not_after.map_or(MINUTE, |end| {
        (end.duration_since(now).abs() / 10).clamp(SECOND * 10, MINUTE * 5)
    });
    doubling(failures, seed, cap)
}

/// As [`backoff`], for a request to an outside issuer. The cap is four hours, or a tenth of the
/// time that is left.
pub fn order_backoff(
    failures: u32,
    seed: &str,
    not_after: Option<Timestamp>,
    now: Timestamp,
) -> SignedDuration {
    let cap: SignedDuration = match not_after {
        Some(end) => (end.duration_since(now).abs() / 10).clamp(SECOND * 10, LONGEST_ORDER_PAUSE),
        None => LONGEST_ORDER_PAUSE,
    };
    doubling(failures, seed, cap)
}

/// As [`order_backoff`], for an ACME CA: 1, 10 and 100 minutes, and then a day. Near the expiry it
/// is still a quarter of an hour, since Let's Encrypt allows five failed validations in an hour.
pub fn acme_backoff(
    failures: u32,
    seed: &str,
    not_after: Option<Timestamp>,
    now: Timestamp,
) -> SignedDuration {
    let usual: SignedDuration = match failures {
        0 | 1 => MINUTE,
        2 => MINUTE * 10,
        3 => MINUTE * 100,
        _ => DAY,
    };
    let left: SignedDuration = not_after.map_or(DAY * 10, |end| end.duration_since(now).abs());
    let pause: SignedDuration = usual.min((left / 10).max(MINUTE * 15));
    pause.mul_f64(1.0 + 0.2 * jitter(seed, failures))
}

fn jitter(seed: &str, failures: u32) -> f64 {
    Fingerprint::of_parts([seed.as_bytes(), &failures.to_be_bytes()]).fraction()
}

fn doubling(failures: u32, seed: &str, cap: SignedDuration) -> SignedDuration {
    let pause = (SECOND / 2 * (1 << failures.saturating_sub(1).min(16))).min(cap);
    pause.mul_f64(0.8 + 0.2 * jitter(seed, failures))
}
