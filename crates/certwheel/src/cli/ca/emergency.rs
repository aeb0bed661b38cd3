//! `certwheel ca rotate --emergency`.

use certwheel_core::Problem;
use certwheel_core::authority::Stage;
use certwheel_core::spec::RootsProof;
use certwheel_core::text::printable;
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, human};

use super::consumers::consumers;
use super::watcher::Watcher;
use super::{Ca, CaStatus};
use crate::cli::Outcome;
use crate::cli::output::{Tone, paint, say};
use crate::cli::scope::{Found, Scope};
use crate::engine::Push;

/// A gate that has run out of time is passed by the next look of a `run` or the controller.
/// After a slow look, that rests for up to a minute.
const FOR_NEXT_LOOK: SignedDuration = SignedDuration::from_secs(75);
const MAX_NAMED: usize = 20;

/// `timeout` holds for each gate, and once more for the old root to be dropped.
pub async fn run(scope: &Scope, ca: Ca, timeout: SignedDuration) -> Outcome {
    let before: CaStatus = ca.sound().await?;
    ca.declare_emergency(timeout).await?;
    let leaked: &str = before.roots.first().map_or("", |root| &root.subject);
    say(format!(
        "Every key that signs under {} counts as leaked.",
        printable(leaked)
    ));
    if before.stage == Some(Stage::Steady) && !before.is_built_in {
        say(paint(
            Tone::Caution,
            "Change the source to one with a new root now.",
        ));
    }
    let mut status: CaStatus = ca.push(Push::None).await?;
    let mut watcher = Watcher::new(ca, before);
    let mut stage: (Option<Stage>, Timestamp) = (status.stage, Timestamp::now());
    loop {
        watcher.tell(&status);
        if stage.0 != status.stage {
            stage = (status.stage, Timestamp::now());
        }
        let waited: SignedDuration = Timestamp::now().duration_since(stage.1);
        let is_trusted: bool = watcher
            .before
            .roots
            .first()
            .is_some_and(|old| status.trusts(old));
        if is_trusted && !status.emergency {
            let fix: &str = "the old root is still trusted; if its key has leaked, run this again";
            return Err(Problem::new("the emergency was aborted", fix).into());
        }
        let is_through: bool =
            !is_trusted && status.has_finished(&watcher.before) && !status.lacks_root();
        let is_at_gate: bool = status.stage != Some(Stage::Steady);
        if is_through && (!status.emergency || waited > timeout) {
            let code: u8 = conclude(&status);
            name_the_unchecked(scope, &watcher.ca).await;
            return Ok(code);
        } else if !is_through && waited > timeout + if is_at_gate { FOR_NEXT_LOOK } else { SECOND }
        {
            return Err(stuck(&status, timeout).into());
        }
        status = watcher.look(timeout).await?;
    }
}

fn conclude(status: &CaStatus) -> u8 {
    if status.blocker_count == 0 {
        say(paint(
            Tone::Good,
            "The old root is retired, and no consumer is known to trust or present it.",
        ));
        say("Clients that certwheel does not keep trust it until they have the new ca.crt.");
        return 0;
    }
    let count: usize = status.blocker_count;
    say(paint(
        Tone::Bad,
        &format!("The old root is retired, but {count} consumer(s) are not known to be rid of it:"),
    ));
    for blocker in &status.blockers {
        say(printable(&format!(
            "  {} lacks {}",
            blocker.name, blocker.lacks
        )));
    }
    say("`certwheel ca status` lists them until they are.");
    1
}

/// They count as done by their own `minProof` and `minRootsProof`, with nothing seen.
async fn name_the_unchecked(scope: &Scope, ca: &Ca) {
    let is_unchecked = |found: &&Found| {
        let proof: Option<RootsProof> = found.record.roots_proof();
        let is_weak = matches!(proof, Some(RootsProof::Assumed | RootsProof::Acknowledged));
        is_weak && !found.record.retired
    };
    let all: Vec<Found> = consumers(scope, ca).await.unwrap_or_default();
    let unchecked = all.iter().filter(is_unchecked);
    let mut names: Vec<String> = unchecked.map(|it| it.record.about.name.clone()).collect();
    if names.is_empty() {
        return;
    }
    names.sort();
    if names.len() > MAX_NAMED {
        let more: usize = names.split_off(MAX_NAMED).len();
        names.push(format!("and {more} more"));
    }
    let note: String = format!(
        "Nothing shows which roots these have loaded, so restart any that reads them only as it starts: {}.",
        names.join(", ")
    );
    say(paint(Tone::Caution, &note));
}

fn stuck(status: &CaStatus, timeout: SignedDuration) -> Problem {
    let fault: Option<Problem> = status.faults.first().cloned();
    fault.unwrap_or_else(|| {
        Problem::new(
            format!(
                "after {}, every consumer still trusts a leaked root, or one that bridged it",
                human(timeout)
            ),
            "the emergency stands, and goes on as soon as the source or signer gives a new root and \
             `certwheel run` or the controller is running; `ca rotate --abort` takes it back",
        )
    })
}
