//! Finding who signs under one root of a CA, which need not be the source that is named now.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Root, SourceRef, Stage};
use certwheel_core::facts::Offer;
use certwheel_core::order::Answer;
use certwheel_core::pki::Cert;
use certwheel_core::record::Record;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};

use super::staged::{Look, Serves, Staged};
use crate::engine::{Issuer, Reply};
use crate::lock::lock;

/// A pass asks several times, and a source that is not the signer must not slow it down.
pub(super) const FAILURE_LASTS: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone)]
pub(super) enum Signer {
    /// The built-in CA, with the place of the root among its roots.
    Own(Arc<Authority>, usize),
    Given(SourceRef, Arc<dyn Issuer>),
}

/// The source that was named before.
pub(super) struct Former {
    source: SourceRef,
    issuer: Arc<dyn Issuer>,
    /// With the time until which it stands.
    failure: Option<(Problem, Timestamp)>,
}

impl Former {
    pub fn issuer(&self) -> &Arc<dyn Issuer> {
        &self.issuer
    }
}

impl Signer {
    pub fn own_root(&self) -> Option<&Root> {
        match self {
            Self::Own(authority, index) => authority.roots().nth(*index),
            Self::Given(..) => None,
        }
    }

    pub fn source(&self) -> SourceRef {
        match self {
            Self::Own(..) => SourceRef::default(),
            Self::Given(source, _) => source.clone(),
        }
    }
}

impl Staged {
    /// With what it offers by itself. It is an error if nothing signs under that root any more.
    pub(super) async fn signer_of(
        &self,
        authority: &Arc<Authority>,
        root: &Root,
        look: &Look<'_>,
    ) -> Result<(Signer, Offer), Problem> {
        let Some(stored) = &root.source else {
            return own_signer(authority.clone(), root);
        };
        if stored.id.is_built_in() {
            let (built_in, _) = self
                .state_store
                .authority()
                .await?
                .ok_or_else(|| gone(root))?;
            return own_signer(built_in, root);
        }
        let (signer, offer): (Signer, Offer) = match (&self.given, &look.offer) {
            (Some(given), Some(offer)) if given.source.id == stored.id => (
                Signer::Given(given.source.clone(), given.issuer.clone()),
                offer.clone()?,
            ),
            _ => self.former(source_for(look.record, stored), look).await?,
        };
        let has_moved_on: bool = authority.stage == Stage::Spreading
            && !authority.is_announced
            && root.certificate == authority.current.certificate
            && authority.newest().source_id() == stored.id;
        let signs: bool = match &offer {
            Offer::Signer(signing) => signing.root == root.certificate,
            _ => !has_moved_on,
        };
        signs.then_some((signer, offer)).ok_or_else(|| gone(root))
    }

    /// For a rotation of `authority` to `next`. It is empty unless the old key is at hand.
    pub(super) async fn bridge(
        &self,
        authority: &Arc<Authority>,
        next: &Cert,
        depth: u8,
        look: &Look<'_>,
    ) -> Vec<Cert> {
        if !self.wants_bridge || authority.is_leaked() {
            return Vec::new();
        }
        let Ok((signer, _)) = self
            .signer_of(authority, authority.signing_root(), look)
            .await
        else {
            return Vec::new();
        };
        let made: Result<Vec<Cert>, Problem> = match (&signer, signer.own_root()) {
            (Signer::Given(_, issuer), _) => issuer.bridge(next, depth, look.now).await,
            (Signer::Own(..), Some(root)) => self.keys.bridge(root, next, depth, look.now).await,
            (Signer::Own(..), None) => Ok(Vec::new()),
        };
        made.unwrap_or_default()
    }

