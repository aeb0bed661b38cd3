//! A round of handshakes with one server, judged as a strict client would.

use certwheel_core::facts::{Served, Trusts};
use certwheel_core::pki::{Anchors, Cert, RootName, check_served, key_family};
use certwheel_core::record::{HANDSHAKES_TO_CONFIRM, Stored};
use certwheel_core::time::{SECOND, Timestamp, TimestampExt};
use certwheel_core::{Problem, ProblemKind};

use super::failure::Failure;
use super::handshake::{Answer, Attempt, Shown};
use super::repeat::{Run, Series};
use super::trusts::{self, Probed};
use super::{Server, other_names};
use crate::engine::Expected;
use crate::net;

pub async fn round(server: Server, expected: Expected<'_>) -> Result<Served, Failure> {
    let plain = Attempt::new(&server.hello);
    let first: First<'_> = first_handshake(&server, plain, expected.stored).await?;
    let mut served: Served = judge(&server, &first.shown, expected).await?;
    if let Some(roots) = expected.roots.filter(|_| served.rejection.is_none()) {
        served.rejection = first.check_preferred(&server, roots).err();
    }
    if !is_good(&served, expected) {
        return Ok(served);
    }
    let mut series = Series {
        server: &server,
        attempt: first.attempt,
        made: 1,
        count: handshakes(&server, &served, expected),
    };
    let mut sound: Vec<Shown> = vec![first.shown];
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
        pool_retired_roots(&mut served, &mut other);
        if !is_good(&other, expected) {
            other.is_after_stored = true;
            return Ok(other);
        }
        if other.trusts.as_ref().is_some_and(|it| !it.has_all()) {
            served = other;
        }
        sound.push(odd);
        series.count = handshakes(&server, &served, expected);
    }
    if let Some(other) = other_names::find_fault(&server, &served, expected).await? {
        return Ok(other);
    }
    look_for_retired_roots(&server, &sound, &mut served, expected).await?;
    confirm_probed_roots(&server, &sound, &mut served, expected).await?;
    Ok(served)
}

/// A retired root counts if any process has it, whichever answer is kept.
fn pool_retired_roots(one: &mut Served, other: &mut Served) {
    let (Some(one), Some(other)) = (&mut one.trusts, &mut other.trusts) else {
        return;
    };
    other.retired.retain(|root| !one.retired.contains(root));
    one.retired.append(&mut other.retired);
    other.retired = one.retired.clone();
}

pub(super) fn is_good(served: &Served, expected: Expected<'_>) -> bool {
    let lacks_root = |trusts: &Trusts| !trusts.lacks.is_empty() && !trusts.is_foreign();
    served.leaf == expected.stored.leaf
        && served.rejection.is_none()
        && !served.is_chain_behind
        && !served.trusts.as_ref().is_some_and(lacks_root)
}

fn handshakes(server: &Server, so_far: &Served, expected: Expected<'_>) -> usize {
    let mut refusals = expected.refusals.iter();
    let had_refused: bool = refusals.any(|refusal| refusal.target == server.name);
    let has_retired_root: bool = so_far.trusts.iter().any(|it| !it.retired.is_empty());
    let seems_rid_of_it: bool = expected.lingering.contains(&server.name) && !has_retired_root;
    // One lucky answer must not clear a server.
    let wanted: usize = if had_refused || seems_rid_of_it {
        HANDSHAKES_TO_CONFIRM
    } else {
        expected.handshakes
    };
    let usual: usize = wanted.min(server.most_handshakes);
    match expected.serving {
        Some(serving) => serving.handshakes_with(&server.name, usual),
        None => usual,
    }
}

/// Every handshake shows a server's names. A root that only a probe has shown gets as many probes.
async fn confirm_probed_roots(
    server: &Server,
    sound: &[Shown],
    served: &mut Served,
    expected: Expected<'_>,
) -> Result<(), Failure> {
    let count: usize = handshakes(server, served, expected);
    let Some(trusts) = &mut served.trusts else {
        return Ok(());
    };
    if count == 1 {
        return Ok(());
    }
    let roots: Vec<RootName> = trusts.has.clone();
    let is_shown_by_name = |root: &RootName| {
        let mut lists = sound.iter().filter_map(|shown| shown.asked.as_ref());
        lists.all(|names| names.contains(&root.subject)) && !trusts::has_namesake(root, &roots)
    };
    for root in roots.iter().filter(|root| !is_shown_by_name(root)) {
        match trusts::probe_often(server, root, count, trusts::shows_root).await? {
            Probed::AsBefore => continue,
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

/// Where no list of names tells that a former root is gone, it gets as many probes too.
async fn look_for_retired_roots(
    server: &Server,
    sound: &[Shown],
    served: &mut Served,
    expected: Expected<'_>,
) -> Result<(), Failure> {
    let count: usize = handshakes(server, served, expected);
    let Some(trusts) = &mut served.trusts else {
        return Ok(());
    };
    if count == 1 || trusts.has.is_empty() {
        return Ok(());
    }
    let mut lists = sound.iter().filter_map(|shown| shown.asked.as_ref());
    let names_none: bool = lists.any(|names| names.is_empty());
    for root in expected.former_roots {
        let needs_probes: bool = names_none || trusts::has_namesake(root, &trusts.has);
        if !needs_probes || trusts.retired.contains(root) {
            continue;
        }
        match trusts::probe_often(server, root, count, trusts::shows_no_root).await? {
            Probed::AsBefore | Probed::Once(Answer::Nothing) => {}
            Probed::Once(Answer::Unheard) => trusts.was_cut_short = true,
            Probed::Once(Answer::Alert(_)) => trusts.retired.push(root.clone()),
            Probed::Limited => {
                served.is_limited = true;
                break;
            }
        }
    }
    Ok(())
}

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

async fn judge(server: &Server, shown: &Shown, expected: Expected<'_>) -> Result<Served, Failure> {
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
    let system;
    let anchors: Anchors<'_> = match (expected.new_root, expected.roots) {
        (Some(root), _) => Anchors::Stored(std::slice::from_ref(root)),
        (None, None) => return false,
        (None, Some([])) => {
            system = net::system_roots();
            Anchors::System(&system)
        }
        (None, Some(roots)) => Anchors::Stored(roots),
    };
    let end: Timestamp = expected.stored.not_after.plus(-SECOND);
    let lasts = |chain: &[Cert]| check_served(chain, anchors, None, end).is_ok();
    lasts(expected.chain) && !lasts(chain)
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
