//! What a drill has seen.

use std::collections::BTreeMap;

use certwheel_core::Problem;
use certwheel_core::text::printable;
use serde::Serialize;

use crate::cli::output::{Tone, paint, say, say_problem};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub ok: bool,
    pub handshakes: u64,
    pub failures: u64,
    /// How often each thing went wrong.
    pub causes: BTreeMap<String, u64>,
    /// From the request until the last target showed the certificate that it ended with.
    pub seconds_until_served: Option<f64>,
    pub timeline: Vec<Moment>,
    /// Why the rotation did not finish.
    pub faults: Vec<Problem>,
}

#[derive(Serialize)]
pub struct Moment {
    pub seconds: f64,
    pub event: String,
}

impl Report {
    pub fn show(&self) {
        say("");
        say(paint(
            if self.failures == 0 {
                Tone::Good
            } else {
                Tone::Bad
            },
            &format!("{} handshakes, {} failed", self.handshakes, self.failures),
        ));
        for (cause, count) in &self.causes {
            say(format!("  {count} x {}", printable(cause)));
        }
        match self.seconds_until_served {
            Some(seconds) => say(format!(
                "the new certificate was served after {seconds:.3}s"
            )),
            None => say(paint(Tone::Bad, "no new certificate was served")),
        }
        for fault in &self.faults {
            say_problem(Tone::Bad, "unfinished", fault);
        }
    }
}
