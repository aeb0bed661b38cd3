//! The object or config that would keep a fault from coming back.

use certwheel_core::spec::Hello;
use certwheel_core::text::printable;
use serde_json::{Value, json};

use crate::cluster::Object;
use crate::cluster::secret::ADOPT;

/// certwheel takes the Secret over, and issues its certificates.
pub fn reissue(secret: &Object, names: &[String]) -> String {
    let names = if names.is_empty() {
        json!([format!("NAME.{}.svc", secret.namespace)])
    } else {
        json!(names)
    };
    let adopt = format!(
        "kubectl -n {} annotate secret {} {ADOPT}=true",
        secret.namespace, secret.name
    );
    let note = format!(
        "Its Authority must allow these names, and its clients trust that CA. First: {adopt}"
    );
    rotating(secret, json!({"names": names}), &note)
}

/// Whoever writes the Secret goes on doing so. certwheel does what `spec` says.
pub fn follow(secret: &Object, mut spec: Value, note: &str) -> String {
    spec["source"] = json!({"external": {}});
    rotating(secret, spec, note)
}

pub fn kubeconfig(secret: &Object) -> String {
    let store =
        json!([{"kubeconfig": {"secret": {"namespace": secret.namespace, "name": secret.name}}}]);
    let config = json!({"version": 1, "certificates": {&secret.name: {"source": {"csr": {}}, "store": store}}});
    yaml(
        &config,
        "For `certwheel run --config`. One that has expired also needs `bootstrap`.",
    )
}

fn rotating(secret: &Object, mut spec: Value, note: &str) -> String {
    let mut object = Object {
        kind: &crate::cluster::Kind::CERTIFICATE,
        ..secret.clone()
    }
    .blank();
    spec["secretName"] = secret.name.clone().into();
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object["spec"] = spec;
    yaml(&object, note)
}

/// Gives a `verify` target what its server wants before the handshake.
pub fn add_opening(target: &mut Value, hello: &Hello) {
    if let Some(protocol) = hello.starttls {
        target["starttls"] = protocol.name().into();
    }
    if hello.proxy_protocol {
        target["proxyProtocol"] = true.into();
    }
}

/// With each line of `notes` as a comment above it.
pub fn yaml(value: &Value, notes: &str) -> String {
    let comments: String = notes
        .lines()
        .map(|line| format!("# {}\n", printable(line)))
        .collect();
    comments
        + serde_saphyr::to_string(value)
            .unwrap_or_default()
            .trim_end()
}
