//! A round of handshakes with one server, judged as a strict client would.

use certwheel_core::Problem;
use certwheel_core::facts::{Served, Trusts};
use certwheel_core::pki::{Anchors, Cert, RootName, check_served, key_family};
use certwheel_core::record::{
    HANDSHAKES_IF_MIXED, HANDSHAKES_PER_ROUND, HANDSHAKES_TO_CONFIRM, Serving, Stored, Verdict,
};
use certwheel_core::time::Timestamp;

use super::Server;
use super::failure::Failure;
use super::handshake::{Answer, Attempt, Shown};
use super::repeat::{Run, Series};
use super::trusts::{self, Probed};
use crate::engine::Expected;
use crate::os::net;

pub async fn round(server: Server, expected: Expected<'_>) -> Result<Served, Failure> {
    let plain = Attempt::new(&server.hello);
    let (first, attempt) = first_handshake(&server, plain, expected.stored).await?;
    let mut served: Served = judge(&server, &first, expected).await?;
    if !is_good(&served, expected) {
        return Ok(served);
    }
    let mut series = Series {
        server: &server,
        attempt,
        made: 1,
        count: handshakes(&server, expected),
    };
    let mut sound: Vec<Shown> = vec![first];
    // Where several processes answer, the worst of them counts.
    loop {
        let odd: Shown = match series.go_on(|shown| sound.contains(shown)).await? {
            Run::Whole => break,
            Run::Odd(odd) => odd,
            Run::Limited => {
                served.is_limited = true;
                return Ok(served);
            }
        };
        let mut other: Served = judge(&server, &odd, expected).await?;
        if !is_good(&other, expected) {
            other.is_after_stored = true;
            return Ok(other);
        }
        if other.trusts.as_ref().is_some_and(|it| !it.has_all()) {
            served = other;
        }
        sound.push(odd);
    }
    confirm_probed_roots(&server, &sound, &mut served, expected).await?;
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
    let is_limited: bool = serving.is_some_and(|serving| is_among(&serving.limited));
    let is_mixed: bool =
        serving.is_some_and(|serving| serving.verdict != Verdict::Seen && is_among(&serving.mixed));
    if is_mixed && !is_limited {
        return HANDSHAKES_IF_MIXED;
    }
    // One lucky answer must not end a refusal.
    let wanted: usize = if has_refused(server, expected) {
        HANDSHAKES_TO_CONFIRM
    } else {
        expected.handshakes
    };
    if is_limited {
        wanted.min(HANDSHAKES_PER_ROUND)
    } else {
        wanted.min(server.most_handshakes)
    }
}

fn has_refused(server: &Server, expected: Expected<'_>) -> bool {
    let mut refusals = expected.refusals.iter();
    refusals.any(|refusal| refusal.target == server.name)
}

/// Every handshake shows a server's names. A root that only a probe has shown gets as many probes,
/// while the roots are changing.
async fn confirm_probed_roots(
    server: &Server,
    sound: &[Shown],
    served: &mut Served,
    expected: Expected<'_>,
) -> Result<(), Failure> {
    let Some(trusts) = &mut served.trusts else {
        return Ok(());
    };
    let count: usize = handshakes(server, expected);
    let is_changing: bool = trusts.has.len() > 1 || has_refused(server, expected);
    if !is_changing || count == 1 {
        return Ok(());
    }
    let roots: Vec<RootName> = trusts.has.clone();
    let is_shown_by_name = |root: &RootName| {
        let mut lists = sound.iter().filter_map(|shown| shown.asked.as_ref());
        lists.all(|names| names.contains(&root.subject)) && !trusts::has_namesake(root, &roots)
    };
    for root in roots.iter().filter(|root| !is_shown_by_name(root)) {
        match trusts::probe_often(server, root, count).await? {
            Probed::AlwaysShown => continue,
            Probed::Limited => served.is_limited = true,
            Probed::Once(Answer::Unheard) => trusts.was_cut_short = true,
            Probed::Once(Answer::Nothing) => trusts.is_unsure = true,
            Probed::Once(Answer::Alert(_)) => {
                trusts.has.retain(|other| other != root);
                trusts.lacks.push(root.clone());
            }
        }
        break;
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
    if key_family(&shown.chain[0].key_kind()) != key_family(&stored.key_kind) {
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
