//! Generates the chart's CRDs from the types. `UPDATE_CRDS=1` makes the test write them.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::{authority, certificate, host};
use crate::cluster::Kind;

fn schema<T: JsonSchema>() -> Value {
    // Defaults stay out of stored objects, where a GitOps tool would see them as drift.
    let tidy = |schema: &mut Schema| {
        for keyword in ["default", "nullable", "title", "$schema"] {
            schema.remove(keyword);
        }
        let Some(fields) = schema.as_object_mut() else {
            return;
        };
        if fields.get("type") == Some(&json!("integer")) {
            fields.insert("format".into(), "int64".into());
        }
        if let Some(Value::String(description)) = fields.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    };
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    settings
        .with_transform(RecursiveTransform(tidy))
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

fn definition<Spec: JsonSchema, Status: JsonSchema>(
    kind: &Kind,
    columns: &[(&str, &str, u8)],
) -> Value {
    let column = |(name, path, priority): &(&str, &str, u8)| {
        let kind = if ["Age", "Last heard"].contains(name) {
            "date"
        } else {
            "string"
        };
        let path = if path.starts_with('.') {
            path.to_string()
        } else {
            format!(".status.conditions[?(@.type==\"{name}\")].{path}")
        };
        json!({"name": name, "type": kind, "jsonPath": path, "priority": priority})
    };
    let spec = schema::<Spec>();
    json!({
        "apiVersion": Kind::CRD.api_version(),
        "kind": Kind::CRD.name,
        "metadata": {"name": format!("{}.{}", kind.resource, kind.group)},
        "spec": {
            "group": kind.group,
            "names": {"kind": kind.name, "plural": kind.resource, "singular": kind.name.to_lowercase(), "categories": ["certwheel"]},
            "scope": if *kind == Kind::CERTIFICATE { "Namespaced" } else { "Cluster" },
            "versions": [{
                "name": kind.version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns.iter().map(column).collect::<Value>(),
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": spec["description"],
                    "properties": {"spec": spec, "status": schema::<Status>()},
                }},
            }],
        },
    })
}

#[test]
fn the_charts_crds_are_those_of_the_types() {
    const AGE: (&str, &str, u8) = ("Age", ".metadata.creationTimestamp", 0);

    let mut authorities = definition::<authority::Spec, authority::Status>(
        &Kind::AUTHORITY,
        &[
            ("Ready", "status", 0),
            ("Stage", ".status.stage", 0),
            ("Blockers", ".status.blockerCount", 0),
            ("Moves at", ".status.movesAt", 0),
            AGE,
            (
                "Message",
                ".status.conditions[?(@.type==\"Ready\")].message",
                1,
            ),
        ],
    );
    // Its name is the value of a label.
    authorities["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["metadata"] =
        json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": 63}}});
    let mut certificates = definition::<certificate::Spec, certificate::Status>(
        &Kind::CERTIFICATE,
        &[
            ("Ready", "status", 0),
            ("Served", "status", 0),
            ("Healthy", "status", 0),
            ("Secret", ".spec.secretName", 0),
            ("Expires", ".status.notAfter", 0),
            ("Renews", ".status.renewalTime", 1),
            ("Proof", ".status.proof", 1),
            ("Roots", ".status.rootsProof", 1),
            AGE,
            (
                "Message",
                ".status.conditions[?(@.status==\"False\")].message",
                1,
            ),
        ],
    );
    certificates["spec"]["names"]["shortNames"] = json!(["rcert"]);
    certificates["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = json!(["spec"]);
    let mut hosts = definition::<host::Spec, host::Status>(
        &Kind::HOST,
        &[
            ("Authority", ".spec.authority", 0),
            ("Last heard", ".status.lastHeard", 0),
            ("Valid until", ".status.validUntil", 0),
            ("Names", ".spec.names", 1),
            AGE,
        ],
    );
    // Its key and its holds change in one write.
    let version = hosts["spec"]["versions"][0].as_object_mut().unwrap();
    version.remove("subresources");
    for crd in [authorities, certificates, hosts] {
        let name = crd["spec"]["names"]["plural"].as_str().unwrap();
        let path = format!(
            "{}/../../charts/certwheel/crds/{name}.yaml",
            env!("CARGO_MANIFEST_DIR")
        );
        let text = format!(
            "# Generated from crates/certwheel/src/controller/api.\n{}",
            serde_saphyr::to_string(&crd).unwrap()
        );
        if std::env::var_os("UPDATE_CRDS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).unwrap() == text,
            "{name} has drifted: run `UPDATE_CRDS=1 scripts/test crds`"
        );
    }
}
