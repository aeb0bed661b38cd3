//! What a pass has observed. Facts last for one pass and are never stored.
//!
//! They must be gathered in this order: record, stores, trust targets, source. Then nothing that
//! a rival wrote can be newer than the CA state that it is judged by.

mod observation;
mod offer;

pub use self::observation::{Observation, Seen, Served, Trusts};
pub use self::offer::{Issuing, Offer, Signing};
use crate::Problem;
use crate::authority::{CaVersion, Staging};
use crate::pki::{Cert, CertSet, Fingerprint, Pair};
use crate::record::{Part, Record};
use crate::spec::Spec;
use crate::time::Timestamp;

#[derive(Clone, Debug)]
pub struct Facts {
    /// When this process took the certificate on. It retries older failures at once.
    pub started: Timestamp,
    pub stores: Vec<Result<StoreState, Problem>>,
    pub trust: Vec<Result<Trusted, Problem>>,
    pub offer: Result<Offer, Problem>,
    /// Set once this pass has asked for a leaf.
    pub asked: bool,
    /// The pair that was signed in this pass. It exists nowhere else until it is stored.
    pub fresh: Option<Pair>,
    pub hook_ran: bool,
    /// With what the stores hold now.
    pub preflight: Preflight,
    /// Reloads that asked in this pass to be tried later.
    pub postponed: Vec<(Part, Timestamp)>,
    pub checked: bool,
    /// Set where the source is an outside issuer. See [`Self::take_offer`].
    pub issuer: Option<Issuing>,
    /// `None` until this pass has looked, which it does only when that can matter.
    pub application: Option<Running>,
    pub turn: Turn,
    /// How many renewals a hub has asked for, if it has been heard.
    pub hub_renewals: Option<u64>,
    /// The check that a hub had asked for as this pass began.
    pub hub_check: Option<Fingerprint>,
    /// The controller or the hub has told of one. It is for a consumer whose offer has no stages.
    pub is_in_emergency: bool,
    /// The process ends once nothing is under way.
    pub is_one_shot: bool,
}

impl Facts {
    /// Before anything is observed.
    pub fn new(started: Timestamp) -> Self {
        Self {
            started,
            stores: Vec::new(),
            trust: Vec::new(),
            offer: Ok(Offer::OnRequest),
            asked: false,
            fresh: None,
            hook_ran: false,
            preflight: Preflight::NotRun,
            postponed: Vec::new(),
            checked: false,
            issuer: None,
            application: None,
            turn: Turn::Free,
            hub_renewals: None,
            hub_check: None,
            is_in_emergency: false,
            is_one_shot: false,
        }
    }

    /// Whose root a leaf has is known only once an outside issuer has `granted` it. So its leaves
    /// are treated as supplied pairs: the granted one, or else the one in the stores.
    pub fn take_offer(
        &mut self,
        offer: Offer,
        record: &Record,
        granted: Option<&CertSet>,
        now: Timestamp,
    ) {
        let Offer::Issuer(issuing) = offer else {
            self.issuer = None;
            self.offer = Ok(offer);
            return;
        };
        let set: Option<CertSet> = granted
            .and_then(|set| issuing.admit(set))
            .or_else(|| self.stored_set(record, &issuing));
        self.offer = Ok(match set {
            Some(set) if set.window().contains(now) => Offer::Supplied {
                set,
                renewable: true,
            },
            _ => Offer::OnRequest,
        });
        self.issuer = Some(issuing);
    }

    /// Of the first leaf in a store, among the roots beside it.
    pub fn root_in_stores(&self) -> Option<Fingerprint> {
        let root = |held: &StoreState| {
            let pair: &Pair = held.pair.as_ref()?;
            pair.root(held.bundle.as_ref()?).map(Cert::fingerprint)
        };
        self.stores.iter().flatten().find_map(root)
    }

