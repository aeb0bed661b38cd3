//! Signals by name or number.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use certwheel_core::Problem;
use certwheel_core::text::quote;
use rustix::process::{Pid, Signal as Named, kill_process};

use super::command::Program;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signal(i32);

/// As glibc and the shell number them.
const REALTIME: RangeInclusive<i32> = 34..=64;

#[rustfmt::skip]
const NAMES: [(&str, Named); 30] = [
    ("HUP", Named::HUP), ("INT", Named::INT), ("QUIT", Named::QUIT), ("ILL", Named::ILL), ("TRAP", Named::TRAP),
    ("ABRT", Named::ABORT), ("BUS", Named::BUS), ("FPE", Named::FPE), ("KILL", Named::KILL), ("USR1", Named::USR1),
    ("SEGV", Named::SEGV), ("USR2", Named::USR2), ("PIPE", Named::PIPE), ("ALRM", Named::ALARM), ("TERM", Named::TERM),
    ("CHLD", Named::CHILD), ("CONT", Named::CONT), ("STOP", Named::STOP), ("TSTP", Named::TSTP), ("TTIN", Named::TTIN),
    ("TTOU", Named::TTOU), ("URG", Named::URG), ("XCPU", Named::XCPU), ("XFSZ", Named::XFSZ), ("VTALRM", Named::VTALARM),
    ("PROF", Named::PROF), ("WINCH", Named::WINCH), ("IO", Named::IO), ("PWR", Named::POWER), ("SYS", Named::SYS),
];

impl Signal {
    pub const HUP: Self = Self::of(Named::HUP);
    pub const INT: Self = Self::of(Named::INT);
    pub const KILL: Self = Self::of(Named::KILL);
    pub const TERM: Self = Self::of(Named::TERM);

    pub const fn of(named: Named) -> Self {
        Self(named.as_raw())
    }

    /// Whether programs end at it, as a rule.
    pub fn is_stop(self) -> bool {
        [Self::TERM, Self::INT, Self::KILL, Self::of(Named::QUIT)].contains(&self)
    }

    pub fn number(self) -> i32 {
        self.0
    }

    pub async fn send(self, pid: Pid) -> io::Result<()> {
        if let Some(named) = Named::from_named_raw(self.0) {
            return Ok(kill_process(pid, named)?);
        }
        // Safe Rust has no way to send a real-time signal, but every shell has.
        let kill = Program::Shell(format!("kill -{} {}", self.0, pid.as_raw_nonzero()));
        super::command::run(kill.command(), "kill", Duration::from_secs(10))
            .await
            .map_err(|problem| io::Error::other(problem.cause))
    }
}

impl FromStr for Signal {
    type Err = Problem;

    /// `HUP`, `SIGHUP`, `hup`, `1` or `RTMIN+3`.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let upper = text.trim().to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let realtime = |base: &str, from: i32| {
            let offset = name.strip_prefix(base)?;
            let offset: i8 = if offset.is_empty() {
                0
            } else {
                offset.parse().ok()?
            };
            Some(from + i32::from(offset)).filter(|number| REALTIME.contains(number))
        };
        let named = NAMES
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, named)| named.as_raw());
        let numbered = name
            .parse()
            .ok()
            .filter(|number| Named::from_named_raw(*number).is_some() || REALTIME.contains(number));
        named
            .or(numbered)
            .or_else(|| realtime("RTMIN", *REALTIME.start()))
            .or_else(|| realtime("RTMAX", *REALTIME.end()))
            .map(Self)
            .ok_or_else(|| {
                Problem::new(
                    format!("{} is not a signal", quote(text)),
                    "give a name such as HUP or USR2, or a number that `kill -l` lists",
                )
            })
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|(_, named)| named.as_raw() == self.0) {
            Some((name, _)) => write!(f, "SIG{name}"),
            None => write!(f, "signal {}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_names_and_numbers() {
        for (text, number) in [
            ("HUP", 1),
            ("sigusr2", 12),
            ("15", 15),
            ("RTMIN+3", 37),
            ("SIGRTMAX-1", 63),
            ("40", 40),
        ] {
            assert_eq!(text.parse::<Signal>().unwrap().number(), number, "{text}");
        }
        for text in ["", "0", "-1", "65", "32", "HUPP", "RTMIN+31", "RTMIN-1"] {
            assert!(text.parse::<Signal>().is_err(), "{text}");
        }
    }
}
