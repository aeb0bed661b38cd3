//! Where a CA stands, as the commands show it.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, SOURCE_BLOCKER, Stage};
use certwheel_core::fleet::Title;
use certwheel_core::pki::Fingerprint;
use certwheel_core::text::printable;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt, relative};
use serde::Serialize;

use crate::cli::absence;
use crate::cli::output::{Tone, moment, paint, plain_row, say, say_problem, say_table};
use crate::cluster::Cluster;
use crate::controller::api::authority::{
    AuthorityObject, Blocker, REFUSED, RootStatus, Spec, Status,
};
use crate::controller::lease;
use crate::engine::CaProgress;
use crate::state::Keeper;

const AWAITS_SOURCE: &str =
    "every consumer has the new root, so its source can begin to sign with it";

#[derive(Serialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct CaStatus {
    pub name: String,
    /// Nothing fails, and nothing blocks it.
    pub ok: bool,
    pub stage: Option<Stage>,
    pub since: Option<Timestamp>,
    /// When it next moves, if nothing blocks it.
    moves_at: Option<Timestamp>,
    pub roots: Vec<RootStatus>,
    /// For an Authority, only the first of them.
    pub blockers: Vec<Blocker>,
    pub blocker_count: usize,
    /// For an Authority, only during a rotation.
    consumer_count: Option<usize>,
    /// Those that this rotation does not wait for.
    pub waived: Vec<String>,
    /// From the start of an emergency until nobody can use the leaked root.
    pub emergency: bool,
    pub faults: Vec<Problem>,
    /// What the condition `Expiring` says, while it holds.
    pub expiring: Option<String>,
    /// Why its new source is not taken up. It is among the faults too.
    #[serde(skip)]
    pub refusal: Option<Problem>,
    /// certwheel can make the next root itself.
    #[serde(skip)]
    pub is_built_in: bool,
    #[serde(skip)]
    pub is_aborted: bool,
    #[serde(skip)]
    awaits_signer: bool,
    #[serde(skip)]
    pub settle: SignedDuration,
    /// The namespace of its controller.
    #[serde(skip)]
    controller: Option<String>,
    /// Counts the changes of stage.
    #[serde(skip)]
    pub step: u64,
    /// Those who still blocked a gate that was passed just now.
    #[serde(skip)]
    pub overruled: Vec<Blocker>,
    #[serde(skip)]
    is_authority: bool,
    /// `None` for an Authority, whose status is all that can be read.
    #[serde(skip)]
    state: Option<Arc<Authority>>,
}

