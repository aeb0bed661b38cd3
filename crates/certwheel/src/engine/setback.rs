//! Refusing a supplied chain that is worse than the one in use. With the leaf unchanged, a server
//! that is slow to reload would go on showing the good chain, and so seem to prove the bad one.

use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::pki::CertSet;
use certwheel_core::record::{PairId, Record, Stored};
use certwheel_core::spec::Target;
use certwheel_core::time::Timestamp;

use super::pass::Pass;
use crate::net;

impl Pass<'_> {
    pub(super) fn refuse_setback(&mut self) {
        let Ok(Offer::Supplied { set, renewable }) = &self.facts.offer else {
            return;
        };
        if !is_other_chain_of_proven_leaf(set, &self.record) {
            return;
        }
        match check(set, self.platform.now()) {
            Ok(()) => {}
            // A source that is in fault is not asked, and this one has a better pair only if it is.
            Err(_) if *renewable => self.facts.offer = Ok(Offer::OnRequest),
            Err(problem) => self.facts.offer = Err(problem),
        }
    }
}

fn check(set: &CertSet, now: Timestamp) -> Result<(), Problem> {
    net::check_chain(set.pair.chain(), &set.bundle, None, now).map_err(|problem| {
        Problem::new(
            format!(
                "the leaf in use now comes with issuers that a strict client refuses: {}",
                problem.cause
            ),
            "put its earlier issuers back after the leaf",
        )
    })
}

fn is_other_chain_of_proven_leaf(set: &CertSet, record: &Record) -> bool {
    // The client of a `verify` command may have roots that are not known here.
    let is_handshake = |target: &Target| !matches!(target, Target::Exec(_));
    let has_handshakes: bool = record.has_targets() && record.about.verify.iter().any(is_handshake);
    let is_other_chain = |stored: &Stored| {
        stored.has_worked
            && stored.leaf == set.pair.leaf().fingerprint()
            && !stored.pair().is(PairId::of(&set.pair))
    };
    has_handshakes && record.stored.as_ref().is_some_and(is_other_chain)
}
