//! Snapshots of the public surface. `UPDATE_SURFACE=1` adds what is new, and never removes a line.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;

use super::project;

fn path_of(name: &str) -> PathBuf {
    project(&format!(
        "crates/certwheel/tests/e2e/fixtures/surface/{name}.txt"
    ))
}

pub fn pinned(name: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(path_of(name)).unwrap_or_default();
    text.lines().map(Into::into).collect()
}

#[track_caller]
pub fn assert_pinned(name: &str, present: impl IntoIterator<Item = String>) {
    let present: BTreeSet<String> = present.into_iter().collect();
    let pinned = pinned(name);
    let (gone, new): (Vec<_>, Vec<_>) = (
        pinned
            .iter()
            .filter(|line| !is_kept(line, &present))
            .collect(),
        present.difference(&pinned).collect(),
    );
    assert!(
        gone.is_empty() && !present.is_empty(),
        "users rely on these {name}, and they are gone: {gone:#?}"
    );
    if std::env::var_os("UPDATE_SURFACE").is_some() {
        return std::fs::write(
            path_of(name),
            present
                .union(&pinned)
                .map(|line| format!("{line}\n"))
                .collect::<String>(),
        )
        .unwrap();
    }
    assert!(
        new.is_empty(),
        "if these {name} are to stay for ever, run this with UPDATE_SURFACE=1: {new:#?}"
    );
}

/// A flag may gain values, and a field may cease to be required.
fn is_kept(line: &str, present: &BTreeSet<String>) -> bool {
    let has_more_values = |now: &String| {
        let list = line.strip_suffix(']').unwrap_or(line);
        line.contains("[possible values: ") && now.starts_with(&format!("{list}, "))
    };
    present.contains(line) || line.contains(" requires ") || present.iter().any(has_more_values)
}

/// The path and type of each value. A null shows no type, so a test must bring about each field's value once.
pub fn shape(path: &str, value: &Value) -> Vec<String> {
    let kind = match value {
        Value::Object(fields) => {
            return fields
                .iter()
                .flat_map(|(key, value)| shape(&format!("{path}.{key}"), value))
                .collect();
        }
        Value::Array(items) => {
            return items
                .iter()
                .flat_map(|item| shape(&format!("{path}[]"), item))
                .collect();
        }
        Value::Null => return Vec::new(),
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(text) if text.parse::<certwheel_core::time::Timestamp>().is_ok() => "time",
        Value::String(_) => "string",
    };
    vec![format!("{path}: {kind}")]
}
