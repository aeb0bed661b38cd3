//! Downloading a leaf, with the best of the chains that the CA has for it.

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Pair, pem};
use certwheel_core::text::{printable, quote};
use certwheel_core::time::Timestamp;
use tracing::warn;

use super::client::Login;
use super::server::{Failure, Response};
use crate::net;

const MAX_ALTERNATES: usize = 8;

/// The leaf comes first.
pub async fn download(login: &Login<'_>, url: &str) -> Result<Vec<Cert>, Failure> {
    let response: Response = login.fetch(url).await?;
    let usual: Vec<Cert> = read(&response)?;
    let Some(preferred) = &login.acme.settings.preferred_chain else {
        return Ok(usual);
    };
    let mut offered: Vec<String> = vec![top_issuer(&usual)];
    if offered.contains(preferred) {
        return Ok(usual);
    }
    for url in response.alternates().iter().take(MAX_ALTERNATES) {
        let other: Vec<Cert> = read(&login.fetch(url).await?)?;
        if top_issuer(&other) != *preferred || other[0] != usual[0] {
            offered.push(top_issuer(&other));
        } else if login.acme.settings.roots.is_none() && is_trusted(&usual) && !is_trusted(&other) {
            let fix: &str =
                "leave `preferredChain` out. If clients do have that root, give it as `roots`";
            warn!(
                event = "warning",
                fix,
                "this system does not trust the chain to {}, so the usual one is taken",
                quote(preferred)
            );
            return Ok(usual);
        } else {
            return Ok(other);
        }
    }
    // A CA drops chains over the years, and that must not stop renewals.
    let fix: String = format!(
        "set `preferredChain` to one of: {}",
        printable(&offered.join(", "))
    );
    warn!(
        event = "warning",
        fix,
        "the CA has no chain to {}, so its usual one is taken",
        quote(preferred)
    );
    Ok(usual)
}

/// A root that comes with it is not trusted for that.
fn read(response: &Response) -> Result<Vec<Cert>, Failure> {
    let unusable = |problem: Problem| Failure::Counted(problem.at("the CA's certificate"));
    let mut chain: Vec<Cert> = pem::certificates(&response.body).map_err(unusable)?;
    let leaf: Cert = chain[0].clone();
    chain.retain(|cert| *cert == leaf || !cert.is_self_signed());
    Ok(without_expired_tail(chain))
}

/// A CA may go on sending a cross-signed root that has expired, where clients need it no more.
fn without_expired_tail(chain: Vec<Cert>) -> Vec<Cert> {
    let now: Timestamp = Timestamp::now();
    let valid: usize = chain.iter().take_while(|it| now <= it.not_after()).count();
    if valid == 0 || valid == chain.len() || !is_trusted(&chain[..valid]) {
        return chain;
    }
    chain[..valid].to_vec()
}

fn is_trusted(chain: &[Cert]) -> bool {
    net::is_trusted(chain, Timestamp::now())
}

fn top_issuer(chain: &[Cert]) -> String {
    let issuer: Option<String> = chain.last().and_then(|top| top.issuer().common_name());
    issuer.unwrap_or_default()
}

/// A staging CA's leaf, or a chain to a root that nobody has, must not replace one that works.
pub fn check_no_worse(chain: &[Cert], present: Option<&Pair>) -> Result<(), Problem> {
    if present.is_none_or(|pair| !is_trusted(pair.chain())) || is_trusted(chain) {
        return Ok(());
    }
    Err(Problem::new(
        format!(
            "the new chain ends at {}, which this system does not trust, so the trusted certificate stays",
            quote(&top_issuer(chain))
        ),
        "check `directory`, and update the system's roots. If clients do have that root, give it as `roots`",
    ))
}
