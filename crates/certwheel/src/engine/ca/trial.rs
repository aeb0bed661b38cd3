//! Trying a source before any consumer is moved to it: it signs a leaf whose key is thrown away.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Consumer, Listing};
use certwheel_core::facts::Offer;
use certwheel_core::order::{Checked, intermediates_in};
use certwheel_core::pki::{Cert, Csr, Fingerprint, Name, PrivateKey, Request, fingerprints};
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};

use super::follow::{digest, plain_listing};
use super::signer::FAILURE_LASTS;
use super::staged::{Given, Look, Staged};
use crate::engine::{Order, Outcome, issue};
use crate::lock::lock;

/// A pending trial is waited for this long, and then looked at again by each later pass.
const STAY: SignedDuration = SignedDuration::from_secs(5);

type Verdict = Result<Option<Listing>, Problem>;

#[derive(Default)]
pub(super) struct Trials {
    /// Of the description with this digest, until this time.
    verdict: Option<(Fingerprint, Timestamp, Verdict)>,
    ended: Option<Timestamp>,
    pending: Option<Placed>,
}

#[derive(Clone)]
struct Placed {
    ticket: String,
    csr: Arc<Csr>,
    request: Arc<Request>,
    since: Timestamp,
}

impl Staged {
    /// `None` if the source tells no root, even with a leaf.
    pub(super) async fn examine(&self, given: &Given, look: &Look<'_>) -> Verdict {
        let offer: &Offer = look.offer()?;
        let about: Fingerprint = digest_of(offer);
        if let Some((known, until, verdict)) = &self.trials(|trials| trials.verdict.clone())
            && *known == about
            && look.now < *until
        {
            return verdict.clone();
        }
        let verdict: Verdict = self.run_trials(given, offer).await;
        let is_pending: bool = self.trials(|trials| trials.pending.is_some());
        let lasts: SignedDuration = match &verdict {
            Ok(_) => MINUTE,
            Err(_) if is_pending => SECOND,
            Err(_) => FAILURE_LASTS,
        };
        let ended: Timestamp = self.platform.now();
        self.trials(|trials| {
            trials.verdict = Some((about, ended.plus(lasts), verdict.clone()));
            trials.ended = Some(ended);
        });
        verdict
    }

    pub(super) fn forget_verdict_before(&self, time: Timestamp) {
        self.trials(|trials| {
            if trials.ended.is_some_and(|ended| ended < time) {
                trials.verdict = None;
            }
        });
    }

    fn trials<T>(&self, work: impl FnOnce(&mut Trials) -> T) -> T {
        work(lock(&self.memory).trials.get_or_insert_default())
    }

    async fn run_trials(&self, given: &Given, offer: &Offer) -> Verdict {
        let is_constrained: bool = match offer {
            Offer::Signer(signing) => signing
                .chain
                .iter()
                .chain([&signing.root])
                .any(Cert::constrains_names),
            _ => false,
        };
        let mut tried: Option<Checked> = None;
        if given.issuer.takes_any_order() {
            for request in self.requests(given, is_constrained).await? {
                let name: String = request
                    .names
                    .first()
                    .map_or_else(|| request.subject.to_string(), Name::to_string);
                let at = |problem: Problem| problem.at(format!("a trial for {name}"));
                tried = Some(self.run_trial(given, offer, request).await.map_err(at)?);
            }
        }
        Ok(conclude(given, offer, tried))
    }

    /// One consumer's, or with `is_for_all` that of each.
    async fn requests(
        &self,
        given: &Given,
        is_for_all: bool,
    ) -> Result<Vec<Arc<Request>>, Problem> {
        if let Some(own) = &given.request {
            let all: Vec<Arc<Request>> = match is_for_all {
                true => self.state_store.requests_to(given.source.id),
                false => Vec::new(),
            };
            return Ok(if all.is_empty() {
                vec![own.clone()]
            } else {
                all
            });
        }
        let mut all: Vec<Arc<Request>> = Vec::new();
        let mut note = |consumer: Consumer| {
            if is_for_all || all.is_empty() {
                all.extend(
                    consumer
                        .record
                        .ok()
                        .as_ref()
                        .and_then(request_of)
                        .map(Arc::new),
                );
            }
        };
        match self.state_store.ca(self.home()).await? {
            Some((authority, _)) => self.each_consumer(&authority, &mut note).await?,
            None => self.state_store.each_consumer(None, &mut note).await?,
        }
        Ok(all)
    }

