//! What a Certificate's status and Secret say in the mode `replace`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{TARGETS, declared, self_signed_hook};
use crate::cluster::lab::{Lab, home};
use crate::cluster::pods::IDLE;
use crate::cluster::workloads::{listening, mounting, nginx};
use crate::support::wait_for;

fn save_secret(lab: &Lab, name: &str) -> Value {
    let secret = lab.get(&format!("secret/{name}"));
    for (key, value) in secret["data"].as_object().unwrap() {
        lab.write(key, STANDARD.decode(value.as_str().unwrap()).unwrap());
    }
    secret
}

#[test]
fn the_secret_and_the_status_are_those_that_charts_expect_and_go_with_their_objects() {
    let lab = Lab::in_replace_mode();
    lab.kubectl("create secret generic password --from-literal key=sesame");
    lab.kubectl("create secret generic web-tls");
    let spec = "secretName: web-tls, commonName: 'system:web', dnsNames: [web], ipAddresses: [10.0.0.1], uris: null, \
        subject: {organizations: [a, b], countries: [DE]}, usages: [digital signature, client auth], renewBeforePercentage: 50, \
        secretTemplate: {labels: {team: ''}}, additionalOutputFormats: [{type: DER}, {type: CombinedPEM}], \
        keystores: {jks: {create: false}, pkcs12: {create: true, passwordSecretRef: {name: password, key: key}}}, issuerRef: {name: own}";
    lab.apply(&declared("Certificate", "web", spec));
    lab.wait_for_condition(
        "certificate/web",
        "Ready=False",
        "Issuer demo/own does not exist",
    );
    lab.apply(&declared("Issuer", "own", "selfSigned: {}"));
    let status = lab.wait_for_condition("certificate/web", "Ready", "");
    assert_eq!(status["conditions"][0]["reason"], "Ready");
    assert!(!status.to_string().contains("Issuing"));
    let leaf = lab.stored("web-tls", "tls.crt").remove(0);
    assert_eq!(
        (&status["revision"], &status["notAfter"]),
        (&json!(1), &json!(leaf.not_after()))
    );
    assert!(status["notBefore"].as_str() < status["renewalTime"].as_str());

    let secret = save_secret(&lab, "web-tls");
    let (labels, annotations) = (
        &secret["metadata"]["labels"],
        &secret["metadata"]["annotations"],
    );
    assert_eq!(
        (&labels["team"], &labels["controller.cert-manager.io/fao"]),
        (&json!(""), &json!("true"))
    );
    for (key, value) in [
        ("certificate-name", "web"),
        ("issuer-name", "own"),
        ("common-name", "system:web"),
        ("alt-names", "web"),
        ("ip-sans", "10.0.0.1"),
        ("uri-sans", ""),
        ("subject-organizations", "a,b"),
    ] {
        assert_eq!(annotations[format!("cert-manager.io/{key}")], value);
    }
    assert!(
        lab.read("tls-combined.pem")
            .starts_with(&lab.read("tls.key"))
    );
    lab.sh("openssl rsa -inform DER -in key.der -traditional | cmp - tls.key")
        .ok();
    lab.sh("openssl verify -x509_strict -purpose sslclient -CAfile ca.crt tls.crt")
        .ok();
    lab.sh("openssl verify -purpose sslserver -CAfile ca.crt tls.crt")
        .exits(2);
    lab.sh("openssl x509 -in tls.crt -noout -subject -nameopt RFC2253")
        .says("CN=system:web,O=b,O=a,C=DE");
    lab.sh("openssl pkcs12 -in keystore.p12 -passin pass:sesame -noout")
        .ok();

    lab.patch(
        "certificate/web",
        json!({"spec": {"privateKey": {"algorithm": "ECDSA"}, "duration": "48h0m0s"}}),
    );
    assert_eq!(
        lab.wait_for_condition("certificate/web", "Ready", "")["revision"],
        2
    );
    save_secret(&lab, "web-tls");
    lab.sh("openssl ec -inform DER -in key.der | cmp - tls.key")
        .ok();

    // As `cmctl renew` asks.
    let before = lab.stored("web-tls", "tls.crt");
    let asked = json!([{"op": "add", "path": "/status/conditions/-", "value": {"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"}}]);
    lab.patch("certificate/web --subresource status", asked);
    wait_for("a renewal", || {
        lab.stored("web-tls", "tls.crt") != before
            && !lab.get("certificate/web").to_string().contains("Issuing")
    });

    let before = lab.stored("web-tls", "tls.crt");
    lab.kubectl("annotate certificate web certwheel.dev/renew=1");
    wait_for("another", || lab.stored("web-tls", "tls.crt") != before);

    lab.kubectl("delete issuer own");
    lab.wait_for_condition("certificate/web", "Ready=False", "does not exist");
    assert!(
        !lab.get("authority/demo.own").is_null(),
        "a chart may create it anew"
    );
    lab.kubectl("delete certificate web");
    wait_for("what was made for them to go", || {
        let made = [
            "rcert/web.certificate",
            "authority/demo.own",
            "-n certwheel secret/certwheel-authority-demo.own",
        ];
        made.iter().all(|object| lab.get(object).is_null())
    });
    assert_eq!(lab.stored("web-tls", "tls.crt").len(), 1);
}

