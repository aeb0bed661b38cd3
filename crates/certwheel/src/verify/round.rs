//! A round of handshakes with one server, judged as a strict client would.

use certwheel_core::Problem;
use certwheel_core::facts::{Served, Trusts};
use certwheel_core::pki::{Anchors, Cert, RootName, check_served};
use certwheel_core::record::{HANDSHAKES_IF_MIXED, Stored};
use certwheel_core::time::Timestamp;
use futures_util::{StreamExt, stream};

use super::failure::Failure;
use super::handshake::{Attempt, Shown};
use super::witness::family;
use super::{Server, trusts};
use crate::engine::Expected;
use crate::os::net;

const AT_ONCE: usize = 4;

pub async fn round(server: Server, expected: Expected<'_>) -> Result<Served, Failure> {
    let (first, attempt) =
        first_handshake(&server, Attempt::new(&server.hello), expected.stored).await?;
    if first.chain[0].fingerprint() != expected.stored.leaf {
        return judge(&server, &first, expected).await;
    }
    let handshakes: usize = if expected.mixed.contains(&server.name) {
        HANDSHAKES_IF_MIXED
    } else {
        expected.handshakes.min(server.most_handshakes)
    };
    let mut others = stream::iter(1..handshakes)
        .map(|_| attempt.make(&server.door))
        .buffer_unordered(AT_ONCE);
    let mut odd: Option<Shown> = None;
    while let (None, Some(shown)) = (&odd, others.next().await) {
        odd = Some(shown?).filter(|shown| *shown != first);
    }
    drop(others);
    // Two processes answer, and the worse of them counts.
    if let Some(odd) = odd {
        let served: Served = judge(&server, &odd, expected).await?;
        let lacks_root: bool = served.trusts.iter().any(|it| !it.lacks.is_empty());
        if served.leaf != expected.stored.leaf || served.rejection.is_some() || lacks_root {
            return Ok(Served {
                is_after_stored: true,
                ..served
            });
        }
    }
    judge(&server, &first, expected).await
}

/// With the attempt that brought it. A server may have one certificate of each family of keys,
/// and shows the one that the client prefers.
pub async fn first_handshake<'a>(
    server: &Server,
    attempt: Attempt<'a>,
    stored: &'a Stored,
) -> Result<(Shown, Attempt<'a>), Failure> {
    let shown: Shown = attempt.make(&server.door).await?;
    if family(&shown.chain[0].key_kind()) != family(&stored.key_kind) {
        let narrowed = Attempt {
            key_kind: Some(&stored.key_kind),
            ..attempt
        };
        if let Ok(other) = narrowed.make(&server.door).await {
            return Ok((other, narrowed));
        }
    }
    let leaf: &Cert = &shown.chain[0];
    let is_related: bool = leaf.fingerprint() == stored.leaf
        || leaf
            .names()
            .iter()
            .any(|name| stored.names.contains(&name.to_string()));
    if server.is_guess() && !is_related {
        return Err(Failure::Unrelated);
    }
    Ok((shown, attempt))
}

async fn judge(server: &Server, shown: &Shown, expected: Expected<'_>) -> Result<Served, Failure> {
    let leaf: &Cert = &shown.chain[0];
    let rejection: Option<Problem> = match expected.roots {
        Some(roots) if leaf.fingerprint() == expected.stored.leaf => {
            check(server, &shown.chain, roots).err()
        }
        _ => None,
    };
    let trusts: Option<Trusts> = match (&shown.asked, expected.roots) {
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
        rejection,
        is_after_stored: false,
        trusts,
    })
}

/// Why a strict client with these `roots`, or with none the system's, refuses the chain.
pub fn check(server: &Server, chain: &[Cert], roots: &[Cert]) -> Result<(), Problem> {
    let name: Option<&str> = server.hello.server_name.as_deref();
    let name: Option<&str> = name.filter(|_| server.is_name_binding);
    if roots.is_empty() {
        let anchors = Anchors::System(&net::system_roots());
        return check_served(chain, anchors, name, Timestamp::now());
    }
    check_served(chain, Anchors::Stored(roots), name, Timestamp::now())
}
