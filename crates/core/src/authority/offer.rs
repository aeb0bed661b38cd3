//! What a CA offers a consumer: the signer of the stage, with the roots of the stage.

use serde::{Deserialize, Serialize};

use super::{Authority, Lineage, Root, Seat, Stage};
use crate::Problem;
use crate::facts::{Issuing, Offer, Signing};
use crate::pki::{Cert, Fingerprint};
use crate::record::Record;
use crate::time::Timestamp;

/// Sidecars read this, so fields may only be added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Staging {
    /// The root that new leaves lead to.
    pub root: Fingerprint,
    /// Those on their way out.
    pub old_roots: Vec<Fingerprint>,
    /// Every root that the CA has had. It alone says which of them are trusted.
    pub roots: Vec<Fingerprint>,
    /// Not every consumer trusts `root` yet, but no other signs.
    pub is_early: bool,
    pub is_emergency: bool,
    pub forced_at: Option<Timestamp>,
    #[serde(skip)]
    pub seat: Option<Box<Seat>>,
    /// Why the source that the config names is not taken up.
    #[serde(skip)]
    pub refusal: Option<Problem>,
}

impl Staging {
    /// Whether a leaf under this root is trusted more widely than a new one would be.
    pub fn holds_back(&self, root: Option<Fingerprint>) -> bool {
        self.is_early && root.is_some_and(|root| self.old_roots.contains(&root))
    }

    /// Whether a new leaf may be under this root.
    pub fn takes(&self, root: Fingerprint) -> bool {
        root == self.root || self.old_roots.contains(&root)
    }
}

/// What differs between the consumers of one CA.
#[derive(Clone, Default)]
pub struct View {
    /// It sees the roots that other consumers brought from their old source.
    pub sees_guests: bool,
    pub wants_bridge: bool,
    /// It can be asked for a leaf in another way than the last time.
    pub can_reorder: bool,
    pub seat: Option<Box<Seat>>,
    pub refusal: Option<Problem>,
}

impl Authority {
    /// Whether it came from another source in this rotation.
    pub fn is_guest(&self, record: &Record) -> bool {
        let Some(arrival) = &self.arrival else {
            return false;
        };
        let is_its = |root: Fingerprint| match &record.stored {
            Some(stored) => stored.root == Some(root),
            None => record.uses(root),
        };
        let has_come: bool = record
            .seat
            .iter()
            .any(|it| it.guest_since == Some(arrival.since))
            || record.ca() == Some(arrival.from)
            || self.leaving().into_iter().any(is_its);
        self.next.is_some() && has_come
    }

    /// One that was here before the guests never gets their roots.
    pub fn shows_guests_to(&self, record: &Record) -> bool {
        let has_residents: bool = self.arrival.iter().any(|it| it.has_residents);
        !has_residents || self.is_guest(record)
    }

    /// `offer` is what the source of `root`, which is one of this CA's, offers by itself.
    pub fn stage_offer(&self, offer: Offer, root: &Root, view: View, now: Timestamp) -> Offer {
        match offer {
            Offer::Signer(signing) => {
                Offer::Signer(Box::new(self.stage_signing(*signing, root, view, now)))
            }
            Offer::Issuer(issuing) => Offer::Issuer(self.stage_issuing(issuing, root, view)),
            Offer::Supplied { .. } | Offer::OnRequest | Offer::NoAuthority => offer,
        }
    }

    pub fn lineage(&self) -> Lineage {
        Lineage {
            ca_version: self.ca_version(),
            recovered: self.recovered,
            roots: self.every_root(),
        }
    }

    /// Its roots, oldest first, and then those that their sources list beside them.
    pub fn trusted(&self) -> Vec<Cert> {
        self.bundle_of(self.roots().collect())
    }

    fn stage_signing(&self, signing: Signing, root: &Root, view: View, now: Timestamp) -> Signing {
        let mut chain: Vec<Cert> = signing.chain;
        if view.wants_bridge {
            chain.extend(root.live_bridge(now));
        }
        let is_plain: bool = self.version() == 1 && view.seat.is_none() && view.refusal.is_none();
        Signing {
            chain,
            bundle: self.bundle_for(&view),
            lineage: root.is_own().then(|| self.lineage()),
            forced_at: self.forced_at(),
            staging: (!is_plain).then(|| self.staging(root, view)),
            ..signing
        }
    }

    fn stage_issuing(&self, issuing: Issuing, root: &Root, view: View) -> Issuing {
        // Another id has any sidecar order again, also one that knows no stages.
        let is_first: bool =
            self.retired.is_empty() && root.certificate == self.current.certificate;
        let id: Fingerprint = if !is_first && view.can_reorder {
            Fingerprint::of_parts([issuing.id, root.certificate.fingerprint()])
        } else {
            issuing.id
        };
        Issuing {
            id,
            roots: self.bundle_for(&view),
            signer: None,
            staging: Some(self.staging(root, view)),
            ..issuing
        }
    }

    fn staging(&self, root: &Root, view: View) -> Box<Staging> {
        let is_in_rotation: bool = self.next.is_some() && view.sees_guests;
        let is_ahead: bool = root.certificate != self.current.certificate;
        Box::new(Staging {
            root: root.certificate.fingerprint(),
            old_roots: if is_in_rotation {
                self.leaving()
            } else {
                Vec::new()
            },
            roots: self.every_root(),
            is_early: is_in_rotation && is_ahead && self.stage == Stage::Spreading,
            is_emergency: self.emergency.is_some(),
            forced_at: self.forced_at(),
            seat: view.seat,
            refusal: view.refusal,
        })
    }

    fn forced_at(&self) -> Option<Timestamp> {
        (self.is_forced || self.emergency.is_some()).then_some(self.since)
    }

    fn bundle_for(&self, view: &View) -> Vec<Cert> {
        match view.sees_guests {
            true => self.trusted(),
            false => self.bundle_of(vec![self.newest()]),
        }
    }

    fn bundle_of(&self, roots: Vec<&Root>) -> Vec<Cert> {
        let mut bundle: Vec<Cert> = roots.iter().map(|it| it.certificate.clone()).collect();
        for listed in roots.iter().flat_map(|root| &root.listed) {
            if !bundle.contains(listed) && !self.leaked.reach_certificate(listed) {
                bundle.push(listed.clone());
            }
        }
        bundle
    }

    fn every_root(&self) -> Vec<Fingerprint> {
        let present = self.roots().map(|root| root.certificate.fingerprint());
        self.retired.iter().copied().chain(present).collect()
    }
}
