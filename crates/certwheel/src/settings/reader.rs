//! Reading typed values out of [`Node`]s. A bad value is noted and reading goes on, so that one
//! run reports every fault.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::text::one_of;
use certwheel_core::text::quote;
use certwheel_core::time::SignedDuration;
use certwheel_core::time::parse_at_least;

use super::node::{Node, Place, Value};
use super::{Key, Kind, OwnSecrets};
use crate::cluster::{Cached, Cluster, Object};

/// Keys of other tools, and ours for the same thing.
const SYNONYMS: [(&str, &str); 24] = [
    ("dnsNames", "names"),
    ("ipAddresses", "names"),
    ("uris", "names"),
    ("emailAddresses", "names"),
    ("hosts", "names"),
    ("sans", "names"),
    ("commonName", "subject"),
    ("literalSubject", "subject"),
    ("duration", "lifetime"),
    ("ttl", "lifetime"),
    ("renewBeforePercentage", "renewAt"),
    ("privateKey", "keyType"),
    ("issuerRef", "source"),
    ("secretName", "store"),
    ("keystores", "store"),
    ("out", "store"),
    ("path", "dir"),
    ("directory", "dir"),
    ("folder", "dir"),
    ("cmd", "command"),
    ("command", "exec"),
    ("jks", "pkcs12"),
    ("p12", "pkcs12"),
    ("password", "passwordFile"),
];

pub struct Reader<'a> {
    /// Where relative paths start.
    base: &'a Path,
    cluster: &'a Arc<Cluster>,
    /// Set for an Authority, whose Secrets the controller watches.
    own_secrets: Option<&'a OwnSecrets>,
    /// Each once, so that all who name it share its reads.
    secrets: RefCell<BTreeMap<Object, Arc<Cached>>>,
    faults: RefCell<Vec<(Place, Problem)>>,
}

/// A value, with the key that it stands under.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    reader: &'a Reader<'a>,
    key: &'a str,
    node: &'a Node,
    /// The certificate that it is part of.
    certificate: &'a Node,
}

/// A map whose keys have been checked.
pub struct Fields<'a> {
    pub whole: Setting<'a>,
    entries: Vec<Setting<'a>>,
}

impl<'a> Reader<'a> {
    pub fn new(base: &'a Path, cluster: &'a Arc<Cluster>) -> Self {
        Self {
            base,
            cluster,
            own_secrets: None,
            secrets: RefCell::default(),
            faults: RefCell::default(),
        }
    }

    /// `own_secrets` gives a Secret of the controller's namespace by its name.
    pub fn for_authority(cluster: &'a Arc<Cluster>, own_secrets: &'a OwnSecrets) -> Self {
        Self {
            own_secrets: Some(own_secrets),
            ..Self::new(Path::new("/"), cluster)
        }
    }

    /// The Secrets that the settings name.
    pub fn secrets(&self) -> Vec<Arc<Cached>> {
        self.secrets.borrow().values().cloned().collect()
    }

    pub fn root(&'a self, node: &'a Node) -> Setting<'a> {
        Setting {
            reader: self,
            key: "the config",
            node,
            certificate: node,
        }
    }

    pub fn note(&self, place: Place, problem: Problem) {
        self.faults.borrow_mut().push((place, problem));
    }

    pub fn into_faults(self) -> Vec<(Place, Problem)> {
        self.faults.into_inner()
    }
}

