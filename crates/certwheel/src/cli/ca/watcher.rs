//! Showing a rotation as it goes.

use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::authority::Stage;
use certwheel_core::text::printable;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};

use super::{Ca, CaStatus};
use crate::cli::output::{Tone, paint, say};
use crate::cli::patience::through_outages;
use crate::engine::Push;

pub const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A rotation that gives way to a change of source leaves a short pause.
const FOR_NEXT_ROTATION: SignedDuration = SignedDuration::from_secs(15);

/// Follows one rotation, and says what is new.
pub struct Watcher {
    pub ca: Ca,
    pub before: CaStatus,
    began: Timestamp,
    said: Vec<String>,
    pause: Duration,
    /// While it is not, another CA may take its consumers over.
    is_rotating: bool,
    /// When a rotation was last seen under way.
    last_rotating: Option<Timestamp>,
}

impl Watcher {
    pub fn new(ca: Ca, before: CaStatus) -> Self {
        Self {
            ca,
            is_rotating: before.stage != Some(Stage::Steady),
            before,
            last_rotating: None,
            began: Timestamp::now(),
            said: Vec::new(),
            pause: LOOK_EVERY,
        }
    }

    pub fn elapsed(&self) -> SignedDuration {
        Timestamp::now().duration_since(self.began)
    }

    pub fn tell(&mut self, status: &CaStatus) {
        for blocker in &status.overruled {
            let note: String = format!(
                "This may break {}, which lacks {}.",
                blocker.name, blocker.lacks
            );
            say(paint(Tone::Bad, &printable(&note)));
        }
        let lines: Vec<String> = status.progress();
        let seconds: f64 = self.elapsed().as_secs_f64();
        for line in lines.iter().filter(|line| !self.said.contains(line)) {
            say(format!("{seconds:>7.1}s  {}", printable(line)));
        }
        self.said = lines;
        self.is_rotating = status.stage != Some(Stage::Steady);
        if self.is_rotating {
            self.last_rotating = Some(Timestamp::now());
        }
    }

    /// For a rotation that has not finished: whether it has ended, and no other has taken its place.
    pub fn is_called_off(&self) -> bool {
        let last: Option<Timestamp> = self.last_rotating.filter(|_| !self.is_rotating);
        last.is_some_and(|last| Timestamp::now().duration_since(last) > FOR_NEXT_ROTATION)
    }

    /// After a pause. It bears with an API server that is away for up to `patience`.
    pub async fn look(&mut self, patience: SignedDuration) -> Result<CaStatus, Problem> {
        tokio::time::sleep(self.pause).await;
        if !self.is_rotating {
            self.find_successor().await;
        }
        let deadline: Timestamp = Timestamp::now().plus(patience);
        let began: Instant = Instant::now();
        let outcome = through_outages(deadline, async || self.ca.push(Push::None).await).await;
        // A gate may read thousands of hosts, whose hub needs the machine more.
        self.pause = (began.elapsed() * 4).clamp(LOOK_EVERY, LOOK_EVERY * 20);
        match outcome {
            // A CA that all have left is removed.
            Err(_) if self.find_successor().await => self.ca.push(Push::None).await,
            outcome => outcome,
        }
    }

    async fn find_successor(&mut self) -> bool {
        let Some(successor) = self.ca.successor(self.before.signing_root()).await else {
            return false;
        };
        self.ca = successor;
        self.before.step = 0;
        self.is_rotating = true;
        true
    }
}