impl CaStatus {
    pub fn of_progress(name: &str, progress: &CaProgress) -> Self {
        let CaProgress {
            authority,
            blockers,
            census,
            ..
        } = progress;
        Self {
            name: name.into(),
            ok: blockers.is_empty(),
            stage: Some(authority.stage),
            since: Some(authority.since.whole()),
            moves_at: progress.moves_at(),
            roots: RootStatus::all(authority, census.as_ref(), Timestamp::now()),
            blockers: blockers.iter().map(Into::into).collect(),
            blocker_count: blockers.len(),
            consumer_count: census.as_ref().map(|census| census.consumers),
            waived: authority.waived().into(),
            emergency: authority.emergency.is_some(),
            is_built_in: authority.current.is_own(),
            is_aborted: authority.declined.is_some(),
            awaits_signer: progress.awaits_signer,
            settle: progress.settle,
            step: authority.generation,
            state: Some(authority.clone()),
            overruled: progress.overruled.iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    pub fn of_authority(object: &AuthorityObject) -> Self {
        let name: &str = &object.metadata.name;
        let status: Status = object.status().unwrap_or_default();
        let spec: Spec = object.spec().unwrap_or_default();
        let fault: Option<Problem> = match status.condition("Ready") {
            Some(ready) if ready.status == "True" => None,
            Some(ready) => Some(Problem::new(
                &ready.message,
                format!("`kubectl describe authority {name}` says more"),
            )),
            None => Some(Problem::new(
                "it has no status yet",
                "check that the controller is running",
            )),
        };
        let expiring = status
            .condition("Expiring")
            .filter(|it| it.status == "True");
        let expiring: Option<String> = expiring.map(|condition| condition.message.clone());
        let refusal: Option<Problem> = status.condition(REFUSED).map(|condition| {
            Problem::new(
                &condition.message,
                "until then the source before it goes on",
            )
        });
        let faults: Vec<Problem> = fault.into_iter().chain(refusal.clone()).collect();
        Self {
            name: name.into(),
            ok: faults.is_empty() && status.blockers.is_empty() && expiring.is_none(),
            stage: status.stage,
            since: status.since,
            moves_at: status.moves_at,
            roots: status.roots,
            blockers: status.blockers,
            blocker_count: status.blocker_count,
            consumer_count: status.consumer_count,
            waived: status.waived,
            emergency: status.emergency,
            faults,
            expiring,
            is_built_in: spec.source.is_built_in() && refusal.is_none(),
            is_aborted: status.aborted,
            awaits_signer: false,
            refusal,
            settle: spec.source.policy().unwrap_or_default().settle(),
            controller: status.controller,
            step: status.step.unwrap_or_default(),
            overruled: Vec::new(),
            is_authority: true,
            state: None,
        }
    }

    /// An Authority's status stays as it was when the controller ends.
    pub async fn check_controller(&mut self, cluster: &Cluster) {
        let Some(namespace) = &self.controller else {
            return;
        };
        if let Keeper::ControllerGone(seen) = lease::keeper(cluster, namespace).await {
            self.faults
                .push(absence::of_controller(seen, Timestamp::now()));
            self.ok = false;
        }
    }

    pub fn of_fault(name: &str, problem: Problem) -> Self {
        Self {
            name: name.into(),
            faults: vec![problem],
            ..Self::default()
        }
    }

    /// Whether the rotation that was under way `before`, or else the next one, has reached its goal.
    pub fn has_finished(&self, before: &Self) -> bool {
        let has_dropped: bool = before.roots.first().is_some_and(|old| !self.trusts(old));
        let was_reissuing: bool = before.stage == Some(Stage::Reissuing);
        let has_moved: bool = was_reissuing || self.signing_root() != before.signing_root();
        let is_steady: bool = self.stage == Some(Stage::Steady) && self.step > before.step;
        (has_dropped || (is_steady && has_moved)) && !self.has_sent_back(before)
    }

    pub fn trusts(&self, root: &RootStatus) -> bool {
        let mut roots = self.roots.iter();
        roots.any(|it| it.fingerprint == root.fingerprint)
    }

    /// On a host, a CA that has sent its guests back lacks their root, but has not retired it.
    pub fn has_sent_back(&self, before: &Self) -> bool {
        let known = self.state.as_ref().zip(before.signing_root());
        known.is_some_and(|(ca, root)| !ca.knows(root))
    }

    pub fn signing_root(&self) -> Option<Fingerprint> {
        let root: Option<&RootStatus> = self.roots.iter().find(|root| root.signs);
        root.map(|root| root.fingerprint)
    }

    /// Whether it waits for a root that it cannot do without.
    pub fn lacks_root(&self) -> bool {
        self.blockers.iter().any(|it| it.id == SOURCE_BLOCKER)
    }

    /// Whether its source lists a new root, and must yet sign with it.
    fn awaits_source(&self) -> bool {
        self.stage == Some(Stage::Spreading) && self.blocker_count == 0 && self.moves_at.is_none()
    }

    pub fn progress(&self) -> Vec<String> {
        let Some((stage, name)) = self.stage.map(|stage| (stage, stage.name())) else {
            return Vec::new();
        };
        let mut lines: Vec<String> = vec![format!("{name}: {}", stage.meaning())];
        lines.extend(
            self.blockers
                .iter()
                .take(10)
                .map(|blocker| format!("{name}: {} lacks {}", blocker.name, blocker.lacks)),
        );
        let settling = self.moves_at.filter(|_| stage != Stage::Steady);
        if let Some(until) = settling {
            lines.push(format!("{name}: nothing blocks it; settling until {until}"));
        }
        if self.awaits_source() {
            lines.push(format!("{name}: {AWAITS_SOURCE}"));
        }
        lines
    }

    pub fn show_briefly(&self, now: Timestamp) {
        for fault in &self.faults {
            say_problem(Tone::Bad, &format!("CA {}", self.name), fault);
        }
        if let Some(message) = &self.expiring {
            let title: String = paint(Tone::Caution, &format!("CA {} (expiring):", self.name));
            say(format!("{title} {}", printable(message)));
        }
        let Some(stage) = self.stage else {
            let signing = self.roots.iter().filter(|root| root.signs);
            for root in signing {
                say(format!(
                    "CA {}: leads to {}",
                    self.name,
                    printable(&root.subject)
                ));
            }
            return;
        };
        let next = match self.moves_at {
            None if self.awaits_source() => AWAITS_SOURCE.into(),
            None if self.blocker_count == 0 => "until its source has another root".into(),
            None if self.lacks_root() && self.blocker_count == 1 => "held by its source".into(),
            None => format!("held by {} consumer(s)", self.blocker_count),
            Some(at) if at <= now && self.is_authority => {
                "moves on now, if the controller is running".into()
            }
            Some(at) if at <= now => "moves on with the next `certwheel run`".into(),
            Some(at) if stage == Stage::Steady => format!("rotates {}", relative(at, now)),
            Some(at) => format!("moves on {}", relative(at, now)),
        };
        say(format!(
            "CA {}: {}{}, {next}",
            self.name,
            paint(
                if self.ok { Tone::Good } else { Tone::Caution },
                stage.name()
            ),
            if self.emergency { " (emergency)" } else { "" }
        ));
        if self.awaits_signer {
            say("  its key is still in the state; the signer holds that of the next root");
        }
        if !self.waived.is_empty() {
            let title = |id: &String| match Title::of_consumer(id) {
                Some((title, _)) => title.to_string(),
                None => id.clone(),
            };
            let mut names: Vec<String> = self.waived.iter().map(title).collect();
            names.dedup();
            say(format!(
                "  not waited for: {}",
                printable(&names.join(", "))
            ));
        }
        for blocker in &self.blockers {
            say(format!(
                "  {} lacks {}",
                paint(Tone::Strong, &blocker.name),
                printable(&blocker.lacks)
            ));
            if blocker.id != SOURCE_BLOCKER {
                say(format!(
                    "    stops mattering at {}",
                    moment(blocker.until, now)
                ));
            }
        }
    }

    /// As in `3/4 (1 acknowledged, 2 verified)`.
    fn holders(&self, root: &RootStatus) -> String {
        let Some((count, all)) = root.consumers.zip(self.consumer_count) else {
            return "-".into();
        };
        let proofs = root
            .proofs
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(proof, count)| format!("{count} {proof}"));
        match proofs.collect::<Vec<String>>().join(", ") {
            none if none.is_empty() => format!("{count}/{all}"),
            proofs => format!("{count}/{all} ({proofs})"),
        }
    }

    pub fn show(&self, now: Timestamp) {
        self.show_briefly(now);
        if self.roots.is_empty() {
            return;
        }
        let meaning = self.stage.zip(self.since).map(|(stage, since)| {
            format!("\nSince {}, {}.\n", moment(since, now), stage.meaning())
        });
        say(meaning.unwrap_or_default());
        let row = |root: &RootStatus| {
            let bridge = root
                .bridged_until
                .map_or("-".into(), |end| format!("ends {}", relative(end, now)));
            plain_row([
                root.subject.clone(),
                if root.signs { "signs" } else { "trusted" }.into(),
                moment(root.not_after, now),
                bridge,
                self.holders(root),
            ])
        };
        say_table(
            &["ROOT", "ROLE", "ENDS", "BRIDGE", "CONSUMERS"],
            &self.roots.iter().map(row).collect::<Vec<_>>(),
        );
    }
}
