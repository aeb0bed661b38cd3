//! Trust before leaf: a root reaches every trust target before a leaf under it is stored.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Decision, Pass};
use crate::facts::{StoreState, Trusted};
use crate::pki::{Cert, Fingerprint, Pair, fingerprints};
use crate::reason::Reason;
use crate::record::{Part, Placed};
use crate::time::{SignedDuration, TimestampExt};

/// A one-shot run stays for a settling time up to this long, and leaves a longer one to the next run.
pub const LONGEST_STAY: SignedDuration = SignedDuration::from_secs(10);

impl Pass<'_> {
    pub(super) fn spread_trust(&mut self, bundle: &[Cert]) -> Decision {
        let facts = self.facts;
        if facts.trust.is_empty() {
            self.record.placed.clear();
            return Continue(());
        }
        let wanted = fingerprints(bundle);
        self.note_placed(&wanted);
        // Only roots that certwheel placed are ever taken out.
        let outdated: Vec<Fingerprint> = self
            .record
            .placed
            .iter()
            .map(|placed| placed.root)
            .filter(|root| !wanted.contains(root))
            .collect();
        let nowhere = |root: &Fingerprint| {
            facts
                .trust
                .iter()
                .all(|target| target.as_ref().is_ok_and(|target| !target.mentions(root)))
        };
        let in_use = self.record.stored.as_ref().and_then(|stored| stored.root);
        self.record
            .placed
            .retain(|placed| wanted.contains(&placed.root) || !nowhere(&placed.root));
        // A root that is taken out settles anew. The one in use has no wait, and its repair is urgent.
        for placed in self
            .record
            .placed
            .iter_mut()
            .filter(|placed| Some(placed.root) != in_use)
        {
            placed.everywhere_since = facts
                .is_trusted_everywhere(&placed.root)
                .then(|| placed.everywhere_since.unwrap_or(self.now));
        }
        for (index, target) in facts.trust.iter().enumerate() {
            match target {
                Ok(Trusted::Absent(Some(problem))) | Err(problem) => {
                    self.stand(Part::Trust(index), problem.clone())
                }
                Ok(target) => {
                    let add: Vec<Cert> = bundle
                        .iter()
                        .filter(|root| target.lacks(&root.fingerprint()))
                        .cloned()
                        .collect();
                    self.mend(
                        index,
                        add,
                        outdated
                            .iter()
                            .filter(|root| target.mentions(root))
                            .copied()
                            .collect(),
                    )?;
                }
            }
        }
        Continue(())
    }

    pub(super) fn note_placed(&mut self, roots: &[Fingerprint]) {
        for root in roots {
            if self.record.placed.iter().all(|placed| placed.root != *root) {
                self.record.placed.push(Placed {
                    root: *root,
                    everywhere_since: None,
                });
            }
        }
    }

    fn mend(&mut self, target: usize, add: Vec<Cert>, drop: Vec<Fingerprint>) -> Decision {
        let part: Part = Part::Trust(target);
        let is_right: bool = add.is_empty() && drop.is_empty();
        match self.is_fought_over(part, is_right) {
            false if is_right => self.record.clear(part),
            false if self.may_try(part) => {
                return Break((Action::Trust { target, add, drop }, Reason::Bundle));
            }
            _ => {}
        }
        Continue(())
    }

    /// The part of `bundle` that a store may hold: a root gets there only after the trust targets,
    /// so the reload that follows covers both.
    pub(super) fn spread_part(
        &self,
        bundle: &[Cert],
        held: Option<(&Pair, &StoreState)>,
    ) -> Vec<Cert> {
        let stored: &[Cert] = held
            .and_then(|(_, store)| store.bundle.as_deref())
            .unwrap_or_default();
        let in_use = self.record.stored.as_ref().and_then(|stored| stored.root);
        let may_store = |root: &&Cert| {
            self.facts.trust.is_empty()
                || stored.contains(root)
                || in_use == Some(root.fingerprint())
                || self
                    .placed(root)
                    .is_some_and(|placed| placed.everywhere_since.is_some())
        };
        bundle.iter().filter(may_store).cloned().collect()
    }

    /// Whether a leaf under `root` may be stored. The built-in CA has `settled` its roots already.
    pub(super) fn root_is_ready(&mut self, root: &Cert, settled: bool) -> bool {
        let id = root.fingerprint();
        if self.facts.trust.is_empty()
            || self
                .record
                .stored
                .as_ref()
                .is_some_and(|stored| stored.root == Some(id))
        {
            return true;
        }
        let Some(since) = self.placed(root).and_then(|placed| placed.everywhere_since) else {
            return false;
        };
        // Waiting helps only while a leaf under another root can be served in the meantime.
        let others = self
            .record
            .holds
            .iter()
            .filter(|hold| hold.root != id && (hold.certificate.is_some() || !settled));
        let Some(served_until) = others.map(|hold| hold.until).max() else {
            return true;
        };
        let ready = since
            .plus(self.spec.settle)
            .min(served_until.plus(-self.spec.settle));
        if ready > self.now {
            self.wait.busy |= self.spec.settle <= LONGEST_STAY;
            self.wake(ready, Reason::Settling);
        }
        ready <= self.now
    }

    fn placed(&self, root: &Cert) -> Option<&Placed> {
        self.record
            .placed
            .iter()
            .find(|placed| placed.root == root.fingerprint())
    }
}
