//! What a strict client makes of one handshake.

use certwheel_core::facts::{Served, Trusts};
use certwheel_core::pki::{Cert, RootName, key_family};
use certwheel_core::record::Stored;
use certwheel_core::time::{SECOND, Timestamp, TimestampExt};
use certwheel_core::{Problem, ProblemKind};

use super::failure::Failure;
use super::handshake::{Attempt, Shown};
use super::{Server, trusts};
use crate::engine::Expected;
use crate::net;

/// What a server shows of the stored kind of key.
pub struct First<'a> {
    pub shown: Shown,
    /// The attempt that brought it.
    pub attempt: Attempt<'a>,
    /// A server may have one certificate of each family of keys. This is the chain that clients
    /// get who take any, if it is another.
    preferred: Option<Vec<Cert>>,
}

impl First<'_> {
    /// Why a strict client with these `roots` refuses the server's other certificate.
    pub fn check_preferred(&self, server: &Server, roots: &[Cert]) -> Result<(), Problem> {
        let Some(chain) = &self.preferred else {
            return Ok(());
        };
        check(server, chain, roots).map_err(|problem| {
            let cause: String = format!(
                "most clients get its other certificate, which has an {} key, and {}",
                key_family(&chain[0].key_kind()).to_uppercase(),
                problem.cause
            );
            Problem::new(
                cause,
                "renew that certificate, or take it out of the server's settings",
            )
        })
    }
}

pub async fn first_handshake<'a>(
    server: &Server,
    attempt: Attempt<'a>,
    stored: &'a Stored,
) -> Result<First<'a>, Failure> {
    let mut first = First {
        shown: attempt.make(&server.door).await?,
        attempt,
        preferred: None,
    };
    if key_family(&first.shown.chain[0].key_kind()) != key_family(&stored.key_kind) {
        let narrowed = Attempt {
            key_kind: Some(&stored.key_kind),
            ..attempt
        };
        if let Ok(shown) = narrowed.make(&server.door).await {
            first = First {
                shown,
                attempt: narrowed,
                preferred: Some(first.shown.chain),
            };
        }
    }
    let leaf: &Cert = &first.shown.chain[0];
    let is_related: bool = leaf.fingerprint() == stored.leaf
        || server.known_leaves.contains(&leaf.fingerprint())
        || leaf
            .names()
            .iter()
            .any(|name| stored.names.contains(&name.to_string()));
    if server.is_guess() && !is_related {
        return Err(Failure::Unrelated);
    }
    Ok(first)
}

pub(super) async fn judge(
    server: &Server,
    shown: &Shown,
    expected: Expected<'_>,
) -> Result<Served, Failure> {
    let leaf: &Cert = &shown.chain[0];
    let rejection: Option<Problem> = match expected.roots {
        Some(roots) if leaf.fingerprint() == expected.stored.leaf => {
            check(server, &shown.chain, roots).err()
        }
        _ => None,
    };
    if let Some(problem) = rejection
        .clone()
        .filter(|it| it.kind == ProblemKind::Unchecked)
    {
        return Err(Failure::Unchecked(problem));
    }
    let trusts: Option<Trusts> = match (&shown.asked, expected.roots) {
        _ if server.hello.skips_roots => None,
        (None, _) | (_, Some([])) => None,
        (Some(_), None) => Some(Trusts {
            is_unsure: true,
            was_cut_short: true,
            ..Trusts::default()
        }),
        (Some(names), Some(roots)) => {
            let stored: Vec<RootName> = RootName::needed_in(roots, Timestamp::now());
            Some(trusts::find(server, names, &stored, expected.former_roots).await?)
        }
    };
    Ok(Served {
        leaf: leaf.fingerprint(),
        not_after: leaf.not_after(),
        is_stored_unfit: rejection.is_some()
            && check(server, expected.chain, expected.roots.unwrap_or_default()).is_err(),
        is_chain_behind: rejection.is_none() && is_behind(&shown.chain, expected),
        rejection,
        is_after_stored: false,
        is_limited: false,
        other_name: None,
        trusts,
    })
}

/// Whether the stored leaf comes with a chain that fails where the stored one does not: at the end
/// of its life, and once the old roots are gone. A server may well send another that is as good.
fn is_behind(chain: &[Cert], expected: Expected<'_>) -> bool {
    if chain == expected.chain || chain.first() != expected.chain.first() {
        return false;
    }
    let Some(roots) = expected
        .new_root
        .map(std::slice::from_ref)
        .or(expected.roots)
    else {
        return false;
    };
    let end: Timestamp = expected.stored.not_after.plus(-SECOND);
    let lasts = |chain: &[Cert]| net::check_chain(chain, roots, None, end).is_ok();
    lasts(expected.chain) && !lasts(chain)
}

/// As [`net::check_chain`], now and for the name that the server was asked for.
pub fn check(server: &Server, chain: &[Cert], roots: &[Cert]) -> Result<(), Problem> {
    let name: Option<&str> = server.hello.server_name.as_deref();
    let name: Option<&str> = name.filter(|_| server.is_name_binding);
    net::check_chain(chain, roots, name, Timestamp::now())
}
