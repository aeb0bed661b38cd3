//! One verdict on a record, for `status`, exit codes and waits.

use serde::Serialize;

use crate::Problem;
use crate::expiry::{End, SIGN_AGAIN};
use crate::pki::BACKDATE;
use crate::record::{Record, Serving, Stored, Verdict};
use crate::spec::Advice;
use crate::time::{MINUTE, SECOND, Timestamp, TimestampExt, relative};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Condition {
    Ok,
    /// Stored, but the application has never been seen.
    Waiting,
    /// A rotation is under way, and nothing has failed yet.
    Rotating,
    /// A server still shows another leaf, or lacks a root.
    Stale,
    /// A step fails. The stored certificate is still valid.
    Failing,
    /// Its renewal should have happened, so nothing seems to keep it.
    Overdue,
    Expired,
    /// Nothing has been stored yet.
    Missing,
    /// A certificate in its chain nears its end, and certwheel cannot renew that one.
    Expiring,
    /// What kept it is gone, so its record is no evidence of the present.
    Unattended,
}

impl Condition {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Waiting => "waiting",
            Self::Rotating => "rotating",
            Self::Stale => "stale",
            Self::Failing => "failing",
            Self::Overdue => "overdue",
            Self::Expired => "expired",
            Self::Missing => "missing",
            Self::Expiring => "expiring",
            Self::Unattended => "unattended",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub stage: &'static str,
    #[serde(flatten)]
    pub problem: Problem,
}

