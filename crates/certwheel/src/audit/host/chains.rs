//! Judging a chain by the system's roots, and by the private CAs that are on this machine.

use std::collections::BTreeMap;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Fingerprint, Rejection, Window, find_path, order_chain, validate};
use certwheel_core::time::Timestamp;

use super::disk::Disk;
use super::file::{File, Key};
use super::program::Program;
use crate::audit::finding::{Fault, Finding};
use crate::audit::{Report, SYSTEM_ROOTS};
use crate::os::files::shown;

/// Where the root of a file's chain is.
#[derive(Clone, Copy)]
pub enum Anchor<'a> {
    /// The system or the file itself has it.
    Implied,
    /// This holds roots alone: an intermediate that is trusted would hide a server that omits it.
    In(&'a File),
    Missing,
}

pub struct Chains<'a> {
    /// For each certificate, a file of roots alone, or else of CAs alone, if there is one.
    files: BTreeMap<Fingerprint, &'a File>,
    roots: Vec<Cert>,
    intermediates: Vec<Cert>,
    now: Timestamp,
}

impl<'a> Chains<'a> {
    pub fn new(disk: &'a Disk, now: Timestamp) -> Self {
        let cas_in = |file: &'a File| {
            file.certificates
                .iter()
                .filter(|it| it.may_sign() && file.leaf.as_ref() != Some(it))
        };
        let mut cas: Vec<Cert> = disk.files.iter().flat_map(cas_in).cloned().collect();
        cas.sort_by_key(Cert::fingerprint);
        cas.dedup();
        cas.retain(|ca| !SYSTEM_ROOTS.contains(ca));
        let (mut roots, intermediates): (Vec<Cert>, Vec<Cert>) =
            cas.into_iter().partition(Cert::is_self_signed);
        roots.extend(SYSTEM_ROOTS.iter().cloned());
        Self {
            files: files_by_certificate(disk),
            roots,
            intermediates,
            now,
        }
    }

    fn root_of(&self, file: &File) -> Option<Cert> {
        let leaf: &Cert = file.leaf.as_ref().or(file.certificates.first())?;
        if leaf.is_self_signed() {
            return Some(leaf.clone());
        }
        let sent: Vec<Cert> = [file.certificates.as_slice(), &self.intermediates].concat();
        find_path(leaf, &sent, &self.roots, self.now)?.pop()
    }

    pub fn anchor_of(&self, file: &File) -> Anchor<'a> {
        let Some(root) = self.root_of(file) else {
            return Anchor::Missing;
        };
        if SYSTEM_ROOTS.contains(&root) || file.certificates.contains(&root) {
            return Anchor::Implied;
        }
        match self.file_with(&root) {
            Some(found) if found.has_only_roots() => Anchor::In(found),
            _ => Anchor::Missing,
        }
    }

    /// `chain` is what a listener sends, or else what `file` holds.
    pub fn check(&self, place: &str, chain: &[Cert], file: Option<&File>, report: &mut Report) {
        let leaf: &Cert = &chain[0];
        if !leaf.is_valid_at(self.now) {
            return;
        }
        let verdict: Result<(), Rejection> = match file {
            Some(_) => self.verdict(chain),
            None => self.verdict_on_server(chain),
        };
        let path: Option<Vec<Cert>> = find_path(leaf, chain, self.roots_for(chain), self.now)
            .or_else(|| find_path(leaf, &[], &direct_issuers(chain), self.now));
        if let Some(path) = path {
            let window = Window {
                not_before: leaf.not_before(),
                not_after: path
                    .iter()
                    .map(Cert::not_after)
                    .min()
                    .unwrap_or(leaf.not_after()),
            };
            report.note_ca_end(place, leaf, window);
        }
        match verdict {
            Ok(()) | Err(Rejection::Expired) => {}
            Err(Rejection::Untrusted) => self.note_untrusted(place, chain, file, report),
            Err(Rejection::Unchecked(cause)) => report.note_unchecked(place, cause),
            // A file that nothing serves may be for something else than TLS.
            Err(_) if file.is_some_and(|file| !file.is_named) => {}
            Err(rejection) => {
                let evidence: String = format!("clients refuse {}: {rejection}", leaf.title());
                report.findings.push(Finding::new(
                    Fault::BrokenChain,
                    place,
                    &evidence,
                    "have it issued again",
                ));
            }
        }
    }

    /// Why a server that sends `served` would do worse after a reload of `file`.
    pub fn setback(
        &self,
        program: &Program,
        served: &[Cert],
        file: &File,
        named: &[&File],
    ) -> Option<String> {
        let leaf: &Cert = file.leaf.as_ref()?;
        if program.habits.needs_pem && !file.is_pem {
            return Some("it is not PEM".into());
        }
        if file.certificates[0] != *leaf {
            return Some("it does not start with the leaf".into());
        }
        if served == file.certificates {
            return None;
        }
        let mut next: Vec<Cert> = file.certificates.clone();
        if program.habits.may_add_issuers {
            let of_cas = named.iter().filter(|it| it.leaf.is_none());
            next.extend(of_cas.flat_map(|it| &it.certificates).cloned());
        }
        let has_issuer = |pool: &[Cert]| {
            pool.iter()
                .any(|it| leaf.is_issued_by(it) && !it.is_self_signed())
        };
        let needs_issuer: bool =
            has_issuer(served) || has_issuer(&self.intermediates) || leaf.is_publicly_logged();
        if needs_issuer && !has_issuer(&next) {
            return Some("it lacks the leaf's intermediate".into());
        }
        let rejection: Rejection = self.verdict_on_server(&next).err()?;
        let before: Result<(), Rejection> = self.verdict_on_server(served);
        let is_worse: bool = match rejection {
            Rejection::Unchecked(_) => false,
            // Another leaf may be from a CA that only the clients have.
            Rejection::Untrusted => before.is_ok() && served[0] == *leaf,
            _ => matches!(
                before,
                Ok(()) | Err(Rejection::Untrusted | Rejection::Unchecked(_))
            ),
        };
        is_worse.then(|| format!("clients refuse its chain ({rejection})"))
    }

    fn roots_for<'c>(&'c self, chain: &'c [Cert]) -> &'c [Cert] {
        if chain[0].is_self_signed() {
            &chain[..1]
        } else {
            &self.roots
        }
    }

    /// Where the root is not on this machine, it still finds what no root could mend.
    fn verdict(&self, chain: &[Cert]) -> Result<(), Rejection> {
        let whole: Result<(), Rejection> = validate(chain, self.roots_for(chain), self.now);
        if whole != Err(Rejection::Untrusted) {
            return whole;
        }
        match validate(chain, &direct_issuers(chain), self.now) {
            Ok(()) | Err(Rejection::Unchecked(_)) => whole,
            fault => fault,
        }
    }

    fn verdict_on_server(&self, chain: &[Cert]) -> Result<(), Rejection> {
        if !chain[0].usages().server {
            return Err(Rejection::Other("the leaf is not for servers".into()));
        }
        self.verdict(chain)
    }

    fn note_untrusted(
        &self,
        place: &str,
        chain: &[Cert],
        file: Option<&File>,
        report: &mut Report,
    ) {
        // One listener may serve many leaves.
        let title: String = chain[0].title();
        let own: Vec<Cert> = order_chain(&chain[0], chain);
        let top: &Cert = &own[own.len() - 1];
        let missing: Option<&Cert> = self.intermediates.iter().find(|it| top.is_issued_by(it));
        let found: Option<&File> = missing.and_then(|it| self.file_with(it));
        // Some servers take the chain from a second file.
        let is_beside =
            |found: &File| file.is_some_and(|file| file.path.parent() == found.path.parent());
        let evidence: String = match found {
            Some(found) if is_beside(found) => return,
            Some(found) => format!(
                "the chain of {title} lacks the intermediate {}, which is in {}",
                top.issuer(),
                shown(&found.path)
            ),
            // No public root signs a leaf itself.
            None if own.len() == 1 && top.is_publicly_logged() => {
                format!(
                    "the chain of {title} lacks the intermediate {}",
                    top.issuer()
                )
            }
            None => {
                return report.unseen.push(Problem::new(
                    format!("whether the chain of {place} is whole: its issuer {} is not on this machine", top.issuer()),
                    "give the file with its root as a path",
                ));
            }
        };
        let fix: &str = "put the intermediate after the leaf, in the file that the server reads";
        report
            .findings
            .push(Finding::new(Fault::BrokenChain, place, &evidence, fix));
    }

    fn file_with(&self, ca: &Cert) -> Option<&'a File> {
        self.files.get(&ca.fingerprint()).copied()
    }
}

/// Clients pass over what is sent above these, if they have a root of their own for it.
fn direct_issuers(chain: &[Cert]) -> Vec<Cert> {
    let leaf: &Cert = &chain[0];
    let is_issuer = |cert: &&Cert| *cert != leaf && leaf.is_issued_by(cert);
    chain.iter().filter(is_issuer).cloned().collect()
}

fn files_by_certificate(disk: &Disk) -> BTreeMap<Fingerprint, &File> {
    let mut ranked: Vec<&File> = disk.files.iter().collect();
    ranked.sort_by_cached_key(|file| {
        (
            file.leaf.is_some(),
            file.key != Key::None,
            !file.has_only_roots(),
        )
    });
    let mut files: BTreeMap<Fingerprint, &File> = BTreeMap::new();
    for file in ranked {
        for cert in &file.certificates {
            files.entry(cert.fingerprint()).or_insert(file);
        }
    }
    files
}
