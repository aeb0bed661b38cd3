//! What a namespace's own user is refused. That user has the cluster's `admin` role there.

use certwheel_core::time::DAY;
use serde_json::json;

use super::{QUICK, certificate, object};
use crate::cluster::lab::Lab;
use crate::support::{Ran, wait_for};

pub fn tenant(authority: &str) -> Lab {
    let lab = Lab::with_controller(authority);
    lab.kubectl("create rolebinding tenant --clusterrole admin --user tenant");
    wait_for("the role", || {
        lab.sh("kubectl --as tenant auth can-i create rcert").code == Some(0)
    });
    lab
}

pub fn apply(lab: &Lab, manifest: &str) -> Ran {
    lab.write("own", manifest.replace("demo", &lab.name));
    lab.sh("kubectl --as tenant apply -f own")
}

#[test]
fn only_allowed_names_are_signed_and_a_bad_object_delays_no_other() {
    let lab = tenant(QUICK);
    lab.authority("demo-open", r#"allowedNames: ["**", "10.0.0.0/8"]"#);
    lab.authority(
        "demo-closed",
        "namespaceSelector: {matchLabels: {team: demo}}",
    );
    let cases = [
        (
            "names: [web.kube-system.svc]",
            "\"web.kube-system.svc\" is not allowed",
        ),
        (
            "names: [a.demo.svc], commonName: web.kube-system.svc",
            "is not allowed",
        ),
        (
            "names: [a.demo.svc], commonName: 'a,O=system:masters'",
            "commonName: ",
        ),
        (
            "names: ['spiffe://cluster.local/ns/demo/sa/default']",
            "is not allowed",
        ),
        ("names: ['a b']", "holds a space"),
        ("names: [a.demo.svc], lifetime: 91d", "ask for 5s to 90d"),
        (
            "names: [a.demo.svc], secretTemplate: {labels: {certwheel.dev/authority: x}}",
            "own prefix",
        ),
        (
            "names: [a.demo.svc], secretTemplate: {annotations: {internal.certwheel.dev/stamp: x}}",
            "own prefix",
        ),
        (
            "names: [a.demo.svc], secretTemplate: {labels: {a: 'b c'}}",
            "metadata.labels",
        ),
        (
            "names: ['*.default.svc'], source: {authority: {name: demo-open}}",
            "a name of the API server",
        ),
        (
            "names: [10.96.0.1], source: {authority: {name: demo-open}}",
            "a name of the API server",
        ),
        (
            "names: [a.demo.svc], source: {authority: {name: demo-none}}",
            "there is no Authority",
        ),
        (
            "names: [a.demo.svc], source: {authority: {name: demo-closed}}",
            "does not select namespace demo",
        ),
    ];
    let bad: String = cases
        .iter()
        .enumerate()
        .map(|(index, (spec, _))| certificate(&format!("bad{index}"), spec))
        .collect();
    apply(
        &lab,
        &(bad + &certificate("good", "names: [a.demo.svc], minProof: assumed")),
    )
    .ok();
    lab.wait_for_condition("rcert/good", "Ready", "");
    for (index, (_, cause)) in cases.iter().enumerate() {
        lab.wait_for_condition(&format!("rcert/bad{index}"), "Ready=False", cause);
    }
    assert_eq!(
        lab.kubectl("get secrets -o name").stdout,
        "secret/good-tls\n"
    );
    lab.certwheel(&format!("status -n {}", lab.name))
        .exits(1)
        .says("allowedNames");
    lab.ask_authority("ca rotate --wait --timeout 5m").ok();

    lab.kubectl(&format!("label namespace {0} team={0}", lab.name));
    lab.wait_for_condition(&format!("rcert/bad{}", cases.len() - 1), "Ready", "");
    lab.kubectl("delete rcert --all");
}

#[test]
fn no_spec_runs_a_command_reads_a_file_calls_a_url_or_leaves_its_namespace() {
    let lab = tenant(QUICK);
    for spec in [
        "reload: [{exec: {command: id}}]",
        "reload: [{http: {url: 'http://127.0.0.1'}}]",
        "hooks: /tmp",
        "source: {files: {cert: /a, key: /b}}",
        "formats: {pkcs12: {passwordFile: /a}}",
        "formats: {pkcs12: {passwordSecret: {name: a, namespace: certwheel}}}",
        "verify: [{address: '127.0.0.1:1'}]",
        "verify: [{service: {name: a, namespace: default}}]",
        "reload: [{restart: {kind: Deployment, name: a, namespace: certwheel}}]",
        "trust: [{caBundle: {kind: APIService, name: a}}]",
    ] {
        apply(
            &lab,
            &certificate("a", &format!("names: [a.demo.svc], {spec}")),
        )
        .exits(1)
        .says("unknown field");
    }
    apply(
        &lab,
        &certificate("a", "names: [a.demo.svc], secretName: ../certwheel/a"),
    )
    .exits(1)
    .says("spec.secretName");
    apply(&lab, &object("Authority", "demo-own", ""))
        .exits(1)
        .says("forbidden");
    apply(&lab, &certificate("a", "names: [a.demo.svc]")).ok();
    lab.sh("kubectl --as tenant patch rcert a --subresource status --type merge -p {}")
        .exits(1)
        .says("forbidden");
}

#[test]
fn a_foreign_secret_is_left_alone_until_it_is_annotated() {
    let lab = tenant(QUICK);
    let old = lab.write_foreign_secret(DAY);
    let before = lab.get("secret/hook-tls");
    apply(&lab, &certificate("hook", "names: [hook.demo.svc]")).ok();
    lab.wait_for_condition("rcert/hook", "Ready=False", "certwheel did not create it");
    assert_eq!(lab.get("secret/hook-tls"), before);
    lab.ask_authority("ca rotate --wait --timeout 5m").ok();

    lab.kubectl("annotate secret hook-tls certwheel.dev/adopt=true");
    lab.wait_for_condition("rcert/hook", "Ready", "");
    assert_ne!(lab.stored("hook-tls", "tls.crt"), old.pair.chain());
    let adopted = lab.get("secret/hook-tls");
    apply(
        &lab,
        &certificate("rival", "names: [rival.demo.svc], secretName: hook-tls"),
    )
    .ok();
    lab.wait_for_condition(
        "rcert/rival",
        "Ready=False",
        "belongs to RotatingCertificate demo/hook",
    );
    assert_eq!(lab.get("secret/hook-tls"), adopted);
}

#[test]
fn a_ca_bundle_that_did_not_opt_in_is_left_alone() {
    let lab = tenant(QUICK);
    for (suffix, annotation) in [
        ("none", "a=b"),
        ("other", "certwheel.dev/inject-ca-from=other/hook"),
        ("ours", "certwheel.dev/inject-ca-from=demo/hook"),
    ] {
        lab.add_webhooks("Mutating", &format!("demo-{suffix}"));
        lab.kubectl(
            &format!("annotate mutatingwebhookconfiguration/demo-{suffix} {annotation}")
                .replace("demo", &lab.name),
        );
    }
    apply(&lab, &certificate("hook", "names: [hook.demo.svc]")).ok();
    lab.wait_for_condition("rcert/hook", "Ready", "");
    let has_bundle =
        |suffix| !lab.bundles(&format!("mutatingwebhookconfiguration/demo-{suffix}"))[0].is_empty();
    wait_for("the bundle", || has_bundle("ours"));
    assert_eq!(["none", "other"].map(has_bundle), [false; 2]);
}

#[test]
fn only_the_namespaces_own_pods_are_dialled_and_none_on_the_hosts_network() {
    let lab = tenant(QUICK);
    let node = std::net::TcpListener::bind(("10.244.0.1", lab.port)).unwrap();
    node.set_nonblocking(true).unwrap();
    let (ports, container) = (
        json!([{"port": lab.port}]),
        json!({"name": "a", "image": "lab.local/pause:1"}),
    );
    for manifest in [
        json!({"kind": "Pod", "metadata": {"name": "host", "labels": {"app": "host"}}, "spec": {"hostNetwork": true, "containers": [container]}}),
        json!({"kind": "Service", "metadata": {"name": "host"}, "spec": {"selector": {"app": "host"}, "ports": ports}}),
        json!({"kind": "Service", "metadata": {"name": "out"}, "spec": {"type": "ExternalName", "externalName": "10.244.0.1", "ports": ports}}),
    ] {
        apply(
            &lab,
            &format!("{{\"apiVersion\": \"v1\", {}", &manifest.to_string()[1..]),
        )
        .ok();
    }
    lab.kubectl("wait pod/host --for condition=Ready --timeout 2m");
    apply(
        &lab,
        &certificate(
            "a",
            "names: [a.demo.svc], verify: [{service: {name: host}}, {service: {name: out}}]",
        ),
    )
    .ok();
    lab.wait_for_condition("rcert/a", "Served=False", "on the host's network");
    lab.wait_for_condition("rcert/a", "Served=False", "it selects no pods");
    assert!(node.accept().is_err());
    lab.kubectl("delete rcert/a pod/host --wait=false");
}
