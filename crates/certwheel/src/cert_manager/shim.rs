//! The Certificate that cert-manager's annotations on an Ingress or a Gateway ask for.

use certwheel_core::Problem;
use certwheel_core::text::quote;
use serde_json::{Value, json};

use super::GROUP;
use crate::cluster::Kind;
use crate::cluster::route::Route;

const PREFIX: &str = "cert-manager.io/";
const ISSUER: &str = "cert-manager.io/issuer";
const CLUSTER_ISSUER: &str = "cert-manager.io/cluster-issuer";

#[derive(Clone, Copy)]
enum Form {
    Text,
    List,
    Json,
}

/// Each annotation, and the field that it sets.
const FIELDS: [(&str, &str, Form); 24] = [
    ("issuer-kind", "issuerRef.kind", Form::Text),
    ("issuer-group", "issuerRef.group", Form::Text),
    ("common-name", "commonName", Form::Text),
    ("alt-names", "dnsNames", Form::List),
    ("ip-sans", "ipAddresses", Form::List),
    ("email-sans", "emailAddresses", Form::List),
    ("subject-organizations", "subject.organizations", Form::List),
    (
        "subject-organizationalunits",
        "subject.organizationalUnits",
        Form::List,
    ),
    ("subject-countries", "subject.countries", Form::List),
    ("subject-provinces", "subject.provinces", Form::List),
    ("subject-localities", "subject.localities", Form::List),
    ("subject-postalcodes", "subject.postalCodes", Form::List),
    (
        "subject-streetaddresses",
        "subject.streetAddresses",
        Form::List,
    ),
    ("subject-serialnumber", "subject.serialNumber", Form::Text),
    ("duration", "duration", Form::Text),
    ("renew-before", "renewBefore", Form::Text),
    (
        "renew-before-percentage",
        "renewBeforePercentage",
        Form::Json,
    ),
    ("usages", "usages", Form::List),
    ("revision-history-limit", "revisionHistoryLimit", Form::Json),
    ("private-key-algorithm", "privateKey.algorithm", Form::Text),
    ("private-key-encoding", "privateKey.encoding", Form::Text),
    ("private-key-size", "privateKey.size", Form::Json),
    (
        "private-key-rotation-policy",
        "privateKey.rotationPolicy",
        Form::Text,
    ),
    ("secret-template", "secretTemplate", Form::Json),
];

/// `None` if it names no issuer.
pub fn issuer_ref(route: &Route) -> Option<Value> {
    let (name, kind): (&str, &Kind) = match route.annotation(CLUSTER_ISSUER) {
        "" => (route.annotation(ISSUER), &Kind::ISSUER),
        name => (name, &Kind::CLUSTER_ISSUER),
    };
    (!name.is_empty()).then(|| json!({"name": name, "kind": kind.name, "group": GROUP}))
}

/// The spec of the Certificate.
pub fn certificate(route: &Route, secret: &str, hosts: &[String]) -> Result<Value, Problem> {
    if !route.annotation(ISSUER).is_empty() && !route.annotation(CLUSTER_ISSUER).is_empty() {
        return Err(Problem::new(
            format!("it has both {ISSUER} and {CLUSTER_ISSUER}"),
            "keep one of them",
        ));
    }
    let mut spec: Value =
        json!({"secretName": secret, "dnsNames": hosts, "issuerRef": issuer_ref(route)});
    for (key, path, form) in FIELDS {
        let annotation: String = format!("{PREFIX}{key}");
        let text: &str = route.annotation(&annotation);
        if !text.is_empty() {
            let field: &mut Value = path.split('.').fold(&mut spec, |at, key| &mut at[key]);
            set(field, text, form).map_err(|it| it.at(annotation))?;
        }
    }
    Ok(spec)
}

/// cert-manager's annotations on it that have no effect here.
pub fn idle_annotations(route: &Route) -> Vec<&str> {
    let is_idle = |annotation: &&str| match annotation.strip_prefix(PREFIX) {
        None | Some("issuer" | "cluster-issuer" | "ignore-tls-listeners") => false,
        Some(key) => FIELDS.iter().all(|(known, ..)| *known != key),
    };
    let all = route.annotations.keys().map(String::as_str);
    all.filter(is_idle).collect()
}

fn set(field: &mut Value, text: &str, form: Form) -> Result<(), Problem> {
    *field = match form {
        Form::Text => text.into(),
        Form::List => {
            let before = field.as_array().into_iter().flatten().cloned();
            before.chain(items(text).map(Value::from)).collect()
        }
        Form::Json => serde_json::from_str(text).map_err(|_| {
            Problem::new(
                format!("{} cannot be read", quote(text)),
                "write it as cert-manager's manual has it",
            )
        })?,
    };
    Ok(())
}

/// An item with a comma in it stands in quotes.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted: bool = false;
    let is_separator = move |c: char| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    };
    text.split(is_separator)
        .map(|item| item.trim().trim_matches('"'))
        .filter(|item| !item.is_empty())
}
