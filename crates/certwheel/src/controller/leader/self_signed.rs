//! Source `selfSignedCa`. The Secret itself holds the CA, so one that cert-manager made goes on.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::pki::{Cert, CertSet, Pair, Request, make_self_signed_ca};
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, SignedDuration, Timestamp};

use super::owned::Owned;
use crate::controller::authority::ResolvedAuthority;
use crate::engine::{KeyGenerator, Occasion, Store, Supplier, Supply, System};
use crate::lock::lock;

/// The new CAs that caBundles are still to get before they are stored, by the certificate's id.
/// One that is lost with a leader has signed nothing, and the next leader makes another.
pub type Unstored = Mutex<BTreeMap<Arc<str>, Pair>>;

#[derive(Clone)]
pub struct SelfSigned {
    pub id: Arc<str>,
    pub request: Request,
    pub secret: Arc<Owned>,
    pub unstored: Arc<Unstored>,
    /// Those that sign with the CA in the Secret.
    pub authorities: Vec<Arc<ResolvedAuthority>>,
}

#[async_trait]
impl Supplier for SelfSigned {
    async fn read(&self, _: &Record, now: Timestamp) -> Result<Supply, Problem> {
        let stored: Option<Pair> = self.secret.observe().await?.pair;
        let mut next: Option<Pair> = lock(&self.unstored).get(&self.id).cloned();
        if next
            .take_if(|next| Some(&*next) == stored.as_ref())
            .is_some()
        {
            lock(&self.unstored).remove(&self.id);
        }
        let mut candidates = next.into_iter().chain(stored);
        let pair: Pair = match candidates.find(|pair| self.fits(pair.leaf(), now)) {
            Some(pair) => pair,
            None => self.make(now).await?,
        };
        let mut bundle: Vec<Cert> = vec![pair.leaf().clone()];
        for root in self.roots_in_use().await? {
            if !bundle.contains(&root) {
                bundle.push(root);
            }
        }
        Ok(Supply::Renewable(CertSet { pair, bundle }))
    }

    async fn ask(&self, occasion: Occasion<'_>) -> Result<(), Problem> {
        self.make(occasion.now).await.map(drop)
    }
}

impl SelfSigned {
    async fn make(&self, now: Timestamp) -> Result<Pair, Problem> {
        let key = System.generate_key(self.request.key_type).await?;
        let pair: Pair = make_self_signed_ca(key, &self.request, now)?;
        lock(&self.unstored).insert(self.id.clone(), pair.clone());
        Ok(pair)
    }

    /// A subject is compared as text, since Go encodes the same one differently.
    fn fits(&self, root: &Cert, now: Timestamp) -> bool {
        let asked: &Request = &self.request;
        let life: SignedDuration = root.not_after().duration_since(root.not_before());
        let as_encoded = Request {
            subject: root.subject(),
            ..asked.clone()
        };
        root.is_ca()
            && root.is_self_signed()
            && (root.not_before()..root.not_after()).contains(&now)
            && (life - asked.lifetime).abs() <= MINUTE * 2
            && root.subject().to_string() == asked.subject.to_string()
            && as_encoded.unmet_by(root).is_none()
    }

    /// An old root stays in ca.crt until the rotations away from it are over.
    async fn roots_in_use(&self) -> Result<Vec<Cert>, Problem> {
        let mut all: Vec<Cert> = Vec::new();
        for authority in &self.authorities {
            if let Some((ca, _)) = authority.state_store.authority().await? {
                let given = ca.roots().filter(|root| !root.is_own());
                all.extend(given.map(|root| root.certificate.clone()));
            }
        }
        Ok(all)
    }
}
