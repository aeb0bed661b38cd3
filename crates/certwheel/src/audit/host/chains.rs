//! Judging a chain by the system's roots, and by the private CAs that are on this machine.

use std::collections::BTreeMap;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Fingerprint, Rejection, Window, find_path, order_chain, validate};
use certwheel_core::time::Timestamp;

use super::disk::Disk;
use super::file::{File, Key};
use crate::audit::Report;
use crate::audit::finding::{Fault, Finding};
use crate::audit::secrets::SYSTEM_ROOTS;
use crate::os::files::shown;

pub struct Chains<'a> {
    /// For each certificate, a file of CAs alone if there is one.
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

    pub fn root_of(&self, file: &File) -> Option<Cert> {
        let leaf: &Cert = file.leaf.as_ref().or(file.certificates.first())?;
        if leaf.is_self_signed() {
            return Some(leaf.clone());
        }
        let sent: Vec<Cert> = [file.certificates.as_slice(), &self.intermediates].concat();
        find_path(leaf, &sent, &self.roots, self.now)?.pop()
    }

    /// Where the `root` of `file` is. `None` if the system or the file itself has it.
    pub fn root_file(&self, file: &File, root: &Cert) -> Option<&'a File> {
        let is_known: bool = SYSTEM_ROOTS.contains(root) || file.certificates.contains(root);
        self.file_with(root).filter(|_| !is_known)
    }

    /// `chain` is what a listener sends, or else what `file` holds.
    pub fn check(&self, place: &str, chain: &[Cert], file: Option<&File>, report: &mut Report) {
        let leaf: &Cert = &chain[0];
        if !leaf.is_valid_at(self.now) {
            return;
        }
        let roots: &[Cert] = if leaf.is_self_signed() {
            &chain[..1]
        } else {
            &self.roots
        };
        let verdict: Result<(), Rejection> = validate(chain, roots, self.now);
        if let Some(path) = find_path(leaf, chain, roots, self.now) {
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
                let evidence: String = format!("clients refuse it: {rejection}");
                report.findings.push(Finding::new(
                    Fault::BrokenChain,
                    place,
                    &evidence,
                    "have it issued again",
                ));
            }
        }
    }

    /// Why a server that sends `served` would send something worse after a reload of `file`.
    pub fn setback(&self, served: &[Cert], file: &File, named: &[&File]) -> Option<&'static str> {
        let leaf: &Cert = file.leaf.as_ref()?;
        if file.certificates[0] != *leaf {
            return Some("it does not start with the leaf");
        }
        // Apache may take the chain from a second file.
        let of_cas = named
            .iter()
            .filter(|it| it.leaf.is_none())
            .flat_map(|it| &it.certificates);
        let sent: Vec<Cert> = file.certificates.iter().chain(of_cas).cloned().collect();
        let issuer = |pool: &[Cert]| {
            pool.iter()
                .any(|it| leaf.is_issued_by(it) && !it.is_self_signed())
        };
        let needs_one: bool =
            issuer(served) || issuer(&self.intermediates) || leaf.is_publicly_logged();
        let is_no_worse: bool = served == file.certificates;
        (!is_no_worse && needs_one && !issuer(&sent)).then_some("it lacks the leaf's intermediate")
    }

    fn note_untrusted(
        &self,
        place: &str,
        chain: &[Cert],
        file: Option<&File>,
        report: &mut Report,
    ) {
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
                "its chain lacks the intermediate {}, which is in {}",
                top.issuer(),
                shown(&found.path)
            ),
            // No public root signs a leaf itself.
            None if own.len() == 1 && top.is_publicly_logged() => {
                format!("its chain lacks the intermediate {}", top.issuer())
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

fn files_by_certificate(disk: &Disk) -> BTreeMap<Fingerprint, &File> {
    let mut ranked: Vec<&File> = disk.files.iter().collect();
    ranked.sort_by_key(|file| (file.leaf.is_some(), file.key != Key::None));
    let mut files: BTreeMap<Fingerprint, &File> = BTreeMap::new();
    for file in ranked {
        for cert in &file.certificates {
            files.entry(cert.fingerprint()).or_insert(file);
        }
    }
    files
}
