//! Where a CA stands, as the commands show it.

use certwheel_core::Problem;
use certwheel_core::authority::Stage;
use certwheel_core::text::printable;
use certwheel_core::time::{Timestamp, TimestampExt, relative};
use serde::Serialize;

use super::output::{Tone, moment, paint, say, say_problem, say_table};
use super::status::absence;
use crate::cluster::Cluster;
use crate::controller::api::authority::{Blocker, RootStatus, Status};
use crate::controller::lease;
use crate::engine::CaProgress;
use crate::state::Keeper;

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
    pub faults: Vec<Problem>,
    /// What the condition `Expiring` says, while it holds.
    pub expiring: Option<String>,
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
}

impl CaStatus {
    pub fn of_progress(
        name: &str,
        CaProgress {
            authority,
            blockers,
            until,
            overruled,
            ..
        }: &CaProgress,
    ) -> Self {
        Self {
            name: name.into(),
            ok: blockers.is_empty(),
            stage: Some(authority.stage),
            since: Some(authority.since.whole()),
            moves_at: blockers.is_empty().then(|| until.whole()),
            roots: RootStatus::all(authority, Timestamp::now()),
            blockers: blockers.iter().map(Into::into).collect(),
            blocker_count: blockers.len(),
            step: authority.generation,
            overruled: overruled.iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    pub fn of_authority(name: &str, status: Status) -> Self {
        let fault = match status
            .conditions
            .iter()
            .find(|condition| condition.r#type == "Ready")
        {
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
        let mut conditions = status.conditions.iter();
        let expiring = conditions.find(|it| it.r#type == "Expiring" && it.status == "True");
        let expiring: Option<String> = expiring.map(|condition| condition.message.clone());
        let Status {
            controller,
            stage,
            step,
            since,
            moves_at,
            roots,
            blockers,
            blocker_count,
            ..
        } = status;
        let ok = fault.is_none() && blockers.is_empty() && expiring.is_none();
        let name = name.into();
        let step = step.unwrap_or_default();
        let faults = fault.into_iter().collect();
        Self {
            name,
            ok,
            stage,
            since,
            moves_at,
            roots,
            blockers,
            blocker_count,
            faults,
            expiring,
            controller,
            step,
            overruled: Vec::new(),
            is_authority: true,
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

    /// The step at which the rotation that is under way, or else the next one, is over.
    pub fn end_of_rotation(&self) -> u64 {
        self.step
            + match self.stage {
                Some(Stage::Spreading) => 2,
                Some(Stage::Reissuing) => 1,
                Some(Stage::Steady) | None => 3,
            }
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
            None => format!("held by {} consumer(s)", self.blocker_count),
            Some(at) if at <= now && self.is_authority => {
                "moves on now, if the controller is running".into()
            }
            Some(at) if at <= now => "moves on with the next `certwheel run`".into(),
            Some(at) if stage == Stage::Steady => format!("rotates {}", relative(at, now)),
            Some(at) => format!("moves on {}", relative(at, now)),
        };
        say(format!(
            "CA {}: {}, {next}",
            self.name,
            paint(
                if self.ok { Tone::Good } else { Tone::Caution },
                stage.name()
            )
        ));
        for blocker in &self.blockers {
            say(format!(
                "  {} lacks {}",
                paint(Tone::Strong, &blocker.name),
                printable(&blocker.lacks)
            ));
            say(format!(
                "    stops mattering at {}",
                moment(blocker.until, now)
            ));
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
            [
                root.subject.clone(),
                if root.signs { "signs" } else { "trusted" }.into(),
                moment(root.not_after, now),
                bridge,
            ]
            .map(|text| (Tone::Plain, text))
            .to_vec()
        };
        say_table(
            &["ROOT", "ROLE", "ENDS", "BRIDGE"],
            &self.roots.iter().map(row).collect::<Vec<_>>(),
        );
    }
}
