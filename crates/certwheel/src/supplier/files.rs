//! Source `files`: a pair that someone else renews.

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Offer;
use certwheel_core::pki::{CertSet, Pair, pem};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use crate::engine::Source;
use crate::os::command::Paths;
use crate::os::files::{blocking, read_pem, shown};

pub struct Files(pub Paths);

#[async_trait]
impl Source for Files {
    async fn observe(&self, _: &Record, now: Timestamp) -> Result<Offer, Problem> {
        Ok(Offer::Supplied {
            set: load(&self.0, now).await?,
            renewable: false,
        })
    }
}

pub async fn load(paths: &Paths, now: Timestamp) -> Result<CertSet, Problem> {
    let owned = paths.clone();
    // The files are read one by one, and a swap between two reads is no fault.
    blocking(&paths.cert, move || {
        read(&owned, now).or_else(|_| read(&owned, now))
    })
    .await
}

pub(super) fn read(paths: &Paths, now: Timestamp) -> Result<CertSet, Problem> {
    let certificates = read_pem(&paths.cert, pem::certificates)?;
    let key = read_pem(&paths.key, pem::private_key)?;
    let bundle = paths
        .ca
        .as_deref()
        .map(|path| read_pem(path, pem::certificates))
        .transpose()?;
    let pair = Pair::assemble(key, &certificates).map_err(|problem| {
        problem.at(format!("{} and {}", shown(&paths.cert), shown(&paths.key)))
    })?;
    CertSet::supplied(pair, bundle, now).map_err(|problem| problem.at(shown(&paths.cert)))
}
