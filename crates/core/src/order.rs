//! The life of an order: placing it, waiting for it across restarts, and checking the answer.

use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::facts::Offer;
use crate::pki::{
    BACKDATE, Cert, CertSet, Fingerprint, Pair, PrivateKey, Request, order_chain, root_of,
};
use crate::record::{Pending, Record};
use crate::time::{SECOND, SignedDuration, Timestamp, TimestampExt, human};

/// Of a [`SavedOrder`].
pub const VERSION: u32 = 1;
const QUICKEST_LOOK: SignedDuration = SignedDuration::from_millis(100);
const SLOWEST_LOOK: SignedDuration = SignedDuration::from_secs(2);

/// What another process needs to go on with a pending order. It is kept apart from the record,
/// which may be an object's status.
///
/// This is a stored format. Add fields with defaults; anything else needs a new [`VERSION`].
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedOrder {
    pub ticket: String,
    /// Stands for the issuer and for what it was asked.
    pub digest: Fingerprint,
    pub key: PrivateKey,
}

/// An order with an outside issuer, from when it is placed until its leaf is stored.
#[derive(Clone)]
pub struct OpenOrder {
    pub saved: SavedOrder,
    pub request: Request,
    pub phase: Phase,
    /// Its key is saved only once the issuer makes it wait.
    pub is_saved: bool,
}

#[derive(Clone, PartialEq)]
pub enum Phase {
    /// The record has it. The record is saved first, so the issuer may not.
    Recorded,
    Pending,
    Issued(CertSet),
}

/// What to do when a leaf is needed from an outside issuer.
#[derive(Debug, PartialEq)]
pub enum OrderStep {
    /// Cancel what the record has, and place a new order.
    Place,
    /// An earlier process left an order. Go on with it if its key was saved, and else place one.
    Resume,
    Collect,
    /// It is issued, and waits only to be valid.
    Take,
    /// Another running process has an order. Look again at this time.
    Defer(Timestamp),
}

/// `own` is the order of this process, which `started` then. `digest` is what is wanted now.
pub fn next_step(
    record: &Record,
    own: Option<&OpenOrder>,
    digest: Fingerprint,
    started: Timestamp,
    now: Timestamp,
) -> OrderStep {
    let Some(pending) = &record.pending else {
        return OrderStep::Place;
    };
    match own.filter(|order| order.is_pending(record)) {
        Some(order) if order.saved.digest != digest => OrderStep::Place,
        Some(order) => match &order.phase {
            Phase::Recorded => OrderStep::Place,
            Phase::Pending => OrderStep::Collect,
            Phase::Issued(set) if has_issued(record, set) => OrderStep::Place,
            Phase::Issued(_) => OrderStep::Take,
        },
        None if pending.since >= started && now < pending.until => {
            OrderStep::Defer(now.plus(SLOWEST_LOOK))
        }
        None => OrderStep::Resume,
    }
}

fn has_issued(record: &Record, set: &CertSet) -> bool {
    record.issued_leaf() == Some(set.pair.leaf().fingerprint())
}

impl OpenOrder {
    pub fn is_pending(&self, record: &Record) -> bool {
        let pending: Option<&Pending> = record.pending.as_ref();
        pending.is_some_and(|pending| pending.ticket == self.saved.ticket)
    }

    /// The issued set, once `record` has it as issued and until it has it as stored.
    pub fn unstored(&self, record: &Record) -> Option<&CertSet> {
        let Phase::Issued(set) = &self.phase else {
            return None;
        };
        let leaf: Option<Fingerprint> = Some(set.pair.leaf().fingerprint());
        let is_stored: bool = record.stored_leaf() == leaf;
        (has_issued(record, set) && !is_stored).then_some(set)
    }

    pub fn is_open(&self, record: &Record) -> bool {
        self.is_pending(record) || self.unstored(record).is_some()
    }
}

impl Pending {
    /// Past its deadline, an order that has got further is given `patience` anew. For one that has
    /// not, this is the fault to show while it stands.
    pub fn extend(
        &mut self,
        awaiting: &str,
        patience: SignedDuration,
        now: Timestamp,
    ) -> Result<(), Problem> {
        if now < self.until {
            return Ok(());
        }
        if self.awaiting.as_deref() == Some(awaiting) {
            let cause: String = format!(
                "its order has waited since {} for {awaiting}",
                self.since.whole()
            );
            return Err(Problem::new(
                cause,
                "see to that; the order stands meanwhile",
            ));
        }
        self.since = now;
        self.until = now.plus(patience);
        Ok(())
    }

    /// When to ask the issuer again, unless it is time to give up. `retry_after` is its own wish.
    pub fn next_look(
        &self,
        awaiting: &str,
        retry_after: Option<SignedDuration>,
        now: Timestamp,
    ) -> Result<Timestamp, Problem> {
        let waited: SignedDuration = now.duration_since(self.since);
        if now >= self.until {
            let waited: String = human(waited.max(SECOND));
            let cause: String = format!("gave up after {waited} of waiting for {awaiting}");
            return Err(Problem::new(cause, "see to that for the next request"));
        }
        let usual: SignedDuration = (waited / 4).min(SLOWEST_LOOK);
        let pause: SignedDuration = retry_after.unwrap_or(usual).max(QUICKEST_LOOK);
        Ok(now.plus(pause).min(self.until))
    }
}

