//! Which replica keeps a certificate while a rolling update changes its description. Old and new
//! replicas would else undo each other's writes, and one could drop the root that the other uses.

use certwheel_core::Problem;
use certwheel_core::reason::Reason;
use certwheel_core::spec::About;
use certwheel_core::step::Wait;
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, TimestampExt};

use super::ReconcileState;
use super::pass::Pass;
use super::report::Event;

/// Longer than most rolling updates. It has an end, since the update may be undone.
const GIVES_WAY_FOR: SignedDuration = SignedDuration::from_mins(2);

/// What this process knows of its own description in the record.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tenure {
    /// It has not been there, so this process is the newer one.
    New,
    Kept,
    /// Another has replaced it. This process writes nothing until then.
    GivenUp(Timestamp),
}

impl Pass<'_> {
    /// Gives the wait of a replica that is only to follow the stores.
    pub(super) async fn give_way(&mut self, state: &mut ReconcileState) -> Option<Wait> {
        if !self.certificate.gives_way {
            return None;
        }
        let recorded: &About = &self.record.about;
        let now: Timestamp = self.platform.now();
        state.tenure = match state.tenure {
            _ if *recorded == self.certificate.spec.about => Tenure::Kept,
            // The record is gone, or unreadable.
            _ if recorded.source.is_empty() => Tenure::New,
            Tenure::Kept => {
                self.tell(Event::Warned(&taken_over()));
                Tenure::GivenUp(now.plus(GIVES_WAY_FOR))
            }
            Tenure::GivenUp(until) if now < until => Tenure::GivenUp(until),
            Tenure::GivenUp(_) | Tenure::New => Tenure::New,
        };
        let Tenure::GivenUp(until) = state.tenure else {
            return None;
        };
        self.observe_stores().await;
        let has_failed: bool = self.facts.stores.iter().any(Result::is_err);
        Some(Wait {
            until: if has_failed { now.plus(SECOND) } else { until },
            reason: Reason::AtRest,
            busy: false,
        })
    }
}

fn taken_over() -> Problem {
    Problem::new(
        "a replica with other settings has taken it over, so for 2m this one only serves it",
        "let the rollout finish, or undo it",
    )
}
