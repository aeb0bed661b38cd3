//! The part of a pass that writes to trust targets and stores.

use certwheel_core::Problem;
use certwheel_core::facts::{Preflight, Publication, StoreState, Written};
use certwheel_core::pki::{Cert, CertSet, Fingerprint};
use certwheel_core::reason::Reason;
use certwheel_core::record::Part;

use super::pass::{Halt, Pass};
use super::report::Event;

impl Pass<'_> {
    pub(super) async fn change_trust(
        &mut self,
        target: usize,
        add: &[Cert],
        drop: &[Fingerprint],
    ) -> Result<(), Halt> {
        self.confirm_source().await?;
        match self.certificate.trust[target].change(add, drop).await {
            Ok(Written::Yes) => {
                self.record.note_trusted(target, add, self.platform.now());
                self.tell(Event::TrustChanged {
                    target,
                    added: add.len(),
                    dropped: drop.len(),
                });
            }
            Ok(Written::Conflict) => return Err(Halt::Conflict),
            Err(problem) => self.fail(Part::Trust(target), problem),
        }
        self.observe().await
    }

    pub(super) async fn publish(
        &mut self,
        store: usize,
        publication: &Publication,
        reason: &Reason,
    ) -> Result<(), Halt> {
        let set: &CertSet = &publication.set;
        self.begin_trial().await?;
        self.confirm_source().await?;
        let revision = self.facts.stores[store]
            .as_ref()
            .map_or("", |held| &held.revision);
        match self.certificate.stores[store]
            .publish(publication, revision)
            .await
        {
            Ok(Written::Conflict) => return Err(Halt::Conflict),
            Ok(Written::Yes) => {
                if self.record.has_stored(set) {
                    self.record
                        .note_repair(Part::Store(store), self.platform.now());
                }
                self.facts.checked = false;
                self.facts.preflight = Preflight::NotRun;
                if let Some(preflight) = &self.certificate.preflight {
                    preflight.note_stored();
                }
                self.tell(Event::Stored { store, set, reason });
            }
            Err(problem) => {
                self.fail(Part::Store(store), problem);
                return Ok(());
            }
        }
        self.observe().await?;
        match &self.facts.stores[store] {
            Ok(StoreState {
                damage: Some(damage),
                ..
            }) => {
                let problem = Problem::new(
                    format!("it does not keep what was written: {damage}"),
                    "check what else writes to it, and for a folder its file system",
                );
                self.fail(Part::Store(store), problem);
            }
            Ok(held) if held.pair.as_ref() != Some(&set.pair) => return Err(Halt::Conflict),
            _ => {}
        }
        Ok(())
    }
}