impl<'a> Setting<'a> {
    pub fn key(self) -> &'a str {
        self.key
    }

    pub fn place(self) -> Place {
        self.node.place
    }

    pub fn cluster(self) -> &'a Arc<Cluster> {
        self.reader.cluster
    }

    /// Where relative paths start.
    pub fn folder(self) -> &'a Path {
        self.reader.base
    }

    pub fn is_on_authority(self) -> bool {
        self.reader.own_secrets.is_some()
    }

    pub fn secret(self, object: Object) -> Arc<Cached> {
        let mut secrets = self.reader.secrets.borrow_mut();
        let open = |object: &Object| match self.reader.own_secrets {
            Some(own) => own(&object.name),
            None => Arc::new(Cached::new(self.cluster().clone(), object.clone())),
        };
        secrets.entry(object).or_insert_with_key(open).clone()
    }

    /// Makes this what [`Self::certificate`] gives for all that is in it.
    pub fn as_certificate(self) -> Self {
        Self {
            certificate: self.node,
            ..self
        }
    }

    pub fn certificate(self) -> Self {
        Self {
            node: self.certificate,
            ..self
        }
    }

    /// The value under `key`, if this is a map that has it. It notes no fault.
    pub fn peek(self, key: &'a str) -> Option<Self> {
        let Value::Map(map) = &self.node.value else {
            return None;
        };
        let (_, node) = map.iter().find(|(name, _)| name.as_text() == Some(key))?;
        Some(Self { key, node, ..self })
    }

    /// As [`Self::fields`], with the keys that every source has.
    pub fn source_fields(self, own: &[&str]) -> Fields<'a> {
        self.fields(&[own, &["settle"]].concat())
    }

    /// Of a source's keys.
    pub fn settle(self) -> Option<SignedDuration> {
        self.peek("settle")?.duration(SignedDuration::ZERO)
    }

    /// As [`Self::fields`], with these keys as they are spelt here.
    pub fn declared(self, keys: &[Key]) -> Fields<'a> {
        let names: Vec<String> = self.names_of(keys);
        self.fields(&names.iter().map(String::as_str).collect::<Vec<&str>>())
    }

    /// The one of `keys` that it has.
    pub fn choice(self, keys: &[Key]) -> Option<Self> {
        let names: Vec<String> = self.names_of(keys);
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        self.kind(&names, "keep one of them")
    }

    fn names_of(self, keys: &[Key]) -> Vec<String> {
        if self.is_on_authority() {
            keys.iter().filter_map(Key::name_on_authority).collect()
        } else {
            keys.iter().flat_map(Key::names_in_config).collect()
        }
    }

    /// Reads `{kind: settings}` as whichever of `kinds` it names.
    pub fn read_kind<S: ?Sized>(self, kinds: &[&Kind<S>]) -> Option<Arc<S>> {
        let names: Vec<&str> = kinds.iter().map(|kind| kind.name).collect();
        let settings: Self = self.kind(&names, "give each its own entry in a list")?;
        let kind: &Kind<S> = kinds.iter().find(|kind| kind.name == settings.key)?;
        (kind.read)(settings)
    }

    /// To be stored: without these keys, the user's own `x-` keys, and a login in a URL.
    pub fn to_json(self, left_out: &[&str]) -> serde_json::Value {
        self.node.to_json(left_out)
    }

    pub fn is_map(self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    /// Always `None`, so that a caller can return it.
    pub fn refuse<T>(self, cause: impl Into<String>, fix: impl Into<String>) -> Option<T> {
        self.check(Err(Problem::new(cause, fix)))
    }

    pub fn check<T>(self, outcome: Result<T, Problem>) -> Option<T> {
        let is_keyed = !matches!(self.place(), Place::Flag(_)) && !self.key.contains(' ');
        let named = |problem: Problem| {
            if is_keyed {
                problem.at(certwheel_core::text::printable(self.key))
            } else {
                problem
            }
        };
        outcome
            .map_err(|problem| self.reader.note(self.place(), named(problem)))
            .ok()
    }

    pub fn text(self) -> Option<&'a str> {
        match &self.node.value {
            Value::Text(text) if text.contains('\0') => {
                self.refuse("it holds a NUL character", "remove it")
            }
            Value::Text(text) => Some(text),
            Value::Null => self.refuse("it has no value", "give one, or leave it out"),
            Value::List(_) | Value::Map(_) => self.refuse(
                "a single value belongs here",
                "if it holds a colon or brackets, put quotes round it",
            ),
        }
    }

    pub fn with<T>(self, parse: impl FnOnce(&str) -> Result<T, Problem>) -> Option<T> {
        self.check(parse(self.text()?))
    }

    pub fn parse<T: FromStr<Err = Problem>>(self) -> Option<T> {
        self.with(str::parse)
    }

    pub fn one_of<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        self.with(|text| one_of(text, choices))
    }

    pub fn boolean(self) -> Option<bool> {
        self.one_of(&[
            ("true", true),
            ("false", false),
            ("yes", true),
            ("no", false),
            ("on", true),
            ("off", false),
        ])
    }

    pub fn duration(self, least: SignedDuration) -> Option<SignedDuration> {
        self.with(|text| parse_at_least(text, least))
    }

    pub fn path(self) -> Option<PathBuf> {
        match self.text()? {
            text if text.trim().is_empty() => self.refuse("the path is empty", "give one"),
            text if text.contains("-----BEGIN") => self.refuse(
                "it holds PEM, not a path",
                "put that in a file, and give its path",
            ),
            text if text.len() > 4_000 => {
                self.refuse("the path is longer than 4,000 bytes", "shorten it")
            }
            text if text.starts_with("~/") || text.starts_with('$') => self.refuse(
                format!("{} is not expanded", quote(text)),
                "write the path out",
            ),
            text => Some(self.reader.base.join(text).components().collect()),
        }
    }

    /// A single value counts as a list of one.
    pub fn items(self) -> Vec<Self> {
        match &self.node.value {
            Value::Null => Vec::new(),
            Value::List(items) => items.iter().map(|node| Self { node, ..self }).collect(),
            Value::Text(_) | Value::Map(_) => vec![self],
        }
    }

    /// Of a map with one key. It notes no fault.
    pub fn sole_entry(self) -> Option<Self> {
        let Value::Map(map) = &self.node.value else {
            return None;
        };
        let [(key, node)] = &map[..] else { return None };
        Some(Self {
            key: key.as_text()?,
            node,
            ..self
        })
    }

    /// The values of a map whose keys are the user's own.
    pub fn entries(self) -> Vec<Self> {
        self.keyed().into_iter().map(|(_, value)| value).collect()
    }

    pub fn fields(self, known: &[&str]) -> Fields<'a> {
        let is_known = |(key, value): &(Self, Self)| {
            known.contains(&value.key)
                || value.key.starts_with("x-")
                || key.unknown(value.key, known).is_some()
        };
        Fields {
            whole: self,
            entries: self
                .keyed()
                .into_iter()
                .filter(is_known)
                .map(|(_, value)| value)
                .collect(),
        }
    }

    /// The one entry of `{kind: settings}`. A kind that needs no settings may stand alone.
    fn kind(self, known: &[&str], if_several: &str) -> Option<Self> {
        let choose = format!("give one of: {}", known.join(", "));
        match &self.node.value {
            Value::Text(name) if known.contains(&&**name) => self.refuse(
                format!("`{name}` lacks its settings"),
                format!("write `{name}: {{...}}`"),
            ),
            Value::Map(map) if !map.is_empty() => match self.fields(known).entries[..] {
                [] => None,
                [only] => Some(only),
                [first, second, ..] => second.refuse(
                    format!("it stands in one entry with `{}`", first.key),
                    if_several,
                ),
            },
            _ => self.refuse("it names no kind", choose),
        }
    }

    fn keyed(self) -> Vec<(Self, Self)> {
        let map: &'a [(Node, Node)] = match &self.node.value {
            Value::Map(map) => map,
            Value::Null => &[],
            _ => self
                .refuse(
                    "keys and values belong here",
                    "write `key: value` lines, indented under it",
                )
                .unwrap_or_default(),
        };
        let mut seen: BTreeSet<&str> = BTreeSet::new();
        let entry = |(key, node): &'a (Node, Node)| {
            let at_key = Self { node: key, ..self };
            match at_key.text()? {
                name if !seen.insert(name) => {
                    at_key.refuse(format!("{} is given twice", quote(name)), "keep one")
                }
                name => Some((
                    at_key,
                    Self {
                        key: name,
                        node,
                        ..self
                    },
                )),
            }
        };
        map.iter().filter_map(entry).collect()
    }

    fn unknown(self, key: &str, known: &[&str]) -> Option<()> {
        let plain = |name: &str| {
            name.chars()
                .take(64)
                .filter(char::is_ascii_alphanumeric)
                .collect::<String>()
                .to_lowercase()
        };
        let synonym = SYNONYMS
            .iter()
            .find(|(theirs, ours)| plain(theirs) == plain(key) && known.contains(ours))
            .map(|(_, ours)| *ours);
        let distances = known.iter().map(|name| {
            (
                strsim::damerau_levenshtein(&plain(name), &plain(key)),
                *name,
            )
        });
        let near = distances
            .min()
            .filter(|(distance, name)| *distance <= name.len() / 3)
            .map(|(_, name)| name);
        let fix = match synonym.or(near) {
            Some(name) => format!("use `{name}`"),
            None if known.is_empty() => "it takes no settings".into(),
            None => format!("use one of: {}", known.join(", ")),
        };
        self.refuse(format!("unknown key {}", quote(key)), fix)
    }
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<Setting<'a>> {
        self.entries.iter().find(|entry| entry.key == key).copied()
    }

    /// Says nothing if another key was refused, which is then most likely this one misspelt.
    pub fn require(&self, key: &str, example: &str) -> Option<Setting<'a>> {
        let is_whole = match &self.whole.node.value {
            Value::Map(map) => map.len() == self.entries.len(),
            other => matches!(other, Value::Null),
        };
        self.get(key).or_else(|| {
            is_whole.then(|| {
                self.whole.refuse(
                    format!("`{key}` is missing"),
                    format!("add it, as in `{key}: {example}`"),
                )
            })?
        })
    }

    pub fn items(&self, key: &str) -> Vec<Setting<'a>> {
        self.get(key).map(Setting::items).unwrap_or_default()
    }

    /// Notes a fault for each of `keys` that is present.
    pub fn forbid(&self, keys: &[&str], cause: &str) {
        keys.iter()
            .filter_map(|key| self.get(key))
            .for_each(|setting| setting.refuse(cause, "leave it out").unwrap_or(()));
    }
}