    async fn run_trial(
        &self,
        given: &Given,
        offer: &Offer,
        request: Arc<Request>,
    ) -> Result<Checked, Problem> {
        let earlier: Option<Placed> = self.trials(|trials| trials.pending.take());
        let mut is_pending: bool = earlier.is_some();
        let placed: Placed = match earlier {
            Some(placed) => placed,
            None => self.prepare(given, request).await?,
        };
        loop {
            let order = Order {
                is_pending,
                ..Order::new(
                    &placed.ticket,
                    &placed.csr,
                    &placed.request,
                    self.platform.now(),
                )
            };
            let waited: SignedDuration = order.now.duration_since(placed.since);
            let outcome: Result<Checked, Problem> =
                match issue(&*given.issuer, offer, order, None, &*self.platform).await? {
                    Outcome::Issued(leaf) => Ok(leaf),
                    Outcome::Refused(problem) | Outcome::Failed(problem) => Err(problem),
                    Outcome::OutOfTurn | Outcome::Conflict => Err(Problem::new(
                        "it changed meanwhile",
                        "wait for the next try",
                    )),
                    Outcome::Pending { .. } if waited < STAY => {
                        is_pending = true;
                        self.platform.sleep(SECOND / 5).await;
                        continue;
                    }
                    Outcome::Pending { state, .. } => {
                        let problem = Problem::new(format!("it waits for {state}"), "see to that");
                        if waited < given.issuer.patience() {
                            self.trials(|trials| trials.pending = Some(placed));
                            return Err(problem);
                        }
                        Err(problem)
                    }
                };
            given.issuer.cancel(&placed.ticket).await;
            return outcome;
        }
    }

    async fn prepare(&self, given: &Given, request: Arc<Request>) -> Result<Placed, Problem> {
        let key: PrivateKey = self.platform.generate_key(request.key_type).await?;
        let csr: Csr = Csr::new(&request, &key)?;
        Ok(Placed {
            ticket: given.issuer.ticket(&csr, &request),
            csr: Arc::new(csr),
            request,
            since: self.platform.now(),
        })
    }
}

/// With no leaf from a source that lists several roots, its pinned root is taken to sign.
fn conclude(given: &Given, offer: &Offer, tried: Option<Checked>) -> Option<Listing> {
    let chain: &[Cert] = match (offer, &tried) {
        (Offer::Signer(signing), _) => &signing.chain,
        (_, Some(leaf)) => &leaf.chain[1..],
        (_, None) => &[],
    };
    let issuers: Vec<Cert> = intermediates_in(chain);
    let listing: Listing = match (plain_listing(given, offer), offer) {
        (Some(listing), _) => Listing { issuers, ..listing },
        (None, Offer::Issuer(issuing)) => {
            let (roots, signs) = match &tried {
                Some(leaf) => (&leaf.roots, leaf.root),
                None => (&issuing.roots, issuing.pin),
            };
            let found: Option<&Cert> = roots.iter().find(|root| Some(root.fingerprint()) == signs);
            Listing {
                source: given.source.clone(),
                signs: found.or(roots.first())?.clone(),
                issuers,
                roots: roots.clone(),
                digest: digest(issuing),
            }
        }
        (None, _) => return None,
    };
    Some(listing)
}

fn digest_of(offer: &Offer) -> Fingerprint {
    let mut parts: Vec<Fingerprint> = fingerprints(offer.roots());
    match offer {
        Offer::Signer(signing) => parts.push(signing.issuer.fingerprint()),
        Offer::Issuer(issuing) => {
            parts.extend(issuing.signer.into_iter().chain(issuing.credentials))
        }
        Offer::Supplied { .. } | Offer::OnRequest | Offer::NoAuthority => {}
    }
    Fingerprint::of_parts(parts)
}

/// As near to what it asked for as its record tells.
fn request_of(record: &Record) -> Option<Request> {
    let stored = record.stored.as_ref().filter(|_| !record.retired)?;
    let names: Vec<Name> = Name::parse_distinct(&stored.names).ok()?;
    (!names.is_empty()).then(|| Request {
        key_type: stored.key_kind.parse().unwrap_or_default(),
        ..Request::new(names, stored.lifetime_asked.unwrap_or(MINUTE * 60))
    })
}
