//! The part of a pass that looks at the application: what it serves, and when it started.

use certwheel_core::facts::{Offer, Running, StoreState};
use certwheel_core::pki::{Cert, Fingerprint, Pair, RootName, fingerprints};
use certwheel_core::reason::Reason;
use certwheel_core::record::{Record, Stored};
use certwheel_core::spec::RootsProof;
use certwheel_core::time::Timestamp;
use futures_util::future::join_all;

use super::kinds::Expected;
use super::pass::{Halt, Pass};
use super::slots::Party;

impl Pass<'_> {
    pub(super) async fn verify(&mut self, handshakes: usize, reason: &Reason) -> Result<(), Halt> {
        self.facts.checked = true;
        let Some(stored) = &self.record.stored else {
            return Ok(());
        };
        let (chain, roots): (&[Cert], Option<&[Cert]>) = self.certificates_of(stored);
        let former_roots: Vec<RootName> = self.former_roots(chain, roots.unwrap_or_default());
        let expected = Expected {
            stored,
            chain,
            roots,
            former_roots: &former_roots,
            handshakes,
            asks_for_each_name: self.facts.is_acme(),
            new_root: self.new_root(stored, roots.unwrap_or_default()),
            serving: self.record.serving.as_ref(),
            sightings: self.record.sightings.as_deref().unwrap_or_default(),
            refusals: &self.record.roots.refusals,
            lingering: &self.record.roots.lingering,
            reason,
        };
        let targets = self.certificate.verify.iter();
        let looks = join_all(targets.map(|target| target.look(expected)));
        let observations = self.slot.wait_for(Party::Application, looks).await?;
        self.record.observed(
            stored.leaf,
            &observations.concat(),
            handshakes,
            self.platform.now(),
        );
        Ok(())
    }

    /// The chain and the roots that the record stands for, as far as they can be read.
    fn certificates_of(&self, stored: &Stored) -> (&[Cert], Option<&[Cert]>) {
        let supplied = match &self.facts.offer {
            Ok(Offer::Supplied { set, .. }) => Some(set),
            _ => None,
        };
        let pair: Option<&Pair> = self
            .stores()
            .filter_map(|held: &StoreState| held.pair.as_ref())
            .chain(supplied.map(|set| &set.pair))
            .find(|pair| pair.leaf().fingerprint() == stored.leaf);
        let roots: Option<&[Cert]> = self
            .stores()
            .filter_map(|held| held.bundle.as_deref())
            .chain(supplied.map(|set| &set.bundle[..]))
            .find(|roots| fingerprints(roots) == stored.bundle);
        (pair.map_or(&[], Pair::chain), roots)
    }

    fn new_root<'r>(&self, stored: &Stored, roots: &'r [Cert]) -> Option<&'r Cert> {
        let own: Fingerprint = stored.root?;
        let has_old_leaves: bool = self.record.holds.iter().any(|hold| hold.root != own);
        let root: Option<&Cert> = roots.iter().find(|root| root.fingerprint() == own);
        root.filter(|_| has_old_leaves)
    }

    fn former_roots(&self, chain: &[Cert], roots: &[Cert]) -> Vec<RootName> {
        let mut former: Vec<RootName> = self.record.roots.trusted.clone();
        // A server that has never shown a root may be living on the bridge.
        if let ([], [_leaf, bridge], Some(_)) = (&former[..], chain, &self.record.authority) {
            former.push(RootName::of_issuer(bridge));
        }
        former.retain(|name| roots.iter().all(|root| RootName::of(root) != *name));
        former
    }

    /// Finding a process is not free, so at rest it is done only where a restart would be news.
    pub(super) fn is_restart_awaited(&self) -> bool {
        let record: &Record = &self.record;
        let is_asked: bool = self.certificate.spec.about.min_roots_proof == RootsProof::Restarted;
        let is_due: bool = is_asked || !record.application_seen || record.is_stale();
        is_due && record.roots.evidence < RootsProof::Restarted
    }

    pub(super) async fn observe_application(&mut self) {
        let processes = self.certificate.processes.iter();
        let found = join_all(processes.map(|processes| processes.running())).await;
        // One that cannot be looked at may be as old as any.
        let oldest: Option<Running> = found
            .into_iter()
            .map(|running| running.unwrap_or(Running::Since(Timestamp::MIN)))
            .min();
        self.facts.application = Some(oldest.unwrap_or(Running::Unseen));
    }
}
