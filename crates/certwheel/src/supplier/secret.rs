//! Source `secret`: a Secret that someone else renews. It is never written.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::pki::{CertSet, Pair, pem};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;
use serde_json::Value;

use crate::cluster::{Cached, Cluster, Object, secret};
use crate::engine::Source;

pub struct Supplier {
    pub cluster: Arc<Cluster>,
    pub secret: Object,
}

#[async_trait]
impl Source for Supplier {
    async fn observe(&self, _: &Record, now: Timestamp) -> Result<Offer, Problem> {
        offer(
            &self.secret,
            self.cluster.get(&self.secret).await?.as_ref(),
            now,
        )
    }
}

#[async_trait]
impl Source for Arc<Cached> {
    async fn observe(&self, _: &Record, now: Timestamp) -> Result<Offer, Problem> {
        offer(&self.object, self.get().await?.as_deref(), now)
    }

    async fn confirm(&self, _: &Record, now: Timestamp) -> Result<Offer, Problem> {
        offer(&self.object, self.afresh().await?.as_deref(), now)
    }
}

fn offer(secret: &Object, content: Option<&Value>, now: Timestamp) -> Result<Offer, Problem> {
    let set = read(content.ok_or_else(|| secret.missing())?, now)
        .map_err(|problem| problem.at(secret))?;
    Ok(Offer::Supplied {
        set,
        renewable: false,
    })
}

fn read(content: &Value, now: Timestamp) -> Result<CertSet, Problem> {
    let bytes = |key: &str| secret::value(content, key).unwrap_or_default();
    let certificates =
        |key: &str| pem::certificates(&bytes(key)).map_err(|problem| problem.at(key));
    let (chain, key) = (
        certificates("tls.crt")?,
        pem::private_key(&bytes("tls.key")).map_err(|problem| problem.at("tls.key"))?,
    );
    // Some issuers leave the key there, but empty.
    let bundle = (!bytes("ca.crt").is_empty())
        .then(|| certificates("ca.crt"))
        .transpose()?;
    CertSet::supplied(Pair::assemble(key, &chain)?, bundle, now)
}
