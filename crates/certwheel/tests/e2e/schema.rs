//! `certwheel schema`, against `check` and against a validator that is not ours.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::support::{Ran, Site, pinned, project};

/// In the form of `fixtures/surface/config.txt`.
fn keys_and_words(whole: &Value, schema: &Value, path: &str) -> BTreeSet<String> {
    if let Some(pointer) = schema["$ref"].as_str() {
        return keys_and_words(whole, whole.pointer(&pointer[1..]).unwrap(), path);
    } else if let Some([_list, one]) = schema["anyOf"].as_array().map(Vec::as_slice) {
        return keys_and_words(whole, one, path);
    }
    let mut found = BTreeSet::new();
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        found.extend(keys_and_words(whole, inner, path.trim_start_matches('.')));
    }
    if found.is_empty() {
        let words = schema["enum"].as_array().into_iter().flatten();
        let words = words.filter_map(Value::as_str);
        found.extend(words.map(|word| format!("{path}: {word}")));
        found.insert(path.into());
    }
    found
}

#[test]
fn it_has_each_key_and_word_that_check_takes_and_no_other_key() {
    let whole = Site::new().certwheel("schema").ok().json();
    let ours = keys_and_words(&whole, &whole["$defs"]["certificate"], "");
    let mut taken = pinned("config");
    // The probes that made that file do not reach into this map.
    let secret = "source.stepCa.passwordSecret";
    taken.remove(secret);
    taken.extend(["key", "name", "namespace"].map(|key| format!("{secret}.{key}")));
    let missing: Vec<_> = taken.difference(&ours).collect();
    assert!(missing.is_empty(), "{missing:#?}");
    // Nor do they reach the words of every key.
    let mut surplus = ours.difference(&taken);
    assert_eq!(surplus.find(|line| !line.contains(": ")), None);
}

fn validate(site: &Site, yaml: &str) -> Ran {
    let config: Value = serde_saphyr::from_str(yaml).unwrap();
    site.write("config.json", config.to_string());
    site.sh("/usr/bin/jsonschema -i config.json certwheel.schema.json")
}

#[test]
fn jsonschema_takes_each_example_and_refuses_a_typo() {
    let site = Site::new();
    site.certwheel("init nginx a.test --acme letsencrypt --agree-to-terms --webroot www")
        .ok();
    let written = site.read("certwheel.yaml");
    validate(&site, &written).ok();
    for (right, wrong) in [("webroot:", "webRoot:"), ("reload:", "reloads:")] {
        validate(&site, &written.replace(right, wrong)).exits(1);
    }

    let listed = site.sh(&format!(
        "grep -rlx 'version: 1' --include '*.yaml' {}",
        project("examples").display()
    ));
    let examples: Vec<&str> = listed.stdout.lines().collect();
    assert!(examples.len() > 20, "{examples:?}");
    for path in examples {
        let ran = validate(&site, &fs::read_to_string(path).unwrap());
        assert_eq!(ran.code, Some(0), "{path}: {}", ran.stderr);
    }
}