#[test]
fn what_is_not_supported_gets_a_condition_and_fails_status() {
    let lab = Lab::with_controller("maxLifetime: 30d");
    let own = "issuerRef: {name: own}";
    let cases = [
        (
            "otherNames: [{oid: 1.2.3, utf8Value: a}], keySize: 4096",
            own,
            "does not support keySize, otherNames",
        ),
        (
            "privateKey: {rotationPolicy: Never}",
            own,
            "rotationPolicy \"Never\"",
        ),
        (
            "privateKey: {algorithm: ECDSA, size: 521}",
            own,
            "ECDSA 521",
        ),
        ("keystores: {jks: {create: true}}", own, "keystores.jks"),
        ("usages: [code signing]", own, "code signing"),
        (
            "renewal: {windows: [{cron: '0 0 * * *'}]}",
            own,
            "renewal.windows",
        ),
        (
            "duration: soon",
            own,
            "duration: \"soon\" is not a duration",
        ),
        (
            "isCA: true",
            "issuerRef: {name: ca}",
            "isCA under any issuer but",
        ),
        (
            "duration: 1h",
            "issuerRef: {name: public}",
            "the kind `acme`",
        ),
        (
            "duration: 1h",
            "issuerRef: {name: crl}",
            "selfSigned.crlDistributionPoints",
        ),
        (
            "duration: 1h",
            "issuerRef: {name: a, kind: Pool, group: example.test}",
            "Pool.example.test",
        ),
        (
            "duration: 1h",
            "issuerRef: {name: none, kind: ClusterIssuer}",
            "there is no Authority none",
        ),
        (
            "duration: 2160h",
            "issuerRef: {name: demo, kind: ClusterIssuer}",
            "does not allow a lifetime of 90d",
        ),
    ];
    let mut manifests = vec![
        declared("Issuer", "own", "selfSigned: {}"),
        declared("Issuer", "ca", "ca: {secretName: none}"),
        declared("Issuer", "public", "acme: {server: 'https://acme.test'}"),
        declared(
            "Issuer",
            "crl",
            "selfSigned: {crlDistributionPoints: ['http://crl.test']}",
        ),
        declared(
            "Certificate",
            "short",
            "secretName: short, dnsNames: [a.demo.svc], issuerRef: {name: demo, kind: ClusterIssuer}",
        ),
    ];
    for (index, (spec, issuer, _)) in cases.iter().enumerate() {
        let spec = format!("secretName: c{index}, dnsNames: [a.demo.svc], {spec}, {issuer}");
        manifests.push(declared("Certificate", &format!("c{index}"), &spec));
    }
    lab.apply(&manifests.concat());
    for (index, (.., cause)) in cases.iter().enumerate() {
        lab.wait_for_condition(&format!("certificate/c{index}"), "Ready=False", cause);
        lab.wait_for_condition(&format!("rcert/c{index}.certificate"), "Ready=False", cause);
    }
    lab.wait_for_condition("issuer/public", "Ready=False", "certwheel import");
    lab.wait_for_condition(
        "issuer/ca",
        "Ready=False",
        "Secret demo/none does not exist",
    );
    lab.wait_for_condition("certificate/short", "Ready", "");
    lab.wait_for_condition("certificate/short", "Differs", "it is 30d");
    assert_eq!(
        lab.kubectl("get secrets -o name").stdout.trim(),
        "secret/short"
    );
    lab.ask_namespace("status").exits(1).says("keystores.jks");

    lab.apply(&declared(
        "ClusterIssuer",
        "demo",
        "ca: {secretName: company}",
    ));
    lab.wait_for_condition("certificate/short", "Ready=False", "has a CA of its own");
    lab.kubectl(&format!("delete clusterissuer {}", lab.name));
}

