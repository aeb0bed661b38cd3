//! One run of a reload or a check for all the certificates that have it and change together.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};
use tokio::time::{Instant, sleep_until, timeout};

use super::personal::may_read_variables;
use crate::engine::{Change, Reload};
use crate::lock::lock;
use crate::os::command::Program;
use crate::os::files::blocking;
use crate::pool::Pool;

/// A run begins once no other certificate has joined it for this long.
const QUIET: Duration = Duration::from_millis(200);
const LONGEST_GATHERING: Duration = Duration::from_secs(3);
/// How long a run can stand in for one that is asked for after it began.
const LONGEST_STAND_IN: Duration = Duration::from_secs(10);
/// A script may be edited at any time, so it is searched anew for each burst.
const SEARCH_LASTS: Duration = Duration::from_secs(2);

const LONGEST_QUEUING: Duration = Duration::from_secs(4);
const BEFORE_QUEUING_AGAIN: SignedDuration = SignedDuration::from_secs(1);

type Outcome = Result<Reloaded, Problem>;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Preflight,
    Reload,
    Escalation,
}

pub struct Runner {
    /// For a command, with its folder.
    command: Option<(Program, Arc<Path>)>,
    is_personal: tokio::sync::Mutex<Option<(bool, Instant)>>,
    last_arrival: Mutex<Instant>,
    /// Held through each run.
    last_run: tokio::sync::Mutex<Option<Run>>,
}

struct Run {
    purpose: Purpose,
    began: Instant,
    began_at: Timestamp,
    ended: Instant,
    outcome: Outcome,
}

impl Runner {
    pub fn of(identity: String, command: Option<(Program, Arc<Path>)>) -> Arc<Self> {
        static ALL: Pool<String, Runner> = Pool::new();
        ALL.get(identity, || Self {
            command,
            is_personal: tokio::sync::Mutex::default(),
            last_arrival: Mutex::new(Instant::now()),
            last_run: tokio::sync::Mutex::default(),
        })
    }

    /// Does `work`, or gives the outcome of another's run that found what was stored at `stored_at`.
    pub async fn run(
        self: &Arc<Self>,
        purpose: Purpose,
        stored_at: Timestamp,
        work: impl Future<Output = Outcome>,
    ) -> Outcome {
        let arrived: Instant = Instant::now();
        let has_company: bool = Arc::strong_count(self) > 1;
        if has_company && self.is_personal().await {
            return self.run_in_turn(purpose, work).await;
        }
        *lock(&self.last_arrival) = Instant::now();
        let mut last_run = self.last_run.lock().await;
        let stands_in = |run: &&Run| {
            let has_loaded_it: bool = run.outcome == Ok(Reloaded::Done)
                && run.began_at > stored_at
                && run.ended + LONGEST_STAND_IN > arrived;
            has_company && run.purpose == purpose && (run.began > arrived || has_loaded_it)
        };
        if let Some(run) = last_run.as_ref().filter(stands_in) {
            return run.outcome.clone();
        } else if has_company {
            self.gather().await;
        }
        let (began, began_at) = (Instant::now(), Timestamp::now());
        let outcome: Outcome = work.await;
        *last_run = Some(Run {
            purpose,
            began,
            began_at,
            ended: Instant::now(),
            outcome: outcome.clone(),
        });
        outcome
    }

    /// A long queue is left and joined again, so that its certificates can still be renewed.
    async fn run_in_turn(&self, purpose: Purpose, work: impl Future<Output = Outcome>) -> Outcome {
        // A check changes nothing, and a trial must not wait.
        if purpose == Purpose::Preflight {
            return work.await;
        }
        match timeout(LONGEST_QUEUING, self.last_run.lock()).await {
            Ok(_turn) => work.await,
            Err(_) => Ok(Reloaded::Later(Timestamp::now().plus(BEFORE_QUEUING_AGAIN))),
        }
    }

    async fn gather(&self) {
        let limit: Instant = Instant::now() + LONGEST_GATHERING;
        loop {
            let until: Instant = limit.min(*lock(&self.last_arrival) + QUIET);
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }

    async fn is_personal(&self) -> bool {
        let Some((program, folder)) = self.command.clone() else {
            return false;
        };
        let mut known = self.is_personal.lock().await;
        if let Some((answer, _)) = known.filter(|(_, at)| at.elapsed() < SEARCH_LASTS) {
            return answer;
        }
        let place: Arc<Path> = folder.clone();
        let search = blocking(&place, move || Ok(may_read_variables(&program, &folder)));
        let answer: bool = search.await.unwrap_or(true);
        *known = Some((answer, Instant::now()));
        answer
    }
}

pub struct Shared {
    pub runner: Arc<Runner>,
    pub purpose: Purpose,
    pub reload: Box<dyn Reload>,
}

#[async_trait]
impl Reload for Shared {
    async fn reload(&self, change: Change<'_>) -> Outcome {
        let work = self.reload.reload(change);
        self.runner
            .run(self.purpose, change.delivery.since, work)
            .await
    }
}
