//! A tree of settings that remembers where each one was written. Every value stays text until a
//! reader says what it should be, so `0640` and `no` mean what they look like.

use std::rc::Rc;

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[(Node, Node)]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// Line and column, from 1.
    Line(usize, usize),
    Flag(&'static str),
    /// Somewhere in a Kubernetes object.
    Object,
}

/// For settings that come from a command line.
impl Node {
    pub fn text(flag: &'static str, text: &str) -> Self {
        Self {
            value: Value::Text(text.into()),
            place: Place::Flag(flag),
        }
    }

    pub fn list(flag: &'static str, items: impl IntoIterator<Item = Self>) -> Self {
        Self {
            value: Value::List(items.into_iter().collect()),
            place: Place::Flag(flag),
        }
    }

    /// Leaves out the keys that have no value.
    pub fn map<'a>(
        flag: &'static str,
        entries: impl IntoIterator<Item = (&'a str, Option<Self>)>,
    ) -> Self {
        let entries = entries
            .into_iter()
            .filter_map(|(key, value)| Some((Self::text(flag, key), value?)));
        Self {
            value: Value::Map(entries.collect()),
            place: Place::Flag(flag),
        }
    }
}

impl Node {
    pub fn from_json(json: &serde_json::Value) -> Self {
        let text = |text: &str| Self {
            value: Value::Text(text.into()),
            place: Place::Object,
        };
        let value: Value = match json {
            serde_json::Value::Null => Value::Null,
            serde_json::Value::String(string) => return text(string),
            serde_json::Value::Bool(_) | serde_json::Value::Number(_) => {
                return text(&json.to_string());
            }
            serde_json::Value::Array(items) => {
                Value::List(items.iter().map(Self::from_json).collect())
            }
            serde_json::Value::Object(map) => {
                let entries = map.iter().map(|(key, it)| (text(key), Self::from_json(it)));
                Value::Map(entries.collect())
            }
        };
        Self {
            value,
            place: Place::Object,
        }
    }

    pub(super) fn to_json(&self, left_out: &[&str]) -> serde_json::Value {
        let entry = |(key, node): &(Self, Self)| {
            let key: &str = key
                .as_text()
                .filter(|it| !it.starts_with("x-") && !left_out.contains(it))?;
            let value: serde_json::Value = match node.as_text() {
                Some(url) if key == "url" => without_login(url).into(),
                _ => node.to_json(left_out),
            };
            Some((key.to_owned(), value))
        };
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Text(text) => (**text).into(),
            Value::List(items) => items.iter().map(|item| item.to_json(left_out)).collect(),
            Value::Map(map) => map.iter().filter_map(entry).collect(),
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value {
            Some(text)
        } else {
            None
        }
    }
}

fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.into();
    };
    let authority: &str = rest.split('/').next().unwrap_or_default();
    let start: usize = authority.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[start..])
}
