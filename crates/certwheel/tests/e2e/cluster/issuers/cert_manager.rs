//! cert-manager cannot be installed here. These tests use the real API server, with a stand-in that
//! answers CertificateRequests the way cert-manager's API describes.

use std::sync::Once;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::cluster::lab::Lab;
use crate::support::wait_for;

pub fn install(lab: &Lab) {
    static ONCE: Once = Once::new();
    // The chart has the other kinds.
    lab.install_once();
    ONCE.call_once(|| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        let names = json!({"kind": "CertificateRequest", "plural": "certificaterequests"});
        let spec = json!({"group": "cert-manager.io", "scope": "Namespaced", "names": names, "versions": versions});
        let name = "certificaterequests.cert-manager.io";
        lab.apply(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}, "spec": spec}).to_string());
        lab.kubectl(&format!("wait crd/{name} --for condition=Established"));
    });
    lab.openssl_ca("ca", None, 90);
}

pub fn requests(lab: &Lab, namespace: &str) -> Vec<Value> {
    lab.list(&format!("-n {namespace} certificaterequests"))
}

pub fn set_status(lab: &Lab, request: &Value, status: Value) {
    let [namespace, name] =
        ["namespace", "name"].map(|field| request["metadata"][field].as_str().unwrap());
    lab.write("answer", json!({"status": status}).to_string());
    lab.sh(&format!(
        "kubectl -n {namespace} patch certificaterequest {name} --type merge --patch-file answer"
    ));
}

pub fn issued(lab: &Lab, request: &Value, ca: &str, options: &str) -> Value {
    lab.write(
        "csr",
        STANDARD
            .decode(request["spec"]["request"].as_str().unwrap())
            .unwrap(),
    );
    let chain = lab
        .sh(&format!(
            "openssl x509 -req -in csr -CA {ca}.crt -CAkey {ca}.key {options}"
        ))
        .ok()
        .stdout;
    let conditions = json!([{"type": "Approved", "status": "True"}, {"type": "Ready", "status": "True", "reason": "Issued"}]);
    json!({"conditions": conditions, "certificate": STANDARD.encode(chain), "ca": STANDARD.encode(lab.read(&format!("{ca}.crt")))})
}

#[track_caller]
fn answer(lab: &Lab, status: impl Fn(&Value) -> Value) -> Value {
    let open = || {
        requests(lab, "demo")
            .into_iter()
            .find(|request| request["status"].is_null())
    };
    wait_for("a request", || open().is_some());
    let request = open().unwrap();
    set_status(lab, &request, status(&request));
    request
}

