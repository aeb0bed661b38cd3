//! The manual against the code. The files in `fixtures/surface` stand for the code, since
//! `surface.rs` fails where they differ from it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{pinned, project};

/// The reference pages with tables of config keys.
const CONFIG_PAGES: [&str; 7] = [
    "config",
    "acme",
    "issuers",
    "etcd",
    "kubeconfig",
    "signers",
    "monitoring",
];

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        match entry.unwrap().path() {
            path if path.is_dir() => files.extend(files_in(&path)),
            path => files.push(path),
        }
    }
    files
}

/// Without its code blocks.
fn prose(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap();
    text.split("```").step_by(2).collect()
}

fn reference(pages: &[&str]) -> String {
    let paths = pages
        .iter()
        .map(|it| project(&format!("docs/reference/{it}.md")));
    paths.map(|path| prose(&path) + "\n").collect()
}

fn code_spans(text: &str) -> Vec<&str> {
    let lines = text.lines();
    lines
        .flat_map(|line| line.split('`').skip(1).step_by(2))
        .collect()
}

fn words_in_code(text: &str) -> BTreeSet<&str> {
    let is_gap = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
    let spans = code_spans(text).into_iter();
    spans.flat_map(|span| span.split(is_gap)).collect()
}

/// The code spans in the first column of each table that has this heading there.
#[track_caller]
fn listed<'a>(text: &'a str, heading: &str) -> Vec<&'a str> {
    let mut found = Vec::new();
    for table in text.split("\n\n") {
        if table.trim_start().starts_with(&format!("| {heading} |")) {
            let cells = table.lines().filter_map(|row| row.split('|').nth(1));
            found.extend(cells.flat_map(code_spans));
        }
    }
    assert!(!found.is_empty(), "there is no table of {heading}");
    found
}

#[track_caller]
fn assert_none(what: &str, found: impl IntoIterator<Item = impl ToString>) {
    let found: BTreeSet<String> = found.into_iter().map(|it| it.to_string()).collect();
    assert!(found.is_empty(), "{what}: {found:#?}");
}

/// Each name in `paths` must be in the text, and each row must be a part of one of them.
#[track_caller]
fn assert_paths_agree(paths: &[String], text: &str, rows: &[&str]) {
    let words = words_in_code(text);
    let is_missing = |path: &&String| path.split('.').any(|name| !words.contains(name));
    assert_none("not in the reference", paths.iter().filter(is_missing));
    let is_real = |row: &str| {
        let row = format!(".{}.", row.replace("[]", ""));
        paths.iter().any(|path| format!(".{path}.").contains(&row))
    };
    assert_none("not in the code", rows.iter().filter(|row| !is_real(row)));
}

/// From lines such as `values.env[].name: string`, without what stands before the first dot.
fn typed_paths(name: &str) -> Vec<String> {
    let path = |line: &String| {
        let (path, _type) = line.split_once(": ")?;
        Some(path.split_once('.')?.1.replace("[]", ""))
    };
    pinned(name).iter().filter_map(path).collect()
}

#[test]
fn the_reference_has_each_command_and_flag_and_no_other() {
    let page = reference(&["commands"]);
    let (shared, _) = page.split_once("\n## init\n").unwrap();
    let mut real = BTreeSet::new();
    let mut missing = Vec::new();
    let lines = pinned("flags");
    for line in &lines {
        let words: Vec<&str> = line.split('[').next().unwrap().split([' ', ',']).collect();
        let section = match words.get(1).filter(|word| !word.starts_with('-')) {
            Some(command) => page.split(&format!("\n## {command}\n")).nth(1).expect(line),
            None => "",
        };
        let text = format!("{shared}\n{}", section.split("\n## ").next().unwrap());
        for flag in words.into_iter().filter(|word| word.starts_with('-')) {
            real.insert(flag);
            if !words_in_code(&text).contains(flag) {
                missing.push(line);
            }
        }
    }
    assert_none("not in the reference", missing);
    let rows = listed(&page, "Flag").into_iter();
    let flags = rows.map(|row| row.split([' ', '=']).next().unwrap());
    let is_unreal = |flag: &&str| flag.starts_with('-') && !real.contains(flag);
    assert_none("not in the code", flags.filter(is_unreal));
}

