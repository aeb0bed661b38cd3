//! What is wrong with a certificate, kept without its record, for metrics and notifications.

use crate::Problem;
use crate::expiry::End;
use crate::health::{Condition, Health, expired_in_use, health, overdue_at};
use crate::record::{Part, Record};
use crate::time::Timestamp;

/// A pod's owner can write any record, and the controller keeps one of these for each pod.
const MAX_KEPT: usize = 16;
const MAX_TEXT: usize = 700;

/// Every kind of thing that an operator is told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Fault(Part),
    Expiring,
    Expired,
    Overdue,
    /// No step fails, and yet it does not get well.
    Unfinished,
    CaFailed,
    CaBlocked,
}

impl Trouble {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fault(part) => part.stage(),
            Self::Expiring => "expiring",
            Self::Expired => "expired",
            Self::Overdue => "overdue",
            Self::Unfinished => "unfinished",
            Self::CaFailed => "ca-failed",
            Self::CaBlocked => "ca-blocked",
        }
    }
}

/// It goes on with the clock, so a record that nobody writes any more does not stay well.
#[derive(Clone, Debug)]
pub struct Standing {
    /// Of its rotation, when the record was seen.
    pub condition: Condition,
    pub not_after: Option<Timestamp>,
    pub ends: Box<[End]>,
    recorded: Box<[(Trouble, Problem)]>,
    overdue_at: Timestamp,
    end_of_leaf_in_use: Option<Timestamp>,
    owner_title: &'static str,
}

impl Standing {
    pub fn of(record: &Record, now: Timestamp) -> Self {
        let health: Health = health(record, now);
        let faults = record.faults.iter().take(MAX_KEPT);
        let mut recorded: Vec<(Trouble, Problem)> = faults
            .map(|fault| (Trouble::Fault(fault.part), shorten(&fault.problem)))
            .collect();
        let is_late: bool = matches!(health.condition, Condition::Expired | Condition::Overdue);
        if recorded.is_empty() && !is_late && !health.is_well() {
            let under_way = || Problem::new("its rotation does not end", "run `certwheel status`");
            let finding = health.findings.first();
            let problem: Problem = finding.map_or_else(under_way, |it| shorten(&it.problem));
            recorded.push((Trouble::Unfinished, problem));
        }
        Self {
            condition: health.condition,
            not_after: record.not_after(),
            ends: record.ends().iter().take(MAX_KEPT).cloned().collect(),
            recorded: recorded.into(),
            overdue_at: record.stored.as_ref().map_or(Timestamp::MAX, overdue_at),
            end_of_leaf_in_use: record.end_of_leaf_in_use(),
            owner_title: record.about.owner_title(),
        }
    }

    /// As `status` would show it.
    pub fn state(&self, now: Timestamp) -> Condition {
        match self.condition {
            _ if self.not_after.is_some_and(|end| now >= end) => Condition::Expired,
            condition if !condition.is_untroubled() => condition,
            _ if now > self.overdue_at => Condition::Overdue,
            _ if self.ends.iter().any(|end| end.is_near(now)) => Condition::Expiring,
            condition => condition,
        }
    }

    /// Each once.
    pub fn failing_stages(&self) -> impl Iterator<Item = &'static str> {
        let fails = |stage: &&str| self.recorded.iter().any(|(it, _)| it.name() == *stage);
        Part::STAGES.into_iter().filter(fails)
    }

    pub fn troubles(&self, now: Timestamp) -> Vec<(Trouble, Problem)> {
        let mut all: Vec<(Trouble, Problem)> = self.recorded.to_vec();
        let late = |cause: String| {
            let owner: &str = self.owner_title;
            Problem::new(
                cause,
                format!("run `certwheel status`, and read the log of {owner}"),
            )
        };
        let end: Timestamp = self.not_after.unwrap_or(Timestamp::MAX);
        let is_explained: bool = self.failing_stages().next().is_some();
        if now >= end {
            all.push((Trouble::Expired, late(format!("it expired at {end}"))));
        } else if let Some(end) = self.end_of_leaf_in_use.filter(|end| *end <= now) {
            all.push((Trouble::Expired, expired_in_use(end)));
        }
        // An expiry is no recovery from what led up to it, so these go on.
        if now > self.overdue_at && !is_explained {
            let cause: String = format!("it has not been renewed, and ends at {end}");
            all.push((Trouble::Overdue, late(cause)));
        }
        let near = self.ends.iter().filter(|end| end.is_near(now));
        all.extend(near.map(|end| (Trouble::Expiring, end.problem())));
        all
    }
}

fn shorten(problem: &Problem) -> Problem {
    let start = |text: &str| text.chars().take(MAX_TEXT).collect::<String>();
    Problem::new(start(&problem.cause), start(&problem.fix))
}
