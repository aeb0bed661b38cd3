//! Whether a command reads the variables that tell it of one certificate. Such a command does
//! something else for each, so one run cannot stand in for another.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::os::command::Program;
use crate::os::files;

const VARIABLE: &str = "CERTWHEEL_";
/// The command's own words, the scripts that they name, and the scripts that those name.
const MAX_DEPTH: usize = 2;
const MAX_FILES: usize = 200;
const MAX_BYTES: usize = 16 << 20;
/// A longer file is searched for the variables, but not for the names of other files.
const MAX_SCRIPT: usize = 64 << 10;

/// It searches the command, and the programs and scripts that it names. `folder` is where it runs.
pub fn reads_variables(program: &Program, folder: &Path) -> bool {
    let mut texts: VecDeque<(String, usize)> = match program {
        Program::Shell(line) => [(line.clone(), 0)].into(),
        Program::Direct(words) => words.iter().map(|word| (word.clone(), 0)).collect(),
    };
    if texts.iter().any(|(text, _)| text.contains(VARIABLE)) {
        return true;
    }
    let mut seen: BTreeSet<PathBuf> = BTreeSet::new();
    while let Some((text, depth)) = texts.pop_front() {
        for path in named_files(&text, folder) {
            if seen.len() >= MAX_FILES || !seen.insert(path.clone()) {
                continue;
            }
            let bytes: Vec<u8> = files::read(&path, MAX_BYTES).unwrap_or_default();
            if bytes
                .windows(VARIABLE.len())
                .any(|part| part == VARIABLE.as_bytes())
            {
                return true;
            } else if depth < MAX_DEPTH && bytes.len() <= MAX_SCRIPT {
                texts.extend(String::from_utf8(bytes).map(|script| (script, depth + 1)));
            }
        }
    }
    false
}

fn named_files(text: &str, folder: &Path) -> Vec<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders: Vec<PathBuf> = vec![folder.into()];
    folders.extend(std::env::split_paths(&search_path));
    let is_break = |c: char| c.is_whitespace() || ";&|()<>'\"`=".contains(c);
    // The whole text may be a path with spaces in it.
    let words: BTreeSet<&str> = text.split(is_break).chain([text]).collect();
    let find = |word: &str| {
        let mut paths = folders.iter().map(|folder| folder.join(word));
        paths.find(|path| path.is_file())
    };
    words.into_iter().filter_map(find).collect()
}
