//! Whether a command may read the variables that tell it of one certificate. Such a command does
//! something else for each, so one run cannot stand in for another. In doubt, it may.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::DirEntry;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::os::command::Program;
use crate::os::files;

const VARIABLE: &str = "CERTWHEEL_";
const MAX_FILES: usize = 100;
const MAX_BYTES: usize = 16 << 20;
/// What a distribution has put here knows nothing of certwheel.
const SYSTEM: [&str; 6] = [
    "/bin",
    "/sbin",
    "/usr/bin",
    "/usr/sbin",
    "/lib",
    "/etc/init.d",
];
const SCRIPTS: [&str; 5] = ["sh", "bash", "py", "pl", "rb"];

/// It searches the command, the files that it names, and those that its scripts name. `folder` is
/// where it runs.
pub fn may_read_variables(program: &Program, folder: &Path) -> bool {
    let mut texts: Vec<String> = match program {
        Program::Shell(line) => vec![line.clone()],
        Program::Direct(words) => words.clone(),
    };
    let is_computed = |word: &str| word.starts_with('$') && word.len() > 1;
    if texts.iter().flat_map(|text| words(text)).any(is_computed) {
        return true;
    }
    // The search goes by words, and would miss a file with a space in its name.
    let is_split = |name: &str| name.contains(' ') && find(name, folder).is_some();
    let mut quoted = texts.iter().flat_map(|text| text.split(['\'', '"']));
    if quoted.any(is_split) {
        return true;
    }
    let mut seen: BTreeSet<PathBuf> = BTreeSet::new();
    while let Some(text) = texts.pop() {
        for word in words(&text) {
            let found: Option<PathBuf> = find(word, folder);
            if word.contains(VARIABLE) || is_beyond_following(word, found.as_deref()) {
                return true;
            }
            let is_own = |path: &PathBuf| path.is_file() && !is_system(path);
            let Some(path) = found.filter(|it| is_own(it) && seen.insert(it.clone())) else {
                continue;
            };
            let bytes: Vec<u8> = files::read(&path, MAX_BYTES).unwrap_or_default();
            let is_variable = |part: &[u8]| part == VARIABLE.as_bytes();
            if seen.len() > MAX_FILES || bytes.windows(VARIABLE.len()).any(is_variable) {
                return true;
            } else if is_program(&path) {
                texts.extend(String::from_utf8(bytes));
            }
        }
    }
    false
}

fn words(text: &str) -> BTreeSet<&str> {
    let is_break = |c: char| c.is_whitespace() || ";&|()<>'\"`=#!".contains(c);
    text.split(is_break).collect()
}

/// Whether `word`, which names what was `found`, may lead to scripts that nothing names.
fn is_beyond_following(word: &str, found: Option<&Path>) -> bool {
    let is_pattern: bool = word.len() > 1 && word.contains('*');
    let ending: Option<&str> = Path::new(word).extension().and_then(OsStr::to_str);
    let is_path: bool = word.contains('/') && !word.contains("://");
    let is_script = |entry: DirEntry| entry.path().is_file() && is_program(&entry.path());
    match found {
        _ if word == "cd" => true,
        None if is_pattern => ending.is_none_or(|it| it.contains('*') || SCRIPTS.contains(&it)),
        None => is_path,
        // As for `run-parts`.
        Some(folder) if !matches!(word, "" | ".") && !is_system(folder) => {
            let mut entries = folder.read_dir().into_iter().flatten().flatten();
            entries.any(is_script)
        }
        Some(_) => false,
    }
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}

fn find(word: &str, folder: &Path) -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::iter::once(folder.into()).chain(std::env::split_paths(&search_path));
    let mut paths = folders.map(|folder: PathBuf| folder.join(word));
    paths.find(|path| path.exists())
}

fn is_program(path: &Path) -> bool {
    let is_script = |ending: &str| path.extension().is_some_and(|own| own == ending);
    SCRIPTS.into_iter().any(is_script) || path.metadata().is_ok_and(|it| it.mode() & 0o111 != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_can_be_followed_and_names_no_variable_is_shared() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["tls", "deploy.d"] {
            std::fs::create_dir(folder.path().join(name)).unwrap();
        }
        for (name, text) in [
            ("tls/tls.crt", ""),
            ("deploy.d/copy.sh", "cp $CERTWHEEL_CERT there"),
            ("all.sh", "for each in deploy.d/*; do \"$each\"; done"),
            ("nginx.conf", "default_type text/html;"),
            ("reload.sh", "#!/bin/sh\nnginx -s reload 2>/dev/null"),
            ("deploy.sh", "cp $CERTWHEEL_CERT there"),
            ("my deploy", "cp $CERTWHEEL_CERT there"),
            ("outer.sh", "sh deploy.sh"),
            ("beside.sh", "\"$(dirname \"$0\")/other\""),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        for (line, expected) in [
            ("systemctl reload nginx", false),
            ("service nginx reload", false),
            (
                "nginx -t -c nginx.conf && kill -HUP $(cat nginx.pid)",
                false,
            ),
            ("curl -X POST http://127.0.0.1:9/-/reload", false),
            ("sh reload.sh", false),
            ("nginx -p . -s reload && sync tls", false),
            ("cat */tls.crt tls/*.key >all.pem", false),
            ("sh all.sh", true),
            ("ls *.sh | xargs -n1 sh", true),
            ("run-parts deploy.d", true),
            ("echo ${CERTWHEEL_NAME}", true),
            ("sh deploy.sh", true),
            ("sh 'my deploy'", true),
            ("sh outer.sh", true),
            ("sh beside.sh", true),
            ("~/bin/deploy", true),
            ("$HOME/bin/deploy", true),
            ("$DEPLOY", true),
            ("cd bin && deploy", true),
        ] {
            let program = Program::Shell(line.into());
            assert_eq!(
                may_read_variables(&program, folder.path()),
                expected,
                "{line}"
            );
        }
        let direct = Program::Direct(vec!["sh".into(), "my deploy".into()]);
        assert!(may_read_variables(&direct, folder.path()));
    }
}
