//! `import` on a live cluster, and what it prints against Pebble and Vault.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::pki::{pem, validate};
use certwheel_core::time::Timestamp;
use serde_json::json;

use super::declared;
use crate::cluster::issuers::acme::Public;
use crate::cluster::lab::Lab;
use crate::support::Vault;

#[test]
fn its_objects_get_certificates_from_the_same_acme_ca_vault_and_chain() {
    let lab = Lab::with_controller("");
    let (public, vault) = (Public::start(&lab), Vault::start(&lab, "10.244.0.1"));
    let tsig = lab.read("tsig.key");
    let (key_name, key) = (
        tsig.split('"').nth(1).unwrap(),
        tsig.split('"').nth(3).unwrap(),
    );
    lab.sh("openssl genrsa -traditional -out account.pem 2048")
        .ok();
    lab.kubectl(&format!(
        "-n certwheel create secret generic {}-all --from-file tls.key=account.pem --from-literal 'tsig={key}' --from-literal 'login={}'",
        lab.name,
        vault.token("").trim()
    ));
    let bundle = |file: &str| STANDARD.encode(lab.read(file));
    let rfc2136 = json!({"nameserver": format!("{}:53", public.address), "tsigKeyName": key_name, "tsigAlgorithm": "HMACSHA256", "tsigSecretSecretRef": {"name": "demo-all", "key": "tsig"}});
    let acme = json!({
        "server": public.pebble.directory(), "caBundle": bundle("pebble-tls.crt"), "privateKeySecretRef": {"name": "demo-all"},
        "solvers": [{"dns01": {"route53": {"region": "a"}}}, {"dns01": {"rfc2136": rfc2136}}],
    });
    let pki = json!({"server": vault.url, "path": "pki/sign/web", "caBundle": bundle("vault-ca.pem"), "auth": {"tokenSecretRef": {"name": "demo-all", "key": "login"}}});
    let leaf = |name: &str, host: &str, more: &str| {
        let spec = format!(
            "secretName: {name}-tls, dnsNames: [{host}], privateKey: {{algorithm: ECDSA}}, issuerRef: {{name: {name}}}, {more}"
        );
        declared("Certificate", name, &spec)
    };
    lab.apply(
        &[
            declared("Issuer", "public", &format!("acme: {acme}")),
            declared("Issuer", "vault", &format!("vault: {pki}")),
            declared("Issuer", "root", "selfSigned: {}"),
            declared("Issuer", "own", "ca: {secretName: root-tls}"),
            leaf("public", "www.example.test", "duration: 2160h"),
            leaf("vault", "web.demo.svc", "duration: 1h"),
            leaf("root", "root", "isCA: true"),
            leaf("own", "web", "subject: {organizations: [team]}"),
        ]
        .concat(),
    );

    let imported = lab.ask_namespace("import");
    let imported = imported
        .says("acme.solvers[0] does not carry over")
        .says("duration: the ACME CA decides it");
    lab.kubectl("delete certificates --all");
    // The lab's DNS is not the public one.
    let resolver = format!("agreeToTerms: true\n      resolver: {}", public.address);
    // Other tests' ClusterIssuers are among them.
    let own: Vec<&str> = imported
        .stdout
        .split("---\napiVersion")
        .filter(|it| it.contains(&lab.name))
        .collect();
    let own = format!("apiVersion{}", own.join("---\napiVersion"));
    lab.apply(&own.replace("agreeToTerms: true", &resolver));
    for (name, roots) in [
        ("root", None),
        ("public", Some(lab.certificates("pebble-0.pem"))),
        ("vault", pem::certificates(vault.root().as_bytes()).ok()),
        ("own", None),
    ] {
        lab.wait_for_condition(&format!("rcert/{name}"), "Ready", "");
        let roots = roots.unwrap_or_else(|| lab.stored("root-tls", "tls.crt"));
        validate(
            &lab.stored(&format!("{name}-tls"), "tls.crt"),
            &roots,
            Timestamp::now(),
        )
        .unwrap();
    }
    lab.kubectl(&format!("delete authority {0}.public {0}.vault", lab.name));
}
