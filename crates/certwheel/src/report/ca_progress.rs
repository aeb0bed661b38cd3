//! What is kept of a CA's progress, and what of it is news for the log.

use certwheel_core::Problem;
use certwheel_core::authority::Stage;
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};
use tracing::{info, warn};

use super::summary::CaSummary;
use crate::engine::CaProgress;

const LOGGED_BLOCKERS: usize = 20;

pub fn summary(progress: &CaProgress) -> CaSummary {
    let logged: usize = if has_lasted(progress) {
        LOGGED_BLOCKERS
    } else {
        0
    };
    let blockers = progress.blockers.iter().take(logged);
    CaSummary {
        stage: progress.authority.stage,
        not_after: progress.authority.signing_root().certificate.not_after(),
        blockers: progress.blockers.len(),
        blockage: blockage(progress),
        warning: progress.warning.clone(),
        logged_blockers: blockers.map(|blocker| blocker.id.clone()).collect(),
    }
}

pub fn log(ca: &str, title: &str, progress: &CaProgress, before: Option<&CaSummary>) {
    let stage = progress.authority.stage;
    for blocker in &progress.overruled {
        warn!(name = %blocker.name, event = "ca-overruled", ca, "{title} moved on, by force or because time ran out, although this lacks {}", blocker.lacks);
    }
    if before.map_or(Stage::Steady, |before| before.stage) != stage {
        info!(
            event = "ca-stage",
            ca,
            stage = stage.name(),
            "{title} is {}: {}",
            stage.name(),
            stage.meaning()
        );
    }
    if let Some(Problem { cause, fix, .. }) = &progress.warning
        && before.is_none_or(|before| before.warning != progress.warning)
    {
        warn!(event = "warning", ca, fix, "{cause}");
    }
    let is_news = |id: &String| {
        has_lasted(progress)
            && before
                .is_none_or(|before| before.stage != stage || !before.logged_blockers.contains(id))
    };
    for blocker in progress
        .blockers
        .iter()
        .take(LOGGED_BLOCKERS)
        .filter(|blocker| is_news(&blocker.id))
    {
        warn!(name = %blocker.name, event = "ca-blocked", ca, "holds {title} in {} until {} at most: it lacks {}", stage.name(), blocker.until.whole(), blocker.lacks);
    }
}

/// A stage takes its `settle` in any case, so a blocker is news only after that.
fn blockage(progress: &CaProgress) -> Option<(Timestamp, Problem)> {
    let first = progress.blockers.first()?;
    let problem = Problem::new(
        format!(
            "{} consumer(s) hold its rotation in {}: {} lacks {}",
            progress.blockers.len(),
            progress.authority.stage.name(),
            first.name,
            first.lacks
        ),
        "see to each that `certwheel ca status` lists",
    );
    Some((progress.authority.since.plus(progress.settle), problem))
}

/// Every consumer blocks a stage for a moment, and that is no news. Very many take longer.
fn has_lasted(progress: &CaProgress) -> bool {
    let is_crowd: bool = progress.blockers.len() > LOGGED_BLOCKERS;
    let usual: SignedDuration = if is_crowd { MINUTE } else { SECOND * 3 };
    Timestamp::now() > progress.authority.since.plus(usual)
}
