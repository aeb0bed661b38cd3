//! Matching what is served with what is on disk, and what is wrong with either.

use std::collections::BTreeSet;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Fingerprint, key_family};

use super::chains::{Anchor, Chains};
use super::disk::Disk;
use super::file::{File, Key};
use super::program::Program;
use super::served::{Answers, Sight};
use super::sockets::Listener;
use crate::audit::Report;
use crate::audit::finding::{Fault, Finding, Staleness};
use crate::os::files::shown;

/// One chain at one listener.
pub struct Service<'a> {
    pub listener: &'a Listener,
    pub program: Option<&'a Program>,
    pub sight: &'a Sight,
    /// The one that it reads, which may hold a newer leaf by now.
    pub file: Option<&'a File>,
    /// The file with the key of that one.
    pub key: Option<&'a File>,
    /// The root of that one.
    pub anchor: Anchor<'a>,
    /// Why a reload of that one would make things worse.
    pub setback: Option<String>,
}

pub struct Judge<'a, 'r> {
    disk: &'a Disk,
    /// The files of each leaf that is no leftover.
    leaves: Vec<Vec<&'a File>>,
    chains: Chains<'a>,
    report: &'r mut Report,
}

impl<'a, 'r> Judge<'a, 'r> {
    pub fn new(disk: &'a Disk, report: &'r mut Report) -> Self {
        Self {
            disk,
            leaves: disk.present_leaves(report.at),
            chains: Chains::new(disk, report.at),
            report,
        }
    }

