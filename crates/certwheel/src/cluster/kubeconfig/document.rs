//! The text of one kubeconfig: connecting with it, and giving it a new certificate.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Pair, pem};
use certwheel_core::text::{decode, refuse_nul};
use serde_json::{Value, json};

use super::{Location, MAX_BYTES, PATHS};
use crate::cluster::login::{identity_in, unusable_login};
use crate::cluster::{Access, Cluster};

/// It holds keys, and so has no `Debug`.
#[derive(Clone)]
pub struct Document {
    pub(super) location: Location,
    pub text: String,
    tree: Value,
    context: String,
}

impl Document {
    /// The parser's own message would quote the file.
    pub fn parse(
        location: &Location,
        bytes: &[u8],
        context: Option<&str>,
    ) -> Result<Option<Self>, Problem> {
        if bytes.len() > MAX_BYTES {
            return Err(Problem::new(
                "it is larger than the limit of 4 MiB",
                "give this context a kubeconfig of its own",
            ));
        }
        let text: String = decode(bytes);
        refuse_nul(&text)?;
        if text.trim().is_empty() {
            return Ok(None);
        }
        let is_sound = |tree: &Value| {
            let entries_are_sound = |kind: &str| {
                let list = &tree[format!("{kind}s")];
                (list.is_null() || list.is_array())
                    && items(list).all(|entry| {
                        entry.is_object() && (entry[kind].is_object() || entry[kind].is_null())
                    })
            };
            tree.is_object()
                && ["cluster", "context", "user"]
                    .into_iter()
                    .all(entries_are_sound)
        };
        let tree: Option<Value> = serde_saphyr::from_str(&text.replace('\u{a0}', " "))
            .ok()
            .filter(is_sound);
        let tree = tree.ok_or_else(|| {
            Problem::new(
                "it is no valid kubeconfig",
                "check it with `kubectl config view`",
            )
        })?;
        let context = context
            .unwrap_or(self::text(&tree["current-context"]))
            .to_owned();
        Ok(Some(Self {
            location: location.clone(),
            text,
            tree,
            context,
        }))
    }

    pub fn empty(location: &Location, context: &str) -> Self {
        let tree = json!({"apiVersion": "v1", "kind": "Config"});
        Self {
            location: location.clone(),
            text: String::new(),
            tree,
            context: context.into(),
        }
    }

    /// What it checks its API server against.
    pub fn roots(&self) -> Vec<Cert> {
        let encoded: &str = text(&self.entry("cluster")["certificate-authority-data"]);
        pem::certificates(&STANDARD.decode(encoded).unwrap_or_default()).unwrap_or_default()
    }

    pub fn has_embedded_certificate(&self) -> bool {
        self.entry("user")["client-certificate-data"].is_string()
    }

    pub(super) fn has_cluster(&self) -> bool {
        self.server().is_string()
    }

    pub(super) fn server(&self) -> &Value {
        &self.entry("cluster")["server"]
    }

    /// `None` if its user has no certificate.
    pub fn pair(&self) -> Result<Option<Pair>, Problem> {
        identity_in(&self.usable("user")?)
    }

    /// A new client, as its own user or with nothing but `pair`.
    pub fn connect(&self, pair: Option<&Pair>) -> Result<Cluster, Problem> {
        let own = if pair.is_none() { self.pair()? } else { None };
        let user = pair
            .or(own.as_ref())
            .map_or_else(|| self.usable("user"), |pair| Ok(fields_of(pair)))?;
        let tree = json!({
            "current-context": "own",
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "clusters": [{"name": "own", "cluster": self.usable("cluster")?}],
            "users": [{"name": "own", "user": user}],
        });
        let unusable = |_| {
            Problem::new(
                "its context has no usable cluster or user",
                "check it with `kubectl config view`",
            )
        };
        Ok(Cluster::new(Access {
            given: Some(serde_json::from_value(tree).map_err(unusable)?),
            ..Access::default()
        }))
    }

