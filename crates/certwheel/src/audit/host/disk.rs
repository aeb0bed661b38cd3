//! The certificates and keys on this machine's disks. No key is kept.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use certwheel_core::pki::{Cert, Fingerprint, PrivateKey, key_family, pem, unlock};
use certwheel_core::text::decode;
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};

use crate::os::files::{self, problem, read_pem, shown};

const ENDINGS: [&str; 8] = ["pem", "crt", "cer", "cert", "der", "key", "p7b", "p7c"];
const KEYSTORE_ENDINGS: [&str; 3] = ["p12", "pfx", "jks"];
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
const MAX_ENTRIES: usize = 2_000_000;
const SHOWN_DENIALS: usize = 5;

#[derive(Default)]
pub struct Disk {
    pub files: Vec<File>,
    /// Those that a server's settings name, and that are damaged.
    pub damaged: Vec<(PathBuf, Problem)>,
    /// By device and inode, so that a link and its target count once.
    known: BTreeMap<(u64, u64), Option<usize>>,
    denied: Vec<PathBuf>,
    unseen: Vec<Problem>,
    entries: usize,
}

pub struct File {
    pub path: PathBuf,
    pub certificates: Vec<Cert>,
    /// One with no password.
    pub has_key: bool,
    /// A server's settings name it.
    pub is_named: bool,
    mode: u32,
}

impl Disk {
    /// A file is read whatever its name. In a folder, the usual endings count. Links to folders are
    /// not followed, and the generations of a store or a kubelet's volume are passed over.
    pub fn search(&mut self, start: &Path) {
        let start: PathBuf = std::path::absolute(start).unwrap_or_else(|_| start.into());
        if !start.is_dir() {
            self.add(&start, false);
            return;
        }
        let mut folders: Vec<PathBuf> = vec![start];
        let mut found: Vec<(bool, PathBuf)> = Vec::new();
        while let Some(folder) = folders.pop().filter(|_| self.entries < MAX_ENTRIES) {
            let entries = fs::read_dir(&folder).map_err(|error| self.note_failure(&folder, &error));
            for entry in entries.into_iter().flatten().flatten() {
                self.entries += 1;
                let path: PathBuf = entry.path();
                let Ok(kind) = entry.file_type() else {
                    continue;
                };
                let is_hidden: bool = entry.file_name().as_encoded_bytes().starts_with(b"..");
                if kind.is_dir()
                    && !is_hidden
                    && !KERNEL_FOLDERS.iter().any(|it| path == Path::new(it))
                {
                    folders.push(path);
                } else if !kind.is_dir() && has_usual_ending(&path) {
                    found.push((!kind.is_symlink(), path));
                }
            }
        }
        // Links first: theirs is the name that lasts, as in certbot's `live`.
        found.sort();
        for (_, path) in found {
            self.add(&path, false);
        }
    }

    /// Gives its index, if it holds a certificate or a key.
    pub fn add_named(&mut self, path: &Path) -> Option<usize> {
        self.add(path, true)
    }

    fn add(&mut self, path: &Path, is_named: bool) -> Option<usize> {
        let metadata = path
            .metadata()
            .map_err(|error| self.note_failure(path, &error));
        let metadata: Metadata = metadata.ok().filter(Metadata::is_file)?;
        let id: (u64, u64) = (metadata.dev(), metadata.ino());
        if let Some(index) = self.known.get(&id) {
            return *index;
        }
        let file: Option<File> = self.read(path, is_named, &metadata);
        let index: Option<usize> = file.is_some().then_some(self.files.len());
        self.files.extend(file);
        self.known.insert(id, index);
        index
    }

    fn read(&mut self, path: &Path, is_named: bool, metadata: &Metadata) -> Option<File> {
        let bytes =
            files::read(path, pem::MAX_BYTES).map_err(|error| self.note_failure(path, &error));
        let bytes: Vec<u8> = bytes.ok()?;
        match parse(&bytes) {
            Ok((certificates, has_key)) => Some(File {
                path: path.into(),
                certificates,
                has_key,
                is_named,
                mode: metadata.mode(),
            }),
            Err(problem) if problem.kind == ProblemKind::NeedsPassword => {
                let fix: &str = "check it with `certwheel inspect --password-file`";
                self.unseen.push(problem.with_fix(fix).at(shown(path)));
                None
            }
            // Many a .pem or .key is something else, such as DH parameters.
            Err(_)
                if !has_ending(path, &KEYSTORE_ENDINGS)
                    && !decode(&bytes).contains("CERTIFICATE--") =>
            {
                None
            }
            Err(problem) if is_named && !has_ending(path, &KEYSTORE_ENDINGS) => {
                self.damaged.push((path.into(), problem));
                None
            }
            Err(problem) => {
                self.unseen.push(problem.at(shown(path)));
                None
            }
        }
    }

    fn note_failure(&mut self, path: &Path, error: &io::Error) {
        match error.kind() {
            ErrorKind::NotFound => {}
            ErrorKind::PermissionDenied => self.denied.push(path.into()),
            _ => self.unseen.push(problem("read", path, error)),
        }
    }

