//! The part of a pass that readies its source: it founds the CA, runs the hook, or asks a supplier.

use certwheel_core::Problem;
use certwheel_core::authority::missing;
use certwheel_core::facts::{Offer, Written};
use certwheel_core::pki::Fingerprint;
use certwheel_core::reason::Reason;
use certwheel_core::record::Part;

use super::kinds::{Certificate, Occasion};
use super::pass::{Halt, Pass};
use super::report::Event;
use super::slots::Party;

impl Pass<'_> {
    pub(super) async fn create_authority(&mut self) -> Result<(), Halt> {
        let Certificate { source, spec, .. } = self.certificate;
        let create = async {
            if let Some(siblings) = &self.siblings
                && let Some(name) = siblings.with_leaf_of_a_ca(self.certificate).await
            {
                return Err(missing().at(format!("by the store of {name}")));
            }
            source
                .require_issuer()?
                .create_authority(spec.about.ca)
                .await
        };
        match create.await {
            Ok(Written::Yes) => self.tell(Event::AuthorityCreated),
            Ok(Written::Conflict) => {}
            Err(problem) => self.fail(Part::Source, problem),
        }
        self.observe().await
    }

    pub(super) async fn run_hook(&mut self, reason: &Reason) -> Result<(), Halt> {
        self.facts.hook_ran = true;
        let Some(hook) = &self.certificate.hook else {
            return Ok(());
        };
        let running = hook.before_issuance(self.occasion(reason));
        match self.slot.wait_for(Party::Command, running).await? {
            Ok(()) => self.record.clear(Part::Hook),
            Err(problem) => self.fail(Part::Hook, problem),
        }
        Ok(())
    }

    pub(super) async fn ask(&mut self, reason: &Reason) -> Result<(), Halt> {
        self.facts.asked = true;
        let Some(supplier) = &self.certificate.source.supplier else {
            return Ok(());
        };
        let asking = supplier.ask(self.occasion(reason));
        if let Err(problem) = self.slot.wait_for(Party::Command, asking).await? {
            self.fail(Part::Issuance, problem);
            return Ok(());
        }
        self.observe().await?;
        match &self.offer {
            Some(Offer::Supplied { set, .. }) => {
                self.note_supplied(set.pair.leaf().fingerprint(), reason)
            }
            // A hook has handed the certificate back to its issuer.
            Some(Offer::Signer(_) | Offer::Issuer(_) | Offer::NoAuthority) => {
                self.facts.asked = false
            }
            Some(Offer::OnRequest) | None => {}
        }
        Ok(())
    }

    fn note_supplied(&mut self, leaf: Fingerprint, reason: &Reason) {
        let stored: Option<Fingerprint> = self.record.stored_leaf();
        if stored != Some(leaf) {
            self.note_issued(leaf, None, reason);
        } else if *reason == Reason::Requested {
            self.record.renewals_done = self.record.renewals_asked;
        } else {
            let problem = Problem::new(
                "the source gave the same certificate again",
                "have it make a new one when it is asked, or renew it later in its life",
            );
            self.fail(Part::Issuance, problem);
        }
    }

    fn occasion<'r>(&self, reason: &'r Reason) -> Occasion<'r> {
        Occasion {
            reason,
            is_first: self.record.stored.is_none(),
            now: self.platform.now(),
        }
    }
}