#[test]
fn each_final_condition_and_bad_answer_is_told_and_a_shorter_life_is_followed() {
    let lab = Lab::with_issuer_example("cert-manager");
    install(&lab);
    lab.grant();
    let run = |status: &dyn Fn(&Value) -> Value, code: i32, said: &str| {
        let mut daemon =
            lab.start("certwheel run --config certwheel.yaml --kubeconfig account --once");
        let request = answer(&lab, status);
        assert!(
            daemon.wait().code() == Some(code) && daemon.log().contains(said),
            "{said}: {}",
            daemon.log()
        );
        assert_eq!(requests(&lab, "demo"), [] as [Value; 0]);
        request
    };
    let request = run(
        &|request| issued(&lab, request, "ca", "-copy_extensions copy -days 30"),
        0,
        "of the 60d asked",
    );
    assert_eq!(
        (&request["spec"]["duration"], &request["spec"]["usages"]),
        (
            &json!("5184000s"),
            &json!(["digital signature", "server auth", "client auth"])
        )
    );
    let secret = lab.get("secret/web-tls");
    assert_eq!(lab.stored("web-tls", "ca.crt"), lab.certificates("ca.crt"));
    lab.keep_once().ok();

    // Each failure begins a pause, which only this ends.
    let run = |status: &dyn Fn(&Value) -> Value, code: i32, said: &str| {
        lab.ask("renew").ok();
        run(status, code, said)
    };
    for (kind, status, reason) in [
        ("Ready", "False", "Failed"),
        ("Ready", "False", "Denied"),
        ("Denied", "True", "Policy"),
        ("InvalidRequest", "True", "Bad"),
    ] {
        let conditions =
            json!([{"type": kind, "status": status, "reason": reason, "message": "its own words"}]);
        run(
            &|_| json!({"conditions": conditions}),
            1,
            &format!(
                "ended as {}: its own words",
                if kind == "Ready" { reason } else { kind }
            ),
        );
    }
    lab.openssl_leaf("stranger", Some("ca"));
    lab.sh("openssl pkey -in stranger.key -pubout -out stranger.pub")
        .ok();
    for (options, cause) in [
        ("", "lacks the name"),
        ("-copy_extensions copy -days -1", "expired"),
        (
            "-copy_extensions copy -force_pubkey stranger.pub",
            "does not match",
        ),
    ] {
        run(&|request| issued(&lab, request, "ca", options), 1, cause);
    }
    lab.ask("status")
        .exits(1)
        .says("the issuer's answer is unusable");
    assert_eq!(lab.get("secret/web-tls"), secret);

    lab.apply(r#"{"apiVersion": "cert-manager.io/v1", "kind": "Issuer", "metadata": {"name": "my-issuer"}, "spec": {"selfSigned": {}}}"#);
    lab.ask("renew").ok();
    lab.keep_once()
        .exits(1)
        .says("is SelfSigned")
        .says("source `secret`");
}

#[test]
fn a_new_root_reaches_the_trust_target_before_its_leaf_is_stored() {
    let lab = Lab::with_issuer_example("cert-manager");
    install(&lab);
    lab.add_webhooks("Mutating", "demo");
    let trust = format!(
        "    minProof: assumed\n    trust: [{{caBundle: {{kind: MutatingWebhookConfiguration, name: {}}}}}]\n",
        lab.name
    );
    lab.write("certwheel.yaml", lab.read("certwheel.yaml") + &trust);
    lab.grant();
    let daemon = lab.keep();
    let pending = answer(
        &lab,
        |_| json!({"conditions": [{"type": "Ready", "status": "False", "reason": "Pending", "message": "no such issuer"}]}),
    );
    lab.wait_for_fault("no such issuer");
    set_status(
        &lab,
        &pending,
        issued(&lab, &pending, "ca", "-copy_extensions copy -days 60"),
    );
    lab.wait_until_well();

    lab.openssl_ca("next", None, 90);
    lab.ask("renew").ok();
    // The first answer only shows the new root.
    for _ in 0..2 {
        answer(&lab, |request| {
            issued(&lab, request, "next", "-copy_extensions copy -days 60")
        });
    }
    let next = lab.certificates("next.crt");
    wait_for("the new root alone", || {
        lab.bundles("mutatingwebhookconfiguration/demo")[0] == next
            && lab.stored("web-tls", "ca.crt") == next
    });
    daemon.wait_for_log("1 dropped");
    let log = daemon.log();
    let [added, rotated, dropped] =
        ["1 root(s) added", "is valid until", "1 dropped"].map(|line| log.rfind(line).unwrap());
    assert!(added < rotated && rotated < dropped, "{log}");
}

#[test]
fn it_backs_an_authority_for_objects_and_pods() {
    let lab = Lab::with_injection();
    install(&lab);
    let own = || {
        requests(&lab, "certwheel")
            .into_iter()
            .filter(|request| request["spec"]["issuerRef"]["name"] == lab.name)
    };
    std::thread::scope(|scope| {
        let work = scope.spawn(|| {
            lab.renew_an_object_and_a_pod(
                "certManager: {issuerRef: {kind: ClusterIssuer, name: demo}}",
                &lab.certificates("ca.crt"),
            );
        });
        // Each step of the work has its own time limit, so this has none.
        while !work.is_finished() {
            for request in own().filter(|request| request["status"].is_null()) {
                let status = issued(&lab, &request, "ca", "-copy_extensions copy -days 1");
                set_status(&lab, &request, status);
            }
            std::thread::sleep(Duration::from_millis(250));
        }
    });
    assert_eq!(own().count(), 0);
}

#[test]
fn an_objects_request_outlasts_the_controller_and_its_key_is_in_no_status() {
    let mut lab = Lab::with_controller(
        "source: {certManager: {issuerRef: {kind: ClusterIssuer, name: demo}}}",
    );
    install(&lab);
    lab.have_to_itself();
    let keys = || {
        lab.kubectl("-n certwheel get secrets -o name")
            .stdout
            .matches("certwheel-order-")
            .count()
    };
    lab.certificate("web", "names: [web.demo.svc]");
    let status = lab.wait_for_condition("rcert/web", "Ready=False", "waiting for the approval");
    assert!(!status["record"].as_str().unwrap().contains("\"key\""));
    let sent = requests(&lab, "certwheel");
    assert_eq!((sent.len(), keys()), (1, 1));

    lab.kubectl("-n certwheel delete pods -l app.kubernetes.io/name=certwheel");
    lab.kubectl("-n certwheel rollout status deployment/certwheel --timeout 2m");
    set_status(
        &lab,
        &sent[0],
        issued(&lab, &sent[0], "ca", "-copy_extensions copy -days 1"),
    );
    lab.wait_for_condition("rcert/web", "Ready", "");
    assert_eq!((requests(&lab, "certwheel").len(), keys()), (0, 0));
}
