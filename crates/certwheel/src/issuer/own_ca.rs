//! Source `ca` with `cert` and `key`: the user's own root or intermediate.

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Offer, Signing};
use certwheel_core::pki::{Cert, CertSet, Csr, Rejection, Request, Signer, validate};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use crate::engine::Source;

pub struct OwnCa {
    /// Supplies the CA's own pair.
    pub supplier: Box<dyn Source>,
    /// Where that is, for messages.
    pub place: String,
}

impl OwnCa {
    fn check(&self, offer: Offer) -> Result<CertSet, Problem> {
        let Offer::Supplied { mut set, .. } = offer else {
            return Err(Problem::internal("a CA needs a supplier"));
        };
        if !set.pair.leaf().is_ca() {
            let cause = format!("{} may not sign certificates", set.pair.leaf().title());
            return Err(
                Problem::new(cause, "give a certificate with CA:TRUE and keyCertSign")
                    .at(&self.place),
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
    }))
}

#[async_trait]
impl Source for OwnCa {
    async fn observe(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        self.check(self.supplier.observe(record, now).await?)
            .map(signer)
    }

    async fn confirm(&self, record: &Record, now: Timestamp) -> Result<Offer, Problem> {
        self.check(self.supplier.confirm(record, now).await?)
            .map(signer)
    }

    async fn sign(&self, csr: &Csr, request: &Request, now: Timestamp) -> Result<Cert, Problem> {
        let set = self.check(self.supplier.observe(&Record::default(), now).await?)?;
        let leaf = Signer {
            cert: set.pair.leaf(),
            key: set.pair.key(),
            not_after: set.window().not_after,
        }
        .sign(csr, request, now)?;
        // Other rejections can be webpki's own limits, such as a SHA-1 signature further up.
        match validate(
            &[std::slice::from_ref(&leaf), set.pair.chain()].concat(),
            &set.bundle,
            now,
        ) {
            Err(rejection @ Rejection::Constrained) => Err(Problem::new(
                format!("clients would refuse the new certificate: {rejection}"),
                "ask only for names that the CA's constraints allow",
            )),
            _ => Ok(leaf),
        }
    }
}
