//! The user's own root or intermediate.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::SourceId;
use certwheel_core::facts::{Offer, Signing};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, CertSet, Draft, Fingerprint, Rejection, Signer, validate};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use crate::cluster::Cached;
use crate::engine::{Issuer, Order, Reply, Source};
use crate::os::command::Paths;
use crate::os::files::shown;
use crate::settings::{Environment, Needs, SourceSettings, pair, pair_in_secret};

#[derive(Clone)]
pub enum OwnCa {
    Files(Paths),
    /// For an Authority.
    Secret(Arc<Cached>),
}

impl SourceSettings for OwnCa {
    fn name(&self) -> &'static str {
        super::KIND.name
    }

    fn needs(&self) -> Needs {
        match self {
            Self::Files(paths) => Needs::reading(paths.all()),
            Self::Secret(secret) => Needs::rights(secret.object.rights(&["get"])),
        }
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source::issuer(Self::clone(&self)))
    }

    fn ca(&self) -> Option<SourceId> {
        let places: Vec<String> = match self {
            Self::Files(paths) => paths
                .without_password()
                .iter()
                .map(|it| it.to_string_lossy().into())
                .collect(),
            Self::Secret(secret) => vec![secret.object.name.clone()],
        };
        Some(SourceId::Given(Fingerprint::of_parts(places)))
    }

    fn may_reuse_key(&self) -> bool {
        true
    }
}

#[async_trait]
impl Issuer for OwnCa {
    async fn describe(&self, _: &Record, now: Timestamp) -> Result<Offer, Problem> {
        self.read(now).await.map(signer)
    }

    async fn confirm(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        if let Self::Secret(secret) = self {
            secret.afresh().await?;
        }
        self.describe(record, now).await
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let ca: CertSet = self.read(order.now).await?;
        let signer = Signer {
            cert: ca.pair.leaf(),
            key: ca.pair.key(),
            not_after: ca.window().not_after,
        };
        let mut chain: Vec<Cert> = vec![signer.sign(order.csr, order.request, order.now)?];
        chain.extend_from_slice(ca.pair.chain());
        // Other faults lie with the CA, such as a SHA-1 signature further up, and its clients may bear them.
        if let Err(rejection @ Rejection::Constrained) = validate(&chain, &ca.bundle, order.now) {
            return Ok(Reply::Refused(Problem::new(
                format!("clients would refuse the new certificate: {rejection}"),
                "ask only for names that the CA's constraints allow",
            )));
        }
        Ok(Reply::Issued(Answer {
            chain,
            roots: Vec::new(),
        }))
    }

    async fn bridge(&self, next: &Cert, depth: u8, now: Timestamp) -> Result<Vec<Cert>, Problem> {
        let ca: CertSet = self.read(now).await?;
        let mut path: Vec<Cert> = ca.pair.path(&ca.bundle).cloned().collect();
        path.dedup();
        let Some(draft) = Draft::bridge(next, depth, &path, now) else {
            return Ok(Vec::new());
        };
        path.retain(|cert| !cert.is_self_signed());
        path.insert(0, draft.sign(ca.pair.key())?);
        Ok(path)
    }
}

impl OwnCa {
    async fn read(&self, now: Timestamp) -> Result<CertSet, Problem> {
        let (mut set, place): (CertSet, String) = match self {
            Self::Files(paths) => (pair::load(paths, now).await?, shown(&paths.cert)),
            Self::Secret(secret) => {
                let content = secret.get().await?;
                (
                    pair_in_secret(&secret.object, content.as_deref(), now)?,
                    secret.object.to_string(),
                )
            }
        };
        if !set.pair.leaf().may_sign() {
            let cause: String = format!("{} may not sign certificates", set.pair.leaf().title());
            return Err(
                Problem::new(cause, "give a certificate with CA:TRUE and keyCertSign").at(place),
            );
        }
        if set.bundle.is_empty() {
            set.bundle.extend(set.pair.chain().last().cloned());
        }
        Ok(set)
    }
}

fn signer(set: CertSet) -> Offer {
    Offer::Signer(Box::new(Signing {
        issuer: set.pair.leaf().clone(),
        chain: set
            .pair
            .chain()
            .iter()
            .filter(|cert| !cert.is_self_signed())
            .cloned()
            .collect(),
        root: set.root().unwrap_or(set.pair.leaf()).clone(),
        not_after: set.window().not_after,
        bundle: set.bundle,
        lineage: None,
        forced_at: None,
        staging: None,
    }))
}
