//! One handshake for each further name of a leaf, since a server picks its files by the name.

use certwheel_core::Problem;
use certwheel_core::facts::Served;
use certwheel_core::pki::{Cert, Name};

use super::Server;
use super::failure::Failure;
use super::handshake::Attempt;
use super::judge::{check, first_handshake};
use crate::engine::Expected;

/// What the first name that lags brings. `usual` is what the server's usual name brought.
pub async fn find_fault(
    server: &Server,
    usual: &Served,
    expected: Expected<'_>,
) -> Result<Option<Served>, Failure> {
    let (Some(usual_name), Some(roots)) = (&server.hello.server_name, expected.roots) else {
        return Ok(None);
    };
    if !expected.asks_for_each_name || server.is_name_given {
        return Ok(None);
    }
    let is_host = |name: &&String| matches!(name.parse(), Ok(Name::Dns(it)) if !it.contains('*'));
    let hosts = expected.stored.names.iter().filter(is_host);
    for name in hosts.filter(|name| *name != usual_name) {
        let mut asked: Server = server.clone();
        asked.hello.server_name = Some(name.clone());
        let mut served: Served = usual.clone();
        served.other_name = Some(name.clone());
        let chain: Vec<Cert> =
            match first_handshake(&asked, Attempt::new(&asked.hello), expected.stored).await {
                Ok(first) => first.shown.chain,
                Err(failure) if failure.is_of_tls() || matches!(failure, Failure::Unrelated) => {
                    let cause: &str = "it gives no handshake with a certificate for that name";
                    served.rejection = Some(Problem::new(cause, ""));
                    return Ok(Some(served));
                }
                Err(failure) => return Err(failure),
            };
        let leaf: &Cert = &chain[0];
        served.leaf = leaf.fingerprint();
        served.not_after = leaf.not_after();
        served.rejection = check(&asked, &chain, roots).err();
        // The name may well have a certificate of its own. One with more of them is an earlier leaf.
        let mut names = leaf.names().into_iter().map(|it| it.to_string());
        let is_earlier: bool = served.leaf != expected.stored.leaf
            && names.any(|other| other != *name && expected.stored.names.contains(&other));
        if is_earlier || served.rejection.is_some() {
            return Ok(Some(served));
        }
    }
    Ok(None)
}
