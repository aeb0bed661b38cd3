//! Finding the fields of a spec that nothing reads.

use certwheel_core::Problem;
use certwheel_core::text::printable;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The paths that are set in `spec` and are not `known`. A list adds nothing to a path.
pub fn strangers(spec: &Value, known: &[&str]) -> Vec<String> {
    let mut found: Vec<String> = Vec::new();
    collect(spec, "", known, &mut found);
    found.sort();
    found.dedup();
    found
}

fn collect(value: &Value, prefix: &str, known: &[&str], found: &mut Vec<String>) {
    for item in value.as_array().into_iter().flatten() {
        collect(item, prefix, known, found);
    }
    for (key, value) in value.as_object().into_iter().flatten() {
        let path: String = format!("{prefix}{key}");
        let inner: String = format!("{path}.");
        if known.iter().any(|it| it.starts_with(&inner)) {
            collect(value, &inner, known, found);
        } else if !known.contains(&path.as_str()) && !is_unset(value) && *value != false {
            found.push(printable(&path));
        }
    }
}

/// A chart renders a value that nobody gave as one of these.
fn is_unset(value: &Value) -> bool {
    value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty)
}

pub fn read<T: DeserializeOwned>(spec: &Value) -> Result<T, Problem> {
    let mut spec: Value = spec.clone();
    drop_unset(&mut spec);
    serde_json::from_value(spec).map_err(|error| {
        Problem::new(
            format!("its spec cannot be read: {}", printable(&error.to_string())),
            "write it as cert-manager.io/v1 has it",
        )
    })
}

fn drop_unset(value: &mut Value) {
    let Some(fields) = value.as_object_mut() else {
        return;
    };
    fields.retain(|_, value| !is_unset(value));
    for (key, value) in fields {
        // An empty label is a label.
        if key != "labels" && key != "annotations" {
            drop_unset(value);
        }
    }
}

pub fn unsupported(what: &str, fix: &str) -> Problem {
    Problem::new(format!("certwheel does not support {what}"), fix)
}

pub fn refuse_strangers(spec: &Value, known: &[&str]) -> Result<(), Problem> {
    let found: Vec<String> = strangers(spec, known);
    if found.is_empty() {
        return Ok(());
    }
    Err(unsupported(&found.join(", "), "leave that out"))
}
