//! Finding out under which roots a server takes its clients' certificates.
//!
//! Most servers name them as they ask for a certificate. A root that is not named may be trusted
//! all the same, so for each of those a probe is presented, and its answer compared with a control's.

use std::sync::Mutex;

use certwheel_core::Problem;
use certwheel_core::facts::Trusts;
use certwheel_core::pki::{KeyType, Pair, PrivateKey, RootName};
use certwheel_core::spec::Starttls;
use certwheel_core::time::Timestamp;
use rustls::AlertDescription;

use super::Server;
use super::failure::Failure;
use super::handshake::{Answer, Attempt, Shown};
use super::repeat::{Run, Series};
use super::witness::CaNames;
use crate::engine::KeyGenerator;
use crate::engine::System;
use crate::lock::lock;

/// Each probe is a failed handshake in the server's log, and a bundle may hold a system's roots.
const MAX_PROBES: usize = 8;

/// They guard nothing, and an RSA key is slow to make.
static PROBE_KEYS: Mutex<Vec<(KeyType, PrivateKey)>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq)]
enum Finding {
    Has,
    Lacks,
    /// This server does not show it.
    Untold,
    /// It gave no answer this time.
    Unheard,
}

/// `former` are roots that are stored no longer.
pub async fn find(
    server: &Server,
    names: &CaNames,
    stored: &[RootName],
    former: &[RootName],
) -> Result<Trusts, Failure> {
    let all: Vec<RootName> = [stored, former].concat();
    let mut prober = Prober {
        server,
        controls: Vec::new(),
        left: if takes_probes(server) { MAX_PROBES } else { 0 },
    };
    let mut trusts = Trusts {
        names_built_in_root: names.iter().any(|name| RootName::is_built_in(name)),
        ..Trusts::default()
    };
    for root in &all {
        let is_named: bool = names.contains(&root.subject);
        let finding: Finding = if is_named && !has_namesake(root, &all) {
            Finding::Has
        } else {
            match prober.ask(root).await? {
                Finding::Has => Finding::Has,
                _ if !is_named && !names.is_empty() => Finding::Lacks,
                other => other,
            }
        };
        trusts.was_cut_short |= finding == Finding::Unheard;
        match (finding, stored.contains(root)) {
            (Finding::Has, true) => trusts.has.push(root.clone()),
            (Finding::Has, false) => trusts.retired.push(root.clone()),
            (Finding::Lacks, true) => trusts.lacks.push(root.clone()),
            (Finding::Untold | Finding::Unheard, true) => trusts.is_unsure = true,
            (_, false) => {}
        }
    }
    Ok(trusts)
}

/// Of two roots with one subject, a server's list of names does not tell which it has.
pub(super) fn has_namesake(root: &RootName, all: &[RootName]) -> bool {
    all.iter()
        .any(|other| other != root && other.subject == root.subject)
}

pub(super) enum Probed {
    /// Each showed what a single one had.
    AsBefore,
    /// An answer that did not.
    Once(Answer),
    Limited,
}

/// Presents up to `count` probes under a root. `is_as_before` is given each answer and the control's.
pub(super) async fn probe_often(
    server: &Server,
    root: &RootName,
    count: usize,
    is_as_before: fn(Answer, Answer) -> bool,
) -> Result<Probed, Failure> {
    let key_type: KeyType = root.probe_key_type();
    let probe: Option<Pair> = make_probe(root, key_type).await;
    let Some(probe) = probe.filter(|_| takes_probes(server)) else {
        return Ok(Probed::Once(Answer::Nothing));
    };
    let control: Answer = present(server, &RootName::control(), key_type).await?;
    if !matches!(control, Answer::Alert(_)) {
        return Ok(Probed::Once(control));
    }
    let attempt = Attempt {
        identity: Some(&probe),
        ..Attempt::new(&server.hello)
    };
    let mut series = Series {
        server,
        attempt,
        made: 0,
        count,
    };
    let is_expected = |shown: &Shown| is_as_before(shown.answer, control);
    Ok(match series.go_on(is_expected).await? {
        Run::Whole => Probed::AsBefore,
        Run::Odd(odd) => Probed::Once(odd.answer),
        Run::Limited => Probed::Limited,
    })
}

pub(super) fn shows_root(answer: Answer, control: Answer) -> bool {
    matches!(answer, Answer::Alert(_)) && answer != control
}

pub(super) fn shows_no_root(answer: Answer, control: Answer) -> bool {
    answer != Answer::Unheard && !shows_root(answer, control)
}

/// MySQL counts each failed handshake towards blocking this host.
fn takes_probes(server: &Server) -> bool {
    server.hello.starttls != Some(Starttls::Mysql)
}

struct Prober<'a> {
    server: &'a Server,
    /// The answer to a root that nobody knows. A server may treat each type of key differently.
    controls: Vec<(KeyType, Answer)>,
    left: usize,
}

impl Prober<'_> {
    async fn ask(&mut self, root: &RootName) -> Result<Finding, Failure> {
        if self.left == 0 {
            return Ok(Finding::Untold);
        }
        self.left -= 1;
        let key_type: KeyType = root.probe_key_type();
        let control: AlertDescription = match self.control(key_type).await? {
            Answer::Alert(alert) => alert,
            Answer::Nothing => return Ok(Finding::Untold),
            Answer::Unheard => return Ok(Finding::Unheard),
        };
        Ok(match present(self.server, root, key_type).await? {
            Answer::Alert(alert) if alert != control => Finding::Has,
            Answer::Alert(AlertDescription::UnknownCA) => Finding::Lacks,
            Answer::Alert(_) | Answer::Nothing => Finding::Untold,
            Answer::Unheard => Finding::Unheard,
        })
    }

    async fn control(&mut self, key_type: KeyType) -> Result<Answer, Failure> {
        if let Some((_, answer)) = self.controls.iter().find(|(known, _)| *known == key_type) {
            return Ok(*answer);
        }
        let answer: Answer = present(self.server, &RootName::control(), key_type).await?;
        self.controls.push((key_type, answer));
        Ok(answer)
    }
}

async fn present(server: &Server, root: &RootName, key_type: KeyType) -> Result<Answer, Failure> {
    let Some(probe) = make_probe(root, key_type).await else {
        return Ok(Answer::Nothing);
    };
    let attempt = Attempt {
        identity: Some(&probe),
        ..Attempt::new(&server.hello)
    };
    Ok(attempt.make(&server.door).await?.answer)
}

/// `None` for a root whose subject cannot be written into a certificate.
async fn make_probe(root: &RootName, key_type: KeyType) -> Option<Pair> {
    let key: PrivateKey = probe_key(key_type).await.ok()?;
    root.probe(&key, Timestamp::now()).ok()
}

async fn probe_key(key_type: KeyType) -> Result<PrivateKey, Problem> {
    let known: Option<PrivateKey> = lock(&PROBE_KEYS)
        .iter()
        .find(|(known, _)| *known == key_type)
        .map(|(_, key)| key.clone());
    if let Some(key) = known {
        return Ok(key);
    }
    let key: PrivateKey = System.generate_key(key_type).await?;
    lock(&PROBE_KEYS).push((key_type, key.clone()));
    Ok(key)
}
