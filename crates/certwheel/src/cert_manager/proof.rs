//! certwheel's own annotations on a Certificate, an Ingress or a Gateway.

use std::collections::BTreeMap;

use certwheel_core::Problem;
use certwheel_core::spec::{Proof, Starttls};
use certwheel_core::text::{one_of, quote};
use certwheel_core::time::{SECOND, parse_at_least};
use serde_json::{Value, json};

const PREFIX: &str = "certwheel.dev/";
const ESCALATE: &str = "certwheel.dev/escalate";
pub const PROOF_ANNOTATIONS: [&str; 6] = [
    ESCALATE,
    "certwheel.dev/verify-port",
    "certwheel.dev/verify-starttls",
    "certwheel.dev/verify-check-roots",
    "certwheel.dev/verify-timeout",
    "certwheel.dev/min-proof",
];

pub fn asks_for_restart(annotations: &BTreeMap<String, String>) -> bool {
    annotations
        .get(ESCALATE)
        .is_some_and(|value| value.trim() == "restart")
}

/// The fields of a RotatingCertificate that say how it is proved.
pub fn proof_settings(annotations: &BTreeMap<String, String>) -> Result<Value, Problem> {
    let mut spec: Value = json!({"verify": [{"discover": {}}]});
    for (annotation, value) in annotations {
        if let Some(key) = annotation.strip_prefix(PREFIX) {
            set(&mut spec, key, value.trim()).map_err(|it| it.at(quote(annotation)))?;
        }
    }
    Ok(spec)
}

fn set(spec: &mut Value, key: &str, text: &str) -> Result<(), Problem> {
    let verify: &mut Value = &mut spec["verify"][0];
    match key {
        "authority" | "renew" => {}
        "escalate" => verify["discover"]["restart"] = one_of(text, &[("restart", true)])?.into(),
        "verify-port" => {
            let ports = text.split(',').map(str::trim);
            verify["discover"]["ports"] = ports.filter(|port| *port != "none").collect();
        }
        "verify-starttls" => verify["starttls"] = Starttls::parse(text)?.name().into(),
        "verify-check-roots" => {
            verify["checkRoots"] = one_of(text, &[("true", true), ("false", false)])?.into();
        }
        "verify-timeout" => {
            let timeout = parse_at_least(text, SECOND / 10)?;
            spec["verifyTimeout"] = format!("{}s", timeout.as_secs_f64()).into();
        }
        "min-proof" => spec["minProof"] = Proof::parse(text)?.name().into(),
        _ => {
            return Err(Problem::new(
                "this annotation is not known here",
                format!("use one of {}", PROOF_ANNOTATIONS.join(", ")),
            ));
        }
    }
    Ok(())
}