/// What an issuer sent.
#[derive(Clone, Debug)]
pub struct Answer {
    pub chain: Vec<Cert>,
    /// Empty if it tells none.
    pub roots: Vec<Cert>,
}

/// An answer that is what was asked for.
#[derive(Clone, Debug)]
pub struct Checked {
    /// The leaf, and then its issuers in order.
    pub chain: Vec<Cert>,
    pub roots: Vec<Cert>,
    /// The root that must stay trusted while the leaf may be presented, where that is known.
    pub root: Option<Fingerprint>,
    pub not_after: Timestamp,
}

pub fn intermediates_in(chain: &[Cert]) -> Vec<Cert> {
    let is_one = |cert: &&Cert| cert.is_ca() && !cert.is_self_signed();
    chain.iter().filter(is_one).cloned().collect()
}

impl Answer {
    /// `public_key` is that of the request. `None` means that the CA of `offer` moved on before
    /// it signed, which is no fault.
    pub fn check(
        self,
        offer: &Offer,
        public_key: &[u8],
        request: &Request,
        now: Timestamp,
    ) -> Result<Option<Checked>, Problem> {
        let leaf: &Cert = self.leaf(public_key, request, now)?;
        let Offer::Signer(signing) = offer else {
            let checked: Checked = self.leading_to_its_roots(leaf)?;
            let staged = offer.staging().zip(checked.root);
            let is_in_turn: bool = staged.is_none_or(|(staging, root)| staging.takes(root));
            return Ok(is_in_turn.then_some(checked));
        };
        if !leaf.is_issued_by(&signing.issuer) {
            return Ok(None);
        }
        Ok(Some(Checked {
            chain: order_chain(leaf, &signing.chain),
            roots: Vec::new(),
            root: Some(signing.root.fingerprint()),
            not_after: leaf.not_after().min(signing.not_after),
        }))
    }

    /// Which of its roots it leads to.
    pub fn root(&self) -> Option<&Cert> {
        let leaf: &Cert = self.chain.iter().find(|cert| !cert.is_ca())?;
        root_of(&self.chain_from(leaf), &self.roots)
    }

    /// What stands between the leaf and its root.
    pub fn intermediates(&self) -> Vec<Cert> {
        let Some(leaf) = self.chain.iter().find(|cert| !cert.is_ca()) else {
            return Vec::new();
        };
        intermediates_in(&self.chain_from(leaf))
    }

    fn chain_from(&self, leaf: &Cert) -> Vec<Cert> {
        let mut issuers: Vec<Cert> = self.chain.clone();
        let intermediates = self.roots.iter().filter(|cert| !cert.is_self_signed());
        issuers.extend(intermediates.cloned());
        order_chain(leaf, &issuers)
    }

    fn leaf(&self, public_key: &[u8], request: &Request, now: Timestamp) -> Result<&Cert, Problem> {
        let has_key = |cert: &&Cert| cert.public_key_der() == public_key;
        let Some(leaf) = self.chain.iter().find(has_key) else {
            return Err(unusable("its key does not match that of the request"));
        };
        if let Some(name) = request.missing_name(leaf) {
            return Err(unusable(&format!("it lacks the name {name}")));
        }
        if now >= leaf.not_after() {
            return Err(unusable(&format!("it expired at {}", leaf.not_after())));
        }
        // The issuer's clock may be a little ahead.
        if now.plus(BACKDATE) < leaf.not_before() {
            let start: Timestamp = leaf.not_before();
            return Err(unusable(&format!("it is not valid before {start}")));
        }
        Ok(leaf)
    }

    fn leading_to_its_roots(&self, leaf: &Cert) -> Result<Checked, Problem> {
        let chain: Vec<Cert> = self.chain_from(leaf);
        let root: Option<Fingerprint> = root_of(&chain, &self.roots).map(Cert::fingerprint);
        if root.is_none() && !self.roots.is_empty() {
            let problem: Problem = unusable("its chain does not lead to the issuer's roots");
            return Err(problem.with_fix("check the issuer, and any roots that the source names"));
        }
        Ok(Checked {
            chain,
            roots: self.roots.clone(),
            root,
            not_after: leaf.not_after(),
        })
    }
}

impl Checked {
    /// Joins it with the key that it was issued for.
    pub fn with_key(self, key: PrivateKey, now: Timestamp) -> Result<CertSet, Problem> {
        let join = || {
            let pair: Pair = Pair::assemble(key, &self.chain)?;
            let start: Timestamp = now.max(pair.leaf().not_before());
            let roots: Option<Vec<Cert>> = Some(self.roots).filter(|roots| !roots.is_empty());
            CertSet::supplied(pair, roots, start)
        };
        join().map_err(|problem: Problem| unusable(&problem.cause))
    }
}

fn unusable(cause: &str) -> Problem {
    Problem::new(
        format!("the issuer's answer is unusable: {cause}"),
        "check the issuer and its policy",
    )
}
