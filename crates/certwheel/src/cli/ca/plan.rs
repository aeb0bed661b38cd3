//! `certwheel ca rotate --plan`.

use certwheel_core::Problem;
use certwheel_core::authority::{Consumer, Forecast, Presence, SOURCE_BLOCKER, Stage};
use certwheel_core::time::{SignedDuration, Timestamp, human};
use serde::Serialize;

use super::consumers::{consumers, is_moving, refusal};
use super::{Ca, CaStatus};
use crate::cli::Outcome;
use crate::cli::output::{Tone, paint, plain_row, say, say_json, say_problem, say_table};
use crate::cli::scope::{Found, Scope};
use crate::state::Keeper;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    name: String,
    stage: Option<Stage>,
    /// Nothing would hold it up.
    ok: bool,
    consumer_count: usize,
    /// At each of the two gates.
    settle_seconds: i64,
    /// Why a source is not taken up.
    refusal: Option<Problem>,
    #[serde(flatten)]
    forecast: Forecast,
}

pub async fn show(scope: &Scope, ca: &Ca, is_json: bool) -> Outcome {
    let plan: Plan = Plan::make(scope, ca).await?;
    if is_json {
        say_json(&plan);
    } else {
        plan.show();
    }
    Ok(u8::from(!plan.ok))
}

impl Plan {
    async fn make(scope: &Scope, ca: &Ca) -> Result<Self, Problem> {
        let status: CaStatus = ca.sound().await?;
        let now: Timestamp = Timestamp::now();
        let end: Timestamp = status.roots.first().map_or(now, |root| root.not_after);
        let consumers: Vec<Found> = consumers(scope, ca).await?;
        let is_change: bool = consumers.iter().any(|found| is_moving(scope, found));
        let mut forecast = Forecast::default();
        let refusal: Option<Problem> = status
            .refusal
            .clone()
            .or_else(|| refusal(&consumers))
            .or_else(|| {
                let blocker = status.blockers.iter().find(|it| it.id == SOURCE_BLOCKER)?;
                Some(Problem::new(
                    format!("it lacks {}", blocker.lacks),
                    "see to that first",
                ))
            });
        for found in &consumers {
            let presence: Presence = match found
                .state_store
                .keeper(&found.id, &found.record.about)
                .await
            {
                _ if is_change && !is_moving(scope, found) => Presence::StayingBehind,
                Keeper::Gone(_) | Keeper::ControllerGone(_) => Presence::Stopped,
                Keeper::BetweenRuns => Presence::BetweenRuns,
                Keeper::Running(_) | Keeper::Unknown(_) => Presence::Running,
            };
            let consumer = Consumer {
                id: found.id.clone(),
                record: found
                    .unreadable
                    .clone()
                    .map_or_else(|| Ok(found.record.clone()), Err),
            };
            forecast.add(&consumer, presence, end, now);
        }
        if let Some(stage) = status.stage.filter(|stage| *stage != Stage::Steady) {
            forecast
                .blockers
                .retain(|it| it.stage == Stage::Reissuing || stage == Stage::Spreading);
            for blocker in &status.blockers {
                let left: SignedDuration = blocker.until.duration_since(now);
                forecast.add_present(&blocker.id, &blocker.name, stage, &blocker.lacks, left);
            }
        }
        forecast
            .blockers
            .sort_by_key(|it| it.stage == Stage::Reissuing);
        Ok(Self {
            ok: forecast.blockers.is_empty() && refusal.is_none(),
            consumer_count: consumers.iter().filter(|it| !it.record.retired).count(),
            settle_seconds: status.settle.as_secs(),
            name: status.name,
            stage: status.stage,
            refusal,
            forecast,
        })
    }

    fn show(&self) {
        let Forecast {
            blockers,
            unproven,
            restarts,
        } = &self.forecast;
        say(format!(
            "CA {}: {}, with {} consumer(s). Each gate waits {} once nothing blocks it.",
            self.name,
            self.stage.map_or("", Stage::name),
            self.consumer_count,
            human(SignedDuration::from_secs(self.settle_seconds))
        ));
        if let Some(problem) = &self.refusal {
            say_problem(Tone::Bad, "source", problem);
        }
        if blockers.is_empty() {
            let note: String = paint(Tone::Good, "No consumer would hold a rotation up.");
            say(format!("\n{note}"));
        }
        let holds = blockers.iter().map(|it| {
            let longest: String = human(SignedDuration::from_secs(it.seconds));
            vec![
                it.name.clone(),
                it.stage.name().into(),
                longest,
                it.lacks.clone(),
                it.cure.clone(),
            ]
        });
        section(
            "These would hold a gate:",
            &["CONSUMER", "GATE", "UP TO", "LACKS", "CURE"],
            holds,
        );
        let doubts = unproven
            .iter()
            .map(|it| vec![it.name.clone(), it.cure.clone()]);
        section(
            "These are not known to load a new root:",
            &["CONSUMER", "CURE"],
            doubts,
        );
        let restarts = restarts
            .iter()
            .map(|it| vec![it.name.clone(), it.cause.clone()]);
        section("These would be restarted:", &["CONSUMER", "WHY"], restarts);
        say("\nNothing was changed.");
    }
}

fn section(title: &str, header: &[&str], rows: impl Iterator<Item = Vec<String>>) {
    let rows: Vec<Vec<(Tone, String)>> = rows.map(plain_row).collect();
    if !rows.is_empty() {
        say(format!("\n{title}"));
        say_table(header, &rows);
    }
}
