//! A round of handshakes with one server, judged as a strict client would.

use certwheel_core::Problem;
use certwheel_core::facts::{Served, Trusts};
use certwheel_core::pki::{Anchors, Cert, RootName, check_served};
use certwheel_core::record::{
    HANDSHAKES_IF_MIXED, HANDSHAKES_PER_ROUND, HANDSHAKES_TO_CONFIRM, Serving, Stored, Verdict,
};
use certwheel_core::time::Timestamp;

use super::failure::Failure;
use super::handshake::{Answer, Attempt, Shown};
use super::repeat::{Run, repeat};
use super::witness::family;
use super::{Server, trusts};
use crate::engine::Expected;
use crate::os::net;

pub async fn round(server: Server, expected: Expected<'_>) -> Result<Served, Failure> {
    let plain = Attempt::new(&server.hello);
    let (first, attempt) = first_handshake(&server, plain, expected.stored).await?;
    let mut served: Served = judge(&server, &first, expected).await?;
    if !is_good(&served, expected) {
        return Ok(served);
    }
    match repeat(&server, attempt, &first, handshakes(&server, expected)).await? {
        Run::Same => confirm_newest_root(&server, &first, &mut served, expected).await?,
        Run::Limited => served.is_limited = true,
        // Two processes answer, and the worse of them counts.
        Run::Odd(odd) => {
            let other: Served = judge(&server, &odd, expected).await?;
            if !is_good(&other, expected) {
                served = other;
                served.is_after_stored = true;
            }
        }
    }
    Ok(served)
}

fn is_good(served: &Served, expected: Expected<'_>) -> bool {
    let lacks_root = |trusts: &Trusts| !trusts.lacks.is_empty() && !trusts.is_foreign();
    served.leaf == expected.stored.leaf
        && served.rejection.is_none()
        && !served.trusts.as_ref().is_some_and(lacks_root)
}

fn handshakes(server: &Server, expected: Expected<'_>) -> usize {
    let is_among = |names: &[String]| names.contains(&server.name);
    let serving: Option<&Serving> = expected.serving;
    if serving.is_some_and(|serving| is_among(&serving.limited)) {
        expected.handshakes.min(HANDSHAKES_PER_ROUND)
    } else if serving
        .is_some_and(|serving| serving.verdict != Verdict::Seen && is_among(&serving.mixed))
    {
        HANDSHAKES_IF_MIXED
    } else if has_refused(server, expected) {
        // One lucky answer must not end a refusal.
        HANDSHAKES_TO_CONFIRM.min(server.most_handshakes)
    } else {
        expected.handshakes.min(server.most_handshakes)
    }
}

fn has_refused(server: &Server, expected: Expected<'_>) -> bool {
    let mut refusals = expected.refusals.iter();
    refusals.any(|refusal| refusal.target == server.name)
}

/// Every handshake shows a server's names. A root that only a probe has shown gets as many probes,
/// while the roots are changing.
async fn confirm_newest_root(
    server: &Server,
    first: &Shown,
    served: &mut Served,
    expected: Expected<'_>,
) -> Result<(), Failure> {
    let (Some(names), Some(trusts)) = (&first.asked, &mut served.trusts) else {
        return Ok(());
    };
    let count: usize = handshakes(server, expected);
    let is_changing: bool = trusts.has.len() > 1 || has_refused(server, expected);
    let is_probed = |root: &&RootName| !names.contains(&root.subject);
    let Some(newest) = trusts.has.last().filter(is_probed) else {
        return Ok(());
    };
    if !is_changing || count == 1 {
        return Ok(());
    }
    match trusts::probe_often(server, newest, count).await? {
        Run::Same => {}
        Run::Limited => served.is_limited = true,
        Run::Odd(odd) if odd.answer == Answer::Unheard => trusts.was_cut_short = true,
        Run::Odd(_) => trusts.lacks.extend(trusts.has.pop()),
    }
    Ok(())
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
        rejection,
        is_after_stored: false,
        is_limited: false,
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