    pub fn unseen(&self) -> Vec<Problem> {
        let mut all: Vec<Problem> = self.unseen.clone();
        let denied: Vec<String> = self
            .denied
            .iter()
            .take(SHOWN_DENIALS)
            .map(|it| shown(it))
            .collect();
        if !denied.is_empty() {
            let count: usize = self.denied.len();
            let cause: String = format!(
                "{count} file(s) or folder(s) that this user may not read, such as {}",
                denied.join(", ")
            );
            all.push(Problem::new(cause, "run the audit as root"));
        }
        if self.entries >= MAX_ENTRIES {
            all.push(Problem::new(
                "the search ended at its limit of 2,000,000 names",
                "give narrower paths",
            ));
        }
        all
    }

    /// The files of each leaf, the one with the longest chain first. A leaf that no server names
    /// and that has a successor is a leftover, as in certbot's archive, and is left out.
    pub fn present_leaves(&self) -> Vec<Vec<&File>> {
        let leaves = || {
            self.files
                .iter()
                .filter_map(|file| Some((file, file.leaf()?)))
        };
        let mut newest: BTreeMap<Lineage, Timestamp> = BTreeMap::new();
        for (_, leaf) in leaves() {
            let start: &mut Timestamp = newest.entry(lineage(leaf)).or_insert(Timestamp::MIN);
            *start = leaf.not_before().max(*start);
        }
        let mut by_leaf: BTreeMap<Fingerprint, Vec<&File>> = BTreeMap::new();
        for (file, leaf) in leaves() {
            if file.is_named || newest[&lineage(leaf)] == leaf.not_before() {
                by_leaf.entry(leaf.fingerprint()).or_default().push(file);
            }
        }
        let mut all: Vec<Vec<&File>> = by_leaf.into_values().collect();
        for copies in &mut all {
            copies.sort_by_key(|file| (!file.is_named, std::cmp::Reverse(file.certificates.len())));
        }
        all.sort_by_key(|copies| &copies[0].path);
        all
    }

    /// The file with the key of `file`'s leaf: itself, one of `named`, or one in a folder close by.
    pub fn key_of<'a>(&'a self, file: &'a File, named: &[usize]) -> Option<&'a File> {
        let leaf: &Cert = file.leaf()?;
        let above: &Path = file.path.ancestors().nth(2).unwrap_or(Path::new("/"));
        let mut close: Vec<&File> = self
            .files
            .iter()
            .filter(|it| it.has_key && it.path.starts_with(above))
            .collect();
        close.sort_by_key(|it| {
            (
                it.path.file_stem() != file.path.file_stem(),
                it.path.parent() != file.path.parent(),
            )
        });
        let mut named: Vec<&File> = named.iter().map(|index| &self.files[*index]).collect();
        named.sort_by_key(|it| it.path.file_stem() != file.path.file_stem());
        // Reading an RSA key is slow, so a large folder is not tried whole.
        let mut candidates = [file]
            .into_iter()
            .chain(named)
            .chain(close.into_iter().take(20));
        candidates.find(|it| it.key().is_some_and(|key| leaf.matches(&key)))
    }
}

impl File {
    /// A self-signed one that has names is a server's own, even if it is marked as a CA.
    pub fn leaf(&self) -> Option<&Cert> {
        let is_alone: bool = self.certificates.len() == 1;
        let is_own = |cert: &Cert| is_alone && (self.has_key || !cert.names().is_empty());
        self.certificates
            .iter()
            .find(|cert| !cert.may_sign() || is_own(cert))
    }

    pub fn holds(&self, cert: &Cert) -> bool {
        self.certificates.first() == Some(cert) || self.leaf() == Some(cert)
    }

    pub fn key(&self) -> Option<PrivateKey> {
        self.has_key
            .then(|| read_pem(&self.path, pem::private_key).ok())?
    }

    /// Its mode, if that and every folder on the way let any user read it.
    pub fn open_mode(&self) -> Option<u32> {
        let lets_in = |folder: &Path| folder.metadata().is_ok_and(|it| it.mode() & 0o001 != 0);
        let is_reached = || {
            self.path
                .canonicalize()
                .is_ok_and(|real| real.ancestors().skip(1).all(lets_in))
        };
        (self.mode & 0o004 != 0 && is_reached()).then_some(self.mode & 0o777)
    }
}

/// The same for a leaf and its renewals.
type Lineage = (String, Vec<String>, String);

fn lineage(leaf: &Cert) -> Lineage {
    let mut names: Vec<String> = leaf.names().iter().map(ToString::to_string).collect();
    names.sort();
    (leaf.title(), names, key_family(&leaf.key_kind()).into())
}

/// Its certificates, and whether it holds a key with no password. It is an error to hold neither.
fn parse(bytes: &[u8]) -> Result<(Vec<Cert>, bool), Problem> {
    let plain = unlock(bytes, None)?;
    let blocks: Vec<pem::Block> = pem::blocks(&decode(&plain)).unwrap_or_default();
    let has_key: bool = blocks.iter().any(|it| it.is_key() && !it.is_encrypted());
    match pem::certificates(&plain) {
        Ok(certificates) => Ok((certificates, has_key)),
        Err(_) if has_key && blocks.iter().all(|it| it.certificate().is_none()) => {
            Ok((Vec::new(), true))
        }
        Err(_) if blocks.is_empty() && pem::private_key(&plain).is_ok() => Ok((Vec::new(), true)),
        Err(problem) => Err(problem),
    }
}

pub fn has_usual_ending(path: &Path) -> bool {
    has_ending(path, &ENDINGS) || has_ending(path, &KEYSTORE_ENDINGS)
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    let own = path.extension().unwrap_or_default();
    endings
        .iter()
        .any(|ending| own.eq_ignore_ascii_case(ending))
}
