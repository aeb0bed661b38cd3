//! Telling the application, once for each change of what is stored.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Decision, Pass};
use crate::facts::{Offer, Running};
use crate::pki::{Fingerprint, Pair};
use crate::reason::Reason;
use crate::record::{Delivery, Fault, Part, Progress};
use crate::spec::{ReloadId, Repeat};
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
        let reason: Reason = match before {
            Some(_) => reason,
            None => Reason::Bootstrap,
        };
        self.record.delivery = Some(Delivery {
            last_reload: before.and_then(|delivery| delivery.last_reload),
            ..Delivery::new(contents, reason, self.now)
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

    /// Takes progress and faults along with the reloads that have changed places in the spec.
    pub(super) fn recognise_reloads(&mut self) {
        let Some(delivery) = &mut self.record.delivery else {
            return;
        };
        let faults: &mut Vec<Fault> = &mut self.record.faults;
        let ids: Vec<ReloadId> = self.spec.reloads.iter().map(|reload| reload.id).collect();
        let before: Vec<ReloadId> = std::mem::replace(&mut delivery.reload_ids, ids.clone());
        rearrange(&before, &ids, &mut delivery.reloads, faults, Part::Reload);
        let before: Vec<ReloadId> = std::mem::take(&mut delivery.escalation_ids);
        if !delivery.escalations.is_empty() {
            let ids: &[ReloadId] = &self.spec.escalations;
            rearrange(
                &before,
                ids,
                &mut delivery.escalations,
                faults,
                Part::Escalate,
            );
            delivery.escalation_ids = ids.into();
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
                if !self.is_signal_to_nobody(part) && !self.is_cleared(&reason)? {
                    return Continue(());
                }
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

    /// It is tried again and again until the application starts, which a check might get in the way of.
    fn is_signal_to_nobody(&self, part: Part) -> bool {
        let is_signal: bool = matches!(
            part,
            Part::Reload(index) if self.spec.reloads[index].repeat == Repeat::WhileStale
        );
        let is_absent: bool = matches!(self.facts.application, Some(Running::Unseen));
        is_signal && is_absent && !self.record.application_seen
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

/// From the order `before` to `after`. With nothing `before`, each is known by its place.
fn rearrange(
    before: &[ReloadId],
    after: &[ReloadId],
    progress: &mut Vec<Progress>,
    faults: &mut Vec<Fault>,
    part: fn(usize) -> Part,
) {
    if before.is_empty() || before == after {
        return;
    }
    let mut unclaimed: Vec<Option<ReloadId>> = before.iter().copied().map(Some).collect();
    let mut origins: Vec<Option<usize>> = Vec::new();
    for id in after {
        let origin: Option<usize> = unclaimed.iter().position(|other| *other == Some(*id));
        if let Some(index) = origin {
            unclaimed[index] = None;
        }
        origins.push(origin);
    }
    let carried = |origin: &Option<usize>| {
        let known: Option<&Progress> = origin.and_then(|index| progress.get(index));
        known.cloned().unwrap_or(Progress::Pending)
    };
    *progress = origins.iter().map(carried).collect();
    faults.retain_mut(|fault| {
        let Some(origin) = (0..before.len()).find(|index| part(*index) == fault.part) else {
            return true;
        };
        let place: Option<usize> = origins.iter().position(|it| *it == Some(origin));
        if let Some(index) = place {
            fault.part = part(index);
        }
        place.is_some()
    });
}
