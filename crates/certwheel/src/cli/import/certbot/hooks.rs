//! certbot's hooks and installers, as reloads.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use certwheel_core::text::quote;
use serde_json::{Value, json};

use super::ini::RenewalFile;
use crate::os::files::names_in;

/// In the order in which certbot runs them, and with its variables.
pub fn reloads(
    notes: &mut Vec<String>,
    folder: &Path,
    file: &RenewalFile,
    live: &Path,
    names: &[String],
) -> Vec<Value> {
    let mut all: Vec<Value> = Vec::new();
    let mut commands = |stage: &str, own: Option<&str>| {
        let lineage: String = format!("RENEWED_LINEAGE={}", live.display());
        let domains: String = format!("RENEWED_DOMAINS={}", names.join(" "));
        for program in programs(folder, stage) {
            let path = program.to_string_lossy();
            // `env` would take a path with an equals sign for a variable.
            all.push(exec(if path.contains('=') {
                json!(["env", lineage, domains, "sh", "-c", "exec \"$0\"", path])
            } else {
                json!(["env", lineage, domains, path])
            }));
        }
        if let Some(line) = own {
            all.push(exec(json!(["env", lineage, domains, "sh", "-c", line])));
        }
    };
    commands("deploy", file.get("renew_hook").or(file.get("deploy_hook")));
    // With no hook before it, a post hook does not undo anything, and is most often the reload.
    if !has_pre_hook(folder, file) {
        commands("post", file.get("post_hook"));
    } else {
        notes.push("its pre and post hooks do not carry over, since certwheel stops no server for a renewal".into());
    }
    match file.get("installer") {
        Some("nginx") => all.push(exec("nginx -s reload".into())),
        Some("apache") => all.push(exec("apachectl graceful".into())),
        Some("null") | None => {}
        Some(other) => notes.push(format!(
            "the installer {} does not carry over",
            quote(other)
        )),
    }
    if all.is_empty() {
        notes.push("nothing reloads its server; add `reload`".into());
    }
    all
}

pub fn has_pre_hook(folder: &Path, file: &RenewalFile) -> bool {
    file.get("pre_hook").is_some() || !programs(folder, "pre").is_empty()
}

fn exec(command: Value) -> Value {
    json!({"exec": {"command": command}})
}

/// certbot skips an editor's backups.
fn programs(folder: &Path, stage: &str) -> Vec<PathBuf> {
    let folder: PathBuf = folder.join("renewal-hooks").join(stage);
    let mut names: Vec<String> = names_in(&folder).unwrap_or_default();
    names.retain(|name| !name.ends_with('~'));
    names.sort();
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0)
    };
    names
        .iter()
        .map(|name| folder.join(name))
        .filter(is_program)
        .collect()
}
