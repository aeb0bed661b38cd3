//! Finding who signs under one root of a CA, which need not be the source that is named now.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Root, SourceRef, Stage};
use certwheel_core::facts::Offer;
use certwheel_core::pki::Cert;
use certwheel_core::record::Record;
use certwheel_core::time::{SignedDuration, Timestamp, TimestampExt};

use super::staged::{Look, Staged};
use crate::engine::Issuer;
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

    async fn former(
        &self,
        source: &SourceRef,
        look: &Look<'_>,
    ) -> Result<(Signer, Offer), Problem> {
        let issuer: Arc<dyn Issuer> = self.open_former(source, look.now)?;
        let described: Result<Offer, Problem> = issuer.describe(look.record, look.now).await;
        if let (Err(problem), Some(former)) = (&described, &mut lock(&self.memory).former) {
            former.failure = Some((problem.clone(), self.platform.now().plus(FAILURE_LASTS)));
        }
        Ok((Signer::Given(source.clone(), issuer), described?))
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