    /// The new text, with `pair` as its user's and, if that differs, the cluster as `way` has it.
    pub fn with(&self, pair: &Pair, way: &Self, default_name: &str) -> Result<String, Problem> {
        let mut next = self.clone();
        if next.context.is_empty() {
            next.context = default_name.into();
        }
        let context = next.context.clone();
        for (kind, name) in [
            ("context", &*context),
            ("cluster", &context),
            ("user", &context),
        ] {
            next.ensure(kind, name);
        }
        if next.tree["current-context"]
            .as_str()
            .is_none_or(str::is_empty)
        {
            next.tree["current-context"] = context.into();
        }
        next.replace(
            "user",
            &["client-certificate", "client-key"],
            &fields_of(pair),
        );
        if way.location != self.location {
            let fields = [
                "certificate-authority",
                "certificate-authority-data",
                "insecure-skip-tls-verify",
            ];
            next.replace("cluster", &fields, &way.usable("cluster")?);
        }
        // Swapping the two values in the text keeps its comments and its order.
        let swap = |whole: String, field: &str| match text(&self.entry("user")[field]) {
            "" => whole,
            old => whole.replacen(old, text(&next.entry("user")[field]), 1),
        };
        let edited = ["client-certificate-data", "client-key-data"]
            .into_iter()
            .fold(self.text.clone(), swap);
        if serde_saphyr::from_str::<Value>(&edited).is_ok_and(|tree| tree == next.tree) {
            return Ok(edited);
        }
        serde_saphyr::to_string(&next.tree)
            .map_err(|_| Problem::internal("a kubeconfig cannot be written"))
    }

    /// The context's cluster or user, or the context itself.
    fn entry(&self, kind: &str) -> &Value {
        self.position(kind).map_or(&Value::Null, |index| {
            &self.tree[format!("{kind}s")][index][kind]
        })
    }

    fn position(&self, kind: &str) -> Option<usize> {
        let name = if kind == "context" {
            &self.context
        } else {
            self.entry("context")[kind].as_str()?
        };
        items(&self.tree[format!("{kind}s")]).position(|entry| entry["name"] == name)
    }

    /// Makes sure that the context has an entry of this kind. One that is added is called `name`.
    fn ensure(&mut self, kind: &str, name: &str) {
        if self.position(kind).is_some() {
            return;
        }
        let list: String = format!("{kind}s");
        let named: Option<&str> = self.entry("context")[kind]
            .as_str()
            .filter(|named| !named.is_empty());
        let is_taken = items(&self.tree[&list]).any(|entry| entry["name"] == name);
        let name = named.map_or_else(
            || {
                if is_taken {
                    format!("{name}-certwheel")
                } else {
                    name.into()
                }
            },
            str::to_owned,
        );
        self.tree[&list] = items(&self.tree[&list])
            .cloned()
            .chain([json!({"name": name, kind: {}})])
            .collect();
        if kind != "context" {
            self.replace("context", &[], &json!({kind: name}));
        }
    }

    fn replace(&mut self, kind: &str, gone: &[&str], fields: &Value) {
        let Some(index) = self.position(kind) else {
            return;
        };
        let entry = &mut self.tree[format!("{kind}s")][index][kind];
        if let Some(entry) = entry.as_object_mut() {
            entry.retain(|field, _| !gone.contains(&&**field));
        }
        for (field, value) in fields.as_object().into_iter().flatten() {
            entry[field] = value.clone();
        }
    }

    /// With its paths made absolute. Whoever can write a Secret must not get to run or read anything here.
    fn usable(&self, kind: &str) -> Result<Value, Problem> {
        let mut entry = self.entry(kind).clone();
        let refuse = |field: &str| {
            Problem::new(
                format!("its {kind} has `{field}`"),
                "use a client certificate or a token, and in a Secret no paths",
            )
        };
        if let Some(field) = ["exec", "auth-provider", "as"]
            .into_iter()
            .find(|field| !entry[field].is_null())
        {
            return Err(refuse(field));
        }
        for field in PATHS {
            match (entry[field].as_str(), &self.location) {
                (None, _) => {}
                (Some(_), Location::Secret(_)) => return Err(unusable_login(refuse(field))),
                (Some(path), Location::File(own)) => {
                    entry[field] = json!(own.parent().unwrap_or(own).join(path).to_string_lossy())
                }
            }
        }
        Ok(entry)
    }
}

/// Empty for anything but a string.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn fields_of(pair: &Pair) -> Value {
    json!({"client-certificate-data": STANDARD.encode(pem::bundle(pair.chain())), "client-key-data": STANDARD.encode(pair.key().to_pem())})
}