#[test]
fn roots_that_certwheel_does_not_rotate_are_injected_too() {
    let lab = Lab::in_replace_mode();
    let [admission, validating, ..] = lab.add_every_kind_of_target();
    lab.kubectl(&format!(
        "annotate {admission} cert-manager.io/inject-apiserver-ca=true"
    ));
    lab.kubectl(&format!(
        "annotate {validating} cert-manager.io/inject-ca-from-secret={}/roots",
        lab.name
    ));
    lab.write("api.crt", std::fs::read(home().join("pki/ca.crt")).unwrap());
    wait_for("the API server's CA", || {
        lab.bundles(TARGETS[0]) == vec![lab.certificates("api.crt"); 2]
    });

    let mut roots = Vec::new();
    for name in ["old", "new"] {
        lab.openssl_ca(name, None, 9);
        roots.extend(lab.certificates(&format!("{name}.crt")));
        lab.kubectl(&format!("create secret generic roots --from-file ca.crt={name}.crt --dry-run=client -o yaml | kubectl apply -f -"));
        lab.kubectl(
            "annotate --overwrite secret roots cert-manager.io/allow-direct-injection=true",
        );
        wait_for("the Secret's roots", || {
            lab.bundles(&validating) == vec![roots.clone(); 2]
        });
    }
}

#[test]
fn a_certificate_that_no_annotation_asks_for_is_fulfilled_and_never_deleted() {
    let lab = Lab::in_replace_mode();
    lab.apply(&declared("Issuer", "own", "selfSigned: {}"));
    let spec = json!({"tls": [{"secretName": "left", "hosts": ["a.test"]}], "rules": [{"host": "a.test"}]});
    let metadata = json!({"name": "web", "annotations": {"kubernetes.io/tls-acme": "true"}});
    lab.apply(&json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata, "spec": spec}).to_string());
    let uid = lab.get("ingress/web")["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "web", "uid": uid, "controller": true});
    let spec = json!({"secretName": "left", "dnsNames": ["a.test"], "issuerRef": {"name": "own"}});
    let metadata = json!({"name": "left", "ownerReferences": [owner]});
    lab.apply(&json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": metadata, "spec": spec}).to_string());
    lab.wait_for_condition("certificate/left", "Ready", "");
    wait_for("an Event", || {
        lab.kubectl("get events").has("tls-acme names no issuer")
    });

    // Once an annotation does, it follows the Ingress.
    lab.patch("ingress/web", json!({"metadata": {"annotations": {"cert-manager.io/issuer": "own", "cert-manager.io/alt-names": "b.test"}}}));
    wait_for("both names", || {
        lab.stored("left", "tls.crt")[0].names().len() == 2
    });
}

#[test]
fn a_pod_behind_the_named_service_must_serve_it_and_a_named_port_must_be_probed() {
    let lab = Lab::in_replace_mode();
    lab.apply(&self_signed_hook());
    let own = "openssl req -config /dev/null -x509 -newkey rsa:2048 -nodes -keyout /tmp/tls.key -out /tmp/tls.crt -subj /CN=other";
    let script = format!("{own} && {}", nginx("app", "/tmp", "listen 8443 ssl;"));
    lab.add_workload(
        "Deployment",
        "hook",
        1,
        &listening(8443, mounting("hook-tls", &script)),
    );
    lab.wait_for_rollout("deployment/hook");
    wait_for("its own certificate to be no fault", || {
        let status = lab.ask_namespace("status");
        status.code == Some(0) && status.has("not probed")
    });
    lab.add_service("hook");
    lab.ask_namespace("renew").ok();
    lab.wait_for_condition("certificate/hook", "Served=False", "not the stored");

    lab.kubectl("delete deployment hook");
    let mut pod = mounting("hook-tls", IDLE);
    pod["spec"]["hostNetwork"] = true.into();
    lab.add_workload("Deployment", "node", 1, &pod);
    lab.kubectl("annotate certificate hook certwheel.dev/verify-port=9443");
    lab.wait_for_condition("certificate/hook", "Served=False", "the host's network");
    lab.ask_namespace("status").exits(1);
}
