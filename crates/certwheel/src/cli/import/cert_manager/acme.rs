//! An `acme` issuer.

use certwheel_core::Problem;
use serde_json::{Value, json};

use super::{Source, pem_of, tidied};
use crate::cert_manager::strangers;

const KNOWN: [&str; 9] = [
    "acme.server",
    "acme.email",
    "acme.profile",
    "acme.preferredChain",
    "acme.caBundle",
    "acme.privateKeySecretRef",
    "acme.externalAccountBinding.keyID",
    "acme.externalAccountBinding.keySecretRef",
    "acme.solvers",
];
const KNOWN_OF_SOLVER: [&str; 8] = [
    "http01.ingress.ingressClassName",
    "http01.ingress.class",
    "http01.gatewayHTTPRoute.parentRefs",
    "dns01.rfc2136.nameserver",
    "dns01.rfc2136.tsigKeyName",
    "dns01.rfc2136.tsigAlgorithm",
    "dns01.rfc2136.tsigSecretSecretRef",
    "dns01.cloudflare.apiTokenSecretRef",
];

/// `namespace` is the Issuer's, and empty for a ClusterIssuer.
pub fn source(spec: &Value, namespace: &str) -> Result<Source, Problem> {
    let acme: &Value = &spec["acme"];
    let mut source = Source::default();
    source.note_lost(strangers(spec, &KNOWN));
    let mut chosen: Option<Value> = None;
    for (index, given) in acme["solvers"].as_array().into_iter().flatten().enumerate() {
        let place: String = format!("acme.solvers[{index}]");
        let own: Option<Value> = chosen
            .is_none()
            .then(|| solver(given, namespace, &mut source))
            .flatten();
        if own.is_none() {
            source.notes.push(format!("{place} does not carry over: an Authority has one solver, of a kind that certwheel has"));
            continue;
        }
        chosen = own;
        let lost = strangers(given, &KNOWN_OF_SOLVER).into_iter();
        source.note_lost(lost.map(|field| format!("{place}.{field}")).collect());
    }
    let solver: Value = chosen.ok_or_else(|| {
        Problem::new(
            "none of its solvers carries over",
            "use http01 with an ingress class or a Gateway, or dns01 with rfc2136 or a Cloudflare API token",
        )
    })?;
    let binding: &Value = &acme["externalAccountBinding"];
    let eab: Option<Value> = binding.is_object().then(|| {
        json!({"keyId": binding["keyID"], "keySecret": source.secret(&binding["keySecretRef"], "secret")})
    });
    source.spec = tidied(json!({"acme": {
        "directory": acme["server"],
        "agreeToTerms": true,
        "email": acme["email"],
        "profile": acme["profile"],
        "preferredChain": acme["preferredChain"],
        "ca": pem_of(&acme["caBundle"])?,
        "accountKeySecret": source.secret(&acme["privateKeySecretRef"], "tls.key"),
        "eab": eab,
        "solver": solver,
    }}));
    source.notes.push("agreeToTerms is set, since cert-manager agrees for you too. Leave accountKeySecret out for a new account".into());
    Ok(source)
}

fn solver(given: &Value, namespace: &str, source: &mut Source) -> Option<Value> {
    let (http, dns): (&Value, &Value) = (&given["http01"], &given["dns01"]);
    let class: Option<&str> = ["ingressClassName", "class"]
        .iter()
        .find_map(|key| http["ingress"][key].as_str());
    let parent: &Value = &http["gatewayHTTPRoute"]["parentRefs"][0];
    let (rfc2136, token): (&Value, &Value) =
        (&dns["rfc2136"], &dns["cloudflare"]["apiTokenSecretRef"]);
    if let Some(class) = class {
        Some(json!({"http": {"ingressClass": class}}))
    } else if parent.is_object() {
        source
            .notes
            .push("its Gateway must allow routes from the controller's namespace".into());
        let namespace: &str = parent["namespace"].as_str().unwrap_or(namespace);
        Some(
            json!({"http": {"gateway": {"name": parent["name"], "namespace": namespace, "sectionName": parent["sectionName"]}}}),
        )
    } else if rfc2136["tsigSecretSecretRef"].is_object() {
        // cert-manager's default is MD5, which certwheel does not sign with.
        let algorithm: String = rfc2136["tsigAlgorithm"].as_str()?.to_lowercase();
        let size: &str = algorithm
            .strip_prefix("hmacsha")
            .filter(|size| *size != "1")?;
        Some(json!({"dns": {"rfc2136": {
            "server": rfc2136["nameserver"],
            "keyName": rfc2136["tsigKeyName"],
            "algorithm": format!("hmac-sha{size}"),
            "keySecret": source.secret(&rfc2136["tsigSecretSecretRef"], "key"),
        }}}))
    } else if token.is_object() {
        Some(json!({"dns": {"cloudflare": {"tokenSecret": source.secret(token, "token")}}}))
    } else {
        None
    }
}