    /// Learns from a reply which root signs, or that the old source does not, and adds the bridge.
    pub(super) async fn pass_on(
        &self,
        signer: &Signer,
        authority: Option<&Authority>,
        reply: Result<Reply, Problem>,
    ) -> Result<Reply, Problem> {
        let source: SourceRef = signer.source();
        let mut answer: Answer = match reply {
            Ok(Reply::Issued(answer)) => answer,
            Err(problem) => return Err(self.note_failure(&source, problem)),
            // One tenant's request that is refused says nothing of the others'.
            Ok(Reply::Refused(problem)) if self.serves == Serves::Certificate => {
                return Ok(Reply::Refused(self.note_failure(&source, problem)));
            }
            Ok(reply) => return Ok(reply),
        };
        let Some(signs) = answer.root().cloned() else {
            return Ok(Reply::Issued(answer));
        };
        let is_followed: bool = self.learn(source.clone(), &signs, &answer).await?;
        let mut roots = authority.into_iter().flat_map(Authority::roots);
        let root: Option<&Root> = roots.find(|root| root.certificate == signs);
        if authority.is_some() && root.is_none() && !is_followed {
            let problem = Problem::new(
                format!(
                    "the source that is being left now signs under {}",
                    signs.title()
                ),
                "finish the change of source, or change it back",
            );
            return Err(self.note_failure(&source, problem));
        }
        // It stays in the chain for as long as the leaf does.
        let end: Option<Timestamp> = answer.chain.iter().map(Cert::not_after).min();
        if let Some((root, end)) = root.zip(end).filter(|_| self.wants_bridge) {
            answer.chain.extend(root.live_bridge(end));
        }
        Ok(Reply::Issued(answer))
    }

    /// If it is the source before, the new one stands in for a while.
    fn note_failure(&self, source: &SourceRef, problem: Problem) -> Problem {
        let mut memory = lock(&self.memory);
        if let Some(former) = memory.former.as_mut().filter(|it| it.source == *source) {
            former.failure = Some((problem.clone(), self.platform.now().plus(FAILURE_LASTS)));
        }
        problem
    }

    async fn former(
        &self,
        source: &SourceRef,
        look: &Look<'_>,
    ) -> Result<(Signer, Offer), Problem> {
        let issuer: Arc<dyn Issuer> = self.open_former(source, look.now)?;
        let described: Result<Offer, Problem> = issuer.describe(look.record, look.now).await;
        let offer: Offer = described.map_err(|problem| self.note_failure(source, problem))?;
        Ok((Signer::Given(source.clone(), issuer), offer))
    }

    fn open_former(&self, source: &SourceRef, now: Timestamp) -> Result<Arc<dyn Issuer>, Problem> {
        let mut memory = lock(&self.memory);
        if let Some(former) = memory.former.as_ref().filter(|it| it.source == *source) {
            return match &former.failure {
                Some((problem, until)) if now < *until => Err(problem.clone()),
                _ => Ok(former.issuer.clone()),
            };
        }
        let catalog = self.keys.catalog.as_ref();
        let catalog =
            catalog.ok_or_else(|| Problem::internal("no old source can be reached from here"))?;
        let issuer: Arc<dyn Issuer> = catalog.issuer(source)?;
        memory.former = Some(Box::new(Former {
            source: source.clone(),
            issuer: issuer.clone(),
            failure: None,
        }));
        Ok(issuer)
    }
}

/// A consumer keeps the role and the login that it had with that source.
fn source_for<'a>(record: &'a Record, stored: &'a SourceRef) -> &'a SourceRef {
    match &record.seat {
        Some(seat) if seat.signer.id == stored.id => &seat.signer,
        _ => stored,
    }
}

fn own_signer(authority: Arc<Authority>, root: &Root) -> Result<(Signer, Offer), Problem> {
    let is_it = |own: &Root| own.is_own() && own.certificate == root.certificate;
    let index: usize = authority
        .roots()
        .position(is_it)
        .ok_or_else(|| gone(root))?;
    let offer = Offer::Signer(Box::new(root.signing()));
    Ok((Signer::Own(authority, index), offer))
}

fn gone(root: &Root) -> Problem {
    Problem::new(
        format!(
            "its source signs under {} no more",
            root.certificate.title()
        ),
        "wait until the source's new root is taken up, or bring the old one back",
    )
}
