//! Reading a pair from its files.

use certwheel_core::Problem;
use certwheel_core::pki::{CertSet, Pair, pem};
use certwheel_core::time::Timestamp;

use super::command::Paths;
use super::files::{blocking, read_pem, shown};

pub async fn load(paths: &Paths, now: Timestamp) -> Result<CertSet, Problem> {
    let owned = paths.clone();
    // The files are read one by one, and a swap between two reads is no fault.
    blocking(&paths.cert, move || {
        read(&owned, now).or_else(|_| read(&owned, now))
    })
    .await
}

pub fn read(paths: &Paths, now: Timestamp) -> Result<CertSet, Problem> {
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
