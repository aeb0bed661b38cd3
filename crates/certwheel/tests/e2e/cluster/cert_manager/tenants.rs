//! A tenant gains nothing beyond its namespace by a Certificate, an Issuer, an Ingress or a Gateway.

use serde_json::{Value, json};

use super::declared;
use crate::cluster::controller::tenants::{apply, tenant};
use crate::cluster::controller::{QUICK, certificate};
use crate::cluster::issuers::acme::add_gateway_api;
use crate::support::wait_for;

fn issued_by(name: &str, issuer: &str) -> String {
    let spec = format!("secretName: {name}, dnsNames: [a.demo.svc], issuerRef: {{{issuer}}}");
    declared("Certificate", name, &spec)
}

#[test]
fn it_gets_no_ca_of_another() {
    let lab = tenant(QUICK);
    let other = format!("{}-other", lab.name);
    lab.kubectl(&format!("create namespace {other}"));
    lab.openssl_ca("ca", None, 900);
    lab.kubectl(&format!(
        "-n {other} create secret tls ca --cert ca.crt --key ca.key"
    ));
    lab.kubectl(&format!(
        "-n certwheel create secret tls {other} --cert ca.crt --key ca.key"
    ));
    let everyones = "name: demo-all, kind: ClusterIssuer";
    lab.apply(&declared("ClusterIssuer", "demo-all", "selfSigned: {}"));
    let theirs = declared("Issuer", "ca", "ca: {secretName: ca}")
        + &issued_by("a", "name: ca")
        + &issued_by("b", everyones);
    lab.write("theirs", theirs.replace("demo", &lab.name));
    lab.kubectl(&format!("-n {other} apply -f theirs"));
    lab.kubectl(&format!(
        "-n {other} wait certificates --all --for condition=Ready --timeout 2m"
    ));

    let own = [
        issued_by("by-name", "name: demo-other.ca, kind: ClusterIssuer"),
        declared("Issuer", "path", "ca: {secretName: demo-other/ca}"),
        issued_by("by-path", "name: path"),
        declared("Issuer", "controllers", "ca: {secretName: demo-other}"),
        issued_by("by-controller", "name: controllers"),
        certificate(
            "direct",
            "names: [a.demo.svc], source: {authority: {name: demo-other.ca}}",
        ),
        issued_by("b", everyones),
    ];
    apply(&lab, &own.concat()).ok();
    for (object, cause) in [
        ("certificate/by-name", "there is no Authority"),
        ("certificate/by-path", "is not a Kubernetes name"),
        (
            "certificate/by-controller",
            "Secret demo/demo-other does not exist",
        ),
        ("rcert/direct", "private to another namespace"),
    ] {
        lab.wait_for_condition(object, "Ready=False", cause);
    }
    lab.wait_for_condition("certificate/b", "Ready", "");
    let their_root = lab.get(&format!("-n {other} secret/b"))["data"]["ca.crt"].take();
    assert!(their_root.is_string() && lab.get("secret/b")["data"]["ca.crt"] != their_root);
    assert_eq!(lab.kubectl("get secrets -o name").stdout.trim(), "secret/b");

    lab.kubectl(&format!("delete namespace {other} --wait=false"));
    wait_for("its CA to go", || {
        lab.get("authority/demo-other.ca").is_null()
    });
}

fn route(kind: &str, name: &str, annotations: Value, spec: Value) -> String {
    let group = if kind == "Gateway" {
        "gateway.networking.k8s.io/v1"
    } else {
        "networking.k8s.io/v1"
    };
    let metadata = json!({"name": name, "annotations": annotations});
    format!(
        "---\n{}\n",
        json!({"apiVersion": group, "kind": kind, "metadata": metadata, "spec": spec})
    )
}

fn ingress(name: &str, annotations: Value, host: &str) -> String {
    let spec = json!({"tls": [{"secretName": name, "hosts": [host]}], "rules": [{"host": host}]});
    route("Ingress", name, annotations, spec)
}