    pub fn is_acme(&self) -> bool {
        self.issuer.as_ref().is_some_and(|issuing| issuing.is_acme)
    }

    /// Whether every trust target could be read, and none lacks this root.
    pub(crate) fn is_trusted_everywhere(&self, root: &Fingerprint) -> bool {
        let has_it = |target: &Trusted| !target.lacks(root);
        self.trust
            .iter()
            .all(|target| target.as_ref().is_ok_and(has_it))
    }

    /// What the stages of its CA add to the offer.
    pub fn staging(&self) -> Option<&Staging> {
        match &self.issuer {
            Some(issuing) => issuing.staging.as_deref(),
            None => self.offer.as_ref().ok()?.staging(),
        }
    }

    /// Differs when someone has done what may cure a failed order: changed the description or the
    /// issuer's credentials or roots, or asked for a renewal.
    pub fn circumstances(&self, spec: &Spec, record: &Record) -> Fingerprint {
        let mut parts: Vec<Fingerprint> = vec![
            spec.revision,
            Fingerprint::of(&record.renewals_asked.to_be_bytes()),
        ];
        parts.extend(record.renewal_requests.iter().flatten());
        if let Some(issuer) = &self.issuer {
            parts.push(issuer.id);
            parts.extend(issuer.credentials);
            parts.extend(issuer.roots.iter().map(Cert::fingerprint));
            parts.extend(issuer.staging.as_ref().map(|staging| staging.root));
        }
        Fingerprint::of_parts(parts)
    }

