//! A config for certbot's certificates.

mod hooks;
mod ini;
mod lineage;

use std::path::{Path, PathBuf};

use certwheel_core::Problem;
use serde_json::{Value, json};

use self::lineage::Entry;
use super::tell_left_out;
use crate::cli::Outcome;
use crate::cli::output::{say, tell};
use crate::failure::Failure;
use crate::os::files::{self, names_in, problem, shown};

const AFTERWARDS: [&str; 3] = [
    "Stop certbot's timer and cron job before the first `certwheel run`. Keep its folder: the certificates and the account stay there.",
    "certbot does not know where a certificate is served. Add `verify: [{address: \"127.0.0.1:443\"}]` to each, so that a renewal is proved.",
    "`certwheel check FILE --online` tries the renewals without storing anything.",
];

pub fn run(folder: &Path) -> Outcome {
    let folder: PathBuf = files::resolve(folder);
    let names: Vec<String> = lineages(&folder).map_err(Failure::usage)?;
    say("version: 1\ncertificates:");
    let mut code: u8 = 0;
    for name in &names {
        let entry: Entry = lineage::read(&folder, name).unwrap_or_else(Entry::left_out);
        for line in entry_lines(name, &entry) {
            say(if entry.obstacle.is_some() {
                format!("# {line}")
            } else {
                line
            });
        }
        for note in &entry.notes {
            tell(&format!("{name}: {note}"));
        }
        if let Some(obstacle) = &entry.obstacle {
            tell_left_out(name, obstacle);
            code = 1;
        }
    }
    if folder.join("cli.ini").exists() {
        tell("cli.ini is not read. Hooks and other settings that only it has do not carry over.");
    }
    AFTERWARDS.into_iter().for_each(tell);
    Ok(code)
}

fn lineages(folder: &Path) -> Result<Vec<String>, Problem> {
    let renewal: PathBuf = folder.join("renewal");
    let listed = names_in(&renewal).map_err(|error| problem("list", &renewal, &error))?;
    let stem = |file: &String| file.strip_suffix(".conf").map(str::to_owned);
    let mut names: Vec<String> = listed
        .iter()
        .filter(|it| !it.starts_with('.'))
        .filter_map(stem)
        .collect();
    names.sort();
    if names.is_empty() {
        return Err(Problem::new(
            format!("{} has no .conf file", shown(&renewal)),
            "give the folder that certbot keeps its certificates in",
        ));
    }
    Ok(names)
}

/// JSON is YAML too, and keeps any text as it is.
fn entry_lines(name: &str, entry: &Entry) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    if !entry.keys.is_empty() {
        lines.push(format!("  {}:", json!(name)));
    }
    for (key, value) in &entry.keys {
        push_key(&mut lines, 4, key, value);
    }
    lines
}

fn push_key(lines: &mut Vec<String>, depth: usize, key: &str, value: &Value) {
    let indent: String = " ".repeat(depth);
    match value {
        Value::Object(map) if depth < 8 => {
            lines.push(format!("{indent}{key}:"));
            map.iter()
                .for_each(|(key, value)| push_key(lines, depth + 2, key, value));
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            lines.push(format!("{indent}{key}:"));
            lines.extend(items.iter().map(|item| format!("{indent}  - {item}")));
        }
        _ => lines.push(format!("{indent}{key}: {value}")),
    }
}
