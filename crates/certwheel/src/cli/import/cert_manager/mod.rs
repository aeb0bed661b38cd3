//! certwheel's objects for cert-manager's.

mod acme;
mod input;
mod plan;
mod vault;

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use serde_json::{Value, json};

use self::input::Manifest;
use self::plan::Plan;
use super::tell_left_out;
use crate::cli::Outcome;
use crate::cli::output::{say, tell};
use crate::cluster::Cluster;
use crate::failure::Failure;

const AFTERWARDS: [&str; 4] = [
    "For certManager.mode=replace, apply only the Authorities of ClusterIssuers, and keep the Certificates. Else:",
    "Delete each Certificate before you apply its RotatingCertificate, or the two would fight over the Secret.",
    "A Secret that cert-manager wrote is taken over once it has the annotation certwheel.dev/adopt=true.",
    "Add `verify` to each RotatingCertificate, so that a renewal is proved.",
];

/// An issuer as the `source` of an Authority.
#[derive(Default)]
struct Source {
    spec: Value,
    /// Their names. An Authority looks for them in the controller's namespace.
    secrets: Vec<String>,
    notes: Vec<String>,
}

impl Source {
    /// From a reference to a key of a Secret. `Null` if there is none.
    fn secret(&mut self, reference: &Value, default_key: &str) -> Value {
        let Some(name) = reference["name"].as_str().filter(|name| !name.is_empty()) else {
            return Value::Null;
        };
        self.secrets.push(name.into());
        let key: Option<&str> = reference["key"].as_str().filter(|key| !key.is_empty());
        json!({"name": name, "key": key.unwrap_or(default_key)})
    }

    fn note_lost(&mut self, fields: Vec<String>) {
        let lost = |field: String| format!("{field} does not carry over");
        self.notes.extend(fields.into_iter().map(lost));
    }
}

/// From a field `caBundle`. `Null` if there is none.
fn pem_of(bundle: &Value) -> Result<Value, Problem> {
    let bytes = STANDARD.decode(bundle.as_str().unwrap_or_default());
    let bytes: Vec<u8> =
        bytes.map_err(|_| Problem::new("caBundle is not base64", "encode the PEM"))?;
    Ok(certwheel_core::text::decode(&bytes).into())
}

/// Takes out the fields for which there was no value.
fn tidied(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| !field.is_null() && *field != "");
        for field in fields.values_mut() {
            *field = tidied(field.take());
        }
    }
    value
}

pub fn of_files(files: &[PathBuf], namespace: Option<&str>) -> Outcome {
    let mut manifests: Vec<Manifest> = Vec::new();
    for file in files {
        manifests.extend(
            input::read_file(file, namespace.unwrap_or("default")).map_err(Failure::usage)?,
        );
    }
    print(&manifests)
}

/// With no `namespace`, of all.
pub async fn of_cluster(cluster: &Cluster, namespace: Option<&str>) -> Outcome {
    print(&input::read_cluster(cluster, namespace.unwrap_or_default()).await?)
}

fn print(manifests: &[Manifest]) -> Outcome {
    let plan: Plan = Plan::of(manifests);
    if plan.objects.is_empty() && plan.notes.is_empty() && plan.left_out.is_empty() {
        return Err(Failure::usage(Problem::new(
            "there is no Certificate, Issuer or ClusterIssuer",
            "give manifests that have some, as `helm template` prints them, or certbot's folder",
        )));
    }
    for object in &plan.objects {
        let text: String = serde_saphyr::to_string(object).map_err(Problem::internal)?;
        say(format!("---\n{}", text.trim_end()));
    }
    for (subject, note) in &plan.notes {
        tell(&format!("{subject}: {note}"));
    }
    for (subject, obstacle) in &plan.left_out {
        tell_left_out(subject, obstacle);
    }
    AFTERWARDS.into_iter().for_each(tell);
    Ok(u8::from(!plan.left_out.is_empty()))
}
