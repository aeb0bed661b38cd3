//! Whether the source's offer may be used at all.

use std::ops::ControlFlow::{Break, Continue};

use super::{Action, Decision, Pass};
use crate::Problem;
use crate::authority::{self, CaVersion};
use crate::facts::Offer;
use crate::pki::Fingerprint;
use crate::reason::Reason;
use crate::record::{Part, Stored};

impl<'a> Pass<'a> {
    /// The source's offer, unless it is broken or is not the CA that this consumer knows.
    pub(super) fn admit_source(&mut self) -> Decision<Option<&'a Offer>> {
        let mut ca_versions: Vec<&CaVersion> = self
            .stores()
            .filter_map(|held| held.ca_version.as_ref())
            .collect();
        let recorded = self.record.authority.as_ref();
        let admitted: Result<&'a Offer, Problem> = match &self.facts.offer {
            Err(problem) => Err(problem.clone()),
            Ok(Offer::NoAuthority) if recorded.is_some() || !ca_versions.is_empty() => {
                Err(authority::missing())
            }
            Ok(offer) if self.is_swap_to_hub(offer) => Err(Problem::new(
                "the hub does not have the root of the stored leaf, and its peers may not trust the hub's",
                "put the old `source` back, and move once the hub has that CA as its own source; \
                 or store the hub's certificate in a new folder",
            )),
            Ok(offer @ Offer::Signer(signing)) => match &signing.lineage {
                Some(lineage) => {
                    // The controller has one CA for each name, so no other state can be meant.
                    if self.spec.about.is_object() {
                        ca_versions.retain(|it| it.lineage == lineage.ca_version.lineage);
                    }
                    lineage.admits(recorded, &ca_versions).map(|()| offer)
                }
                None => Ok(offer),
            },
            Ok(offer) => Ok(offer),
        };
        match admitted {
            Err(problem) => self.stand(Part::Source, problem),
            Ok(Offer::NoAuthority) if self.may_try(Part::Source) => {
                return Break((Action::CreateAuthority, Reason::Bootstrap));
            }
            Ok(Offer::NoAuthority) => {}
            Ok(offer) => {
                self.take_seat();
                if let Some(ca_version) = offer.ca_version() {
                    self.record.authority = Some(ca_version.clone());
                } else if self.stores().all(|held| held.ca_version.is_none())
                    && self
                        .record
                        .holds
                        .iter()
                        .all(|hold| hold.certificate.is_some())
                {
                    self.record.authority = None;
                }
                return Continue(Some(offer));
            }
        }
        Continue(None)
    }

    /// No stages lead from a CA of this machine to a hub's. Only the former gives it a seat.
    fn is_swap_to_hub(&self, offer: &Offer) -> bool {
        let stored: Option<&Stored> = self.record.stored.as_ref();
        let root: Option<Fingerprint> = stored
            .filter(|stored| self.now < stored.not_after)
            .and_then(|stored| stored.root);
        let is_offered =
            |root: Fingerprint| offer.roots().iter().any(|it| it.fingerprint() == root);
        self.spec.about.is_of_hub() && self.record.seat.is_some() && !root.is_none_or(is_offered)
    }
}
