//! certbot's renewal files: INI with nested sections, as Python's ConfigObj writes it.

use std::collections::BTreeMap;

use certwheel_core::Problem;

const WEBROOT_MAP: &str = "webroot_map";
const TRIPLE_QUOTES: [&str; 2] = ["'''", "\"\"\""];

#[derive(Default)]
pub struct RenewalFile {
    /// Of the top and of `[renewalparams]`, which share no key.
    values: BTreeMap<String, String>,
    /// The folder for each name.
    pub webroots: BTreeMap<String, String>,
}

impl RenewalFile {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let mut file = Self::default();
        let mut section: &str = "";
        let mut lines = text.lines().map(str::trim).zip(1..);
        while let Some((line, number)) = lines.next() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if line.starts_with('[') {
                section = line
                    .trim_start_matches('[')
                    .split(']')
                    .next()
                    .unwrap_or_default()
                    .trim();
                continue;
            }
            // The line is not quoted, since a hook may hold a token.
            let damaged =
                || Problem::new(format!("line {number} is no `key = value`"), "correct it");
            let (key, rest): (&str, &str) = line.split_once('=').ok_or_else(damaged)?;
            let mut whole: String = rest.trim().into();
            while is_unfinished(&whole) {
                whole += "\n";
                whole += lines.next().ok_or_else(damaged)?.0;
            }
            let map = match section {
                WEBROOT_MAP => &mut file.webroots,
                _ => &mut file.values,
            };
            map.insert(unquoted(key.trim()).into(), unquoted(&whole).into());
        }
        Ok(file)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let value: &str = self.values.get(key)?;
        Some(value).filter(|value| !matches!(*value, "" | "None"))
    }

    pub fn is(&self, key: &str, value: bool) -> bool {
        self.get(key)
            .is_some_and(|it| it.eq_ignore_ascii_case(&value.to_string()))
    }

    /// The last of a list.
    pub fn last(&self, key: &str) -> Option<&str> {
        let mut items = self.get(key)?.rsplit(',').map(str::trim);
        items.find(|item| !item.is_empty())
    }
}

fn is_unfinished(value: &str) -> bool {
    let is_open = |quotes: &&str| {
        value
            .strip_prefix(quotes)
            .is_some_and(|rest| !rest.contains(quotes))
    };
    TRIPLE_QUOTES.iter().any(is_open)
}

/// Without its quotes, or else without a comment.
fn unquoted(value: &str) -> &str {
    for quotes in TRIPLE_QUOTES.into_iter().chain(["'", "\""]) {
        let Some(rest) = value.strip_prefix(quotes) else {
            continue;
        };
        let ends = rest.match_indices(quotes).map(|(at, _)| at);
        let is_last = |at: &usize| {
            let after: &str = rest[at + quotes.len()..].trim_start();
            after.is_empty() || after == "," || after.starts_with('#')
        };
        if let Some(end) = ends.into_iter().find(is_last) {
            return &rest[..end];
        }
    }
    value.split('#').next().unwrap_or_default().trim_end()
}
