//! The certificates and keys on this machine's disks.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use certwheel_core::pki::{Cert, Fingerprint, key_family, pem};
use certwheel_core::schedule::last_tenth;
use certwheel_core::text::{decode, printable};
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};

use super::file::{File, Key};
use crate::os::files::{self, problem, shown};

const ENDINGS: [&str; 8] = ["pem", "crt", "cer", "cert", "der", "key", "p7b", "p7c"];
const KEYSTORE_ENDINGS: [&str; 3] = ["p12", "pfx", "jks"];
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
const MAX_ENTRIES: usize = 2_000_000;
const MAX_KEYS_TRIED: usize = 20;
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

    /// Gives the indexes of those that hold a certificate or a key.
    pub fn add_named(&mut self, paths: &[PathBuf]) -> Vec<usize> {
        let mut named: Vec<usize> = paths
            .iter()
            .filter_map(|path| self.add(path, true))
            .collect();
        named.sort_unstable();
        named.dedup();
        // A CA's certificate is the server's own if the server has its key.
        for index in &named {
            let file: &File = &self.files[*index];
            let (None, [only]) = (&file.leaf, &file.certificates[..]) else {
                continue;
            };
            let own: Option<Fingerprint> = Some(only.key_fingerprint());
            if named
                .iter()
                .any(|other| self.files[*other].key_fingerprint() == own)
            {
                self.files[*index].leaf = Some(only.clone());
            }
        }
        named
    }

    /// For a file that settings name as a certificate or a key.
    pub fn note_missing(&mut self, word: &str, program: &str) {
        self.unseen.push(Problem::new(
            format!(
                "the settings of {program} name {}, which was not found",
                printable(word)
            ),
            "if that setting is in use, put the file back before the server is restarted",
        ));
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
        let file: Option<File> = self.read(path, is_named);
        let index: Option<usize> = file.is_some().then_some(self.files.len());
        self.files.extend(file);
        self.known.insert(id, index);
        index
    }

    fn read(&mut self, path: &Path, is_named: bool) -> Option<File> {
        let bytes =
            files::read(path, pem::MAX_BYTES).map_err(|error| self.note_failure(path, &error));
        let bytes: Vec<u8> = bytes.ok()?;
        let problem: Problem = match File::parse(path, &bytes, is_named) {
            Ok(file) => return Some(file),
            Err(problem) => problem,
        };
        // Many a .pem or .key is something else, such as DH parameters.
        let text: String = decode(&bytes);
        let is_damaged: bool = text.contains("CERTIFICATE--")
            || text.contains("PRIVATE KEY--")
            || (is_named && bytes.is_empty() && has_usual_ending(path));
        if problem.kind == ProblemKind::NeedsPassword {
            let fix: &str = "check it with `certwheel inspect --password-file`";
            self.unseen.push(problem.with_fix(fix).at(shown(path)));
        } else if is_damaged && is_named {
            self.damaged.push((path.into(), problem));
        } else if is_damaged || has_ending(path, &KEYSTORE_ENDINGS) {
            self.unseen.push(problem.at(shown(path)));
        }
        None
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
    pub fn present_leaves(&self, now: Timestamp) -> Vec<Vec<&File>> {
        let leaves = || {
            self.files
                .iter()
                .filter_map(|file| Some((file, file.leaf.as_ref()?)))
        };
        let mut newest: BTreeMap<Kinship, Timestamp> = BTreeMap::new();
        for (file, leaf) in leaves() {
            for kinship in [Kinship::by_names(leaf), Kinship::by_folder(file, leaf)] {
                let start: &mut Timestamp = newest.entry(kinship).or_insert(Timestamp::MIN);
                *start = leaf.not_before().max(*start);
            }
        }
        let mut by_leaf: BTreeMap<Fingerprint, Vec<&File>> = BTreeMap::new();
        for (file, leaf) in leaves() {
            let has_newer = |kinship: Kinship| newest.get(&kinship) > Some(&leaf.not_before());
            let is_spent: bool = now >= last_tenth(leaf.not_before(), leaf.not_after());
            let is_leftover: bool = has_newer(Kinship::by_names(leaf))
                || (is_spent && has_newer(Kinship::by_folder(file, leaf)));
            if file.is_named || !is_leftover {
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

    /// The file with the key of `file`'s leaf: itself, one of `named`, or else one close by.
    pub fn key_of<'a>(&'a self, file: &'a File, named: &[&'a File]) -> Option<&'a File> {
        let wanted: Option<Fingerprint> = Some(file.leaf.as_ref()?.key_fingerprint());
        let fits = |other: &&File| other.key_fingerprint() == wanted;
        let stem: Option<&OsStr> = file.path.file_stem();
        let has_stem = |other: &&File| other.path.file_stem() == stem;
        let keys = || named.iter().copied().filter(|it| it.key == Key::Plain);
        let own = || [file].into_iter().chain(keys());
        if let Some(found) = own()
            .filter(has_stem)
            .find(fits)
            .or_else(|| own().find(fits))
        {
            return Some(found);
        }
        if file.is_named && named.iter().any(|other| other.key != Key::None) {
            return None;
        }
        let above: &Path = file.path.ancestors().nth(2).unwrap_or(Path::new("/"));
        let is_close = |other: &&File| other.key == Key::Plain && other.path.starts_with(above);
        let mut close: Vec<&File> = self.files.iter().filter(is_close).collect();
        close.sort_by_cached_key(|it| (!has_stem(it), it.path.parent() != file.path.parent()));
        close.into_iter().take(MAX_KEYS_TRIED).find(fits)
    }
}

/// The same for a leaf and its renewals. Each begins with the subject.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kinship {
    /// With the family of its key, since a server may have one of each.
    Names(String, Vec<String>, String),
    /// For a renewal that changed the names or the family.
    Folder(String, PathBuf),
}

impl Kinship {
    fn by_names(leaf: &Cert) -> Self {
        let mut names: Vec<String> = leaf.names().iter().map(ToString::to_string).collect();
        names.sort();
        Self::Names(leaf.title(), names, key_family(&leaf.key_kind()).into())
    }

    fn by_folder(file: &File, leaf: &Cert) -> Self {
        let mut real: PathBuf = file.path.canonicalize().unwrap_or_default();
        real.pop();
        Self::Folder(leaf.title(), real)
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
