//! Telling the application, once for each change of what is stored.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Decision, Pass};
use crate::facts::Offer;
use crate::pki::{Fingerprint, Pair};
use crate::reason::Reason;
use crate::record::{Delivery, Part, Progress};
use crate::time::Timestamp;

impl Pass<'_> {
    /// Starts a round of reloads if a store holds content that the last round did not cover.
    pub(super) fn open_delivery(&mut self, contents: Vec<Fingerprint>, reason: Reason) {
        let before = self.record.delivery.as_ref();
        if before.is_some_and(|delivery| {
            contents
                .iter()
                .all(|content| delivery.contents.contains(content))
        }) {
            return;
        }
        self.record.delivery = Some(Delivery {
            contents,
            reason: if before.is_none() {
                Reason::Bootstrap
            } else {
                reason
            },
            since: self.now,
            reloads: Vec::new(),
            acknowledged: false,
            restarted: false,
            last_reload: before.and_then(|delivery| delivery.last_reload),
            repeats: 0,
            escalations: Vec::new(),
        });
        if let Some(serving) = &mut self.record.serving {
            serving.doubt(self.now);
        }
        self.record
            .faults
            .retain(|fault| !matches!(fault.part, Part::Escalate(_)));
        // New content deserves a try at once, even where the last one was failing.
        for fault in self
            .record
            .faults
            .iter_mut()
            .filter(|fault| matches!(fault.part, Part::Reload(_)))
        {
            fault.retry_at = Some(self.now);
        }
    }

    pub(super) fn reload(&mut self) -> Decision {
        let Some(delivery) = &mut self.record.delivery else {
            return Continue(());
        };
        delivery
            .reloads
            .resize(self.spec.reloads.len(), Progress::Pending);
        let reason = if delivery.repeats > 0 {
            Reason::Stale
        } else {
            delivery.reason.clone()
        };
        let reloads = delivery.reloads.clone();
        if !self.take_turn(&reloads) {
            return Continue(());
        }
        self.run_unfinished(&reloads, Part::Reload, reason)
    }

    pub(super) fn run_unfinished(
        &mut self,
        progress: &[Progress],
        part: fn(usize) -> Part,
        reason: Reason,
    ) -> Decision {
        if !self.is_loadable() {
            return Continue(());
        }
        for (index, progress) in progress
            .iter()
            .enumerate()
            .filter(|(_, progress)| **progress != Progress::Done)
        {
            let part = part(index);
            if self.may_try(part) {
                return Break((Action::Reload(part), reason));
            }
            self.wait.busy |= *progress == Progress::Pending
                && self
                    .record
                    .fault(part)
                    .is_none_or(|fault| fault.retry_at.is_some())
                && self
                    .facts
                    .postponed
                    .iter()
                    .any(|(postponed, _)| *postponed == part);
        }
        Continue(())
    }

    /// When the application was last given something, or told of it.
    pub(super) fn last_change(&self) -> Option<Timestamp> {
        let delivery: &Delivery = self.record.delivery.as_ref()?;
        delivery.last_reload.max(Some(delivery.since))
    }

    /// Whether an application that reloads now finds the recorded leaf, whole and valid.
    pub(super) fn is_loadable(&self) -> bool {
        let Some(stored) = self
            .record
            .stored
            .as_ref()
            .filter(|stored| self.now < stored.not_after)
        else {
            return false;
        };
        let is_recorded = |pair: &Pair| pair.leaf().fingerprint() == stored.leaf;
        match &self.facts.offer {
            Ok(Offer::Supplied { set, .. }) if self.facts.stores.is_empty() => {
                is_recorded(&set.pair)
            }
            _ => self
                .stores()
                .any(|held| held.bundle.is_some() && held.pair.as_ref().is_some_and(is_recorded)),
        }
    }
}
