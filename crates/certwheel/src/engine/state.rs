//! What is remembered of a key between its turns, besides its record.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::order::OpenOrder;
use certwheel_core::record::{Fault, Part, Record};
use certwheel_core::time::{MINUTE, Timestamp, TimestampExt};

use super::siblings::Siblings;
use super::tenure::Tenure;

#[derive(Clone)]
pub struct ReconcileState {
    pub(super) started: Timestamp,
    pub(super) has_reported: bool,
    /// The last pass ran the hook for an issuance, and then had to end before it.
    pub(super) has_run_hook: bool,
    /// A fault of the record itself has no record to stand in.
    pub(super) state_fault: Option<Box<Fault>>,
    pub(super) order: Option<Box<OpenOrder>>,
    /// The state store is known to have it among the CA's members.
    pub(super) is_member: bool,
    pub(super) tenure: Tenure,
    /// Only for the length of a pass.
    pub(super) siblings: Option<Arc<Siblings>>,
}

impl ReconcileState {
    pub fn new(started: Timestamp) -> Self {
        Self {
            started,
            has_reported: false,
            has_run_hook: false,
            state_fault: None,
            order: None,
            is_member: false,
            tenure: Tenure::New,
            siblings: None,
        }
    }

    /// For a config that was read again.
    pub(super) fn only_its_order(self, started: Timestamp) -> Self {
        Self {
            order: self.order,
            ..Self::new(started)
        }
    }

    /// The config may have been read again during a pass.
    pub(super) fn restarted_as(self, latest: &Self) -> Self {
        Self {
            started: latest.started,
            ..self
        }
    }

    /// Of the order that it has open.
    pub fn ticket(&self) -> Option<&str> {
        self.order.as_ref().map(|order| &*order.saved.ticket)
    }

    /// Notes a failure that no stored record can hold, and says when to try again.
    pub fn fail(&mut self, record: &mut Record, problem: Problem, now: Timestamp) -> Timestamp {
        if let Some(fault) = self.state_fault.take() {
            record.faults.push(*fault);
        }
        record.fail(Part::State, problem, now);
        let fault: Option<&Fault> = record.fault(Part::State);
        self.state_fault = fault.cloned().map(Box::new);
        let retry_at: Option<Timestamp> = fault.and_then(|fault| fault.retry_at);
        retry_at.unwrap_or(now).min(now.plus(MINUTE))
    }

    /// Returns whether it had been failing.
    pub fn succeed(&mut self) -> bool {
        self.state_fault.take().is_some()
    }
}
