//! How a mode learns what the engine did.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::{CertSet, Fingerprint};
use certwheel_core::reason::Reason;
use certwheel_core::record::{Fault, Part, Record, Stored, Verdict};

use certwheel_core::time::Timestamp;

use super::{CaProgress, Certificate};

pub enum Event<'a> {
    AuthorityCreated,
    TrustChanged {
        target: usize,
        added: usize,
        dropped: usize,
    },
    Stored {
        store: usize,
        set: &'a CertSet,
        reason: &'a Reason,
    },
    /// The recorded leaf changed.
    Rotated {
        stored: &'a Stored,
        is_first: bool,
    },
    Reloaded {
        part: Part,
        reason: &'a Reason,
    },
    Waiting {
        cause: &'a str,
    },
    Verified {
        leaf: Fingerprint,
    },
    Revoked {
        leaf: Fingerprint,
    },
    Warned(&'a Problem),
    /// A warning about what an earlier owner or another CA had put there.
    FoundInStore(&'a Problem),
    /// With the end of the stored certificate.
    Failed(&'a Fault, Option<Timestamp>),
    Recovered(Part),
}

pub trait Report: Send + Sync {
    fn event(&self, certificate: &Certificate, event: Event<'_>);
    /// After each pass. `is_stored` means that every store holds the recorded leaf.
    fn certificate(&self, certificate: &Certificate, record: &Record, is_stored: bool);
    /// `None` if there is no such CA any more.
    fn authority(&self, name: &Arc<str>, progress: Option<Result<&CaProgress, &Problem>>);
}

/// Tells what a saved record says that the one before it did not.
pub fn differences<'a>(before: &'a Record, after: &'a Record, mut tell: impl FnMut(Event<'_>)) {
    let is_verified = |record: &Record| record.verdict() == Some(Verdict::Verified);
    if let Some(stored) = &after.stored {
        let is_new = before
            .stored
            .as_ref()
            .is_none_or(|old| old.leaf != stored.leaf);
        if is_new {
            tell(Event::Rotated {
                stored,
                is_first: before.stored.is_none(),
            });
            stored
                .warning
                .iter()
                .for_each(|warning| tell(Event::Warned(warning)));
        }
        if is_verified(after) && (is_new || !is_verified(before)) {
            tell(Event::Verified { leaf: stored.leaf });
        }
    }
    if let Some(warning) = &after.roots.warning
        && after.roots.warning != before.roots.warning
    {
        tell(Event::Warned(warning));
    }
    let of_ca = |record: &Record| record.renewal_info.as_ref().map(|it| it.warnings());
    let known: Vec<Problem> = of_ca(before).unwrap_or_default();
    for warning in of_ca(after)
        .iter()
        .flatten()
        .filter(|it| !known.contains(it))
    {
        tell(Event::Warned(warning));
    }
    if let Some(leaf) = after.revocations.last_done
        && before.revocations.last_done != Some(leaf)
    {
        tell(Event::Revoked { leaf });
    }
    let found = |record: &'a Record| {
        let taken_over = record.taken_over.iter().map(|(_, problem)| problem);
        taken_over.chain(&record.store_warnings)
    };
    for warning in found(after).filter(|it| found(before).all(|old| old != *it)) {
        tell(Event::FoundInStore(warning));
    }
    if let (None, Some(cause)) = (before.waiting_for(), after.waiting_for()) {
        tell(Event::Waiting { cause });
    }
    for fault in after.faults.iter().filter(|fault| {
        before
            .fault(fault.part)
            .is_none_or(|old| old.count != fault.count || old.problem != fault.problem)
    }) {
        tell(Event::Failed(fault, after.not_after()));
    }
    for fault in before
        .faults
        .iter()
        .filter(|fault| after.fault(fault.part).is_none())
    {
        tell(Event::Recovered(fault.part));
    }
}
