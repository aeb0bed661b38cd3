//! A round of handshakes with one server, of which the worst counts.

use certwheel_core::facts::{Served, Trusts};
use certwheel_core::pki::RootName;
use certwheel_core::record::HANDSHAKES_TO_CONFIRM;

use super::failure::Failure;
use super::handshake::{Answer, Attempt, Shown};
use super::judge::{First, first_handshake, judge};
use super::repeat::{Run, Series};
use super::trusts::{self, Probed};
use super::{Server, other_names};
use crate::engine::Expected;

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