    pub fn judge(mut self, all: &'a [Answers<'a>]) -> Vec<Service<'a>> {
        let mut services: Vec<Service<'a>> = Vec::new();
        for answers in all {
            self.report.counts.handshakes += answers.handshakes;
            self.report.unseen.extend(answers.unseen.iter().cloned());
            let own: Vec<&File> = answers
                .program
                .map(|it| it.files(self.disk))
                .unwrap_or_default();
            for sight in &answers.sights {
                let service: Service<'a> = self.match_up(answers, sight, &own);
                // A process often has the same at several addresses.
                let is_twin = |other: &Service<'_>| {
                    other.sight.chain == sight.chain
                        && other
                            .listener
                            .program
                            .is_some_and(|it| Some(it) == answers.listener.program)
                };
                if !services.iter().any(is_twin) {
                    self.check_service(&service, &answers.place(), &own);
                }
                services.push(service);
            }
        }
        self.check_files(&services);
        self.note_unserved(&services);
        services
    }

    /// A server's own files come first: a copy elsewhere says nothing of what it will read next.
    fn match_up(
        &self,
        answers: &'a Answers<'a>,
        sight: &'a Sight,
        own: &[&'a File],
    ) -> Service<'a> {
        let served: &Cert = &sight.chain[0];
        let others = || -> Vec<&File> { self.leaves.concat() };
        let is_newer = |file: &&File| {
            file.leaf
                .as_ref()
                .is_some_and(|it| it.not_before() >= served.not_before())
        };
        // With one certificate, a server has nothing else to serve, whatever its names are now.
        let sole = || {
            let leaves: Vec<&File> = own.iter().copied().filter(|it| it.leaf.is_some()).collect();
            leaves
                .first()
                .copied()
                .filter(|_| leaves.len() == 1 && answers.sights.len() == 1)
        };
        let file: Option<&File> = holder(own, served)
            .or_else(|| successor(own, served))
            .or_else(|| holder(&others(), served))
            .or_else(sole)
            .or_else(|| successor(&others(), served).filter(is_newer));
        let setback: Option<String> = match (answers.program, file) {
            (Some(program), Some(file)) if file.is_named => {
                self.chains.setback(program, &sight.chain, file, own)
            }
            _ => None,
        };
        Service {
            listener: answers.listener,
            program: answers.program,
            sight,
            file,
            key: file.and_then(|file| self.disk.key_of(file, own)),
            anchor: file.map_or(Anchor::Missing, |it| self.chains.anchor_of(it)),
            setback,
        }
    }

    fn check_service(&mut self, service: &Service<'_>, place: &str, own: &[&File]) {
        let served: &Cert = &service.sight.chain[0];
        match service.file {
            Some(file) if file.holds(served) && file.leaf.is_none() => {
                self.report.note_dates(shown(&file.path), served);
            }
            Some(file) if file.holds(served) => {}
            Some(file) => self.note_stale(place, served, file),
            None => {
                self.report.note_dates(place, served);
                self.report.unseen.push(Problem::new(
                    format!(
                        "{place} serves {}, which is in no file that was read",
                        served.title()
                    ),
                    "give its folder as a path, and run the audit as root",
                ));
            }
        }
        if let Some(file) = service.file.filter(|_| service.key.is_none()) {
            self.check_key(file, own);
        }
        if let Some((file, cause)) = service.file.zip(service.setback.as_ref()) {
            let evidence: String = format!("{cause}, which will show when its server is reloaded");
            let fix: &str = "make it PEM, with a valid leaf first and then each issuer";
            self.report.findings.push(Finding::new(
                Fault::BrokenChain,
                shown(&file.path),
                &evidence,
                fix,
            ));
        }
        self.chains
            .check(place, &service.sight.chain, None, self.report);
    }

    fn note_stale(&mut self, place: &str, served: &Cert, file: &File) {
        let Some(stored) = file.leaf.as_ref() else {
            return;
        };
        let staleness = Staleness {
            server: "it",
            served,
            store: &shown(&file.path),
            stored: stored.fingerprint(),
            stored_since: stored.not_before(),
        };
        let fix: &str = if stored.not_before() < served.not_before() {
            "check that file before you reload, since it holds the older of the two"
        } else {
            "reload or restart it"
        };
        let finding: Finding = staleness.finding(Fault::StaleProcess, place, fix, self.report.at);
        self.report.findings.push(finding);
    }

    /// For a file whose key was not found. It is a fault only if every key of its server was read.
    fn check_key(&mut self, file: &File, own: &[&File]) {
        let keys: Vec<&File> = own
            .iter()
            .copied()
            .filter(|it| it.key != Key::None)
            .collect();
        let leaves: usize = own.iter().filter(|it| it.leaf.is_some()).count();
        let has_all: bool =
            keys.len() >= leaves && keys.iter().all(|it| it.key_fingerprint().is_some());
        let place: String = shown(&file.path);
        if file.is_named && file.leaf.is_some() && has_all {
            let evidence: &str = "none of the keys that its server's settings name is its own";
            let fix: &str = "supply the key that it was issued for, before the server is reloaded";
            self.report
                .findings
                .push(Finding::new(Fault::KeyMismatch, place, evidence, fix));
        } else if keys.iter().any(|it| it.key == Key::Encrypted) {
            self.report.unseen.push(Problem::new(
                format!("whether the key of {place} matches, since it may be one that is encrypted"),
                "check it with `certwheel inspect --key --password-file`, and in a config give `passwordFile`",
            ));
        } else {
            self.report.unseen.push(Problem::new(
                format!("the key of {place}"),
                "give its folder as a path, and run the audit as root",
            ));
        }
    }

    /// A name that only the server knows may lead to such a one.
    fn note_unserved(&mut self, services: &[Service<'_>]) {
        let read: BTreeSet<Fingerprint> = services
            .iter()
            .filter_map(|it| Some(it.file?.leaf.as_ref()?.fingerprint()))
            .collect();
        for file in self
            .leaves
            .iter()
            .map(|copies| copies[0])
            .filter(|it| it.is_named)
        {
            if file
                .leaf
                .iter()
                .any(|leaf| leaf.usages().server && !read.contains(&leaf.fingerprint()))
            {
                self.report.unseen.push(Problem::new(
                    format!("whether {} is served: a server's settings name it, and no handshake showed it", shown(&file.path)),
                    "ask for its name with `certwheel inspect HOST:PORT --server-name NAME`",
                ));
            }
        }
    }

    fn check_files(&mut self, services: &[Service<'_>]) {
        let mut judged: BTreeSet<Fingerprint> = BTreeSet::new();
        for service in services {
            judged.insert(service.sight.chain[0].fingerprint());
            if service.setback.is_some() {
                judged.extend(
                    service
                        .file
                        .and_then(|it| it.leaf.as_ref())
                        .map(Cert::fingerprint),
                );
            }
        }
        for copies in &self.leaves {
            let Some(leaf) = copies[0].leaf.as_ref() else {
                continue;
            };
            let place: String = shown(&copies[0].path);
            self.report.note_dates(&place, leaf);
            if !judged.contains(&leaf.fingerprint()) {
                let chain: Vec<Cert> =
                    [std::slice::from_ref(leaf), &copies[0].certificates].concat();
                self.chains
                    .check(&place, &chain, Some(copies[0]), self.report);
            }
        }
        for (path, Problem { cause, fix, .. }) in &self.disk.damaged {
            self.report
                .findings
                .push(Finding::new(Fault::Unreadable, shown(path), cause, fix));
        }
        for file in self.disk.files.iter().filter(|file| file.key == Key::Plain) {
            if let Some(mode) = file.open_mode() {
                let evidence: String = format!(
                    "it holds a private key, and its mode {mode:04o} lets every user read it"
                );
                let fix: &str =
                    "close it with `chmod o-rwx`, and replace the key if others use this machine";
                self.report.findings.push(Finding::new(
                    Fault::OpenKey,
                    shown(&file.path),
                    &evidence,
                    fix,
                ));
            }
        }
    }
}

fn holder<'a>(files: &[&'a File], served: &Cert) -> Option<&'a File> {
    files.iter().copied().find(|file| file.holds(served))
}

/// The newest that shares a name or the subject with `served`, of the same family of keys if there is one.
fn successor<'a>(files: &[&'a File], served: &Cert) -> Option<&'a File> {
    let names = served.names();
    let rank = |file: &&'a File| {
        let leaf: &Cert = file.leaf.as_ref()?;
        let shared: usize = leaf
            .names()
            .iter()
            .filter(|name| names.contains(name))
            .count();
        let has_subject: bool = leaf.title() == served.title();
        let has_family: bool = key_family(&leaf.key_kind()) == key_family(&served.key_kind());
        (shared > 0 || has_subject)
            .then_some(((has_family, shared, has_subject, leaf.not_before()), *file))
    };
    // Of equals the first counts, which has the longest chain.
    files
        .iter()
        .rev()
        .filter_map(rank)
        .max_by_key(|(rank, _)| *rank)
        .map(|(_, file)| file)
}
