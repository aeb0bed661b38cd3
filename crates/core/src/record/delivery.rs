//! How far the application has been told of what is stored.

use serde::{Deserialize, Serialize};

use super::{Part, Record};
use crate::Problem;
use crate::facts::Reloaded;
use crate::pki::Fingerprint;
use crate::reason::Reason;
use crate::spec::ReloadId;
use crate::time::Timestamp;

/// The reloads that follow one change of the stored content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    /// A digest of the content of each store that has it.
    pub contents: Vec<Fingerprint>,
    pub reason: Reason,
    /// When the present round of reloads became necessary.
    pub since: Timestamp,
    pub reloads: Vec<Progress>,
    pub acknowledged: bool,
    /// A rollout has ended, or an escalation has run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restarted: bool,
    pub last_reload: Option<Timestamp>,
    /// How often signals were repeated because the server stayed stale.
    pub repeats: u32,
    /// Empty until escalation begins.
    pub escalations: Vec<Progress>,
    /// What each of `reloads` and `escalations` is. An earlier release knew them by their place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reload_ids: Vec<ReloadId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub escalation_ids: Vec<ReloadId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    Pending,
    /// The application has never been seen, for this reason.
    Waiting(String),
    Done,
}

impl Delivery {
    /// Before any reload.
    pub(crate) fn new(contents: Vec<Fingerprint>, reason: Reason, now: Timestamp) -> Self {
        Self {
            contents,
            reason,
            since: now,
            reloads: Vec::new(),
            acknowledged: false,
            restarted: false,
            last_reload: None,
            repeats: 0,
            escalations: Vec::new(),
            reload_ids: Vec::new(),
            escalation_ids: Vec::new(),
        }
    }
}

impl Record {
    pub fn reloads_done(&self) -> bool {
        self.delivery.as_ref().is_some_and(|delivery| {
            delivery
                .reloads
                .iter()
                .all(|progress| *progress == Progress::Done)
        })
    }

    /// Whether the application, which has been seen, is still to be told of the last change.
    pub fn is_reload_due(&self) -> bool {
        self.delivery
            .as_ref()
            .is_some_and(|delivery| delivery.reloads.contains(&Progress::Pending))
    }

    pub fn last_reload(&self) -> Option<Timestamp> {
        self.delivery.as_ref()?.last_reload
    }

    /// Whether the application has been given nothing but its first certificate.
    pub(crate) fn is_first_delivery(&self) -> bool {
        let is_first = |delivery: &Delivery| delivery.reason == Reason::Bootstrap;
        self.delivery.as_ref().is_some_and(is_first)
    }

    pub(crate) fn has_begun_to_escalate(&self) -> bool {
        let has_begun = |delivery: &Delivery| !delivery.escalations.is_empty();
        self.delivery.as_ref().is_some_and(has_begun)
    }

    /// Why a reload waits for the application's first start, if one does.
    pub fn waiting_for(&self) -> Option<&str> {
        self.delivery
            .iter()
            .flat_map(|delivery| &delivery.reloads)
            .find_map(|progress| match progress {
                Progress::Waiting(cause) => Some(cause.as_str()),
                _ => None,
            })
    }

    /// Notes how a reload or an escalation for the delivery with these `contents` went.
    pub fn reloaded(
        &mut self,
        part: Part,
        contents: &[Fingerprint],
        outcome: Result<Reloaded, Problem>,
        now: Timestamp,
    ) {
        let Some(delivery) = self
            .delivery
            .as_mut()
            .filter(|delivery| delivery.contents == contents)
        else {
            return;
        };
        let progress = match part {
            Part::Reload(index) => delivery.reloads.get_mut(index),
            Part::Escalate(index) => delivery.escalations.get_mut(index),
            _ => None,
        };
        let Some(progress) = progress else { return };
        match outcome {
            Ok(outcome @ (Reloaded::Done | Reloaded::Restarted)) => {
                if let (Progress::Pending, Some(serving)) = (&progress, &mut self.serving) {
                    serving.doubt(now);
                }
                *progress = Progress::Done;
                delivery.acknowledged = true;
                delivery.restarted |=
                    outcome == Reloaded::Restarted || matches!(part, Part::Escalate(_));
                delivery.last_reload = Some(now);
                self.application_seen = true;
            }
            Ok(Reloaded::Begun(_)) => {
                *progress = Progress::Pending;
                delivery.last_reload = Some(now);
                self.application_seen = true;
            }
            Ok(Reloaded::Held(problem)) => {
                *progress = Progress::Pending;
                return self.stand(part, problem, now);
            }
            Ok(Reloaded::Nudged) => (*progress, delivery.last_reload) = (Progress::Done, Some(now)),
            Ok(Reloaded::Requested | Reloaded::Skipped) => *progress = Progress::Done,
            // What held a rollout is gone. A failure stands until the reload succeeds.
            Ok(Reloaded::Later(_)) => {
                return self
                    .faults
                    .retain(|fault| fault.part != part || fault.retry_at.is_some());
            }
            Ok(Reloaded::Absent(problem)) if !self.application_seen => {
                *progress = Progress::Waiting(problem.cause)
            }
            Ok(Reloaded::Absent(problem)) | Err(problem) => {
                *progress = Progress::Pending;
                return self.fail(part, problem, now);
            }
        }
        self.clear(part);
    }
}
