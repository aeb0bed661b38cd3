//! Imports point down only, in the layers that `docs/development/architecture.md` draws.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

/// Each module with its row, counted from the top. A row's names stand before its description.
fn rows() -> BTreeMap<String, usize> {
    let page =
        fs::read_to_string(format!("{CRATE}/../../docs/development/architecture.md")).unwrap();
    let picture = page.split("```").nth(1).unwrap();
    let mut rows = BTreeMap::new();
    for (row, line) in picture.lines().enumerate().skip(1) {
        let names = line.split("  ").next().unwrap();
        for name in names.split(' ').filter(|name| !name.starts_with("crates/")) {
            rows.insert(
                name.trim_end_matches('/').trim_end_matches(".rs").into(),
                row,
            );
        }
    }
    rows
}

/// Its files, without those that only tests compile.
fn files(path: &Path) -> Vec<PathBuf> {
    if path
        .file_stem()
        .unwrap()
        .to_str()
        .unwrap()
        .ends_with("tests")
    {
        return Vec::new();
    }
    if path.is_file() {
        return vec![path.into()];
    }
    fs::read_dir(path)
        .unwrap()
        .flat_map(|entry| files(&entry.unwrap().path()))
        .collect()
}

/// The modules that follow `crate::`, alone or in braces.
fn imports(text: &str) -> Vec<String> {
    let first_word = |text: &str| -> String {
        text.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect()
    };
    let mut found = Vec::new();
    for rest in text.split("crate::").skip(1) {
        match rest.strip_prefix('{') {
            Some(group) => {
                found.extend(group.split('}').next().unwrap().split(',').map(first_word))
            }
            None => found.push(first_word(rest)),
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

#[test]
fn every_module_is_in_the_picture_and_imports_only_from_rows_below_it() {
    let rows = rows();
    let source = Path::new(CRATE).join("src");
    let mut modules = Vec::new();
    let mut faults = Vec::new();
    for file in files(&source) {
        let inner = file.strip_prefix(&source).unwrap();
        let module = inner
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        if module == "main" {
            continue;
        }
        modules.push(module.to_owned());
        for import in imports(&String::from_utf8_lossy(&fs::read(&file).unwrap())) {
            if import != module && rows.get(&import) <= rows.get(module) {
                faults.push(format!("{} imports {import}", inner.display()));
            }
        }
    }
    modules.sort();
    modules.dedup();
    assert_eq!(modules, rows.into_keys().collect::<Vec<_>>());
    assert_eq!(faults, [""; 0]);
}
