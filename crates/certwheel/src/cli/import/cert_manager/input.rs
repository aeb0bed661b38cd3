//! Reading manifests from files, or the same objects from a cluster.

use std::path::Path;

use certwheel_core::{Problem, ProblemKind, text};
use serde::Deserialize;
use serde_json::Value;

use crate::cli::output::tell;
use crate::cluster::{Cluster, Kind, Meta, Object, Query};
use crate::os::files::{self, problem, shown};
use crate::trust::ca_bundle;

const MAX_BYTES: usize = 32 << 20;
const NAMESPACED: [&Kind; 4] = [
    &Kind::CERT_MANAGER_CERTIFICATE,
    &Kind::ISSUER,
    &Kind::INGRESS,
    &Kind::GATEWAY,
];

/// One object of a kind that may concern cert-manager.
pub struct Manifest {
    pub object: Object,
    pub metadata: Meta,
    pub json: Value,
}

impl Manifest {
    fn new(kind: &'static Kind, mut json: Value, namespace: &str) -> Result<Self, Problem> {
        let mut metadata: Meta = Meta::deserialize(&json["metadata"]).map_err(|error| {
            let cause: String = format!("the metadata of a {} cannot be read: {error}", kind.name);
            Problem::new(
                cause,
                "give it a name, and put quotes round labels and annotations",
            )
        })?;
        if !NAMESPACED.contains(&kind) {
            metadata.namespace.clear();
        } else if metadata.namespace.is_empty() {
            metadata.namespace = namespace.into();
            json["metadata"]["namespace"] = namespace.into();
        }
        Ok(Self {
            object: metadata.object(kind),
            metadata,
            json,
        })
    }
}

fn kinds() -> impl Iterator<Item = &'static Kind> {
    NAMESPACED
        .into_iter()
        .chain([&Kind::CLUSTER_ISSUER])
        .chain(ca_bundle::KINDS)
}

/// `namespace` is for objects that name none.
pub fn read_file(path: &Path, namespace: &str) -> Result<Vec<Manifest>, Problem> {
    let bytes = match path.to_str() {
        Some("-") => files::read_up_to(std::io::stdin(), MAX_BYTES),
        _ => files::read(path, MAX_BYTES),
    };
    let bytes: Vec<u8> = bytes.map_err(|error| problem("read", path, &error))?;
    parse(&bytes, namespace).map_err(|problem| problem.at(shown(path)))
}

fn parse(bytes: &[u8], namespace: &str) -> Result<Vec<Manifest>, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(Problem::new(
            "it is larger than the limit of 32 MiB",
            "split it",
        ));
    }
    let text: String = text::decode(bytes);
    text::refuse_nul(&text)?;
    // The parser's own message would quote the file, which may hold Secrets.
    let documents: Vec<Value> = serde_saphyr::from_multiple(&text).map_err(|error| {
        let line: u64 = error.location().map_or(1, |place| place.line());
        Problem::new(
            format!("it is not valid YAML at line {line}, or is too complex"),
            "check that kubectl takes it; render a chart with `helm template` first",
        )
    })?;
    let mut all: Vec<Manifest> = Vec::new();
    for mut document in documents.into_iter().filter(Value::is_object) {
        let items: Vec<Value> = match document.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => vec![document],
        };
        for item in items {
            let group: Option<&str> = item["apiVersion"]
                .as_str()
                .and_then(|it| it.split('/').next());
            if let Some(kind) =
                kinds().find(|kind| item["kind"] == kind.name && group == Some(kind.group))
            {
                all.push(Manifest::new(kind, item, namespace)?);
            }
        }
    }
    Ok(all)
}

/// With no `namespace`, from all.
pub async fn read_cluster(cluster: &Cluster, namespace: &str) -> Result<Vec<Manifest>, Problem> {
    let mut all: Vec<Manifest> = Vec::new();
    for kind in kinds() {
        let is_namespaced: bool = NAMESPACED.contains(&kind);
        let objects = Object::new(kind, if is_namespaced { namespace } else { "" }, "");
        let query: Query = match ca_bundle::KINDS.contains(&kind) {
            true => Query::metadata(objects),
            false => Query::whole(objects),
        };
        let mut items: Vec<Value> = Vec::new();
        match cluster.list(&query, |item| items.push(item)).await {
            Ok(_) => {}
            Err(problem) if problem.kind == ProblemKind::NotInstalled && *kind == Kind::GATEWAY => {
            }
            // A namespace's user may see nothing beyond it.
            Err(problem)
                if problem.kind == ProblemKind::Forbidden
                    && !namespace.is_empty()
                    && *kind != Kind::CERT_MANAGER_CERTIFICATE =>
            {
                tell(&format!("{} are not read: {}", query.all, problem.cause));
            }
            Err(problem) => return Err(problem),
        }
        for item in items {
            all.push(Manifest::new(kind, item, namespace)?);
        }
    }
    Ok(all)
}
