//! The files that a server's command line and settings name.
//!
//! It knows no server's grammar. A word counts if it is the path of a file that is there, and only
//! an `include` leads to more settings.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use certwheel_core::text::decode;

use super::disk::has_usual_ending;
use crate::os::files::{self, names_in};

const SETTINGS_ENDINGS: [&str; 8] = ["conf", "cfg", "cnf", "cf", "ini", "yaml", "yml", "toml"];
const MAX_SETTINGS: usize = 5_000;
const MAX_BYTES: usize = 4 << 20;

struct Search<'a> {
    working_folder: &'a Path,
    /// Of the first settings, which is where nginx and Apache begin a relative path.
    main_folder: Option<PathBuf>,
    /// HAProxy's `crt-base`, and Apache's `ServerRoot`.
    bases: Vec<PathBuf>,
    read: BTreeSet<PathBuf>,
    named: Named,
}

#[derive(Default)]
pub struct Named {
    pub files: Vec<PathBuf>,
    /// Words that should be the paths of certificates or keys, and are not.
    pub missing: Vec<String>,
    /// Words that may be the names of hosts.
    pub hosts: BTreeSet<String>,
}

/// `usual` are the settings that it reads if `command` names none.
pub fn find(command: &[String], usual: &[&str], working_folder: &Path) -> Named {
    let mut search = Search {
        working_folder,
        main_folder: None,
        bases: Vec::new(),
        read: BTreeSet::new(),
        named: Named::default(),
    };
    let line: String = command.join(" ");
    let mut flag: &str = "";
    let mut has_settings: bool = false;
    for word in words(&line).chain(command.iter().map(String::as_str)) {
        for path in search.paths(word, working_folder) {
            if flag == "-p" && path.is_dir() {
                search.bases.push(path);
            } else if is_settings(&path) || ["-c", "-f"].contains(&flag) {
                has_settings |= !word.ends_with(".auto.conf");
                search.read_settings(&path);
            } else if path.is_file() {
                search.named.files.push(path);
            }
        }
        flag = word;
    }
    for path in usual.iter().filter(|_| !has_settings) {
        search.read_settings(&working_folder.join(path));
    }
    search.named
}

impl Search<'_> {
    fn read_settings(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else {
            return;
        };
        if self.read.len() >= MAX_SETTINGS || !self.read.insert(real) {
            return;
        }
        if path.is_dir() {
            for inside in matching(path, "*").iter().filter(|it| is_settings(it)) {
                self.read_settings(inside);
            }
            return;
        }
        let folder: &Path = path.parent().unwrap_or(path);
        self.main_folder.get_or_insert_with(|| folder.into());
        let text: String = decode(&files::read(path, MAX_BYTES).unwrap_or_default());
        for line in text.lines() {
            self.read_line(line.split('#').next().unwrap_or_default(), folder);
        }
    }

    fn read_line(&mut self, line: &str, folder: &Path) {
        let mut keyword: String = String::new();
        for word in words(line) {
            if word.contains(['/', '.']) || keyword.contains("crt") {
                self.read_word(&keyword, word, folder);
            }
            keyword = word.to_lowercase();
        }
    }

    /// `keyword` is the word before it, in lower case.
    fn read_word(&mut self, keyword: &str, word: &str, folder: &Path) {
        let paths: Vec<PathBuf> = self.paths(word, folder);
        let is_expected: bool = has_hint(keyword) && has_usual_ending(Path::new(word));
        if paths.is_empty() && is_expected && !word.contains(['$', '*']) {
            self.named.missing.push(word.into());
        } else if paths.is_empty() && !word.contains('/') {
            self.named.hosts.insert(word.to_lowercase());
        }
        for path in paths {
            if keyword.contains("include") || keyword == "crt-list" {
                self.read_settings(&path);
            } else if ["crt-base", "serverroot"].contains(&keyword) {
                self.bases.push(path);
            } else if keyword == "crt" && path.is_dir() {
                self.named.files.extend(matching(&path, "*"));
            } else if has_hint(keyword) || has_usual_ending(&path) {
                // HAProxy looks for the key under these names.
                if keyword == "crt" {
                    self.named
                        .files
                        .extend([path.with_added_extension("key"), path.with_extension("key")]);
                }
                self.named.files.push(path);
            }
        }
    }

    /// Under the first folder that has it. Its last part may hold a `*`.
    fn paths(&self, word: &str, folder: &Path) -> Vec<PathBuf> {
        let bases = self
            .bases
            .iter()
            .chain(&self.main_folder)
            .map(PathBuf::as_path);
        let under = |base: &Path| {
            // Collecting the parts drops each `.`.
            let path: PathBuf = base.join(word).components().collect();
            match (path.parent(), path.file_name().and_then(|it| it.to_str())) {
                (Some(parent), Some(pattern)) if pattern.contains('*') => matching(parent, pattern),
                _ if path.exists() => vec![path],
                _ => Vec::new(),
            }
        };
        let candidates = bases.chain([folder, self.working_folder]).map(under);
        candidates
            .into_iter()
            .find(|found| !found.is_empty())
            .unwrap_or_default()
    }
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    let is_separator = |c: char| c.is_whitespace() || "=;,'\"<>[]{}".contains(c);
    line.split(is_separator).filter(|word| !word.is_empty())
}

fn is_settings(path: &Path) -> bool {
    path.extension()
        .is_some_and(|own| SETTINGS_ENDINGS.iter().any(|ending| own == *ending))
}

/// Other files are not read, so that no log or database is.
fn has_hint(keyword: &str) -> bool {
    let hints: [&str; 6] = ["cert", "crt", "key", "ssl", "tls", "pid"];
    hints.iter().any(|hint| keyword.contains(hint))
}

/// The files in `folder` that fit a pattern with one `*`.
fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let (start, end) = pattern.split_once('*').unwrap_or((pattern, ""));
    let fits =
        |name: &String| !name.starts_with('.') && name.starts_with(start) && name.ends_with(end);
    let mut names: Vec<String> = names_in(folder).unwrap_or_default();
    names.retain(fits);
    names.sort();
    names
        .iter()
        .map(|name| folder.join(name))
        .filter(|path| path.is_file())
        .collect()
}