#[test]
fn the_reference_has_each_config_key_and_no_other() {
    let keys = pinned("config").into_iter();
    let keys: Vec<String> = keys.filter(|line| !line.contains(": ")).collect();
    let text = reference(&CONFIG_PAGES);
    assert_paths_agree(&keys, &text, &listed(&text, "Key"));
}

#[test]
fn the_reference_has_each_field_of_the_custom_resources_and_no_other() {
    let mut fields = typed_paths("resources");
    fields.retain(|path| !path.starts_with("metadata"));
    let text = reference(&["api", "acme", "issuers", "signers"]);
    assert_paths_agree(&fields, &text, &listed(&reference(&["api"]), "Field"));
}

#[test]
fn the_reference_has_each_chart_value_and_no_other() {
    let text = reference(&["chart"]);
    let rows = listed(&text, "Value");
    let values = typed_paths("chart");
    assert_paths_agree(&values, &text, &rows);
    let has_row = |value: &String| {
        let mut rows = rows.iter().map(|row| format!("{}.", row.replace("[]", "")));
        let value = format!("{value}.");
        rows.any(|row| row.starts_with(&value) || value.starts_with(&row))
    };
    assert_none("with no row", values.iter().filter(|it| !has_row(it)));
}

/// No one run brings them all about, so they are read from the source.
fn metrics() -> BTreeSet<String> {
    let files = files_in(&project("crates/certwheel/src/report/metrics"));
    let source: String = files
        .iter()
        .map(|it| fs::read_to_string(it).unwrap())
        .collect();
    let first_arguments = |call: &str| -> Vec<&str> {
        let calls = source.split(call).skip(1);
        calls.filter_map(|rest| rest.split('"').nth(1)).collect()
    };
    let mut names = BTreeSet::new();
    for gauge in first_arguments(".gauge(") {
        for prefix in first_arguments(".ends(") {
            names.insert(format!("certwheel_{}", gauge.replace("{prefix}", prefix)));
        }
    }
    for counter in first_arguments(".counter(") {
        names.insert(format!("certwheel_{counter}_total"));
    }
    names
}

#[test]
fn the_reference_has_each_metric_and_no_other() {
    let text = reference(&["metrics"]);
    let rows = listed(&text, "Metric").into_iter().map(String::from);
    assert_eq!(rows.collect::<BTreeSet<String>>(), metrics());
}

/// As GitHub makes them.
fn anchors(path: &Path) -> Vec<String> {
    let anchor = |line: &str| {
        let mut title = line.trim_start_matches('#').trim().to_lowercase();
        title.retain(|c| c.is_alphanumeric() || " -_".contains(c));
        title.replace(' ', "-")
    };
    let text = prose(path);
    text.lines()
        .filter(|it| it.starts_with('#'))
        .map(anchor)
        .collect()
}

#[test]
fn each_link_leads_somewhere_and_the_index_has_each_page() {
    let mut pages = files_in(&project("docs"));
    pages.retain(|path| path.extension().unwrap() == "md");
    let others = ["README.md", "CONTRIBUTING.md"].map(project);
    let mut broken = Vec::new();
    for page in pages.iter().chain(&others) {
        for rest in prose(page).split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            let is_there =
                target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.into()));
            if !is_there && !link.starts_with("https://") {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_none("broken", broken);

    let index = prose(&project("docs/README.md"));
    let names = pages
        .iter()
        .map(|it| it.strip_prefix(project("docs")).unwrap().display());
    let is_unlisted = |name: &String| name != "README.md" && !index.contains(&format!("({name})"));
    assert_none(
        "unlisted",
        names.map(|it| it.to_string()).filter(is_unlisted),
    );
}

#[test]
fn the_guides_and_explanations_stay_under_15_000_words() {
    let folders = ["docs/guides", "docs/concepts"].map(project);
    let pages = folders.iter().flat_map(|folder| files_in(folder));
    let count = |page| fs::read_to_string(page).unwrap().split_whitespace().count();
    let words: usize = pages.map(count).sum();
    assert!((1..15_000).contains(&words), "{words}");
}