impl Finding {
    fn new(stage: &'static str, cause: String, fix: &str) -> Self {
        Self {
            stage,
            problem: Problem::new(cause, fix),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub condition: Condition,
    pub findings: Vec<Finding>,
}

/// Of its rotation. [`Health::with_ends`] adds what no rotation can mend.
pub fn health(record: &Record, now: Timestamp) -> Health {
    let mut findings: Vec<Finding> = record
        .faults
        .iter()
        .map(|fault| Finding {
            stage: fault.part.stage(),
            problem: fault.problem.clone(),
        })
        .collect();
    if let Some(problem) = record.withheld.as_ref().and_then(|it| it.name_problem()) {
        findings.push(Finding::new("source", problem.cause, &problem.fix));
    }
    let is_failing = !findings.is_empty();
    let awaiting = record
        .pending
        .as_ref()
        .and_then(|pending| pending.awaiting.as_ref());
    if let Some(what) = awaiting {
        findings.push(Finding::new(
            "source",
            format!("waiting for {what}"),
            "wait, and see to that if it lasts",
        ));
    }
    let condition = match &record.stored {
        None => {
            if record.lost {
                findings.push(Finding::new(
                    "state",
                    "its record is lost, so it holds any CA rotation".into(),
                    "start its `certwheel run`, which writes it anew, or drop it with `certwheel forget`",
                ));
            } else if !is_failing && awaiting.is_none() {
                findings.push(Finding::new(
                    "store",
                    "no certificate has been stored yet".into(),
                    &check_owner(record),
                ));
            }
            Condition::Missing
        }
        Some(stored) if now >= stored.not_after => {
            findings.push(Finding::new(
                "source",
                format!("it expired {}", relative(stored.not_after, now)),
                &how_to_renew(record),
            ));
            Condition::Expired
        }
        Some(stored) if now < stored.issued_at.plus(-BACKDATE * 5) => {
            findings.push(Finding::new(
                "source",
                format!(
                    "it was issued at {}, which is still to come",
                    stored.issued_at.whole()
                ),
                &format!(
                    "correct the clock. If it is right now, {}",
                    how_to_renew(record)
                ),
            ));
            Condition::Failing
        }
        Some(_) if record.is_stale() => {
            findings.extend(why_stale(record));
            Condition::Stale
        }
        Some(_) if is_failing => Condition::Failing,
        Some(_) if awaiting.is_some() => Condition::Rotating,
        Some(stored) => match missed_renewal(stored, now) {
            Some(due) => {
                findings.push(Finding::new(
                    "source",
                    format!("its renewal was due {}", relative(due, now)),
                    &how_to_renew(record),
                ));
                Condition::Overdue
            }
            None => {
                let (condition, problem) = in_use(record);
                if let Some(problem) = problem {
                    findings.push(Finding::new("verify", problem.cause, &problem.fix));
                }
                condition
            }
        },
    };
    if let Some(end) = record.end_of_leaf_in_use().filter(|end| *end <= now) {
        let Problem { cause, fix, .. } = expired_in_use(end);
        findings.push(Finding::new("verify", cause, &fix));
    }
    Health {
        condition,
        findings,
    }
}

pub(crate) fn expired_in_use(end: Timestamp) -> Problem {
    Problem::new(
        format!("the application still has an earlier certificate, which expired at {end}"),
        "mend what keeps it from loading the stored one",
    )
}

fn check_owner(record: &Record) -> String {
    format!(
        "check that {} is running, and read its log",
        record.about.owner_title()
    )
}

fn how_to_renew(record: &Record) -> String {
    if !record.faults.is_empty() {
        "mend the fault above".into()
    } else if record.about.is_device() {
        SIGN_AGAIN.into()
    } else if !record.about.renewable {
        format!(
            "renew it at its source, and check that {} is running",
            record.about.owner_title()
        )
    } else if record.about.generation.is_some() {
        check_owner(record)
    } else {
        "start its `certwheel run` again, or drop it with `certwheel forget`".into()
    }
}

/// Leaves out what the record's faults say already.
fn why_stale(record: &Record) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    if let Some(serving) = &record.serving
        && !serving.lagging.is_empty()
        && record.faults.is_empty()
    {
        let problem: Problem =
            serving.problem("if this lasts, check that the reload reaches the server");
        findings.push(Finding::new("verify", problem.cause, &problem.fix));
    }
    let is_news = |problem: &Problem| {
        let mut faults = record.faults.iter();
        faults.all(|fault| fault.problem.cause != problem.cause)
    };
    if let Some(problem) = record.refusal().filter(is_news) {
        findings.push(Finding::new("verify", problem.cause, &problem.fix));
    }
    findings
}

/// When the renewal was due, if its grace period has passed too.
fn missed_renewal(stored: &Stored, now: Timestamp) -> Option<Timestamp> {
    stored.renew_at.filter(|_| now > overdue_at(stored))
}

pub(crate) fn overdue_at(stored: &Stored) -> Timestamp {
    let grace = (stored.not_after.duration_since(stored.issued_at) / 10).clamp(SECOND, MINUTE * 60);
    stored
        .renew_at
        .map_or(Timestamp::MAX, |due| due.plus(grace))
}

/// For a certificate that is valid, current and free of faults.
fn in_use(record: &Record) -> (Condition, Option<Problem>) {
    let verdict: Option<Verdict> = record.verdict();
    let serving: Option<&Serving> = record.serving.as_ref().filter(|_| verdict.is_some());
    if let Some(serving) = serving {
        if !serving.lagging.is_empty() {
            let problem: Problem = serving.problem(record.about.advice(Advice::CheckTarget));
            let condition: Condition = if record.application_seen {
                Condition::Failing
            } else {
                Condition::Waiting
            };
            return (condition, Some(problem));
        }
        if !serving.idle.is_empty() {
            let problem: Problem =
                serving.problem("scale it up, check its selector, or take it out of `verify`");
            return (Condition::Waiting, Some(problem));
        }
    }
    let condition: Condition = match verdict {
        Some(Verdict::Verified) if record.is_reload_due() => Condition::Rotating,
        Some(Verdict::Verified) => Condition::Ok,
        _ if record.has_targets() => Condition::Rotating,
        _ if record.waiting_for().is_some() => Condition::Waiting,
        _ if record.reloads_done() => Condition::Ok,
        _ => Condition::Rotating,
    };
    match record.roots_shortfall() {
        Some(problem) if condition == Condition::Ok => (Condition::Rotating, Some(problem)),
        _ => (condition, None),
    }
}

impl Condition {
    /// Whether nothing is known to be wrong with its rotation.
    pub fn is_untroubled(self) -> bool {
        matches!(self, Self::Ok | Self::Waiting | Self::Rotating)
    }
}

impl Health {
    #[must_use]
    pub fn with_ends(mut self, ends: &[End], now: Timestamp) -> Self {
        if self.condition == Condition::Expired {
            return self;
        }
        for end in ends.iter().filter(|end| end.is_near(now)) {
            let problem: Problem = end.problem();
            self.findings
                .push(Finding::new("source", problem.cause, &problem.fix));
            if self.condition.is_untroubled() {
                self.condition = Condition::Expiring;
            }
        }
        self
    }

    /// An application that has not started yet is no fault, unless it was asked to be seen serving.
    pub fn is_well(&self) -> bool {
        matches!(self.condition, Condition::Ok | Condition::Waiting) && self.findings.is_empty()
    }
}