    fn stored_set(&self, record: &Record, issuing: &Issuing) -> Option<CertSet> {
        let roots: &[Cert] = &issuing.roots;
        // With its record lost, it would else get a leaf that its peers may not trust yet.
        let must_stay = |pair: &Pair| {
            issuing.staging.iter().any(|it| it.is_early) && pair.root(roots).is_some()
        };
        let issued = |pair: &Pair| record.issuance_of(pair.leaf());
        let is_recorded = |pair: &Pair| record.stored_leaf() == Some(pair.leaf().fingerprint());
        let held = self
            .stores
            .iter()
            .flatten()
            .flat_map(|held| held.pairs_to_deliver(record).map(move |pair| (held, pair)));
        let (held, pair) = held
            .filter(|(held, pair)| {
                held.is_credential || is_recorded(pair) || issued(pair).is_some() || must_stay(pair)
            })
            .max_by_key(|(_, pair)| issued(pair).is_some())?;
        let stored = held.bundle.iter().flatten();
        let held = record
            .holds
            .iter()
            .filter_map(|hold| hold.certificate.as_ref());
        let bundle: Vec<Cert> = match issued(pair) {
            _ if !roots.is_empty() => roots.into(),
            Some(issued) if issued.order.is_some() => {
                let find = |wanted: &Fingerprint| {
                    stored
                        .clone()
                        .chain(held.clone())
                        .find(|root| root.fingerprint() == *wanted)
                        .cloned()
                };
                issued.roots.iter().filter_map(find).collect()
            }
            _ => stored.cloned().collect(),
        };
        Some(CertSet {
            pair: pair.clone(),
            bundle,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preflight {
    NotRun,
    Passed,
    Failed,
}

/// What one trust target holds.
#[derive(Clone, Debug)]
pub enum Trusted {
    Roots {
        /// Those in every bundle of the target.
        held: Vec<Fingerprint>,
        /// Those in any bundle, where the target serves this certificate alone. A takeover looks
        /// here for the root of the leaf that it finds.
        found: Vec<Cert>,
    },
    /// There is no such target, so nobody waits for a root. That may still be a fault.
    Absent(Option<Problem>),
}

impl Trusted {
    /// A bundle that may serve others too.
    pub fn shared(held: Vec<Fingerprint>) -> Self {
        Self::Roots {
            held,
            found: Vec::new(),
        }
    }

    pub fn lacks(&self, root: &Fingerprint) -> bool {
        matches!(self, Self::Roots { held, .. } if !held.contains(root))
    }

    pub(crate) fn mentions(&self, root: &Fingerprint) -> bool {
        matches!(self, Self::Roots { held, found } if held.contains(root) || found.iter().any(|cert| cert.fingerprint() == *root))
    }

    pub fn found(&self) -> &[Cert] {
        if let Self::Roots { found, .. } = self {
            found
        } else {
            &[]
        }
    }
}

/// What one store holds.
#[derive(Clone, Debug, Default)]
pub struct StoreState {
    pub pair: Option<Pair>,
    /// Pairs that are kept out of the application's sight: one to go back to, or one to try again.
    pub spares: Vec<Pair>,
    /// `None` if the bundle is unreadable or was changed by someone else.
    pub bundle: Option<Vec<Cert>>,
    /// What is wrong with the layout, modes or extra formats.
    pub damage: Option<String>,
    pub ca_version: Option<CaVersion>,
    /// Differs when the same set is stored in a way that needs a reload, as under a new password.
    pub rendering: Option<Fingerprint>,
    /// A write succeeds only while the store is still at this revision.
    pub revision: String,
    /// Each new value asks for one renewal.
    pub renewal_request: Option<Fingerprint>,
    /// It asks for a renewal until the next write.
    pub wants_renewal: bool,
    /// The store tries each pair with its server before it takes it. Others may renew it too.
    pub is_credential: bool,
    /// It asks for a rollback while this is the stored leaf.
    pub rollback_request: Option<Fingerprint>,
    /// It asks for a renewal and then a revocation, while this is the stored leaf.
    pub revocation_request: Option<Fingerprint>,
    /// What its earlier owner has left, or has lost.
    pub warning: Option<Problem>,
}

impl StoreState {
    /// Its pair, and the latest that was issued if that was put aside before it was recorded.
    pub(crate) fn pairs_to_deliver<'a>(
        &'a self,
        record: &Record,
    ) -> impl Iterator<Item = &'a Pair> + use<'a> {
        let issued: Option<Fingerprint> = record.issued_leaf();
        let stored: Option<Fingerprint> = record.stored_leaf();
        let roots: &[Cert] = self.bundle.as_deref().unwrap_or_default();
        let is_waiting = move |pair: &&Pair| {
            let is_trusted = || roots.is_empty() || pair.root(roots).is_some();
            Some(pair.leaf().fingerprint()) == issued && issued != stored && is_trusted()
        };
        self.pair
            .iter()
            .chain(self.spares.iter().filter(is_waiting))
    }
}

/// What is written to a store, all at once.
#[derive(Clone, Debug, PartialEq)]
pub struct Publication {
    pub set: CertSet,
    pub ca_version: Option<CaVersion>,
    pub spares: Vec<Pair>,
}

/// What can be seen of the application's processes or containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Running {
    /// When the oldest started.
    Since(Timestamp),
    Nothing,
    Unseen,
}

/// Whether the application may be reloaded, or in a group escalated, without regard to its replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    Free,
    /// Only in turn. With the last request that was granted, by the time at which it was made.
    Granted(Option<Timestamp>),
}

/// How a reload went, if it did not fail.
#[derive(Clone, Debug, PartialEq)]
pub enum Reloaded {
    Done,
    /// A rollout has been started. Ask again at this time.
    Begun(Timestamp),
    /// Every pod has been replaced.
    Restarted,
    /// The rollout cannot go on by itself.
    Held(Problem),
    /// The files are on their way to the application, which has not been told.
    Nudged,
    /// The controller has been asked to replace the pod.
    Requested,
    /// There was nothing to run.
    Skipped,
    /// Now would be a bad moment.
    Later(Timestamp),
    /// The application is not running.
    Absent(Problem),
}

/// How a conditional write went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Yes,
    /// Someone else was first. That is no fault: look again.
    Conflict,
}