#[test]
fn it_gets_no_name_of_another_and_no_subject() {
    let lab = tenant(QUICK);
    let shared = "issuerRef: {name: demo, kind: ClusterIssuer}";
    let own = [
        declared(
            "Certificate",
            "name",
            &format!("secretName: a, dnsNames: [web.kube-system.svc], {shared}"),
        ),
        declared(
            "Certificate",
            "group",
            &format!(
                "secretName: b, dnsNames: [a.demo.svc], subject: {{organizations: ['system:masters']}}, {shared}"
            ),
        ),
        declared(
            "Certificate",
            "signer",
            &format!("secretName: c, dnsNames: [a.demo.svc], isCA: true, {shared}"),
        ),
        certificate("direct", "names: [a.demo.svc], subject: 'O=system:masters'"),
        ingress(
            "ours",
            json!({"certwheel.dev/authority": "demo"}),
            "bank.example.test",
        ),
        ingress(
            "theirs",
            json!({"cert-manager.io/cluster-issuer": "demo"}),
            "bank.example.test",
        ),
    ];
    apply(&lab, &own.concat()).ok();
    for (object, cause) in [
        ("certificate/name", "\"web.kube-system.svc\" is not allowed"),
        ("certificate/group", "a subject beyond commonName"),
        ("certificate/signer", "isCA"),
        ("rcert/direct", "signs no subject"),
        ("rcert/ours.ingress", "\"bank.example.test\" is not allowed"),
        ("certificate/theirs", "\"bank.example.test\" is not allowed"),
    ] {
        lab.wait_for_condition(object, "Ready=False", cause);
    }
    assert_eq!(lab.kubectl("get secrets -o name").stdout, "");
}

#[test]
fn it_gets_no_secret_of_another() {
    let lab = tenant(QUICK);
    add_gateway_api(&lab);
    lab.kubectl("create secret generic kept --from-literal tls.key=mine");
    let reference = json!({"name": "demo", "namespace": "kube-system"});
    let listener = json!({"name": "a", "hostname": "a.demo.svc", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [reference]}});
    let spec = json!({"gatewayClassName": "none", "listeners": [listener]});
    lab.apply(&route(
        "Gateway",
        "far",
        json!({"certwheel.dev/authority": "demo"}),
        spec,
    ));
    let path = "secretName: ../kube-system/demo, dnsNames: [a.demo.svc], issuerRef: {name: demo, kind: ClusterIssuer}";
    let own = declared("Certificate", "path", path)
        + &issued_by("kept", "name: demo, kind: ClusterIssuer");
    apply(&lab, &own).ok();
    lab.wait_for_condition(
        "certificate/path",
        "Ready=False",
        "is not a Kubernetes name",
    );
    lab.wait_for_condition(
        "certificate/kept",
        "Ready=False",
        "certwheel did not create it",
    );
    wait_for("an Event", || {
        lab.kubectl("get events").has("is in another namespace")
    });
    assert!(lab.get("-n kube-system secret/demo").is_null());
    assert_eq!(lab.kubectl("get rcert -o name").stdout.lines().count(), 1);
    assert_eq!(
        lab.get("secret/kept")["data"],
        json!({"tls.key": "bWluZQ=="})
    );
}

#[test]
fn it_reaches_no_ca_bundle_that_did_not_ask() {
    let lab = tenant(QUICK);
    let targets = [
        ("silent", "a=b"),
        (
            "elsewhere",
            "cert-manager.io/inject-ca-from=kube-system/web",
        ),
        (
            "unallowed",
            "cert-manager.io/inject-ca-from-secret=demo/web",
        ),
        ("asks", "cert-manager.io/inject-ca-from=demo/web"),
    ];
    let object = |name: &str| format!("validatingwebhookconfiguration/{}-{name}", lab.name);
    for (name, annotation) in targets {
        lab.add_webhooks("Validating", &format!("demo-{name}"));
        lab.kubectl(&format!(
            "annotate {} {}",
            object(name),
            annotation.replace("demo", &lab.name)
        ));
    }
    apply(
        &lab,
        &(declared("Issuer", "own", "selfSigned: {}") + &issued_by("web", "name: own")),
    )
    .ok();
    lab.wait_for_condition("certificate/web", "Ready", "");
    let roots = lab.stored("web", "ca.crt");
    wait_for("the one that asks", || {
        lab.bundles(&object("asks")) == vec![roots.clone(); 2]
    });
    // No pod mounts the Secret, and yet a call through this one would fail.
    let refused = "demo-unallowed failed: its caBundle lacks the root";
    lab.wait_for_condition("certificate/web", "Served=False", refused);
    wait_for("`status` to fail", || {
        lab.ask_namespace("status").code == Some(1)
    });
    assert_eq!(lab.bundles(&object("unallowed")), [[], []]);

    lab.kubectl("annotate secret web cert-manager.io/allow-direct-injection=true");
    lab.wait_for_condition("certificate/web", "Served=Unknown", "");
    lab.ask_namespace("renew --wait --timeout 2m").ok();
    assert_eq!(lab.bundles(&object("unallowed")), vec![roots; 2]);
    for (name, _) in &targets[..2] {
        assert_eq!(lab.bundles(&object(name)), [[], []], "{name}");
    }
}
