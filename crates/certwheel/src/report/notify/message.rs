//! A notification as JSON, whose `text` a chat service shows as it is.

use certwheel_core::notify::{Entry, News};
use certwheel_core::text::printable;
use certwheel_core::time::{Timestamp, TimestampExt};
use serde::Serialize;

const MAX_ITEMS: usize = 50;
const MAX_LINES: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub text: String,
    /// `problem`, `reminder`, `recovery` or `test`: the first of them that applies.
    pub event: &'static str,
    from: String,
    problem_count: usize,
    recovered_count: usize,
    problems: Vec<Item>,
    recovered: Vec<Item>,
}

#[derive(Serialize)]
struct Item {
    name: String,
    kind: String,
    cause: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fix: String,
    since: Timestamp,
    /// It has not recovered, but has left the config or the cluster.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    removed: bool,
}

impl Message {
    /// `is_kept` says whether a subject is still there.
    pub fn of(news: &News, from: &str, is_kept: impl Fn(&str) -> bool) -> Self {
        let problems: Vec<&Entry> = news.problems.iter().chain(&news.reminders).collect();
        let counts: Vec<String> = [
            (news.problems.len(), "new problem(s)"),
            (news.reminders.len(), "problem(s) still standing"),
            (news.recovered.len(), "over"),
        ]
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
        let standing = problems
            .iter()
            .map(|it| format!("{} ({}): {}. Fix: {}", it.name, it.kind, it.cause, it.fix));
        let item_of_recovery = |entry: &Entry| Item {
            removed: !is_kept(&entry.subject),
            ..Item::of(entry)
        };
        let recovered: Vec<Item> = news
            .recovered
            .iter()
            .take(MAX_ITEMS)
            .map(item_of_recovery)
            .collect();
        let over = recovered.iter().map(|it| {
            let how: &str = if it.removed {
                "is no longer kept, and had"
            } else {
                "has recovered from"
            };
            format!("{} ({}) {how}: {}", it.name, it.kind, it.cause)
        });
        let mut lines: Vec<String> = vec![format!("certwheel on {from}: {}", counts.join(", "))];
        lines.extend(standing.chain(over).take(MAX_LINES));
        let total: usize = problems.len() + news.recovered.len();
        if total > MAX_LINES {
            lines.push(format!(
                "and {} more; see `certwheel status`",
                total - MAX_LINES
            ));
        }
        let lines: Vec<String> = lines.iter().map(|line| disarm(line)).collect();
        Self {
            text: lines.join("\n"),
            event: match (news.problems.is_empty(), news.reminders.is_empty()) {
                (false, _) => "problem",
                (true, false) => "reminder",
                (true, true) => "recovery",
            },
            from: from.into(),
            problem_count: problems.len(),
            recovered_count: news.recovered.len(),
            problems: problems.into_iter().take(MAX_ITEMS).map(Item::of).collect(),
            recovered,
        }
    }

    pub fn test(from: &str) -> Self {
        Self {
            text: disarm(&format!("certwheel on {from}: this is a test of `notify`")),
            event: "test",
            ..Self::of(&News::default(), from, |_| true)
        }
    }

    pub fn headline(&self) -> &str {
        self.text.lines().next().unwrap_or_default()
    }
}

impl Item {
    fn of(entry: &Entry) -> Self {
        Self {
            name: entry.name.clone(),
            kind: entry.kind.clone(),
            cause: entry.cause.clone(),
            fix: entry.fix.clone(),
            since: entry.since.whole(),
            removed: false,
        }
    }
}

/// A certificate's subject or a command's output must not become a link, or call a whole channel.
fn disarm(line: &str) -> String {
    let mut text = String::new();
    for c in printable(line).chars() {
        let follows_word: bool = text.ends_with(char::is_alphanumeric);
        match c {
            '<' => text.push('‹'),
            '>' => text.push('›'),
            '@' if !follows_word => text.push('＠'),
            '(' if text.ends_with(']') => text.push_str(" ("),
            c => text.push(c),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_certificate_is_no_markup() {
        assert_eq!(
            disarm("<!channel> @here [x](http://a.test) me@a.test"),
            "‹!channel› ＠here [x] (http://a.test) me@a.test"
        );
    }
}
