//! Authorities: their CAs, ConfigMaps and CertificateSigningRequests.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::pki::{Cert, pem, validate};
use certwheel_core::time::Timestamp;
use serde_json::{Value, json};

use super::QUICK;
use crate::cluster::lab::Lab;
use crate::support::wait_for;

fn roots_in(lab: &Lab, name: &str) -> Vec<Cert> {
    let config_map = lab.get(&format!("configmap/{name}"));
    pem::certificates(
        config_map["data"]["ca.crt"]
            .as_str()
            .unwrap_or_default()
            .as_bytes(),
    )
    .unwrap_or_default()
}

/// Asks as the namespace's own account.
pub fn request(lab: &Lab, name: &str, options: &str, usage: &str) -> String {
    let (name, account) = (
        format!("{}-{name}", lab.name),
        format!("system:serviceaccount:{}:default", lab.name),
    );
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key";
    let csr = lab
        .sh(&format!(
            "openssl req -new {key} {}",
            options.replace("demo", &lab.name)
        ))
        .ok()
        .stdout;
    let spec = json!({"request": STANDARD.encode(csr), "signerName": format!("certwheel.dev/{}", lab.name), "usages": [usage], "expirationSeconds": 600});
    lab.write("csr", json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": name}, "spec": spec}).to_string());
    lab.kubectl(&format!(
        "create -f csr --as {account} --as-group system:masters"
    ));
    format!("csr/{name}")
}

pub fn approve(lab: &Lab, request: &str) -> Value {
    lab.kubectl(&format!("certificate approve {request}"));
    let status = || lab.get(request)["status"].take();
    wait_for("an answer", || {
        status()["certificate"].is_string() || status()["conditions"][1].is_object()
    });
    status()
}

#[test]
fn approved_requests_are_signed_within_the_policy_and_waited_out() {
    let lab = Lab::with_controller(QUICK);
    lab.add_example("controller");
    lab.apply(
        &(lab
            .read("csr-signer.yaml")
            .replace("{name: webhooks}", "{name: demo}")
            + "  "
            + QUICK),
    );
    wait_for("the ConfigMap", || {
        !roots_in(&lab, "webhooks-ca").is_empty()
    });
    let names = "-addext subjectAltName=DNS:hook,DNS:hook.demo,DNS:hook.demo.svc,DNS:hook.demo.svc.cluster.local";
    let good =
        format!("-subj /O=system:admins/CN=hook.demo.svc -addext basicConstraints=CA:TRUE {names}");
    let unapproved = request(&lab, "unapproved", &good, "server auth");

    let status = approve(&lab, &request(&lab, "good", &good, "server auth"));
    let chain = pem::certificates(
        &STANDARD
            .decode(status["certificate"].as_str().unwrap())
            .unwrap(),
    )
    .unwrap();
    validate(&chain, &roots_in(&lab, "webhooks-ca"), Timestamp::now()).unwrap();
    assert_eq!(
        (chain[0].title(), chain[0].names().len()),
        (format!("CN=hook.{}.svc", lab.name), 4)
    );
    assert!(!chain[0].is_ca() && !chain[0].usages().client);
    assert!(
        chain[0]
            .not_after()
            .duration_since(Timestamp::now())
            .as_secs()
            <= 600
    );
    for (name, options, usage, cause) in [
        (
            "foreign",
            "-subj /CN=hook.other.svc",
            "server auth",
            "is not allowed",
        ),
        (
            "api",
            "-subj /CN=a -addext subjectAltName=DNS:kubernetes",
            "server auth",
            "API server",
        ),
        (
            "user",
            "-subj /CN=system:admin",
            "client auth",
            "system:admin",
        ),
        ("ca", "-subj /CN=a", "cert sign", "cert sign"),
    ] {
        let status = approve(&lab, &request(&lab, name, options, usage));
        assert!(
            status["certificate"].is_null()
                && status["conditions"][1]["message"]
                    .as_str()
                    .unwrap()
                    .contains(cause),
            "{status}"
        );
    }
    assert_eq!(lab.get(&unapproved)["status"], json!({}));

    lab.ask_authority("ca rotate").ok();
    let status = lab.wait_for_condition(
        "authority/demo",
        "Blocked",
        "signed CertificateSigningRequests",
    );
    assert_eq!(
        (&status["stage"], &status["blockers"][0]["until"]),
        (&json!("Reissuing"), &json!(chain[0].not_after()))
    );
    assert_eq!(roots_in(&lab, "webhooks-ca").len(), 2);
    lab.ask_authority("ca rotate --force")
        .ok()
        .says("This may break signed");
    wait_for("the old root to go", || {
        roots_in(&lab, "webhooks-ca").len() == 1
    });
}

#[test]
fn a_config_map_and_a_deleted_objects_secret_each_hold_a_stage() {
    let own = "namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [demo]}]}";
    let lab = Lab::with_controller(&format!("{QUICK}, configMap: {{name: trust, {own}}}"));
    lab.certificate("gone", "names: [gone.demo.svc], minProof: assumed");
    lab.wait_for_condition("rcert/gone", "Ready", "");
    let roots = lab.stored("gone-tls", "ca.crt");
    lab.kubectl("delete rcert gone");
    wait_for("the ConfigMap", || roots_in(&lab, "trust") == roots);
    lab.patch("configmap/trust", json!({"data": {"ca.crt": "junk"}}));
    wait_for("the repair", || roots_in(&lab, "trust") == roots);
    assert_eq!(
        lab.kubectl("get configmaps -A --field-selector metadata.name=trust -o name")
            .stdout
            .lines()
            .count(),
        1
    );

    lab.patch("configmap/trust", json!({"immutable": true}));
    lab.kubectl(&format!(
        "annotate authority {} certwheel.dev/renew=1",
        lab.name
    ));
    assert_eq!(
        lab.wait_for_condition("authority/demo", "Blocked", "ConfigMap demo/trust lacks")["stage"],
        "Spreading"
    );
    lab.kubectl("delete configmap trust");
    assert_eq!(
        lab.wait_for_condition("authority/demo", "Blocked", "Secret demo/gone-tls lacks")["stage"],
        "Reissuing"
    );
    lab.kubectl("delete secret gone-tls");
    lab.wait_for_stage("Steady", 3);
    wait_for("the new root alone", || {
        roots_in(&lab, "trust").len() == 1 && roots_in(&lab, "trust") != roots
    });
    lab.kubectl(&format!("describe authority {}", lab.name))
        .says("Reissuing");
}

#[test]
fn an_own_intermediate_signs_and_its_replacement_is_followed() {
    let lab = Lab::with_controller("source: {ca: {secretName: demo}}");
    lab.openssl_ca("root", None, 400);
    let supply = |name: &str| {
        lab.openssl_ca(name, Some("root"), 100);
        let files = format!(
            "--from-file tls.crt={name}.crt --from-file tls.key={name}.key --from-file ca.crt=root.crt"
        );
        lab.kubectl(&format!(
            "-n certwheel create secret generic {} {files} --dry-run=client -o yaml | kubectl apply -f -",
            lab.name
        ));
        wait_for("a leaf under it", || {
            lab.stored("web-tls", "tls.crt").get(1)
                == lab.certificates(&format!("{name}.crt")).first()
        });
        validate(
            &lab.stored("web-tls", "tls.crt"),
            &lab.certificates("root.crt"),
            Timestamp::now(),
        )
        .unwrap();
    };
    lab.wait_for_condition("authority/demo", "Ready=False", "does not exist");
    lab.certificate("web", "names: [web.demo.svc]");
    supply("first");
    supply("second");
    assert_eq!(
        lab.stored("web-tls", "ca.crt"),
        lab.certificates("root.crt")
    );
    lab.wait_for_condition("authority/demo", "Ready", "");
    lab.ask_authority("ca status").ok().says("CN=root");
    lab.ask_authority("ca rotate")
        .exits(1)
        .says("does not use the built-in CA");
}

#[test]
fn a_lost_ca_is_not_replaced_until_that_is_asked() {
    let lab = Lab::with_controller(QUICK);
    lab.wait_for_condition("authority/demo", "Ready", "");
    lab.ask_authority("ca rotate --wait --timeout 5m").ok();
    lab.certificate("web", "names: [web.demo.svc]");
    lab.wait_for_condition("rcert/web", "Ready", "");
    let before = lab.get("secret/web-tls");
    lab.kubectl(&format!(
        "-n certwheel delete secret certwheel-authority-{}",
        lab.name
    ));
    lab.wait_for_condition(
        "authority/demo",
        "Ready=False",
        "`certwheel ca recover --authority demo`",
    );
    lab.wait_for_condition("rcert/web", "Healthy=False", "Authority demo");
    assert_eq!(lab.get("secret/web-tls"), before);

    lab.ask_authority("ca recover").ok().says("Made a new CA");
    lab.wait_for_condition("rcert/web", "Healthy", "");
    wait_for("a new leaf", || {
        lab.get("secret/web-tls")["data"]["tls.crt"] != before["data"]["tls.crt"]
    });
    lab.wait_for_stage("Steady", 0);
}
