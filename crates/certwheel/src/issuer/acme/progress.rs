//! How far this process is with an order. A new process starts over, since each step may be repeated.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::time::{MINUTE, SECOND, SignedDuration};
use hyper::StatusCode;

use super::server::{Failure, Server};
use super::solver::{Challenge, Listening, Solver};
use super::turns::Turn;
use crate::engine::{Order, Reply};

/// One of the CA's replicas may not know a new object yet.
const LAG: Duration = Duration::from_secs(30);
/// After that the challenges may be gone, and the port is given back.
const LONG_OUTAGE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Progress {
    pub stage: Stage,
    pub listening: Option<Listening>,
    pub turn: Option<Arc<Turn>>,
    /// Until then the CA is not asked again, with what the order waits for.
    rest: Option<(Instant, String)>,
    /// Since when its requests have failed.
    outage: Option<Instant>,
}

#[derive(Default)]
pub enum Stage {
    #[default]
    Unpublished,
    /// The challenges are published, and the CA has not been told.
    Preparing(Preparing),
    /// Since then.
    Validating(Instant),
}

pub struct Preparing {
    /// With the URL that starts each.
    pub challenges: Vec<(String, Challenge)>,
    /// How many of them have passed the check.
    pub checked: usize,
    pub since: Instant,
    /// When the last one did.
    pub ready_since: Option<Instant>,
}

impl Progress {
    pub async fn listen(&mut self, solver: &Solver, order: Order<'_>) -> Result<(), Problem> {
        if self.listening.is_none() {
            self.listening = solver.listen(order.replaces.is_none()).await?;
        }
        Ok(())
    }

    pub fn end_validation(&mut self) {
        self.stage = Stage::Unpublished;
        self.listening = None;
    }

    /// The engine also comes by when something else wakes the certificate.
    pub fn resting(&self) -> Option<Reply> {
        let (until, state) = self.rest.clone()?;
        let left: Duration = until.checked_duration_since(Instant::now())?;
        Some(Reply::Pending {
            state,
            retry_after: left.try_into().ok(),
        })
    }

    /// For an order that the CA has. It may be validating or signing, so an outage does not end it.
    pub fn conclude(&mut self, server: &Server, outcome: Result<Reply, Failure>) -> Reply {
        let since: Instant = self.outage.take().unwrap_or_else(Instant::now);
        let passes = |status: StatusCode| {
            status.is_server_error() || (status == StatusCode::NOT_FOUND && since.elapsed() < LAG)
        };
        let reply: Reply = match outcome {
            Ok(reply) => reply,
            Err(Failure::Outage(problem, asked)) => self.wait_out(since, &problem, asked),
            Err(error @ Failure::Refused(status, _)) if passes(status) => {
                self.wait_out(since, &server.explain(error), None)
            }
            Err(failure) => Reply::Refused(server.explain(failure)),
        };
        if let Reply::Pending { state, retry_after } = &reply {
            self.rest = retry_after.map(|it| (Instant::now() + it.unsigned_abs(), state.clone()));
        }
        reply
    }

    fn wait_out(
        &mut self,
        since: Instant,
        problem: &Problem,
        asked: Option<SignedDuration>,
    ) -> Reply {
        self.outage = Some(since);
        let usual: SignedDuration = (since.elapsed() / 2).try_into().unwrap_or(MINUTE);
        let pause: SignedDuration = asked.unwrap_or(usual.clamp(SECOND, MINUTE));
        if since.elapsed() + pause.unsigned_abs() > LONG_OUTAGE {
            self.end_validation();
            self.turn = None;
        }
        Reply::Pending {
            state: format!("a failure to pass ({})", problem.cause),
            retry_after: Some(pause),
        }
    }
}
